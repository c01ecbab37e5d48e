import math
import random
import time

import numpy as np
import pytest

import hpo

LINE = {"x": hpo.Float(0, 1)}


def curve(x, epochs=27):
    return [(1 - (x - 0.3) ** 2) * (1 - 0.5 ** (5 * (e + 1) / epochs)) for e in range(epochs)]


def learner(x, trial):
    yield from curve(x, trial.epochs)


def search(objective=learner, space=LINE, **settings):
    return hpo.tune(
        objective, space, **{"direction": "maximize", "epochs": 27, "seed": 0, "progress": False} | settings
    )


def story(study):
    return [(trial.params, trial.state, trial.curve) for trial in study.trials]


@pytest.mark.parametrize("pause", [False, True])
def test_most_runs_stop_early_and_the_best_finishes(pause):
    study = search(trials=27, pause=pause)
    assert len(study.trials) == 27 and study.epochs_spent < 27 * 27 / 2
    assert {trial.state for trial in study.trials} == {"stopped", "finished"}
    assert all(trial.curve == curve(**trial.params)[: len(trial.curve)] for trial in study.trials)
    assert study.trials[study.best.number].curve == curve(**study.best.params)
    assert study.best.params["x"] == pytest.approx(0.3, abs=0.03)


@pytest.mark.parametrize("budget", [27, 28, 40, 55, 100, 301])
@pytest.mark.parametrize("pause", [False, True])
def test_every_epoch_is_charged_and_a_leader_finishes_within_the_budget(budget, pause):
    count = 0

    def counted(x):
        nonlocal count
        for score in curve(x):
            count += 1
            yield score + random.gauss(0, 0.01)

    study = search(counted, total_epochs=budget, pause=pause)
    assert budget - 27 < count == study.epochs_spent <= budget
    assert len(study.trials[study.best.number].curve) == 27


def test_a_leader_finishes_within_a_timeout(monkeypatch):
    now = [0.0]
    for clock in ("time", "monotonic"):
        monkeypatch.setattr(time, clock, lambda: now[0])

    def slow(x):
        now[0] += 2
        for score in curve(x):
            now[0] += 1
            yield score

    study = search(slow, timeout=150)
    assert 110 < now[0] <= 150 and len(study.trials) > 8
    assert len(study.trials[study.best.number].curve) == 27


def test_report_and_ask_and_tell_get_the_same_search_as_yield():
    def reporter(x, trial):
        for score in curve(x):
            trial.report(score)

    manual = hpo.Study(LINE, direction="maximize", epochs=27, trials=15, seed=0)
    while trial := manual.ask():
        try:
            reporter(trial=trial, **trial.params)
            manual.tell(trial)
        except hpo.Stop:
            pass
    assert story(search(reporter, trials=15)) == story(search(trials=15)) == story(manual)


def test_min_epochs_is_the_earliest_stop():
    assert min(len(trial.curve) for trial in search(trials=12, min_epochs=5).trials) == 5
    assert {trial.state for trial in search(trials=4, min_epochs=27).trials} == {"finished"}


@pytest.mark.parametrize("epochs", [lambda n: n, lambda params: params["n"], lambda **params: params["n"]])
def test_runs_of_different_lengths_are_compared_at_equal_fractions(epochs):
    study = search(lambda x, n: iter(curve(x, n)), LINE | {"n": [810, 2430]}, epochs=epochs, total_epochs=9000)
    shares = {round(trial.params["n"] / len(trial.curve)) for trial in study.trials}
    assert {1, 81} <= shares <= {1, 3, 9, 27, 81}


def test_a_run_longer_than_declared_goes_to_its_end_with_one_notice(capsys):
    study = search(lambda x: iter(curve(x, 40)), trials=12)
    assert len(study.trials[study.best.number].curve) == 40
    assert capsys.readouterr().err.count("more scores than") == 1


def test_a_run_that_ends_itself_early_is_finished():
    study = search(lambda x: iter(curve(x)[:5]), trials=12)
    assert study.best.score == curve(**study.best.params)[4]


def test_without_epochs_every_run_ends_and_one_line_says_what_it_would_save(capsys):
    study = search(lambda x: iter(curve(x)), epochs=None, trials=4)
    assert study.epochs_spent == 4 * 27 and capsys.readouterr().err.count("epochs=27") == 1


def test_a_nan_after_good_epochs_is_never_recommended():
    def fragile(x):
        for epoch, score in enumerate(curve(x)):
            yield math.nan if epoch == 9 and x < 0.45 else score

    study = search(fragile, trials=30)
    diverged = [trial for trial in study.trials if trial.state == "failed"]
    assert diverged and all(trial.curve[:9] == curve(**trial.params)[:9] for trial in diverged)
    assert study.best.params["x"] >= 0.45


def test_the_score_is_the_last_value_and_not_the_luckiest():
    study = search(lambda x: iter([10 * x, 5 * x, -x]), epochs=None, trials=6)
    assert study.best.score == -min(trial.params["x"] for trial in study.trials)


