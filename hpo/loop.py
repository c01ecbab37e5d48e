"""The one tuning loop: it hands the study's next run to an executor, and records what comes back."""

import math
import time
from collections.abc import Callable, Sequence

from hpo.errors import NoResult, UsageError
from hpo.executors.protocol import Executor, Job, Outcome
from hpo.goal import Metrics
from hpo.report.progress import Progress
from hpo.report.terminal import count
from hpo.search import Outlook
from hpo.study import Study
from hpo.trial import Run, Trial

Callback = Callable[[Study, Trial], object]
MAX_ERRORS = 5  # with nothing to show for them: then the fault is the objective's, not its parameters'
OVERTIME = 0.25  # of the timeout, rather than end with no finished run


class Loop:
    def __init__(
        self,
        study: Study,
        timeout: float | None,
        progress: Progress,
        callbacks: Sequence[Callback],
        signals: list[int],
    ) -> None:
        self._study, self._engine, self._history = study, study.engine, study.engine.history
        self._progress, self._callbacks, self._signals = progress, callbacks, signals
        self._timeout = timeout or math.inf
        self._deadline = time.monotonic() + self._timeout
        self._timed_out: set[int] = set()
        self._errors: list[Run] = []
        self._furthest: float = 0  # the most epochs that a run has come through without an error

    def run(self, executor: Executor) -> None:
        self._executor = executor
        while True:
            # Errors come back sooner than scores, so the runs under way are heard out before giving up.
            may_start = executor.has_room and not self._hopeless(MAX_ERRORS)
            if may_start and (run := self._engine.start(self._outlook(), managed=True)):
                self._progress.update(run)
                executor.submit(self._job(run))
            elif executor.busy:
                executor.wait()
            else:
                break
        if self._hopeless(1 if all(trial.state != "finished" for trial in self._history.trials) else MAX_ERRORS):
            raise NoResult(
                f"{count(len(self._errors), 'trial')} failed and none succeeded. Fix the cause and run again. "
                f"Trial {self._errors[-1].trial}:\n\n{self._errors[-1].error}"
            )
        self._progress.notice(self._engine.search.early_end)

    def _outlook(self) -> Outlook:
        return Outlook(self._deadline - time.monotonic(), self._executor.resumable)

    def _job(self, run: Run) -> Job:
        params = self._history.trials[run.trial].params
        folder = self._engine.folder_of(run)
        return Job(run.id, run.trial, params, run.seed, run.epochs, folder, run.seconds)

    def scored(self, run_id: int, metrics: Metrics) -> bool:
        run = self._history.runs[run_id]
        goes_on = self._engine.score(run, metrics, self._outlook())
        self._progress.update(run)
        if run.epochs and len(run.curve) > run.epochs:
            self._progress.notice(
                "A run gave more scores than `epochs` declares. It goes on to its own end, but the search "
                "plans better with the true number."
            )
        if goes_on and self._out_of_time(run):
            self._timed_out.add(run.id)
        return goes_on and not self._signals and run.id not in self._timed_out

    def _out_of_time(self, run: Run) -> bool:
        late = time.monotonic() - self._deadline
        if late < 0 or not run.epochs or len(run.curve) >= run.epochs:
            return False
        return late > OVERTIME * self._timeout or any(t.state == "finished" for t in self._history.trials)

    def ended(self, outcome: Outcome) -> None:
        if self._signals:  # whatever the objective made of the interrupt, its run was not whole
            raise KeyboardInterrupt
        for evicted in outcome.evicted:
            if evicted != outcome.run:
                self._engine.end(self._history.runs[evicted], "stopped")
        run = self._history.runs[outcome.run]
        state = "stopped" if run.id in outcome.evicted else outcome.state
        if run.id in self._timed_out:
            state = "interrupted"
        self._engine.end(run, state, outcome.error, outcome.metrics)
        if outcome.fatal:
            raise UsageError(f"Trial {run.trial}: {outcome.error}")
        self._progress.update(run)
        for callback in self._callbacks:
            callback(self._study, self._history.trials[run.trial])
        self._take_stock(run, outcome)

    def _take_stock(self, run: Run, outcome: Outcome) -> None:
        if outcome.state == "failed":
            self._errors.append(run)
            self._progress.failure(run)
            return
        self._furthest = max(self._furthest, math.inf if run.state == "finished" else len(run.curve))
        if (
            run.state == "finished"
            and len(run.curve) > 2
            and not run.epochs
            and self._engine.settings.strategy != "classic"
        ):
            self._progress.notice(
                f"Every run goes to its end. With epochs={len(run.curve)}, weak ones would stop early, which "
                "usually saves over half of the compute.",
                topic="epochs",
            )

    def _hopeless(self, errors: int) -> bool:
        """Whether so many runs have failed, and none has got past the place where they did."""
        return len(self._errors) >= errors and all(len(run.curve) >= self._furthest for run in self._errors)
