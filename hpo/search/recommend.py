"""The recommendation: the model's best among the finished trials, and what else the model can say of it."""

from typing import Any

import numpy as np

from hpo.parameters import Float
from hpo.search.extrapolation import Extrapolation
from hpo.search.promise import Promise
from hpo.search.risk import Risk
from hpo.search.table import Table

SHORTLIST = 30
NEAR_BOUND = 0.02


def modelled(table: Table, ranked: np.ndarray) -> dict[str, Any]:
    """`ranked` are the finalists, best observed first."""
    promise, rows = Promise(table), table.rows()
    posterior, ranked = promise.posteriors[0], ranked[: SHORTLIST if len(table.goal.signs) == 1 else 1]
    means, sds = posterior.considered(rows["point"][ranked], ranked)
    worth = means
    if table.ladder.top:
        observed = rows["merit"][ranked, -1, 0]
        worth = means + posterior.warp(observed - Risk(table).discounts(ranked)) - posterior.warp(observed)
    # The observed order stands unless the model clearly disagrees, so rounding can't overrule it.
    chosen = np.argmax(worth >= worth.max() - 0.02)
    number, point = ranked[chosen], rows["point"][ranked[[chosen]]]
    middle, low, high = band = posterior.interval(means[[chosen]], sds[[chosen]])
    if table.ladder.top:  # among the ranks of all rungs, the few final scores look closer than they are
        _, low, high = Extrapolation(table, rows).widen(band, point)
    return {
        "trial": int(number),
        "prediction": float(middle[0]),
        "interval": [float(low[0]), float(high[0])],
        "gain": remaining_gain(promise, point) if len(table.goal.signs) == 1 else None,
        "advice": _bounds_to_widen(table, promise, number),
    }


def remaining_gain(promise: Promise, best: np.ndarray) -> float:
    """By how much the model expects the best of the promising points to beat `best`, in the user's units."""
    rng, posterior = np.random.default_rng(0), promise.posteriors[0]
    candidates = promise.best_points(rng)[:200:2]
    points = np.vstack([best, candidates[promise.log_chance(candidates) > np.log(0.5)]])
    mean, covariance = posterior.gp.predict(posterior.rows(points), joint=True)
    draws = posterior.warp.inverse(rng.multivariate_normal(mean, covariance, 200, check_valid="ignore", method="eigh"))
    return float(np.mean(draws.max(axis=1) - draws[:, 0]))


def _bounds_to_widen(table: Table, promise: Promise, number: int) -> list[str]:
    """Only where the score still climbs towards the bound: an idle parameter may end up anywhere."""
    advice, point, params = [], table.rows()["point"][number], table.history.trials[number].params
    for axis, name in enumerate(table.space.axes):
        parameter = table.space[name]
        if name not in params or parameter.unordered or parameter.size < 3:
            continue
        for end, side, way in ((0, "lower", "lower"), (1, "upper", "higher")):
            bound = parameter.decode(end)
            near = isinstance(parameter, Float) and abs(point[axis] - end) < NEAR_BOUND
            inward = np.where(np.arange(len(point)) == axis, abs(end - 0.25), point)
            if (near or params[name] == bound) and np.subtract(
                *promise.posteriors[0].mean(np.array([point, inward]))
            ) > 0.02:
                advice.append(
                    f"The best {name} is at its {side} bound, {bound:g}. If it can go {way}, widen that bound."
                )
    return advice
