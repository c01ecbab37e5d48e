"""Faults of the machine, and Ctrl-C outside the trials."""

import random
import signal

import pytest

import hpo

LINE = {"x": hpo.Float(0, 1)}
QUICK = {"direction": "minimize", "strategy": "random", "seed": 0, "progress": False}


@pytest.mark.parametrize(("breaks_at", "workers"), [(4, None), (10, None), (4, 2)])
def test_a_lasting_fault_stops_the_search_and_costs_no_trial(breaks_at, workers, tmp_path):
    def objective(x, trial):
        if trial.number == breaks_at and not (tmp_path / "mended").exists():
            (tmp_path / "full").touch()
        if (tmp_path / "full").exists():
            raise OSError("No space left on device")
        return x

    settings = QUICK | {"trials": 12, "path": tmp_path / "run", "workers": workers}
    with pytest.raises(hpo.NoResult, match="(?s)worked before.*No space left") as raised:
        hpo.tune(objective, LINE, **settings)
    assert {trial.state for trial in raised.value.study.trials} == {"finished", "interrupted"}
    (tmp_path / "full").rename(tmp_path / "mended")
    study = hpo.tune(objective, LINE, **settings)
    assert [trial.state for trial in study.trials] == ["finished"] * 12 and study.epochs_spent == 12


def test_the_epochs_of_runs_that_a_fault_cut_off_are_given_back():
    def objective(x, trial):
        yield from [x] * 3
        if broken or trial.number == 2:
            broken.append(trial.number)
            raise OSError("The model can't be saved")

    broken = []
    with pytest.raises(hpo.NoResult) as raised:
        hpo.tune(objective, LINE, total_epochs=60, **QUICK)
    assert sorted(broken) == [0, 1, 2, 3, 4] and raised.value.study.epochs_spent == 6


def test_failures_stand_where_a_setting_that_worked_still_does():
    def objective(x, trial):
        calls.append((x, trial.seed))
        return x if trial.number == 0 else 1 / 0

    calls = []
    study = hpo.tune(objective, LINE, trials=30, **QUICK)
    assert [trial.state for trial in study.trials] == ["finished"] + ["failed"] * 29
    assert 1 < calls.count(calls[0]) <= 4 and not study.best.repeats


def test_an_objective_that_fails_at_random_is_not_given_up():
    for seed in range(10):
        rng = random.Random(seed)
        study = hpo.tune(lambda x, rng=rng: x if rng.random() > 0.25 else 1 / 0, LINE, trials=60, **QUICK)
        assert len(study.trials) == 60 and study.epochs_spent <= 60


@pytest.mark.parametrize("moment", ["check", "recommend", "test"])
def test_ctrl_c_outside_the_trials_returns_the_study_so_far(moment, monkeypatch):
    def objective(x, trial):
        trial.dir.touch()
        return x

    def interrupt(*arguments, **options):
        monkeypatch.undo()
        signal.default_int_handler(signal.SIGINT, None)

    if moment == "recommend":
        monkeypatch.setattr("hpo.execution.engine.recommend", interrupt)
    else:
        setattr(objective, moment, interrupt)
    study = hpo.tune(objective, LINE, trials=3, **QUICK | {"progress": True})
    assert study.interrupted and len(study.trials) == (0 if moment == "check" else 3)
