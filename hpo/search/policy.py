"""What to train next: the scheduler says which run, and a sampler gives the parameters if it is a new one."""

import math
from enum import Enum, auto
from typing import NamedTuple

from hpo.search import samplers, scheduler
from hpo.search.model.evidence import initial_count
from hpo.search.recommend import remaining_gain
from hpo.search.samplers import Proposal
from hpo.search.scheduler import Resources, Step
from hpo.search.view import StudyView
from hpo.storage.records import Origin


class EarlyEnd(Enum):
    """Why no more trials start, although the budget would allow it."""

    LITTLE_TO_GAIN = auto()
    SPACE_USED_UP = auto()


class Decision(NamedTuple):
    step: Step | None
    proposal: Proposal | None = None  # for a step that starts a new trial
    early_end: EarlyEnd | None = None


def decide(view: StudyView, resources: Resources, early_end: EarlyEnd | None) -> Decision:
    """`early_end` is that of the previous decision: once new trials have ended, they stay ended."""
    decision = _search(*scheduler.for_the_search(view, resources), early_end)
    if decision.step or resources.seconds <= 0:
        return decision
    return decision._replace(step=scheduler.confirming_step(view, resources))


def _search(view: StudyView, resources: Resources, early_end: EarlyEnd | None) -> Decision:
    # The baseline comes first, and is trained even if `trials` is used up.
    params = view.baseline_params if view.baseline is None and resources.seconds > 0 else None
    if params and (first := scheduler.first_step(view, Step(rung=view.rungs.top), params)):
        return Decision(first, Proposal(params, Origin.BASELINE), early_end)
    early_end = None if view.queue and early_end is EarlyEnd.LITTLE_TO_GAIN else early_end
    step = scheduler.next_step(view, resources, may_start(view, early_end))
    if not step or step.trial:
        return Decision(step, early_end=early_end)
    if _little_to_gain(view):
        early_end = EarlyEnd.LITTLE_TO_GAIN
    elif not (proposal := samplers.propose(view)):
        early_end = EarlyEnd.SPACE_USED_UP
    elif first := scheduler.first_step(view, step, proposal.params):
        return Decision(first, proposal)
    return Decision(scheduler.next_step(view, resources, may_start=False), early_end=early_end)


def may_start(view: StudyView, early_end: EarlyEnd | None) -> bool:
    # A trial that never got to run, and that new bounds rule out, uses none of the budget.
    void = sum(not view.trials[number].curve and not view.rows["inside"][number] for number in view.interrupted)
    return not early_end and len(view.trials) - void < (view.settings.trials or math.inf)


def _little_to_gain(view: StudyView) -> bool:
    if not view.settings.min_gain or view.queue:
        return False
    if view.count < 2 * max(initial_count(view), len(view.space.axes)):
        return False  # early on, the model is too sure of itself to be asked
    gain = remaining_gain(view)
    return gain is not None and gain < view.settings.min_gain