def test_runs_that_warm_up_are_not_lost():
    """For the first fifth of a run, the scores say the opposite of the final ones."""

    def warming(x):
        yield from (0.1 * (x - 0.3) ** 2 if epoch < 5 else score for epoch, score in enumerate(curve(x)))

    found = [search(warming, total_epochs=400, seed=seed).best.params["x"] for seed in range(5)]
    assert np.median(np.abs(np.array(found) - 0.3)) < 0.05


def test_the_recommendation_is_not_one_that_needs_a_lucky_seed():
    def cliff(x):
        collapses = x > 0.85 and random.random() < 0.5
        yield from (0.1 if collapses else min(0.1 + 1.5 * x, 0.97 + 0.01 * x) - 0.05 / (e + 1) for e in range(20))

    bests = [search(cliff, epochs=20, trials=24, seed=seed).best for seed in range(12)]
    assert sum(best.params["x"] > 0.85 for best in bests) <= 1 and min(best.score for best in bests) > 0.95
    assert not any(repeat.diverged for best in bests for repeat in best.repeats)


def test_repeats_use_fresh_seeds_and_are_not_trials():
    study = search(lambda x: (score + random.random() / 100 for score in curve(x)), trials=10, repeats=3)
    seeds = {repeat.seed for repeat in study.best.repeats} | {study.trials[study.best.number].seed}
    assert len(seeds) == 4 and len(study.trials) == 10


def test_limits_steer_promotion():
    def sized(x):
        yield from ({"accuracy": score, "size": 1 - x} for score in curve(x))

    study = search(sized, direction={"accuracy": "maximize"}, limits=["size <= 0.4"], trials=25)
    assert 0.6 <= study.best.params["x"] < 0.7


@pytest.mark.parametrize("budget", [{"trials": 20}, {"total_epochs": 150}])
@pytest.mark.parametrize("pause", [False, True])
def test_a_search_that_has_spent_its_budget_does_nothing_more(budget, pause):
    study = search(pause=pause, **budget)
    spent = study.epochs_spent
    assert search(pause=pause, study=study, **budget).epochs_spent == spent


def test_near_ties_among_good_runs_do_not_discredit_early_scores():
    def plateau(x):
        yield from (min(2 * x, 0.98) * (1 - 0.1 / (e + 1)) + random.gauss(0, 0.001) for e in range(27))

    for seed in range(4):
        study = search(plateau, total_epochs=150, seed=seed)
        assert sum(len(trial.curve) == 1 for trial in study.trials) >= 10


def test_runs_that_are_costly_to_start_are_judged_later(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "time", lambda: now[0])

    def sluggish(x):
        now[0] += 12
        for score in curve(x):
            now[0] += 1
            yield score

    assert min(len(trial.curve) for trial in search(sluggish, trials=30).trials[20:]) == 7


PLANE = {"x": hpo.Float(0, 1), "y": hpo.Float(0, 1)}


def first_stops(study):
    return [len(trial.runs[0].curve) for trial in study.trials]


def quick_or_good(x, y):
    """The best start is at x = 0.3, and the best end at x = 0.6."""
    for epoch in range(27):
        yield epoch / 27 - (x - 0.3 - 0.3 * epoch / 26) ** 2 - 4 * (y - 0.4) ** 2


def test_a_long_search_moves_on_from_polishing_a_quick_start():
    study = search(quick_or_good, PLANE, total_epochs=27 * 30)
    assert first_stops(study)[-3:] == [27] * 3
    assert study.best.params == pytest.approx({"x": 0.6, "y": 0.4}, abs=0.02)


def test_under_a_budget_of_trials_they_stay_short():
    assert search(quick_or_good, PLANE, trials=80).epochs_spent < 80 * 27 * 0.6


def test_brief_trials_go_on_while_they_still_differ():
    def rugged(x, y):
        luck = random.Random(x + y).random()
        yield from (luck + epoch / 27 for epoch in range(27))

    assert first_stops(search(rugged, PLANE, total_epochs=27 * 20))[-20:].count(1) >= 8


@pytest.mark.parametrize("budget", [{"trials": 20}, {"total_epochs": 200}])
@pytest.mark.parametrize("seed", range(3))
def test_a_limit_on_a_metric_that_grows_is_judged_by_where_it_is_heading(budget, seed):
    def objective(x):
        for epoch in range(1, 10):
            yield {"loss": x + 1 / epoch, "cost": epoch * (1 - x)}

    study = search(objective, direction={"loss": "minimize"}, limits="cost <= 2", epochs=9, seed=seed, **budget)
    assert 7 / 9 <= study.best.params["x"] < 0.9


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("floor", [lambda x: 10 ** (6 * x) / 10, lambda x: 1e200 if x > 0.7 else x])
def test_hopeless_trials_do_not_set_the_width_of_the_bests_interval(floor):
    def objective(x):
        yield from (floor(x) + 1 / epoch for epoch in range(1, 10))

    best = search(objective, direction="minimize", epochs=9, trials=20).best
    assert best.interval == pytest.approx((best.score, best.score), abs=0.3)
