from dataclasses import replace

import pytest

import hpo
from hpo.analysis.findings import Findings
from hpo.analysis.progress import front_growth, progress
from hpo.report.answers import answers
from hpo.study import findings, snapshot

SPACE = {"x": hpo.Float(0, 1), "idle": hpo.Float(0, 1)}


def said(study):
    return dict(zip(["best", "sure", "mattered", "bounds", "go on"], answers(findings(study)).values(), strict=True))


def test_a_converged_search(search):
    study = search(SPACE, lambda x, idle: (x - 0.3) ** 2, 25, "minimize")
    text = said(study)
    assert text["best"].startswith(f"Trial {study.best.number}, with x = {study.best.params['x']!r}")
    assert f"from {study.best.interval[0]:.5g} to {study.best.interval[1]:.5g}" in text["sure"]
    assert "x (100%)" in text["mattered"] and "idle made almost no difference" in text["mattered"]
    assert "The best x is at" not in text["bounds"]


@pytest.mark.parametrize("strategy", ["bayes", "grid"])
def test_a_best_point_on_a_bound_calls_for_a_wider_one(search, strategy):
    bounds = said(search({"x": hpo.Float(0, 1)}, lambda x: x, 10, strategy=strategy))["bounds"]
    assert bounds.startswith("Perhaps not") and "widen" in bounds.lower()


@pytest.mark.parametrize(
    ("name", "question", "start"),
    [
        ("no trials", "best", "Nothing yet"),
        ("only failures", "best", "Nothing: every trial failed"),
        ("only failures", "go on", "Not as it is"),
        ("one trial", "go on", "The search can't tell: 1 trial can say little"),
        ("one trial", "mattered", "That can't be said"),
        ("only categories", "go on", "No: every configuration"),
        ("only categories", "bounds", "There are no ranges"),
        ("classic", "sure", "It is the best score seen"),
        ("running", "sure", "Only one trial finished"),
        ("staged", "bounds", "They seem so"),
    ],
)
def test_answers_fit_the_study(studies, name, question, start):
    assert said(studies(name))[question].startswith(start)


def added(results, direction="maximize"):
    study = hpo.Study({"x": hpo.Float(0, 1)}, direction=direction, strategy="sobol")
    for i, result in enumerate(results):
        study.add({"x": (i + 0.5) / len(results)}, result)
    return study


RISING, FLAT = list(range(20)), [0, 1, 2, 19, *range(3, 19)]


@pytest.mark.parametrize(
    ("scores", "gain", "verdict", "last"),
    [
        (RISING, 5, "Yes", "trial 19, after 20 of the 20"),
        (RISING, 0.01, "Perhaps", "trial 19, after 20 of the 20"),
        (FLAT, 5, "It is doubtful", "trial 3, after 4 of the 20"),
        (FLAT, 0.01, "Probably not", "trial 3, after 4 of the 20"),
    ],
)
def test_the_advice_to_go_on_never_contradicts_the_progress_line(scores, gain, verdict, last):
    now = snapshot(added(scores))
    found = Findings(replace(now, recommendation=replace(now.recommendation, gain=gain)), with_model=False)
    answer = answers(found)["Should I go on?"]
    assert answer.startswith(verdict) and last in answer


def test_a_trial_that_ends_last_came_last_whatever_its_number():
    study = hpo.Study({"x": hpo.Float(0, 1)}, direction="maximize", strategy="sobol")
    slow = study.ask()
    for score in range(19):
        study.tell(study.ask(), score)
    study.tell(slow, 100)
    assert "with trial 0, after 20 of the 20" in said(study)["go on"]


@pytest.mark.parametrize(
    ("late", "verdict"), [((15, 15), "Yes"), ((15.01, 4.01), "Only for a finer choice"), ((1, 1), "Probably not")]
)
def test_with_several_metrics_the_advice_follows_the_front(late, verdict):
    results = [*((a, 20 - a) for a in range(1, 20)), *[(1, 1)] * 8, late]
    study = added([{"a": a, "b": b} for a, b in results], {"a": "maximize", "b": "maximize"})
    assert said(study)["go on"].startswith(verdict)


def test_the_volume_behind_a_front_is_that_of_its_boxes():
    results = [(0, 0, 0), (1, 0, 0), (0.5, 0.5, 0.5), (0.2, 0.2, 0.2), (0, 1, 1)]
    found = findings(added([dict(zip("abc", r, strict=True)) for r in results], dict.fromkeys("abc", "maximize")))
    growth = front_growth(found, progress(found))
    middle = 0.55**3 + 0.45 * 0.1**2  # the worst result lies at 0.1 of each side
    assert growth.trials.tolist() == [0, 1, 2, 4]
    assert growth.values == pytest.approx([0.001, 0.01, middle, middle + 0.1 * (1 - 0.55**2)], abs=0.01)
