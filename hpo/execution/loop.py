"""The one tuning loop: it hands the study's next run to an executor, and records what comes back."""

import itertools
import math
import sys
import time
from collections.abc import Callable
from contextlib import closing

from hpo.errors import UsageError
from hpo.execution.call import Call
from hpo.execution.checkpoints.resumption import Resumption
from hpo.execution.engine import Engine
from hpo.execution.executors.protocol import Executor, Job, Outcome, Reply, Score
from hpo.execution.failures import Failures
from hpo.execution.faults import Faults
from hpo.execution.mistimed import Mistimed
from hpo.execution.request import SearchCall
from hpo.execution.verification import Verification
from hpo.report.progress import Progress
from hpo.search.scheduler import Resources, Step, Verdict, clock
from hpo.storage import resuming
from hpo.storage.events import Verified
from hpo.storage.lease import LeaseLost
from hpo.storage.owners import Rivals
from hpo.storage.records import Reason, Role, Run, State, Trial

NAPS = 0.02, 1.0  # the shortest and the longest between looks at what other searches have done, in seconds
GRACE = 3.0  # seconds in which nobody runs anything, before a shared search gives up the runs that it has paused


def search(engine: Engine, call: Call, on_run_end: Callable[[Trial], None], signals: list[int]) -> None:
    """Runs a call to the end of its budget."""
    deadline = time.monotonic() + (call.timeout or math.inf)
    for attempt in itertools.count():
        try:
            with engine.owners.searching(Role.SHARED if call.shared else Role.ALONE, call.lease):
                _take_part(engine, call, on_run_end, signals, deadline, is_back=attempt > 0)
                had_paused = any(map(engine.owners.is_own, engine.history.held.values()))
            # What the others make of the runs that it has let go of may be work for this process too.
            if not (had_paused and engine.owners.other_searches) or time.monotonic() >= deadline:
                return
        except LeaseLost:
            if not call.shared:
                raise
            _say("This search was silent for longer than its lease, so others have its runs. It joins them again.")


def _take_part(
    engine: Engine, call: Call, on_run_end: Callable[[Trial], None], signals: list[int], deadline: float, is_back: bool
) -> None:
    """`is_back` if this call has taken part before, so that its objective needs no verifying again."""
    described = SearchCall(call.objective.describe(call.request.settings.epochs), call.execution.describe(), call.notes)
    found = None
    while True:
        edits = _begin(engine, call, described, found)
        with closing(Progress(engine.view, call.progress, call.timeout)) as progress:
            progress.edited(edits, engine.call.renews)
            loop, is_stored = Loop(engine, call, progress, on_run_end, signals, deadline), bool(engine.store.folder)
            with call.execution.executor(call.objective, call.request.goal, loop, stored=is_stored) as executor:
                if not (found := None if is_back else loop.verify(executor)):
                    loop.run(executor)
        if not found and engine.history.edition == engine.call.edition:
            break
    engine.record_device()


def _begin(engine: Engine, call: Call, described: SearchCall, found: str | None) -> list[str]:
    while True:
        try:
            return engine.begin(call.request, described, found)
        except Rivals as rivals:
            engine.owners.outwait(rivals, _say)


def _say(text: str) -> None:
    print(text, file=sys.stderr)


