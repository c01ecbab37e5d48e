"""The default strategy: a few spread-out trials, then a GP, expected improvement and ε-greedy exploration."""

import math

import numpy as np

from hpo.search.baselines import Proposal, random, sobol_point, untried
from hpo.search.evidence import informative, saturated_rungs
from hpo.search.table import Table
from hpo.settings import Settings


def initial_count(table: Table, settings: Settings) -> int:
    """Where runs can be stopped, a broad first look costs about as much as one full run, and repays it."""
    size, ladder = len(table.space.axes), table.ladder
    if settings.initial or not ladder.top:
        return settings.initial or min(max(size // 2, 5), 10)
    affordable = (settings.total_epochs or math.inf) / (5 * ladder.epoch(0, ladder.typical))
    return int(
        max(min(max(1 / ladder.fractions[0], 8), 4 * size + 4, (settings.trials or math.inf) / 3, affordable), 5)
    )


def lowest_rung(table: Table, settings: Settings) -> int:
    """The lowest that new trials stop at, and that their model learns from.

    A budget of trials says nothing of how much compute may go to each, so there they stay short.
    """
    highest = table.ladder.top - 2 * bool(settings.trials)
    if highest < 1 or settings.strategy != "bayes" or len(table.signs) > 1:
        return 0
    return min(saturated_rungs(table.rows(), initial_count(table, settings), max(len(table.space.axes), 10)), highest)


def bayes(table: Table, settings: Settings, rng: np.random.Generator) -> Proposal | None:
    space, rows = table.space, table.rows()
    guess = space.guess()
    start = space.decode(guess)  # the centre, where there is no guess
    if (len(rows) == 0 or np.isfinite(guess).any()) and untried(table, start):
        return Proposal(start, "initial")
    if len(rows) < initial_count(table, settings) or not informative(rows):
        params = space.decode(sobol_point(table, settings, len(rows) - 1))
        return Proposal(params, "initial") if untried(table, params) else random(table, settings, rng)

    # A random trial costs little when it can be stopped after an epoch, and a whole run when it can't.
    lowest = lowest_rung(table, settings)
    epsilon = (0.2 / 2**lowest if lowest < table.ladder.top else 0.02) if settings.epsilon is None else settings.epsilon
    if rng.random() < epsilon:
        return random(table, settings, rng)

    from hpo.search.promise import Promise  # loads torch, so the first trials start without waiting for it

    promise = Promise(table, lowest=lowest)
    ranked = (space.decode(point) for point in promise.best_points(rng))
    chosen = next((Proposal(p, "model", promise.new_fits) for p in ranked if untried(table, p)), None)
    return chosen or random(table, settings, rng)
