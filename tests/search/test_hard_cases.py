"""Searches in which early scores mislead, and what is then claimed of the result."""

import math
import random
import time

import gpytorch
import numpy as np
import pytest
import torch

import hpo
from hpo.storage.records import State
from hpo.study import replay

RATE = {"lr": hpo.Float(1e-5, 1, log=True)}
LINE = {"x": hpo.Float(0, 1)}
T = np.arange(1, 28) / 27


def search(objective, space=RATE, **settings):
    defaults = {"direction": "maximize", "epochs": 27, "seed": 0, "progress": False}
    return hpo.tune(objective, space, **defaults | settings)


@pytest.mark.parametrize("strategy", ["bayes", "sobol"])
def test_when_the_leaders_collapse_late_others_are_finished(strategy):
    def objective(lr):
        for epoch in range(1, 28):
            sound = 0.95 - 0.02 * (math.log10(lr) + 1.5) ** 2 - 0.5 * math.exp(-epoch / 4.5)
            yield 0.1 if lr > 3e-2 and epoch > 19 else sound + 0.02 * math.log10(lr)

    assert search(objective, trials=30, strategy=strategy).best.score > 0.85


@pytest.mark.parametrize("budget", [{"trials": 20}, {"total_epochs": 270, "pause": True}])
@pytest.mark.parametrize("noise", [0, 0.001])
def test_a_tie_during_a_warm_up_stops_nothing(budget, noise):
    def objective(lr):
        for epoch in range(1, 28):
            yield (0.1 if epoch <= 10 else 0.95 - 0.1 * (math.log10(lr) + 1) ** 2) + random.gauss(0, noise)

    study = search(objective, **budget)
    assert study.best.score > 0.92 and len(study.trials[-1].curve) > 10


def slow_starter(lr):
    floor = 0.05 + 0.04 * (math.log10(lr) + 3) ** 2 / (1 + 0.15 * (math.log10(lr) + 3) ** 2)
    yield from floor + (0.9 - floor) * np.exp(-T * 7 * (lr / 1e-3) ** 0.5)


def overfitter(lr):
    decay = math.log10(lr) + 5
    yield from 0.1 + 0.5 * np.exp(-12 * T) + 0.01 * decay + 0.06 * T**2 * max(3 - decay, 0)


@pytest.mark.parametrize("objective", [slow_starter, overfitter])
def test_where_curves_cross_it_is_no_worse_than_random_full_runs(objective):
    rng = np.random.default_rng(0)
    finals = np.array([list(objective(10**exponent))[-1] for exponent in rng.uniform(-5, 0, 1000)])
    studies = [search(objective, direction="minimize", trials=30, seed=seed) for seed in range(3)]
    runs = max(study.epochs_spent for study in studies) // 27
    assert np.mean([study.best.score for study in studies]) <= np.mean(rng.choice(finals, (999, runs)).min(axis=1))


def test_few_trials_pile_up_at_a_bound():
    study = search(lambda x: x, LINE, epochs=None, trials=20)
    assert study.best.params["x"] == 1 and sum(trial.params["x"] > 0.95 for trial in study.trials) <= 6


def test_one_repeat_shows_a_fixed_seed_and_the_result_says_so():
    def objective(x):
        random.seed(42)
        yield from (x + random.random() / epoch for epoch in range(1, 10))

    study = search(objective, LINE, direction="minimize", epochs=9, trials=8)
    assert sum(len(trial.repeats) for trial in study.trials) == 1
    assert any("another seed gave the very same" in sentence for sentence in study.best.advice)


def test_a_repeat_that_ties_by_chance_is_not_taken_for_a_fixed_seed():
    def objective(x):
        yield x
        yield from (x + epoch + random.random() / 100 for epoch in range(8))

    best = search(objective, {"x": hpo.Float(-1, 0)}, epochs=9, trials=8).best
    assert len(best.repeats) == 3 and not any("seed" in sentence for sentence in best.advice)


def test_a_repeat_that_raises_says_what_it_raised(capsys):
    seeds = set()

    def objective(x, trial):
        if trial.seed not in seeds and len(seeds) == 1:
            raise KeyError("no such fold")
        seeds.add(trial.seed)
        yield from range(9)

    best = search(objective, {"x": [1]}, epochs=9, trials=1, progress=True).best
    assert best.repeats[0].error == "KeyError: 'no such fold'" and "no such fold" in best.advice[0]
    assert "diverged" not in capsys.readouterr().out


def test_the_time_of_a_leader_that_is_too_slow_goes_to_others(monkeypatch):
    now = [0.0]
    for clock in ("time", "monotonic"):
        monkeypatch.setattr(time, clock, lambda: now[0])

    def objective(x):
        for epoch in range(1, 28):
            now[0] += 0.31 if x < 0.2 else 0.01
            yield x + 1 / epoch

    study = search(objective, LINE, direction="minimize", timeout=6, strategy="sobol")
    assert 5 < now[0] <= 6 and 0.2 <= study.best.params["x"] < 0.3


@pytest.mark.parametrize("trials", [5, 12])
def test_nothing_impossible_is_claimed_of_a_positive_loss(trials):
    def objective(lr):
        yield from (6 * (1 - lr) ** (4 * epoch) for epoch in range(1, 10))

    study = search(objective, {"lr": hpo.Float(1e-3, 0.5, log=True)}, direction="minimize", epochs=9, trials=trials)
    assert study.best.gain is None if trials == 5 else 0 <= study.best.gain <= study.best.score
    assert min(study.predict({"lr": lr}).interval[0] for lr in np.geomspace(1e-3, 0.5, 12)) >= 0


