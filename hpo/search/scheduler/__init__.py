"""How far to train: which run gets the next epochs, by asynchronous successive halving (ASHA).

What an earlier call left comes first, then a `promotion`, and else a new trial, which is trained to the first rung
and waits. When the budget is down to the `reserve`, or `trials` is used up, the bracket is closed.
"""

from dataclasses import replace
from enum import Enum, auto

from hpo.problem.space import Params
from hpo.search.scheduler.bracket import Bracket, Step
from hpo.search.scheduler.budget import ALL, Resources, epochs_left
from hpo.search.scheduler.closing import closing_step, reserve, sparing_the_leader
from hpo.search.scheduler.confirmation import baseline_step, confirming_step, for_the_search
from hpo.search.scheduler.promotion import promotion
from hpo.search.scheduler.repeats import longer_repeat
from hpo.search.scheduler.resuming import leftover
from hpo.search.view import StudyView
from hpo.storage.records import Reason, Run, State

__all__ = [
    "Resources",
    "Step",
    "Verdict",
    "confirming_step",
    "first_step",
    "for_the_search",
    "is_due",
    "judge",
    "next_step",
]

OVERTIME = 0.25  # of the timeout, rather than end with no finished run


class Verdict(Enum):
    """What becomes of a run after an epoch."""

    GO_ON = auto()
    WAIT = auto()
    OUT_OF_TIME = auto()


def next_step(view: StudyView, resources: Resources, may_start: bool) -> Step | None:
    """What a free worker should do, if anything."""
    return _next_step(Bracket(view, resources), may_start)


def first_step(view: StudyView, step: Step, params: Params) -> Step | None:
    """A new trial's step, now that its parameters give its length. None if the budget can't pay for it."""
    length = view.settings.length(params)
    until = view.rungs.until(step.rung, length)
    return replace(step, until=until) if (until or length or 0) <= epochs_left(view) else None


def is_due(run: Run, resources: Resources) -> bool:
    """Whether there is anything to `judge` after this run's latest epoch. After most there is not."""
    return len(run.curve) == run.until or resources.seconds <= 0


def judge(view: StudyView, run: Run, resources: Resources, may_start: bool) -> tuple[Verdict, Step | None]:
    """The verdict on a live run, with its next step if it is promoted where it stands."""
    if len(run.curve) == run.until:
        step = _in_place(Bracket(*for_the_search(view, resources), run), run, may_start)
        return (Verdict.GO_ON if step else Verdict.WAIT), step
    if not run.epochs or len(run.curve) >= run.epochs:
        return Verdict.GO_ON, None
    has_result = (view.rows["state"] == State.FINISHED).any()
    overtime = 0 if has_result else OVERTIME * resources.timeout
    return (Verdict.OUT_OF_TIME if -resources.seconds >= overtime else Verdict.GO_ON), None


def _next_step(bracket: Bracket, may_start: bool) -> Step | None:
    if bracket.budget.seconds <= 0:
        return None
    if (step := baseline_step(bracket) or leftover(bracket, may_start)) and bracket.has_epochs_for(step):
        return step
    if not bracket.rungs.top:
        return Step() if may_start and bracket.has_epochs_for(Step()) else None
    if _is_open(bracket, may_start):
        return sparing_the_leader(bracket, promotion(bracket) or Step(rung=bracket.first_rung))
    return closing_step(bracket, may_start)


def _is_open(bracket: Bracket, may_start: bool) -> bool:
    return may_start and bracket.price(Step(rung=bracket.first_rung)) + reserve(bracket) <= ALL


def _in_place(bracket: Bracket, run: Run, may_start: bool) -> Step | None:
    """A live run needn't queue behind other promotions, since going on where it stands costs least."""
    if run.repeat:
        return longer_repeat(bracket, run)
    if bracket.rows["level"][run.trial] < 0:  # the first rung has moved up since it started
        step: Step | None = bracket.step(run.trial, bracket.first_rung, Reason.TIE)
        return step if step and bracket.has_epochs_for(step) else None
    if _is_open(bracket, may_start):
        step = promotion(bracket, only=run.trial)
        step = step and sparing_the_leader(bracket, step)
    else:
        step = closing_step(bracket, may_start)
    return step if step and step.trial and step.trial.number == run.trial and not step.repeat else None