class Loop:
    def __init__(
        self,
        engine: Engine,
        call: Call,
        progress: Progress,
        on_run_end: Callable[[Trial], None],
        signals: list[int],
        deadline: float,
    ) -> None:
        self._engine, self._history = engine, engine.history
        self._progress, self._on_run_end, self._signals = progress, on_run_end, signals
        self._timeout, self._deadline = call.timeout or math.inf, deadline
        self._out_of_time: set[int] = set()
        self._failures, self._faults = Failures(), Faults()
        self._mistimed = Mistimed(engine.view, call.objective)
        self._resumption = Resumption(call, engine.view, engine.folders)
        self._keeper = self._resumption.keeper
        self._followed = len(self._history.changes)
        self._verification: Verification | None = None

    def verify(self, executor: Executor) -> str | None:
        """Before anything is added to stored scores: the edit that reruns show, if any."""
        self._executor, engine, trusted = executor, self._engine, self._history.trusted
        if not trusted or trusted is engine.call:
            return None
        suspects, has_company = resuming.suspects(trusted, engine.call), bool(engine.owners.working)
        if not suspects and (has_company or engine.given.version):  # which vouch for whatever can't be seen
            return None
        is_elsewhere = resuming.is_elsewhere(trusted, engine.call)
        self._verification = check = Verification(engine.view(), suspects, is_elsewhere, may_be_long=not has_company)
        while (rerun := check.next) and time.monotonic() < self._deadline:
            if not executor.has_room and executor.busy:  # its workers are still starting
                executor.wait()
                continue
            self._progress.verifying()
            step = Step(self._history.trials[rerun.stored.trial], rerun.until, repeat=True, reason=Reason.VERIFY)
            executor.submit(self._job(run := engine.start_check(step, rerun.same_seed)))
            while executor.busy:
                executor.wait()
            if run.state != State.INTERRUPTED:
                check.ended(run)
            else:
                break
        if not check.next and not check.edit:
            engine.record(Verified())
        return check.edit

    def run(self, executor: Executor) -> None:
        self._executor = executor
        while True:
            if executor.has_room and (run := self._start()):
                self._progress.update(run)
                self._faults.launched(run)
                executor.submit(self._job(run))
            elif executor.busy:
                executor.wait()
            elif self._faults.is_lasting or not self._wait_for_others():
                break
        if self._faults.is_lasting:
            self._engine.excuse(self._faults.refunds)
            raise self._faults.error()
        self._mistimed.check()
        self._failures.check(has_result=any(t.counts and t.state == State.FINISHED for t in self._history.trials))
        self._progress.ended_early(self._engine.early_end)

    def _start(self) -> Run | None:
        if self._faults.is_checking or self._faults.is_lasting or self._mistimed.is_spent:
            return None
        if run := self._start_check(ending=False):
            return run
        # Errors come back sooner than scores, so the runs under way are heard out before giving up.
        if not self._failures.hopeless():
            remedy, owed = self._resumption.rerun_remedy, self._mistimed.owed
            run = self._engine.start(self._resources, remedy, lambda: self._keeper.behind, owed)
        return run or self._start_check(ending=not self._executor.busy)

    def _start_check(self, ending: bool) -> Run | None:
        is_due = self._faults.is_due(ending) and time.monotonic() < self._deadline
        step = self._faults.check(self._engine.view()) if is_due else None
        return self._engine.start_check(step) if step else None

    def _wait_for_others(self) -> bool:
        """With nothing to do, until a run of another search has started or ended. False if there is none to wait for.

        Its result may earn a promotion, and if its process dies, someone must take over.
        """
        held = [run for run in self._history.held.values() if run.managed]
        theirs = [run for run in held if not self._engine.owners.is_own(run)]
        if not theirs:
            return False
        # Searches that only hold paused runs would wait for each other for ever.
        is_stalemate = len(theirs) < len(held) and not any(run.state == State.RUNNING for run in theirs)
        since, before = time.monotonic(), self._activity()
        end = min(self._deadline, since + GRACE) if is_stalemate else self._deadline
        while (now := time.monotonic()) < end:
            time.sleep(min(max((now - since) / 4, NAPS[0]), NAPS[1]))
            self._engine.owners.reclaim()
            self._engine.sync()
            if self._activity() != before:
                return True
        return False

    def _activity(self) -> object:
        return len(self._history.runs), [(run.id, run.state, run.until) for run in self._history.held.values()]

    def _resources(self) -> Resources:
        for number in set(self._history.changes[self._followed :]):
            if not self._engine.owners.is_own((trial := self._history.trials[number]).run):
                self._keeper.follow(trial)
        self._followed = len(self._history.changes)
        resumable = self._executor.resumable | self._keeper.resumable
        return Resources(self._deadline - time.monotonic(), self._timeout, resumable)

    def _job(self, run: Run) -> Job:
        trial = self._history.trials[run.trial]
        params, epochs = trial.unused | trial.params, run.epochs if self._engine.given.epochs else None
        job = Job(run.id, run.trial, params, run.seed, epochs, self._engine.folders.of(run), run.seconds)
        self._keeper.slots = self._executor.slots
        return self._resumption.started(run, trial.runs, job)

    def scored(self, score: Score) -> Reply:
        run = self._history.runs[score.run]
        self._resumption.scored(score)
        self._engine.number(run, score.first)
        self._engine.learn(run, score.found)
        verdict = self._engine.score(run, score.metrics, self._resources, score.epoch, self._resumption.rescore_remedy)
        self._progress.update(run)
        if verdict is Verdict.OUT_OF_TIME:
            self._out_of_time.add(run.id)
        if run.purpose == Reason.VERIFY and self._verification and self._verification.has_departed(run):
            return Reply.DROP
        if (verdict is Verdict.GO_ON or self._mistimed.is_final(score)) and not self._signals:
            return Reply.GO_ON
        is_over = run.repeat or self._engine.goal.diverged(score.metrics)
        return Reply.DROP if is_over or not self._keeper.would_keep(run) else Reply.WAIT

    def seconds_left(self, run_id: int) -> float:
        time_only = Resources(self._deadline - time.monotonic(), self._timeout)
        return clock.seconds_left(self._history.runs[run_id], time_only)

    def seconds_to_timeout(self) -> float:
        return self._deadline - time.monotonic()

    def ended(self, outcome: Outcome) -> None:
        if self._signals:  # whatever the objective made of the interrupt, its run was not whole
            raise KeyboardInterrupt
        for evicted in outcome.evicted:
            if evicted != outcome.run:
                self._engine.end(self._history.runs[evicted], State.STOPPED)
                self._keeper.ended(self._history.runs[evicted])
        run = self._history.runs[outcome.run]
        state = State.STOPPED if run.id in outcome.evicted else outcome.state
        failed_to_resume = self._resumption.failed_to_resume(outcome)
        if failed_to_resume or run.id in self._out_of_time:
            state = State.INTERRUPTED
        self._engine.learn(run, outcome.found, state)
        self._engine.end(run, state, outcome.error, outcome.metrics)
        if outcome.fatal:
            raise UsageError(f"Trial {run.trial}: {outcome.error}{self._resumption.hint(run)}")
        if run.purpose == Reason.VERIFY:
            return
        trial = self._history.trials[run.trial]
        mistimed = [] if run.check else self._mistimed.ended(run, outcome.is_silent, self._resumption.hint(run))
        for notice in self._resumption.ended(run, trial.runs, outcome) + mistimed:
            self._progress.notice(notice, topic=notice[:40])
        self._progress.update(run)
        raised = outcome.state == State.FAILED and not failed_to_resume
        self._faults.ended(run, raised)
        if not (run.check and raised):
            self._failures.note(run, raised)
        if not run.check:
            self._on_run_end(trial)
            self._progress.run_ended(run, raised)
