"""Long-lived workers, each fed as soon as it is free. A paused run stays in the worker that holds it."""

import logging
import queue
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

from hpo.errors import UsageError
from hpo.execution.executors.child import Died, Ready, Setup
from hpo.execution.executors.logs import ForwardedRecord
from hpo.execution.executors.protocol import OUT_OF_TIME, Assignment, Job, Listener, Outcome, Score
from hpo.storage.records import State

log = logging.getLogger(__name__)

SLOW_START = 10.0  # seconds, after which we say what a worker waits for
MAX_LOSSES = 3  # of a trial's machine at the same epoch. Then the trial is the likely cause.
MAX_STREAK = 2  # failures in a row in a worker that has worked. Then it may be what is broken.


class Link(Protocol):
    """Our end of a worker: a process here, or a Ray actor."""

    @property
    def obstacle(self) -> str | None:
        """What it waits for, if it can't even begin to start."""

    def send(self, message: Any) -> None: ...

    def end(self, patience: float = 0) -> None: ...


Launch = Callable[[Callable[[Any], None]], Link]  # takes the function to call with each message from it


@dataclass(eq=False)
class _Worker:
    launch: Launch
    link: Link = field(init=False)
    ready: bool = False
    job: Job | None = None
    deadline: float = float("inf")
    paused: set[int] = field(default_factory=set)
    epoch: int = 0  # that its job has reached
    streak: int | None = None  # of failures, since a run last went well
    mention_at: float = field(default_factory=lambda: time.monotonic() + SLOW_START)


