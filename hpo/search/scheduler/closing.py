"""The end of the budget: the bracket is closed from the lowest rung up, and its leaders are finished."""

import math

import numpy as np

from hpo.search.model import ranking
from hpo.search.rungs import RATIO
from hpo.search.scheduler import repeats
from hpo.search.scheduler.bracket import Bracket, Step
from hpo.search.scheduler.budget import ALL
from hpo.storage.records import Reason, State

FINISHED_SHARE = 0.5  # the most of a budget of trials that the search for a better end may finish


def reserve(bracket: Bracket) -> float:
    """The price of closing the bracket: of the promotions that each rung is owed, and of the repeats."""
    if bracket.budget.epochs == bracket.budget.seconds == math.inf:
        return 0
    return float(_owed(bracket) @ _promotion_prices(bracket)) + repeats.price(bracket)


def _owed(bracket: Bracket) -> np.ndarray:
    """By rung, how many more go on if a third do at each. At least one more is always finished."""
    owed, arrivals = [], float(bracket.view.count - bracket.rows["final_only"].sum())
    for rung in range(bracket.rungs.top):
        promoted = bracket.promoted(rung)
        arrivals = max(arrivals / RATIO if rung >= bracket.first_rung else 0, promoted)
        owed.append(arrivals - promoted)
    return np.array([*owed[:-1], max(owed[-1], 1)])


def _promotion_prices(bracket: Bracket) -> np.ndarray:
    """From each rung to the next, for a trial like the few that have come furthest and can be afforded."""
    rungs, rows = bracket.rungs, bracket.rows
    latest = rows["utility"][np.arange(len(rows)), rows["level"], 0]
    order = np.lexsort([np.nan_to_num(latest, nan=-np.inf), rows["level"]])
    leaders = order[((bracket.waiting | ~bracket.idle) & bracket.entered)[order]][-3:]
    leaders = leaders if len(leaders) else np.array([-1])
    epochs = rungs.fractions * rungs.typical
    epochs = np.diff(epochs) if bracket.keeps_runs else epochs[1:]
    return bracket.budget.price(epochs[:, None], leaders, starts=not bracket.keeps_runs).mean(axis=1)


def sparing_the_leader(bracket: Bracket, step: Step) -> Step:
    """`step`, if the best trial at the highest rung can still be finished after it."""
    if not bracket.waiting.any() or bracket.price(step) + bracket.finishing_prices[bracket.waiting].max() < 0.9:
        return step  # there is room for any of them, so there is no need to rank
    rung = bracket.rows["level"][bracket.waiting].max()
    leader = bracket.view.order(np.flatnonzero(bracket.waiting_at(rung)), rung)[0]
    if step.rung == bracket.rungs.top or bracket.price(step) + bracket.finishing_prices[leader] <= _spendable(bracket):
        return step
    return _finishing_step(bracket)


def closing_step(bracket: Bracket, may_start: bool) -> Step | None:
    """`may_start` says that the budget is what ends new trials, so that all of it should be used."""
    top = bracket.rungs.top
    others = [run for run in bracket.view.running if run is not bracket.deciding]
    # Results that are on their way may change who leads. Only a clock can't wait for them.
    pending = [bracket.heading[run.trial] for run in others if bracket.budget.seconds == math.inf and not run.repeat]
    for rung in range(max(bracket.first_rung - 1, 0), top - 1):
        if rung in pending:
            return None
        if step := _owed_step(bracket, rung, use_all=may_start):
            return sparing_the_leader(bracket, step)
    if any(rung < top for rung in pending):
        return None
    if bracket.waiting.any() and (may_start or not others):
        step = _finishing_step(bracket)
        if may_start or _worth_finishing(bracket, step):
            return step
    if others:
        return None
    best = ranking.best_finalist(bracket.view, bracket.model)
    return repeats.next_repeat(bracket, best) or _last_resort(bracket, may_start)


def _owed_step(bracket: Bracket, rung: int, use_all: bool) -> Step | None:
    """For the best trial that waits at `rung`, if that rung is still owed a promotion."""
    if not (ready := bracket.waiting_at(rung)).any():
        return None
    ranked = bracket.ranked(rung)
    place = int(ready[ranked].argmax())
    step = bracket.step(ranked[place], rung + 1, Reason.CLOSING)
    if use_all and rung == bracket.rungs.top - 2:
        # The finalists take whole runs, and this rung takes up whatever they leave.
        price = _promotion_prices(bracket)[-1]
        finalists = min(round(_owed(bracket)[-1]), _spendable(bracket) // max(price, 1e-9))
        return step if bracket.price(step) + finalists * price <= _spendable(bracket) else None
    third = len(ranked) / RATIO
    return step if place + 1 <= third or bracket.promoted(rung) + 0.5 <= third else None


def _finishing_step(bracket: Bracket) -> Step:
    """For the waiting trial that is expected to end best: one rung on if it can wait there for free."""
    number, top = bracket.by_model(np.flatnonzero(bracket.waiting))[0], bracket.rungs.top
    stepwise = bracket.keeps_runs and bracket.live[number]
    step = bracket.step(number, bracket.rows["level"][number] + 1 if stepwise else top, Reason.CLOSING)
    price = bracket.finishing_prices[number]
    if stepwise and 2 * price > ALL and not len(bracket.view.finalists()):
        # This may be the only run to finish, so its repeats come while another could still take its place.
        return repeats.next_repeat(bracket, number, sparing=price) or step
    return step


def _worth_finishing(bracket: Bracket, step: Step) -> bool:
    assert step.trial
    finished = int(((bracket.rows["state"] == State.FINISHED) & bracket.entered).sum())
    if finished >= max(FINISHED_SHARE * bracket.view.count, 1):
        return False
    if not len(sound := ranking.sound_finalists(bracket.view)):
        return True
    if bracket.model:
        return bracket.by_model(np.append(sound, step.trial.number))[0] == step.trial.number
    rung = bracket.rows["level"][step.trial.number]
    return bracket.view.order(np.append(sound, step.trial.number), rung)[0] == step.trial.number


def _last_resort(bracket: Bracket, may_start: bool) -> Step | None:
    """If nothing has finished, try for one result, even if the clock seems to be against it."""
    if (bracket.rows["state"] == State.FINISHED).any():
        return None
    idle, top = np.flatnonzero(bracket.idle & (bracket.rows["level"] >= 0)), bracket.rungs.top
    steps = [
        bracket.step(number, top, Reason.CLOSING) for number in idle[np.argsort(bracket.finishing_prices[idle])][:1]
    ]
    return next(filter(bracket.has_epochs_for, [*steps, Step(rung=top)] if may_start else steps), None)


def _spendable(bracket: Bracket) -> float:
    return ALL - repeats.price(bracket)
