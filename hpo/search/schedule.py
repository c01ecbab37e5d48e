"""Which run gets the next epochs.

What an earlier call left comes first, then a `promotion`, and else a new trial, which is trained to the first rung
and waits. When the budget has just enough left, or `trials` is used up, the `endgame` starts.
"""

import math

import numpy as np

from hpo.search.endgame import endgame, reserve
from hpo.search.promotion import promotion
from hpo.search.standing import Standing, Step

RECHECKED = 3  # leaders that run again after an edit to the objective


def next_step(now: Standing, may_start: bool) -> Step | None:
    if now.budget.seconds <= 0:
        return None
    if (step := _retry(now) or _recheck(now)) and now.has_epochs_for(step):
        return step
    if not now.ladder.top:
        return Step() if may_start and now.has_epochs_for(Step()) else None
    step = promotion(now, may_start) or (Step(rung=now.first_rung) if may_start else None)
    if step and now.budget.allows(now.cost(step) + reserve(now)):
        return step
    return endgame(now, may_start, out_of_budget=step is not None)


def verdict(now: Standing, may_start: bool) -> Step | None:
    """The deciding run's next step, if it has one. It needn't queue: going on in place costs least."""
    assert now.deciding
    if now.deciding.repeat:
        return None
    step = promotion(now, may_start, only=now.deciding.trial)
    if not step or not now.budget.allows(now.cost(step) + reserve(now)):
        step = next_step(now, may_start)
    return step if step and step.trial and step.trial.number == now.deciding.trial and not step.repeat else None


def _retry(now: Standing) -> Step | None:
    """A trial that was cut off before any rung. One that keeps taking its process with it goes last."""
    cut_off = sorted(now.history.interrupted)
    owed = [now.trials[n] for n in cut_off if now.rows["inside"][n] and now.rows["level"][n] < 0]
    fresh = [trial for trial in owed if len(trial.runs) < 4]
    if not fresh and len(now.trials) < (now.settings.trials or math.inf):
        return None
    return now.step(next(iter(fresh or owed)).number, now.first_rung) if owed else None


def _recheck(now: Standing) -> Step | None:
    if not (edition := now.history.edition):
        return None
    rows = now.rows
    stale = np.flatnonzero((rows["state"] == "finished") & rows["inside"] & ~rows["current"])
    done = sum(
        any(run.edition < edition and run.state == "finished" for run in now.trials[number].runs)
        for number in np.flatnonzero(rows["current"])
    )
    if not len(stale) or done >= RECHECKED:
        return None
    return now.step(now.table.order(stale, -1)[0], now.ladder.top)
