"""The objectives, which take no time, and the stored studies. Importing this loads neither tuner."""

import math
import os
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

EPOCHS = 9
KINDS = ["a", "b", "c"]


def space(size: int = 7) -> dict[str, Any]:
    """Every fourth parameter is a choice."""
    return {f"x{i}": {"low": 1e-4, "high": 1, "log": True} if i % 4 < 3 else KINDS for i in range(size)}


def suggest(trial: Any, size: int = 7) -> dict[str, Any]:
    return {
        name: trial.suggest_categorical(name, KINDS) if spec is KINDS else trial.suggest_float(name, **spec)
        for name, spec in space(size).items()
    }


def score(**params: Any) -> float:
    gaps = (KINDS.index(value) / 3 if value in KINDS else math.log10(value) / 4 + 0.7 for value in params.values())
    return sum(gap**2 * 0.6**i for i, gap in enumerate(gaps))


def two_scores(**params: Any) -> dict[str, float]:
    return {"a": score(**params), "b": -params["x0"]}


def curve(**params: Any) -> Iterator[float]:
    floor = score(**params)
    yield from (floor + 1 / epoch + random.gauss(0, 0.01) for epoch in range(1, EPOCHS + 1))


def leave(*trial: Any, **params: Any) -> None:
    """Ends the process, whose time is then the wait for this trial."""
    os._exit(0)


def optuna_score(trial: Any) -> float:
    return score(**suggest(trial))


def optuna_curve(trial: Any) -> float:
    from optuna import TrialPruned

    for epoch, value in enumerate(curve(**suggest(trial))):
        trial.report(value, epoch)
        if trial.should_prune():
            raise TrialPruned
    return value


def estimator_search(search: type, trials: int) -> None:
    from scipy.stats import loguniform
    from sklearn.datasets import make_regression
    from sklearn.linear_model import Ridge

    space = {"alpha": loguniform(1e-3, 1e3), "fit_intercept": [True, False]}
    search(Ridge(), space, n_iter=trials, cv=2, random_state=0).fit(*make_regression(50, 5, noise=30, random_state=0))


def store(trials: int, size: int) -> None:
    """Writes the same study for both tuners, as study/ and optuna.db. A third of its runs go to their end."""
    import numpy as np
    import optuna

    import hpo
    from hpo.integrations.optuna import to_optuna
    from hpo.storage.records import State
    from hpo.storage.sqlite import SqliteStore

    study, rng = hpo.Study(space(size), direction="minimize", epochs=EPOCHS, seed=0), np.random.default_rng(0)
    random.seed(0)
    for number, point in enumerate(rng.random((trials, size))):
        trial, length = study.adopt(study.space.decode(point)), [EPOCHS, 1, 3][number % 3]
        for value in list(curve(**trial.params))[:length]:
            trial.report(value)
        if number % 50 == 49:
            study.fail(trial, f"RuntimeError: out of memory, {rng.integers(100)} MB short")
        else:
            study._engine.end(trial.run, State.FINISHED if length == EPOCHS else State.STOPPED)
    _ = study.best  # as at the end of a search
    events = study._engine.store.read(0)
    SqliteStore(Path("study").absolute()).append(events, after=0)  # one write, not one for each event
    if size == len(space()):
        storage = optuna.storages.RDBStorage("sqlite:///optuna.db", engine_kwargs={"creator": _unsynced})
        to_optuna(study, storage, "study")


def _unsynced() -> Any:
    import sqlite3

    db = sqlite3.connect("optuna.db")
    db.execute("PRAGMA synchronous = OFF")
    return db
