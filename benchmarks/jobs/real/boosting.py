"""Gradient boosting that tells Fashion-MNIST's shirts from its T-shirts, at 7x7 pixels."""

import statistics
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import get_scorer
from sklearn.model_selection import cross_val_score

from benchmarks.jobs.real.common import FRESH_SEEDS, Params, Trace, fashion, optuna_study
from benchmarks.search.peers import suggest

CANDIDATES, FOLDS = 40, 3
SPACE = {
    "learning_rate": {"low": 0.01, "high": 1.0, "log": True},
    "max_leaf_nodes": {"low": 2, "high": 64, "log": True, "type": "int"},
    "min_samples_leaf": {"low": 2, "high": 200, "log": True, "type": "int"},
    "l2_regularization": {"low": 1e-3, "high": 100.0, "log": True},
    "max_features": {"low": 0.1, "high": 1.0},
}
MODEL = HistGradientBoostingClassifier(max_iter=60, max_bins=63, random_state=0)
SCORE = get_scorer("neg_log_loss")


def shirts(data: Path, part: str, rows: int) -> tuple[np.ndarray, np.ndarray]:
    images, labels = fashion(data, part, rows)
    kept = np.isin(labels, (0, 6))
    return images[kept].reshape(-1, 7, 4, 7, 4).mean((2, 4)).reshape(-1, 49), labels[kept] == 6


def recording_scorer(trace: Trace) -> Any:
    folds: list[float] = []

    def score(*arguments: Any) -> float:
        folds.append(SCORE(*arguments))
        if len(folds) % FOLDS == 0:
            trace.run_ended([statistics.mean(folds[-FOLDS:])], FOLDS)
        return folds[-1]

    return score


class Job:
    def __init__(self, data: Path, scratch: Path) -> None:
        self._data, self._train = data, shirts(data, "train", 10_000)

    def hpo(self, seed: int, trace: Trace) -> Params:
        from hpo.integrations.sklearn import SearchCV

        scoring = recording_scorer(trace)
        search = SearchCV(MODEL, SPACE, n_iter=CANDIDATES, cv=FOLDS, scoring=scoring, refit=False, random_state=seed)
        return search.fit(*self._train).best_params_

    def optuna(self, seed: int, trace: Trace) -> Params:
        study, scoring = optuna_study(seed), recording_scorer(trace)

        def objective(trial: Any) -> float:
            model = clone(MODEL).set_params(**suggest(trial, SPACE))
            return cross_val_score(model, *self._train, cv=FOLDS, scoring=scoring).mean()

        study.optimize(objective, n_trials=CANDIDATES)
        return study.best_params

    def test(self, params: Params) -> float:
        models = (clone(MODEL).set_params(**params, random_state=seed).fit(*self._train) for seed in FRESH_SEEDS)
        held_out = shirts(self._data, "t10k", 10_000)
        return statistics.mean(SCORE(model, *held_out) for model in models)
