"""scikit-learn: our search in place of `RandomizedSearchCV`."""

import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from hpo.checks import extra, whole
from hpo.errors import UsageError
from hpo.problem.parameters import Float, Int
from hpo.study import Study

sklearn = extra("sklearn", "sklearn")
BaseSearchCV: Any = extra("sklearn.model_selection._search", "sklearn").BaseSearchCV
MARGIN = 1e-4  # of a distribution's range, at each end


class SearchCV(BaseSearchCV):
    """Takes the arguments of `RandomizedSearchCV` and has its attributes, with the `hpo.Study` as `study_`.

    `param_distributions` holds hpo's parameters, lists of choices, or SciPy's `uniform`, `loguniform` and `randint`.
    """

    verbose: int

    def __init__(
        self,
        estimator: Any,
        param_distributions: Mapping[str, Any] | list[Mapping[str, Any]],
        *,
        n_iter: int = 30,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: Any = True,
        cv: Any = None,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        random_state: Any = None,
        error_score: Any = math.nan,
        return_train_score: bool = False,
    ) -> None:
        self.param_distributions, self.n_iter, self.random_state = param_distributions, n_iter, random_state
        super().__init__(
            estimator,
            scoring=scoring,
            n_jobs=n_jobs,
            refit=refit,
            cv=cv,
            verbose=verbose,
            pre_dispatch=pre_dispatch,
            error_score=error_score,
            return_train_score=return_train_score,
        )

    def __sklearn_tags__(self) -> Any:
        """The data goes to the estimator untouched, so the search takes whatever that takes."""
        tags, inner = super().__sklearn_tags__(), sklearn.utils.get_tags(self.estimator)
        tags.input_tags, tags.target_tags.multi_output = inner.input_tags, inner.target_tags.multi_output
        return tags

    def _run_search(self, evaluate_candidates: Callable[..., dict[str, Any]]) -> None:
        study, errors = self._new_study(), []
        splits = _SameSplits(self.cv) if hasattr(self.cv, "split") else None
        verbose = self.verbose
        while trial := study.ask():
            self.verbose = 0  # or each batch is announced as "1 candidates". The folds' own lines still come.
            try:
                results = evaluate_candidates([dict(trial.params)], splits)
            except ValueError as error:
                # scikit-learn gives up on a batch in which every fit failed, and ours hold one candidate.
                if self.error_score == "raise" or "fits failed" not in str(error):
                    raise
                study.fail(trial, str(error).strip())
                errors.append(error)
            else:
                study.tell(trial, results[self._target(results)][-1])
            finally:
                self.verbose = verbose
            if verbose:
                outcome = "failed" if trial.error else f"scored {trial.score:.4g}"
                print(f"Candidate {trial.number + 1} of {self.n_iter} {outcome}: {dict(trial.params)}")
        if len(errors) == len(study.trials):
            raise errors[-1]
        if errors:
            message = f"{len(errors)} candidates failed on every fold. They are in study_.trials, not in cv_results_."
            warnings.warn(message, sklearn.exceptions.FitFailedWarning, stacklevel=2)
        self.study_ = study

    def _new_study(self) -> Study:
        seed = self.random_state
        if not isinstance(seed, int):
            seed = int(sklearn.utils.check_random_state(seed).randint(2**31 - 1))
        trials = whole("n_iter", self.n_iter, 1)
        return Study(_space(self.param_distributions), direction="maximize", seed=seed, trials=trials)

    def _target(self, results: dict[str, Any]) -> str:
        for key in ("mean_test_score", f"mean_test_{self.refit}"):
            if key in results:
                return key
        raise UsageError("With several scorers, refit must name the one to search by, as in refit='accuracy'.", "refit")


class _SameSplits:
    """A splitter that shuffles would give each candidate other folds, and so other luck."""

    def __init__(self, splitter: Any) -> None:
        self._splitter, self._splits = splitter, list[Any]()
        self.get_n_splits = splitter.get_n_splits

    def split(self, *data: Any, **metadata: Any) -> list[Any]:
        self._splits = self._splits or list(self._splitter.split(*data, **metadata))
        return self._splits


def _space(given: Any) -> Any:
    if isinstance(given, list | tuple) and len(given) == 1:
        given = given[0]
    if not isinstance(given, Mapping):
        raise UsageError(
            "param_distributions must be one dict. In place of several, give a parameter its condition, "
            "as in hpo.Int(2, 5, when={'kernel': 'poly'})."
        )
    return {name: _parameter(name, parameter) for name, parameter in given.items()}


def _parameter(name: str, given: Any) -> Any:
    if not hasattr(given, "rvs"):
        return list(given) if isinstance(given, tuple | range | np.ndarray) else given
    kind = getattr(getattr(given, "dist", None), "name", type(given).__name__)
    if kind not in ("uniform", "loguniform", "reciprocal", "randint"):
        raise UsageError(
            f"space.{name}: the search needs bounds and a scale, not the distribution {kind}. "
            "Use hpo.Float(low, high), or SciPy's uniform, loguniform or randint."
        )
    if kind == "randint":
        return Int(*given.support())
    # SciPy never draws the ends, so users write uniform(0, 1) where 0 or 1 is an error. Our search does try its ends.
    return Float(*given.ppf([MARGIN, 1 - MARGIN]).tolist(), log=kind != "uniform")
