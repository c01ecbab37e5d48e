"""The reasons, the timeline and the logs, against searches whose course is known."""

import re
import time
from pathlib import Path

import pytest

import hpo
from hpo.analysis.decisions import Rankings
from hpo.analysis.logs import log_tail
from hpo.analysis.timeline import timeline
from hpo.report.stories import story
from hpo.storage.records import State
from hpo.study import findings, replay, view

SPACE = {"x": hpo.Float(0, 1)}


def stories(study):
    found = findings(study)
    rankings = Rankings(found.view)
    return [" ".join(story(found, rankings, trial)) for trial in found.trials]


@pytest.mark.parametrize(("pause", "direction"), [(True, "maximize"), (False, "minimize")])
def test_each_stop_and_promotion_gives_the_place_that_the_trial_had(pause, direction):
    sign, heard = 1 if direction == "maximize" else -1, []

    def objective(x, trial):
        for epoch in range(1, 10):
            heard.append((trial.number, epoch, x))
            yield sign * (x + epoch)

    arguments = {"epochs": 9, "trials": 15, "repeats": 0, "strategy": "sobol", "seed": 0, "pause": pause}
    study = hpo.tune(objective, SPACE, direction=direction, **arguments)

    def place(trial, epoch, by):
        there = {x for _, at, x in by if at == epoch}
        return sum(x > trial.params["x"] for x in there) + 1, len(there)

    promotions = 0
    for trial, told in zip(study.trials, stories(study), strict=True):
        promoted = re.findall(r"Promoted at epoch (\d+), when it was (\d+)\w+ of (\d+) by score: \w", told)
        passed = [epoch for epoch in (1, 3) if epoch < len(trial.curve)]
        assert [int(epoch) for epoch, *_ in promoted] in (passed, passed[1:])  # a late trial may skip the first rung
        for epoch, *standing in (map(int, figures) for figures in promoted):
            went_on = heard.index((trial.number, epoch + 1, trial.params["x"]))
            assert tuple(standing) == place(trial, epoch, heard[:went_on])
            promotions += 1
        if trial.state == "stopped":
            figures = re.search(r"Stopped at epoch (\d+), where it is (\d+)\w+ of (\d+) by score: \w", told).groups()
            assert tuple(map(int, figures)) == (len(trial.curve), *place(trial, len(trial.curve), heard))
        assert ("trained again" in told) == (len(trial.runs) > 1)
    assert promotions > 2


def test_a_run_that_another_tool_pruned_is_not_blamed_on_the_scheduler():
    study = hpo.Study(SPACE, direction="maximize", epochs=9)
    replay(study, study.adopt({"x": 0.5}), [0.1, 0.2], State.STOPPED, None)
    assert "Stopped after epoch 2 by its own code, or by the tool that ran it." in stories(study)[0]


def test_a_study_from_before_reasons_were_stored_still_tells_its_story():
    study = hpo.load(Path(__file__).parents[1] / "fixtures/format-1")
    assert any("Promoted at epoch" in told for told in stories(study))
    assert len(timeline(view(study)).bars) >= len(study.trials)


def test_the_timeline_has_a_lane_for_each_run_at_once_and_no_time_between_calls(monkeypatch, tmp_path):
    now = [1e9]
    monkeypatch.setattr(time, "time", lambda: now[0])

    def after(seconds, action):
        now[0] += seconds
        return action()

    def call():
        return hpo.Study(SPACE, direction="maximize", path=tmp_path, strategy="sobol")

    study = call()
    first, second = study.ask(), after(1, study.ask)
    after(2, lambda: study.tell(first, 1))
    third = after(1, study.ask)
    after(1, lambda: study.fail(second))
    after(1, lambda: study.tell(third, 1))
    study = after(86_400, call)
    fourth = after(1, study.ask)
    after(3, lambda: study.tell(fourth, 1))
    lanes, bars, total = timeline(view(study))
    assert len(lanes) == 2 and total == 10
    assert [bar[:4] for bar in bars] == [(0, 0, 3, 0), (1, 1, 5, 1), (0, 4, 6, 2), (0, 7, 10, 3)]


def test_a_log_ends_as_a_terminal_showed_it(tmp_path):
    trial = hpo.Study(SPACE, direction="maximize", path=tmp_path).ask()
    assert log_tail(trial, tmp_path, 100) is None
    (trial.dir / "output.log").write_bytes(b"x" * 500 + b"\n\x1b[31mred\x1b[0m\r\n 10%\r100%\n\xff end\n")
    assert log_tail(trial, tmp_path, 100) == "…\nred\n100%\n\ufffd end"
