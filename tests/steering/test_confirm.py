"""`baseline` and `confirm`."""

import json
import random
import time

import numpy as np
import pytest
from scipy import stats

import hpo
from hpo.storage.records import Reason

LINE = {"x": hpo.Float(0, 1)}


def noisy(x):
    luck = random.gauss(0, 0.02)
    yield from ((x - 0.3) ** 2 + luck + 1 / epoch for epoch in range(1, 10))


def search(objective=noisy, **arguments):
    defaults = {"direction": "minimize", "epochs": 9, "seed": 0, "progress": False, "strategy": "sobol"}
    return hpo.tune(objective, LINE, **defaults | arguments)


def finals(trial, purpose):
    return [run.curve[-1] for run in trial.repeats if run.purpose == purpose]


def test_the_gain_is_welchs_on_runs_that_chose_nothing(tmp_path, capsys):
    study = search(trials=12, baseline={"x": 0.9}, confirm=3, path=tmp_path, progress=True, strategy="bayes")
    best, result = study.best, study.best.baseline
    ours, theirs = (finals(study.trials[number], Reason.COMPARE) for number in (best.number, 0))
    expected = stats.ttest_ind(theirs, ours, equal_var=False).confidence_interval(0.9)
    assert result.outcome == "better" and result.interval == pytest.approx(tuple(expected)) and len(ours) == 3
    fresh = ours + finals(study.trials[best.number], Reason.CONFIRM)
    assert best.spread == pytest.approx(np.std(fresh, ddof=1)) and best.prediction == pytest.approx(np.mean(fresh))
    assert study.predict(best.params).interval == best.interval
    seeds = [run.seed for trial in study.trials for run in trial.repeats]
    assert len(set(seeds)) == len(seeds) and all(len(run.curve) == 9 for t in study.trials for run in t.repeats)
    for text in (capsys.readouterr().out, study.write_report().read_text()):
        assert "The search beat the baseline" in text and "One retraining varies" in text
    assert json.loads((tmp_path / "result.json").read_text())["best"]["baseline"]["outcome"] == "better"
    assert search(trials=12, baseline={"x": 0.9}, confirm=3, path=tmp_path).epochs_spent == study.epochs_spent


@pytest.mark.parametrize("confirm", [None, 3])
def test_equal_settings_seldom_claim_a_gain(confirm):
    settings = {"epochs": None, "trials": 6, "baseline": {"x": 0.5}, "confirm": confirm}
    results = [search(lambda x: random.gauss(0, 1), seed=seed, **settings).best.baseline for seed in range(90)]
    assert sum(result.outcome == "better" for result in results) <= 6


def test_a_lucky_finalist_loses_to_a_better_one():
    seen = set()

    def objective(x):
        is_lucky, _ = x == 0.9 and x not in seen, seen.add(x)
        return -1 if is_lucky else x

    settings = {"epochs": None, "trials": 2, "enqueue": [{"x": 0.9}, {"x": 0.1}]}
    assert search(objective, confirm=3, **settings).best.params == {"x": 0.1}


@pytest.mark.parametrize("total", [72, 120, 300])
@pytest.mark.parametrize("pause", [False, True])
def test_confirming_keeps_within_the_epochs(total, pause):
    study = search(total_epochs=total, baseline={"x": 0.9}, confirm=3, pause=pause, initial=2)
    assert study.epochs_spent <= total and study.best.baseline.seeds == 3


@pytest.mark.parametrize("seed", range(4))
def test_confirming_keeps_within_the_time(seed, monkeypatch):
    now = [0.0]
    for clock in ("time", "monotonic"):
        monkeypatch.setattr(time, clock, lambda: now[0])

    def timed(x):
        for score in noisy(x):
            now[0] += 1
            yield score

    assert search(timed, timeout=300, baseline={"x": 0.9}, confirm=3, seed=seed).best.baseline.seeds == 3
    assert now[0] <= 300


def test_a_baseline_outside_the_space_is_trained_in_full_and_may_be_better():
    study = search(lambda x: (yield from (x + 1 / e for e in range(1, 10))), trials=6, baseline={"x": -1}, confirm=2)
    assert len(study.trials[0].curve) == 9 and study.best.number != 0
    assert study.best.baseline.outcome == "not beaten" and study.best.baseline.gain < -1


def test_a_baseline_may_be_added_to_a_finished_search_and_may_fail():
    def objective(x):
        return 1 / (x != 0.25)

    study = search(objective, epochs=None, trials=4)
    assert (
        search(objective, epochs=None, trials=4, baseline={"x": 0.25}, study=study).best.baseline.outcome == "unknown"
    )


def test_ask_and_tell_confirm_too():
    study = hpo.Study(LINE, direction="minimize", trials=4, confirm=2, baseline={"x": 0.9}, strategy="sobol", seed=0)
    while trial := study.ask():
        study.tell(trial, trial.params["x"] + random.Random(trial.seed).gauss(0, 0.001))
    assert study.best.baseline.outcome == "better" and len(study.best.repeats) == 4