def test_bounds_are_widened_only_where_that_matters_and_can_be_done():
    space = {"rate": hpo.Float(2, 3), "dropout": hpo.Float(0, 0.5), "layers": hpo.Int(1, 4), "idle": hpo.Float(2, 3)}

    def objective(rate, dropout, layers, idle):
        return rate - 2 * dropout - layers / 4 + idle / 20

    [advice] = search(objective, space, epochs=None, trials=30).best.advice
    assert "rate is at its upper bound" in advice


@pytest.fixture(scope="module")
def cliff():
    def objective(x):
        collapses, luck = x > 0.8 and random.random() < 0.9, random.gauss(0, 0.003)
        yield from (0.1 if collapses else 0.1 + 0.85 * min(2 * x, 1) * (1 - 0.1 / e) + luck for e in range(1, 28))

    return search(objective, LINE, total_epochs=200, pause=True)


def test_predict_gives_the_typical_score_and_the_risk(cliff):
    safe, lost = cliff.predict({"x": 0.6}), cliff.predict({"x": 0.95})
    assert safe.interval[0] < safe.score < safe.interval[1] and safe.score == pytest.approx(0.947, abs=0.01)
    assert safe.risk < 0.1 and lost.risk > 0.5 and lost.score < 0.2


def test_the_best_takes_its_figures_from_predict(cliff):
    best = cliff.best
    assert cliff.predict(best.params) == hpo.Prediction(best.prediction, best.interval, best.risk)


def test_predict_names_what_is_wrong_with_its_input(cliff):
    for params, words in [({"y": 1}, "y is not in the space"), ({"x": 2}, "outside"), (0.5, "as a dict")]:
        with pytest.raises(hpo.UsageError, match=words):
            cliff.predict(params)
    with pytest.raises(hpo.NoResult, match="no model until"):
        hpo.Study(LINE, direction="maximize").predict({"x": 0.5})


def test_the_model_can_be_called_as_any_gpytorch_model(cliff):
    model = cliff.model
    assert isinstance(model.gp, gpytorch.models.ExactGP)
    with torch.no_grad():
        belief = model.gp(model.inputs([{"x": 0.3}, {"x": 0.6}]))
    expected = [cliff.predict({"x": x}).score for x in (0.3, 0.6)]
    assert model.unwarp(belief.mean.numpy()) == pytest.approx(expected)


ODD = {
    "huge": lambda x, epoch: 1e300 if x > 0.6 else 1e-300 * x / epoch,
    "nan early": lambda x, epoch: math.nan if x > 0.2 else x,
    "nan late": lambda x, epoch: math.nan if epoch > 3 and x < 0.8 else x / epoch,
    "raises": lambda x, epoch: 1 / (x < 0.5 or epoch < 2),
    "constant": lambda x, epoch: 0.0,
    "two levels": lambda x, epoch: float(x > 0.5),
    "noise": lambda x, epoch: random.gauss(0, 1),
    "worsens": lambda x, epoch: x + 10.0**epoch,
    "all fall": lambda x, epoch: 1.0 if epoch > 7 else x / epoch,
}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("budget", [{"trials": 14}, {"total_epochs": 70, "pause": True}])
@pytest.mark.parametrize("name", ODD)
def test_odd_curves_give_a_result_within_the_budget_and_finite_claims(name, budget):
    def objective(x, kind, y=0):
        yield from (ODD[name](x, epoch) for epoch in range(1, 10))

    space = LINE | {"kind": ["a", "b"], "y": hpo.Float(0, 1, when={"kind": "a"})}
    study = search(objective, space, direction="minimize", epochs=9, **budget)
    best = study.best
    assert study.epochs_spent <= budget.get("total_epochs", math.inf) and len(study.trials[best.number].curve) == 9
    if name != "constant":
        low, high = study.predict({"x": 0.1, "kind": "b"}).interval
        assert np.isfinite([low, high, *best.interval, best.gain or 0]).all() and low <= high and 0 <= best.risk <= 1


@pytest.mark.parametrize(("trials", "share"), [(3, 0), (1500, 0.02)])
def test_rare_failures_or_none_are_not_called_a_high_risk(trials, share):
    study, rng = hpo.Study(LINE, direction="minimize"), np.random.default_rng(0)
    for x in rng.random(trials).tolist():
        study.add({"x": x}, math.nan if rng.random() < share else x)
    assert np.mean([study.predict({"x": x}).risk for x in (0.1, 0.5, 0.9)]) < 0.06


def test_a_run_that_stops_itself_short_of_its_rung_is_not_run_for_ever():
    def objective(x):
        yield x
        raise hpo.Stop

    assert search(objective, LINE, epochs=9, min_epochs=3, trials=4).epochs_spent == 4


def test_a_steep_slope_of_slow_starters_is_no_cliff_but_a_stumble_beside_the_best_is():
    study = hpo.Study({"lr": hpo.Float(1e-6, 0.2, log=True)}, direction="maximize", epochs=20)
    firsts = {1e-6: 0.1, 1e-5: 0.11, 1e-4: 0.13, 4e-4: 0.24, 9e-4: 0.51, 0.0016: 0.72, 0.003: 0.8, 0.01: 0.89}
    for lr, score in (firsts | {0.03: 0.92, 0.08: 0.94, 0.12: 0.5}).items():
        replay(study, study.adopt({"lr": lr}), [score], State.STOPPED, None)
    assert study.model.collapsed.tolist() == [False] * 10 + [True]
