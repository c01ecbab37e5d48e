import math
import pickle

import pytest

import hpo


@pytest.fixture
def study():
    return hpo.Study({"x": hpo.Float(0, 1), "fixed": [3]}, direction="minimize", seed=0)


def test_trials_are_told_in_any_order_by_object_or_number(study):
    first, second, third, fourth = (study.ask() for _ in range(4))
    study.tell(third, 0.3)
    study.fail(second, "out of memory")
    study.tell(first.number, math.inf)
    assert [trial.state for trial in study.trials] == ["failed", "failed", "finished", "running"]
    assert second.error == "out of memory" and study.best.number == 2 and fourth.score is None


def test_a_mistake_in_telling_loses_nothing(study):
    trial = study.ask()
    for arguments, words in [((trial, "good"), "one number"), ((trial,), "None"), ((7, 1.0), "not a trial")]:
        with pytest.raises(hpo.UsageError, match=words):
            study.tell(*arguments)
    study.tell(trial, 1.0)
    with pytest.raises(hpo.UsageError, match="already finished"):
        study.tell(trial, 2.0)
    assert trial.curve == [1.0]


def test_a_trial_of_another_study_is_refused(study):
    study.ask()
    with pytest.raises(hpo.UsageError, match="not a trial of this study"):
        study.tell(hpo.Study(study.space, direction="minimize", seed=1).ask(), 1.0)


def test_added_results_guide_the_search(study):
    for x in (0, 0.15, 0.3, 0.5, 0.6, 0.9, 1):
        study.add({"x": x}, (x - 0.75) ** 2)
    assert study.ask().params == pytest.approx({"x": 0.75, "fixed": 3}, abs=0.06)


@pytest.mark.parametrize(("params", "words"), [({"x": 2}, "outside"), ({"y": 0}, "y is not in"), ({}, "x is missing")])
def test_a_result_that_does_not_fit_the_space_is_refused(study, params, words):
    with pytest.raises(hpo.UsageError, match=words):
        study.add(params, 1.0)
    assert study.trials == []


def test_there_is_no_best_before_a_result_and_it_follows_new_ones(study):
    with pytest.raises(hpo.NoResult):
        _ = study.best
    for x in (0.9, 0.1):
        study.add({"x": x}, x)
        assert study.best.score == x


def test_a_pickled_study_goes_on_alike(study):
    for _ in range(6):
        study.tell(trial := study.ask(), trial.params["x"])
    assert pickle.loads(pickle.dumps(study)).ask().params == study.ask().params
