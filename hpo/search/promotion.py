"""Which waiting trial has earned the next rung: one in the top third of all that reached its own."""

import numpy as np

from hpo.search.bayes import initial_count
from hpo.search.ladder import RATIO
from hpo.search.standing import Standing, Step

QUOTA = 0.4  # the most of a rung's trials that go on, when new ones keep beating the old


def promotion(now: Standing, may_start: bool, only: int | None = None) -> Step | None:
    """From the highest rung that has one. With `only`, no other trial is considered."""
    rows = now.rows
    if may_start and len(rows) < initial_count(now.table, now.settings):
        return None
    heading = np.where(now.waiting, rows["level"], rows["bound_for"])
    judged = np.where(rows["state"] == "failed", heading, rows["level"])
    for rung in reversed(range(now.trusted, now.ladder.top)):
        reached = np.flatnonzero(rows["inside"] & (judged >= rung))
        ready = now.waiting & (rows["level"] == rung)
        if not (ready.any() if only is None else ready[only]):
            continue
        places = _places(now, rung, len(reached), int((heading[reached] > rung).sum()), may_start)
        for number in now.risk.safest_first(reached, rung)[:places] if places else []:
            if ready[number] and only in (None, number):
                return now.step(number, rung + 1)
    return _second_chance(now, may_start, heading) if only is None else None


def _places(now: Standing, rung: int, reached: int, promoted: int, may_start: bool) -> int:
    """How many of the best at `rung` may go on now."""
    trials, last = now.settings.trials, rung == now.ladder.top - 1
    if trials and last and promoted + 1 >= trials / RATIO ** max(rung + 1 - now.first_rung, 0):
        return 0  # the last full run that so many trials earn is kept for the end
    if promoted >= (1 / RATIO if trials else QUOTA) * reached + 0.5 * (not trials):
        return int(not may_start and not last)  # with no trials to come, the leader can't wait for room
    # Going on in place saves a restart, so where those are dear it is enough to be in the top half.
    dear = now.deciding and now.start_cost > now.ladder.epoch(rung, now.ladder.typical)
    return reached // (2 if dear else RATIO)


def _second_chance(now: Standing, may_start: bool, heading: np.ndarray) -> Step | None:
    """Trials that were stopped on scores since found misleading: the initial ones, or half of all."""
    wanted = initial_count(now.table, now.settings) if may_start else max(len(heading) // 2, 8)
    misjudged = np.flatnonzero((now.waiting & (heading < now.trusted))[:wanted])
    return now.step(misjudged[0], now.trusted) if len(misjudged) else None
