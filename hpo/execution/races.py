"""Whether a decision still stands, when other processes have written while it was being made.

To decide again after every write would starve a process that fits a model while scores pour in.
"""

from hpo.search import policy
from hpo.search.samplers import Proposal
from hpo.search.scheduler import Step
from hpo.search.scheduler.budget import epochs_left, undeclared_length
from hpo.search.view import StudyView
from hpo.storage.records import Origin

DRIFT = 0.1  # of the epochs that were left, which others may have taken meanwhile
MARGIN = 3  # full runs: with less than that left, every epoch that others take counts


class Basis:
    """What a decision rested on. `changes` is the history's growing list of the trials that events touch."""

    def __init__(self, view: StudyView, changes: list[int]) -> None:
        self._epochs, self._changes, self._seen = epochs_left(view), changes, len(changes)

    @property
    def is_current(self) -> bool:
        return len(self._changes) == self._seen

    def holds(self, now: StudyView, step: Step, proposal: Proposal | None = None) -> bool:
        if step.trial and step.trial.number in self._changes[self._seen :]:
            return False
        if proposal and proposal.origin == Origin.BASELINE and now.baseline is not None:
            return False
        if proposal and not (policy.may_start(now, None) and now.untried(proposal.params)):
            return False
        if (left := epochs_left(now)) >= self._epochs:
            return True
        chosen = step.trial or proposal
        length = (chosen and now.settings.length(chosen.params)) or undeclared_length(now)
        return left >= max((1 - DRIFT) * self._epochs, MARGIN * max(length, now.rungs.typical))
