"""What the user should know about the recommended trial."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from hpo.problem.parameters import Float, Int, Parameter
from hpo.search.model import collapse, evidence
from hpo.search.view import StudyView

if TYPE_CHECKING:
    from hpo.search.model.final_score import FinalScoreModel

NEAR_BOUND = 0.02  # of a range
CLIMB = 0.06  # over the last quarter of a range, as a share of the way from an ordinary score to the best


def doubts(view: StudyView, best: int) -> Iterator[str]:
    trial = view.trials[best]
    if collapse.collapsed(view)[best]:
        yield "It collapsed before its end, as did every other trial that finished. Search on."
    for repeat in collapse.lost_repeats(view, trial)[:1]:
        error = collapse.raised(view, repeat)
        what = f"failed on another seed ({error})" if error else "diverged on another seed"
        yield f"It {what}, and no safer trial finished. Search on."
    if evidence.ignores_seed(view):
        yield (
            "A run on another seed gave the very same scores, so the figures hold for this one seed. "
            "If the objective sets its own, use trial.seed in its place."
        )


def bounds_to_widen(model: "FinalScoreModel", best: int) -> Iterator[str]:
    """Only where the score still climbs towards the bound by enough to matter, and there is a beyond."""
    view = model.view
    point, params = view.rows["point"][best], view.trials[best].params
    ordinary = np.median(model.warp.inverse(model.warp.values[:10]))
    for axis, name in enumerate(view.space.axes):
        parameter = view.space[name]
        if name not in params or parameter.unordered or parameter.size < 3:
            continue
        for end, side, way in ((0, "lower", "lower"), (1, "upper", "higher")):
            bound = parameter.decode(end)
            near = isinstance(parameter, Float) and abs(point[axis] - end) < NEAR_BOUND
            if not (near or params[name] == bound) or (end == 0 and is_least(parameter)):
                continue
            inward = np.where(np.arange(len(point)) == axis, abs(end - 0.25), point)
            at_bound, inside = model.warp.inverse(model.mean(np.array([point, inward])))
            if at_bound - inside > CLIMB * max(at_bound - ordinary, 0):
                yield f"The best {name} is at its {side} bound, {bound:g}. If it can go {way}, widen that bound."


def is_least(parameter: Parameter) -> bool:
    """Whether its lower bound is as low as such things go: a rate or a weight of 0, or a count of 1."""
    return parameter.decode(0) == 0 or (isinstance(parameter, Int) and parameter.low == 1)
