"""The end of the budget: the leaders are trained in full, and the best is repeated on fresh seeds."""

import math

import numpy as np

from hpo.search.budget import Cost
from hpo.search.standing import Standing, Step

REPEATS = 3  # and twice as many for a trial that has collapsed neighbours
MAX_FINISHED = 5  # in the search for a safe trial, once the budget of trials is spent


def reserve(now: Standing) -> Cost:
    """Enough to train a leader in full, and to repeat it."""
    if now.budget.epochs == now.budget.seconds == math.inf:
        return Cost()
    leader = next(iter(_contenders(now, by_risk=False)), None)
    length = now.ladder.typical if leader is None else now.settings.length(now.trials[leader].params)
    return now.budget.cost((length or 1) + math.prod(_repeats(now)), leader)


def endgame(now: Standing, may_start: bool, out_of_budget: bool) -> Step | None:
    rows, top, budget = now.rows, now.ladder.top, now.budget
    others = [run for run in now.history.running.values() if run is not now.deciding]
    if others and not (out_of_budget and budget.seconds < math.inf):
        return None  # their results may change who leads
    finalists = now.table.finalists()
    best = now.risk.safest_first(finalists, top)[0] if len(finalists) else None
    doubtful = best is not None and now.risk.discounts(np.array([best]))[0] > 0
    repeat = None if best is None else _repeat(now, best, doubtful)
    underway = any(not run.repeat and run.until is None for run in others)
    finished = int((rows["state"] == "finished").sum())
    spare = Cost() if best is None else budget.cost(math.prod(_repeats(now)))
    searching = (best is None or doubtful) and finished < MAX_FINISHED
    for number in _contenders(now):
        close = searching or rows["level"][number] == top - 1
        wanted = out_of_budget or (searching if best is None else close and _overtakes(now, number, best))
        if wanted and budget.allows(now.cost(step := now.step(number, top)) + spare):
            return step
    if repeat and budget.allows(now.cost(repeat)):
        return repeat
    if finished or underway:
        return None
    # Nothing has finished, so try for one result, even if the clock seems to be against it.
    steps = [now.step(number, top) for number in _contenders(now)] + [Step(rung=top)] * may_start
    return next(filter(now.has_epochs_for, steps), None)


def _contenders(now: Standing, by_risk: bool = True) -> list[int]:
    """The best few waiting trials at each rung, the highest rung first, and last those set to break a limit."""
    order = now.risk.safest_first if by_risk else now.table.order
    groups = [(np.flatnonzero(now.waiting & (now.rows["level"] == k)), k) for k in reversed(range(now.ladder.top))]
    numbers = np.array([number for group, rung in groups if len(group) for number in order(group, rung)[:2]], int)
    levels = now.rows["level"][numbers]
    breaks = now.table.shortfall(now.rows["merit"][numbers, levels], levels) > 0
    return numbers[np.argsort(breaks, kind="stable")].tolist()


def _overtakes(now: Standing, number: int, best: int) -> bool:
    """Whether a waiting trial is ahead of where the best one was at that rung, risks counted."""
    return now.risk.safest_first(np.array([best, number]), now.rows["level"][number])[0] == number


def _repeats(now: Standing) -> tuple[int, int]:
    """How many repeats the best gets, and the length of each. They may take a tenth of the budget."""
    settings, ladder = now.settings, now.ladder
    count = REPEATS if settings.repeats is None else settings.repeats
    length = max(ladder.epoch(0, ladder.typical), round(ladder.typical / 20))
    if settings.repeats is None and settings.total_epochs:
        count = min(count, settings.total_epochs // (10 * length))
    return count, length


def _repeat(now: Standing, number: int, doubtful: bool) -> Step | None:
    trial, (count, length) = now.trials[number], _repeats(now)
    done = [run for run in trial.repeats if run.state != "interrupted"]
    count *= 2 if doubtful and now.settings.repeats is None else 1
    if len(done) >= count or len(trial.curve) < 2 or any(map(now.risk.diverged, done)):
        return None
    until = max(round(length * len(trial.curve) / now.ladder.typical), 1)
    return Step(trial, min(until, len(trial.curve) - 1), repeat=True)
