"""Which waiting trial has earned the next rung: one in the top third of all that reached its own."""

import numpy as np

from hpo.search.model.evidence import initial_count, is_smooth
from hpo.search.rungs import RATIO
from hpo.search.scheduler.bracket import Bracket, Step
from hpo.storage.records import Reason

# Of a rung's trials, and one more: the most that go on when new ones keep beating the old, as they rightly do on a
# smooth problem.
QUOTA, SMOOTH_QUOTA = 0.3, 0.45


def promotion(bracket: Bracket, only: int | None = None) -> Step | None:
    """From the highest rung that has one. With `only`, no other trial is considered."""
    if bracket.view.count < initial_count(bracket.view):
        return None
    quota = SMOOTH_QUOTA if is_smooth(bracket.view) else QUOTA
    for rung in reversed(range(bracket.first_rung, bracket.rungs.top)):
        ready = bracket.waiting_at(rung)
        if only is not None:
            ready &= np.arange(len(ready)) == only
        reached = bracket.reached(rung)
        if not ready.any() or bracket.promoted(rung) >= quota * len(reached) + 1:
            continue
        # Going on in place may save a rerun, so there a place is given one trial sooner.
        in_place = only is not None and not bracket.keeps_runs
        places = (len(reached) + in_place) // RATIO
        leaders = bracket.ranked(rung)[:places] if places else reached[:0]
        leaders = leaders[ready[leaders]]
        if len(leaders):
            return bracket.step(leaders[0], rung + 1, Reason.MODEL if is_smooth(bracket.view) else Reason.SCORE)
    return None
