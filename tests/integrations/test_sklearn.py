import numpy as np
import pytest
from scipy import stats
from sklearn.datasets import load_wine
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, RandomizedSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import check_estimator

import hpo
from hpo.integrations.sklearn import SearchCV

X, y = load_wine(return_X_y=True)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("estimator", "space"),
    [
        (Ridge(), {"alpha": hpo.Float(0.01, 1, log=True)}),
        (DecisionTreeClassifier(random_state=0), {"max_depth": [3, 5]}),
    ],
)
def test_scikit_learns_estimator_checks_pass(estimator, space):
    results = check_estimator(SearchCV(estimator, space, n_iter=2, cv=2, error_score="raise"), on_fail=None)
    assert len(results) > 40
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


def test_it_tunes_a_pipeline_and_scores_as_grid_search_does():
    pipeline = make_pipeline(StandardScaler(), SVC())
    space = {"standardscaler": [StandardScaler(), MinMaxScaler()], "svc__C": stats.loguniform(1e-5, 10)}
    search = SearchCV(pipeline, space, n_iter=10, cv=3, random_state=0).fit(X, y)
    grid = GridSearchCV(pipeline, {name: [value] for name, value in search.best_params_.items()}, cv=3).fit(X, y)
    assert search.best_score_ == grid.best_score_ > 0.95
    assert [trial.score for trial in search.study_.trials] == search.cv_results_["mean_test_score"].tolist()


def test_it_is_a_step_of_a_pipeline():
    search = SearchCV(KNeighborsClassifier(), {"n_neighbors": stats.randint(1, 4)}, cv=GroupKFold(3))
    pipeline = make_pipeline(StandardScaler(), search).fit(X, y, searchcv__groups=np.arange(len(y)) % 5)
    assert pipeline.score(X, y) > 0.9 and sorted(search.cv_results_["param_n_neighbors"]) == [1, 2, 3]


def test_every_candidate_gets_the_same_shuffled_folds():
    folds = KFold(3, shuffle=True, random_state=np.random.RandomState(0))
    search = SearchCV(KNeighborsClassifier(algorithm="brute"), {"leaf_size": [1, 2, 3, 4]}, cv=folds).fit(X, y)
    assert len(set(search.cv_results_["split0_test_score"])) == 1


def test_a_failing_candidate_does_not_end_the_search():
    with pytest.warns(FitFailedWarning, match="1 candidates"):
        search = SearchCV(Ridge(), {"alpha": [-1, 1, 2]}, cv=2).fit(X, y)
    assert "'alpha' parameter" in next(t.error for t in search.study_.trials if t.state == "failed")
    with pytest.raises(ValueError, match="fits failed"):
        SearchCV(Ridge(), {"alpha": [-1, -2]}, cv=2).fit(X, y)


def test_several_scorers_are_searched_by_refit():
    search = SearchCV(Ridge(), {"alpha": [1, 100]}, scoring=["r2", "neg_max_error"], refit="neg_max_error").fit(X, y)
    assert max(trial.score for trial in search.study_.trials) == search.best_score_
    with pytest.raises(hpo.UsageError, match="refit must name"):
        search.set_params(refit=False).fit(X, y)


def test_an_unbounded_distribution_is_refused():
    with pytest.raises(hpo.UsageError, match="space.alpha: the search needs bounds"):
        SearchCV(Ridge(), {"alpha": stats.expon()}).fit(X, y)


def test_it_takes_the_keywords_of_randomized_search():
    theirs = RandomizedSearchCV(Ridge(), [{"alpha": [1, 100]}], n_iter=2, cv=2).fit(X, y)
    assert SearchCV(**theirs.get_params(deep=False)).fit(X, y).best_params_ == theirs.best_params_
    with pytest.raises(hpo.UsageError, match="one dict.*when="):
        SearchCV(Ridge(), [{"alpha": [1]}, {"tol": [1]}]).fit(X, y)


@pytest.mark.filterwarnings("ignore")
def test_verbose_counts_the_candidates(capsys):
    search = SearchCV(Ridge(), {"alpha": [-1, 1]}, n_iter=2, cv=2, verbose=1).fit(X, y)
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[:4] for line in lines] == [["Candidate", n, "of", "2"] for n in "12"]
    assert {line.split(" ", 4)[4] for line in lines} == {
        "failed: {'alpha': -1}",
        f"scored {search.best_score_:.4g}: {{'alpha': 1}}",
    }
    assert search.verbose == 1


def test_the_ends_of_a_scipy_distribution_are_never_proposed():
    """`C=0` is an error, and the score is best at the smallest value."""
    x, y = load_wine(return_X_y=True)
    search = SearchCV(
        SVC(), {"C": stats.uniform(0, 1)}, n_iter=9, cv=2, scoring=lambda model, *_: -model.C, random_state=0
    )
    assert 0 < search.set_params(error_score="raise").fit(x[::5], y[::5]).best_params_["C"] < 1e-3
