import functools
import json
import logging
import math
import subprocess
import sys

import numpy as np
import pytest
import torch

import hpo

LINE = {"x": hpo.Float(0, 1)}


def search(objective, space=LINE, **settings):
    return hpo.tune(objective, space, **{"direction": "minimize", "trials": 7, "seed": 0} | settings)


def never(x):
    pytest.fail("training started")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"trials": None}, "budget"),
        ({"trials": 0}, "trials must be at least 1"),
        ({"trials": 2.5}, "whole"),
        ({"direction": "max"}, "maximize"),
        ({"strategy": "bays"}, "Did you mean bayes"),
        ({"epsilon": 2}, "from 0 to 1"),
        ({"epochs": 5, "min_epochs": 6}, "at most"),
        ({"epochs": 20, "total_epochs": 5}, "one full run"),
        ({"epochs": lambda y, z: 3}, "epochs"),
        ({"pause": "no"}, "true or false"),
        ({"workers": 0}, "workers"),
        ({"timeout": -1}, "timeout"),
        ({"limits": ["size < 3"]}, "latency <= 20"),
        ({"options": {"x": 1}}, "both tuned and fixed"),
        ({"options": {"y": 1}}, "doesn't take"),
        ({"space": {"xx": hpo.Float(0, 1)}}, "Did you mean x"),
        ({"classic": {"step": 1}}, "Did you mean steps"),
        ({"fuse": True}, "stack"),
    ],
)
def test_a_bad_call_fails_before_any_training_or_folder(settings, words, tmp_path):
    with pytest.raises(hpo.UsageError, match=words):
        search(never, path=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_an_argument_that_nothing_supplies_is_an_error():
    with pytest.raises(hpo.UsageError, match="needs depth"):
        search(lambda x, depth: x)
    with pytest.raises(hpo.UsageError, match="give it a default"):
        search(lambda x, kind: x, {"kind": ["a", "b"], "x": hpo.Float(0, 1, when={"kind": "a"})})


@pytest.mark.parametrize(
    "wrap", [np.float32, np.atleast_2d, lambda x: torch.tensor([x], requires_grad=True) * 1, round]
)
def test_any_single_number_is_a_score(wrap):
    assert [(type(t.score), t.score) for t in search(lambda x: wrap(2.0), trials=1).trials] == [(float, 2.0)]


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (None, "None"),
        ("0.9", "str '0.9'"),
        (torch.ones(3), r"shape \(3,\)"),
        ([1, 2], "list"),
        ({"loss": 1}, "direction="),
    ],
)
@pytest.mark.parametrize("yields", [False, True])
def test_anything_else_is_an_error_at_the_first_trial(given, words, yields, tmp_path):
    with pytest.raises(hpo.UsageError, match=words):
        search(lambda x: iter([given]) if yields else given, path=tmp_path)
    assert [trial.state for trial in hpo.load(tmp_path).trials] == ["failed"]


@pytest.mark.parametrize("after", [0, 1, 3])
def test_a_typo_stops_the_search_with_the_users_traceback(after, tmp_path):
    def objective(x):
        yield from [x] * after
        return x.raal

    with pytest.raises(hpo.NoResult, match=r"(?s)in objective.*return x\.raal.*AttributeError") as raised:
        search(objective, trials=50, path=tmp_path)
    assert len(hpo.load(tmp_path).trials) == 5 and "runner.py" not in str(raised.value)


def test_sys_exit_in_an_objective_fails_only_that_trial():
    assert {t.state for t in search(lambda x: sys.exit(3) if x > 0.6 else x).trials} == {"failed", "finished"}


def test_only_trial_is_passed_by_name():
    seen = []

    def objective(x, scale, trial, seed=42, epochs=3):
        (trial.dir / "note").write_text(str(trial.number))
        seen.append((seed, epochs, scale, trial.seed))
        return x

    study = search(functools.partial(objective, scale=2))
    assert [entry[:3] for entry in seen] == [(42, 3, 2)] * 7 and len({entry[3] for entry in seen}) == 7
    assert (study.best.dir / "note").read_text() == str(study.best.number)


def test_a_value_returned_after_reports_is_the_score_but_not_an_epoch():
    def objective(x, trial):
        trial.report(3)
        trial.report(2)
        return 1

    study = search(objective, trials=1)
    assert study.trials[0].curve == [3, 1] and study.epochs_spent == 2


@pytest.mark.parametrize(
    "mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu"), lambda: torch.device("meta")]
)
@pytest.mark.parametrize("strategy", ["bayes", "classic"])
def test_the_callers_torch_settings_are_no_obstacle_and_are_left_alone(mode, strategy):
    def state():
        modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.is_autocast_enabled("cpu")
        rest = torch.get_default_dtype(), torch.get_default_device(), torch.get_num_threads()
        return modes, rest, logging.root.level, list(logging.root.handlers), torch.get_rng_state().tolist()

    settings = {"strategy": strategy, "classic": {"steps": 3}}
    expected = [trial.params for trial in search(lambda x: x, **settings).trials]
    torch.set_default_dtype(torch.float64)
    try:
        with mode():
            before = state()
            assert [trial.params for trial in search(lambda x: x, **settings).trials] == expected
            assert state() == before
    finally:
        torch.set_default_dtype(torch.float32)


def test_an_interrupted_call_returns_its_study_which_can_be_continued():
    calls = []

    def objective(x):
        calls.append(x)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return x

    study = search(objective)
    assert study.interrupted and [t.state for t in study.trials] == ["finished"] * 3 + ["interrupted"]
    assert search(objective, study=study) is study and not study.interrupted
    assert [t.state for t in study.trials] == ["finished"] * 7 and calls[3] == calls[5]  # after one check


def test_the_test_split_is_used_once_and_for_the_winner(tmp_path):
    def objective(x, trial):
        (trial.dir / "model").write_text(str(x))
        return x

    tested = []
    objective.test = lambda folder, x: tested.append(x) or float((folder / "model").read_text()) + 1
    for _ in range(2):
        best = search(objective, path=tmp_path).best
    assert tested == [best.params["x"]] and best.test_score == best.score + 1


def test_result_json_is_strict_json(tmp_path):
    study = search(lambda x: {"a": x, "b": math.nan}, direction={"a": "minimize"}, path=tmp_path)
    best = json.loads((tmp_path / "result.json").read_text(), parse_constant=pytest.fail)["best"]
    assert (best["params"], best["score"], best["metrics"]["b"]) == (study.best.params, study.best.score, None)


def test_looking_at_a_study_loads_no_heavy_library(tmp_path):
    search(lambda x: x, path=tmp_path)
    program = f"""
import sys, hpo, hpo.cli.commands
assert hpo.load({str(tmp_path)!r}).best.interval
for arguments in (["--help"], ["show", {str(tmp_path)!r}]):
    hpo.cli.commands.app(arguments, standalone_mode=False)
print(sorted({{"torch", "scipy", "matplotlib"}} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).endswith("[]\n")


def test_the_summary_sets_the_repeats_beside_the_winners_own_score_at_that_epoch(capsys):
    def objective(x):
        yield from (x + epoch for epoch in range(1, 10))

    hpo.tune(objective, {"x": hpo.Choice([0.25, 0.5])}, direction="maximize", epochs=9, trials=2)
    assert "3.5 at epoch 3, where it had 3.5" in "".join(capsys.readouterr())