class Pool:
    def __init__(
        self, assignment: Assignment, listener: Listener, launches: list[Launch], trial_timeout: float | None
    ) -> None:
        self._setup = Setup(assignment, "workers")
        self._listener, self._timeout = listener, trial_timeout or float("inf")
        self._inbox: queue.SimpleQueue[tuple[_Worker, Any]] = queue.SimpleQueue()
        self._failed_starts, self.slots = 0, len(launches)
        self._losses: Counter[tuple[int, int]] = Counter()  # by trial and epoch
        self._workers = self._start_workers(launches)

    @property
    def _idle(self) -> list[_Worker]:
        return [worker for worker in self._workers if worker.ready and not worker.job]

    @property
    def has_room(self) -> bool:
        return bool(self._idle)

    @property
    def busy(self) -> bool:
        starting = bool(self._workers) and not self._idle
        return starting or any(worker.job for worker in self._workers)

    @property
    def resumable(self) -> set[int]:
        return {run for worker in self._idle for run in worker.paused}

    def submit(self, job: Job) -> None:
        worker = min(self._idle, key=lambda worker: (job.run not in worker.paused, len(worker.paused)))
        worker.paused.discard(job.run)
        worker.epoch = 0
        worker.job, worker.deadline = job, time.monotonic() + self._timeout - job.seconds
        worker.link.send(job)

    def wait(self) -> None:
        first = min(self._workers, key=lambda worker: worker.deadline)
        patience = min(first.deadline - time.monotonic(), *map(self._seconds_left, self._workers), 1)
        self._mention_obstacles()
        try:
            worker, message = self._inbox.get(timeout=max(patience, 0))
        except queue.Empty:
            pass
        else:
            if worker in self._workers:
                self._handle(worker, message)
                if worker is not first and not self._inbox.empty():
                    return  # its own last word may be in the queue
        if first in self._workers and time.monotonic() >= first.deadline:
            self._replace(first, Died(f"It ran for longer than trial_timeout ({self._timeout:g} s)."))
        if self._inbox.empty():
            self._end_overdue()

    def close(self) -> None:
        _end(self._workers)

    def _seconds_left(self, worker: _Worker) -> float:
        if not worker.ready:
            return self._listener.seconds_to_timeout()
        return self._listener.seconds_left(worker.job.run) if worker.job else float("inf")

    def _mention_obstacles(self) -> None:
        slow = [worker for worker in self._workers if not worker.ready and time.monotonic() >= worker.mention_at]
        if obstacles := [obstacle for worker in slow if (obstacle := worker.link.obstacle)]:
            log.warning("%d of %d workers wait for %s.", len(obstacles), self.slots, obstacles[0])
        for worker in slow:
            worker.mention_at = time.monotonic() + 30 * SLOW_START

    def _end_overdue(self) -> None:
        """No run starts after the timeout, so these workers are not replaced."""
        overdue = [worker for worker in self._workers if self._seconds_left(worker) <= 0]
        if overdue and not any(worker.ready for worker in self._workers):
            obstacle = overdue[0].link.obstacle or "their processes to load the objective"
            log.warning("The timeout passed while the workers waited for %s.", obstacle)
        _end(overdue)
        for worker in overdue:
            self._workers.remove(worker)
            self._report_lost(worker, State.INTERRUPTED, OUT_OF_TIME)

    def _start_workers(self, launches: list[Launch]) -> list[_Worker]:
        workers = [_Worker(launch) for launch in launches]
        for worker in workers:
            worker.link = worker.launch(partial(self._deliver, worker))
        for worker in workers:  # only now, since sending much data waits for the process to start
            worker.link.send(self._setup)
        return workers

    def _deliver(self, worker: _Worker, message: Any) -> None:
        self._inbox.put((worker, message))

    def _handle(self, worker: _Worker, message: Any) -> None:
        match message:
            case Ready(error=None):
                worker.ready, self._failed_starts = True, 0
            case Ready(error=error):
                raise UsageError(f"a worker could not load the objective:\n{error}", "workers")
            case ForwardedRecord():
                message.handle()
            case Score():
                worker.epoch = message.epoch
                worker.link.send(self._listener.scored(message))
            case Outcome():
                self._ended(worker, message)
            case Died():
                self._replace(worker, message)

    def _ended(self, worker: _Worker, outcome: Outcome) -> None:
        worker.job, worker.deadline = None, float("inf")
        if outcome.state == State.PAUSED:
            worker.paused.add(outcome.run)
        worker.paused.difference_update(outcome.evicted)
        if outcome.state != State.FAILED:
            worker.streak = 0
        elif worker.streak is not None:
            worker.streak += 1
        # A mere suspicion is not worth the runs that it holds.
        if outcome.is_poisoned or ((worker.streak or 0) >= MAX_STREAK and not worker.paused):
            self._restart(worker, _patience(worker))
            outcome.evicted += worker.paused
        self._listener.ended(outcome)

    def _restart(self, worker: _Worker, patience: float = 0) -> None:
        worker.link.end(patience)
        (self._workers[self._workers.index(worker)],) = self._start_workers([worker.launch])

    def _replace(self, worker: _Worker, death: Died) -> None:
        self._failed_starts += not worker.ready
        if self._failed_starts > 2 * len(self._workers):
            raise UsageError(f"workers keep dying as they start. {death.reason}", "workers")
        self._restart(worker)
        # Where memory ran out, the paused runs may be to blame.
        blameless = bool(worker.paused and death.out_of_memory)
        if death.lost and worker.job:
            self._losses[place := (worker.job.number, worker.epoch)] += 1
            blameless = self._losses[place] < MAX_LOSSES
        self._report_lost(worker, State.INTERRUPTED if blameless else State.FAILED, death.reason)

    def _report_lost(self, worker: _Worker, state: State, reason: str) -> None:
        for run in worker.paused:
            self._listener.ended(Outcome(run, State.STOPPED))
        if worker.job:
            self._listener.ended(Outcome(worker.job.run, state, reason))


def _end(workers: list[_Worker]) -> None:
    """All at once, since each may take seconds."""
    if workers:
        with ThreadPoolExecutor(len(workers)) as threads:
            list(threads.map(lambda w: w.link.end(_patience(w)), workers))


def _patience(worker: _Worker) -> float:
    """The seconds that an idle worker gets to leave, and to save each run that it holds."""
    return 5 * (1 + len(worker.paused)) if worker.ready and not worker.job else 0
