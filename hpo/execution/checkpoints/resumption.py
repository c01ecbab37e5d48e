"""All that the loop needs to know about going on from disk, for one call."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from hpo.execution.call import Call
from hpo.execution.checkpoints.keeper import Keeper
from hpo.execution.checkpoints.unasked import FIX, RerunCheck
from hpo.execution.executors.protocol import Job, Outcome, Score
from hpo.search.view import StudyView
from hpo.storage.folders import RunFolders
from hpo.storage.records import Remedy, Run, State


class Resumption:
    def __init__(self, call: Call, view: Callable[[], StudyView], folders: RunFolders) -> None:
        execution, self._view = call.execution, view
        self._resumes_itself = bool(execution.checkpoints)
        self.keeper = Keeper(view, folders, self._resumes_itself, execution.checkpoint_gb, call.shared)
        self._rerun_check = RerunCheck(call.request.goal.sign) if execution.checkpoints is None else None
        self._usual_remedy = execution.remedy(call.objective)
        self._saves = bool(self.keeper.largest or call.objective.hook("fusion"))  # a guess, until a run has scored
        self._latest_remedy = None if self._saves else Remedy.CHECKPOINT
        self._unconfirmed: set[int] = set()  # runs that have not trained since they began to resume themselves

    @property
    def rerun_remedy(self) -> Remedy | None:
        return self._usual_remedy or (Remedy.DISK if self.keeper.is_short else self._latest_remedy)

    @property
    def rescore_remedy(self) -> Remedy | None:
        """hpo's own checkpoints are behind only after a crash, which no setting prevents."""
        return self._usual_remedy if self._resumes_itself else None

    def started(self, run: Run, runs: Sequence[Run], job: Job) -> Job:
        """`runs` are all of its trial's. Returns the job with what the run needs to go on, and to be saved."""
        from_disk, first = run.id in self.keeper.resumable, run.first
        self.keeper.started(run, _earlier(run, runs))
        if from_disk and self._resumes_itself:
            self._unconfirmed.add(run.id)
            if first is None:  # it may have saved an epoch that it never scored, and then can't show this itself
                peers = (each.first for each in self._view().runs if each.edition == run.edition)
                first = next((label for label in peers if label is not None), None)
        room, largest = self.keeper.room, self.keeper.largest
        return replace(
            job, repeat=run.repeat, resumed=from_disk, start=len(run.curve), first=first, room=room, largest=largest
        )

    def scored(self, score: Score) -> None:
        self._saves = score.saves
        if not score.is_recovered:
            self._unconfirmed.discard(score.run)

    def failed_to_resume(self, outcome: Outcome) -> bool:
        """Whether its own checkpoint may be what a run failed on, as after a kill while it saved."""
        return outcome.state == State.FAILED and outcome.run in self._unconfirmed and not outcome.fatal

    def ended(self, run: Run, runs: Sequence[Run], outcome: Outcome) -> list[str]:
        """Once its end is stored. Returns what to tell the user."""
        notices, self._latest_remedy = list(outcome.notices), outcome.remedy
        self.keeper.ended(run, outcome.has_saved)
        if self.keeper.is_blind:
            notices.append("Workers' checkpoints can't be seen from here. Put path on a shared file system.")
        if self.failed_to_resume(outcome):
            self.keeper.give_up(run)
            notices.append("A run failed as it went on from its own checkpoint, so it starts again.")
        if self._rerun_check and (warning := self._rerun_check.check(run, _earlier(run, runs))):
            notices.append(warning)
        return notices

    def hint(self, run: Run) -> str:
        """For a fatal error. A run with no score, after others had some, may have found its epochs already done."""
        if self._rerun_check and run.epochs and not run.curve and self._view().spent:
            return f"\nOther runs gave scores, so this one may have resumed from a checkpoint at its last epoch. {FIX}"
        return ""


def _earlier(run: Run, runs: Sequence[Run]) -> list[Run]:
    """The runs that this one starts again."""
    return [] if run.repeat else [each for each in runs if each.id < run.id and not each.repeat]
