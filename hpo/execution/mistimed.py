"""Objectives whose scores don't come epoch by epoch, although `epochs` says that they do.

Such a run trains more than the scheduler planned, or than its scores show. The budget must allow for that.
"""

from collections.abc import Callable

from hpo.errors import UsageError
from hpo.execution.executors.command import Command
from hpo.execution.executors.protocol import Score
from hpo.problem.objective import Objective
from hpo.search.view import StudyView
from hpo.storage.records import Run, State

RECENT = 4  # runs, whose overshoots say what the next one's may be
MAX_SILENT = 10  # runs in a row that end well without a score
MAX_SKIPPED = 100  # settings in a row, where no budget of trials would end the search


class Mistimed:
    def __init__(self, view: Callable[[], StudyView], objective: Objective) -> None:
        self._view, self._is_command = view, isinstance(objective.function, Command)
        self._is_in_doubt = view().settings.epochs not in (None, 1)  # until a run has given two scores
        self._skipped = 0
        self._overshoots: list[int] = []
        self._silent: list[str] = []  # the errors of the latest runs, for as long as none gives a score

    @property
    def scores_once(self) -> bool:
        """Whether a run's first score has been seen to be its last, so that stopping there would save nothing."""
        if not self._is_in_doubt:
            return False
        runs = self._scored_runs()
        self._is_in_doubt = all(len(run.curve) == 1 for run in runs)
        finished = [run for run in runs if run.state == State.FINISHED]
        # One run that returns at once, as for settings that make no sense, says nothing of those that were stopped.
        was_stopped = any(run.state in (State.STOPPED, State.PAUSED) for run in runs)
        return self._is_in_doubt and any(run.until != 1 or not was_stopped for run in finished)

    def is_final(self, score: Score) -> bool:
        """Whether the run is taken to be at its end, so that it is left to finish whatever the verdict."""
        is_last = self.scores_once or (score.may_be_final and self._is_in_doubt)
        return is_last and not self._view().goal.diverged(score.metrics)

    @property
    def is_spent(self) -> bool:
        """Whether runs that give one score have left too little of `total_epochs` for another."""
        if not self.scores_once or not (total := (view := self._view()).settings.total_epochs):
            return False
        lengths = [run.epochs or 1 for run in self._scored_runs() if run.state != State.RUNNING]
        unscored = sum(lengths) - len(lengths)
        return view.spent + unscored + max(lengths) * (len(view.running) + 1) > total

    @property
    def owed(self) -> int:
        """The epochs by which a new run, and those under way, may pass the rungs that they are bound for."""
        overshoot = max(self._overshoots[-RECENT:], default=0)
        return overshoot and overshoot * (len(self._view().running) + 1)

    def ended(self, run: Run, is_silent: bool, hint: str) -> list[str]:
        """What to tell the user, now that this run's end is stored. `hint` is another cause of a run's silence."""
        self._silent = [*self._silent, f"Trial {run.trial}: {run.error}{hint}"] if is_silent else []
        if is_silent:
            self._check_silence(run, hint)
            return [f"A run ended without a score, so its trial failed.{hint}"]
        self._skipped = self._skipped + 1 if run.state == State.STOPPED and not run.curve else 0
        if self._skipped >= MAX_SKIPPED and not self._view().settings.trials:
            raise UsageError(
                f"the objective raised hpo.Stop before any score {MAX_SKIPPED} times in a row. Narrow the space."
            )
        if not run.epochs or not run.curve:
            return []
        if self.scores_once:
            return [
                f"A whole run gave one score, where epochs declares {run.epochs}, so none can be stopped early and "
                "each counts in full. Yield, report or print a score after every epoch, or drop epochs and give trials."
            ]
        if not (self._is_command and run.until):
            return []
        past = len(run.curve) - run.until  # one epoch is no more than bad luck
        self._overshoots.append(past if past > 1 or run.state == State.FINISHED else 0)
        if run.state == State.FINISHED and past > 1:
            return [
                "The scores of a run came too late to stop it early, so all of its epochs count. Write each "
                "score as a line of its own, outside any progress bar, and flush it at once."
            ]
        return []

    def check(self) -> None:
        """At the end of a search. Where no run has ever scored, the fault is in the call."""
        if self._silent and not self._view().spent:
            raise UsageError(self._silent[-1])

    def _check_silence(self, run: Run, hint: str) -> None:
        """Raises where the cause is not this trial's parameters."""
        view = self._view()
        scored_before = any(each.curve for each in view.trials[run.trial].runs if each.edition == run.edition)
        lacks_return = not self._is_command and not view.spent
        if lacks_return or (hint and scored_before and not run.repeat) or len(self._silent) >= MAX_SILENT:
            raise UsageError(self._silent[-1])

    def _scored_runs(self) -> list[Run]:
        view = self._view()
        runs = (run for run in view.runs if run.managed and not run.check and run.edition == view.edition)
        return [run for run in runs if run.curve and (run.epochs or 0) > 1]
