"""The processes of one run with `ranks`, and what is said between them and their runner.

A rank stops at each score, and again when it returns, until it is told to go on. Only rank 0 has to score. If the
others do too, all stand still at the same epoch, and there the run can be saved, paused, or stopped in good order.
"""

import math
import queue
import time
from collections.abc import Callable, Generator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hpo.errors import Stop, UsageError
from hpo.execution.checkpoints.saver import NotNow, SaveLedger
from hpo.execution.executors.child import Died, Process, Ready, Setup
from hpo.execution.executors.context import TrialContext
from hpo.execution.executors.logs import ForwardedRecord
from hpo.execution.executors.protocol import OUT_OF_TIME, CutOff, Job, Labelled, Outcome, Reply
from hpo.execution.executors.symptoms import RemoteError, is_peer_lost
from hpo.problem.discovery import Found
from hpo.problem.goal import Metrics
from hpo.storage.records import State

LAG = 10.0  # seconds for the others to reach rank 0's score, or as long as its epoch took if that is more
UNWINDING = 60.0  # seconds for ranks that were stopped together to run their `finally` blocks
STRAGGLING = 2.0  # seconds to hear from ranks that may be stuck, waiting for one that has gone


@dataclass(frozen=True)
class Begin:
    job: Job
    environment: dict[str, str]


@dataclass(frozen=True)
class Attach:
    """From a rank that has named its state. The answer is the folder to restore it from, if any, and its epoch."""

    is_users: bool


@dataclass(frozen=True)
class Waiting:
    """From a rank, until it gets a Reply. Only rank 0 gives metrics."""

    metrics: Metrics | None
    label: Any = None
    has_returned: bool = False
    found: Found | None = None
    is_in_no_loop: bool = False


@dataclass(frozen=True)
class Save:
    folder: Path


@dataclass(frozen=True)
class Saved:
    error: Exception | None = None


@dataclass
class Habits:
    """What earlier runs have shown of the objective."""

    scores_alone: bool = False  # only rank 0 does, so there is no use in waiting for the others


class _Rank:
    def __init__(self, environment: dict[str, str], inbox: "queue.SimpleQueue[tuple[_Rank, Any]]") -> None:
        self.process = Process("hpo.execution.executors.rank", environment, lambda said: inbox.put((self, said)))
        self.begin()

    def begin(self) -> None:
        self.scores = 0
        self.waiting: Waiting | None = None
        self.saved: Saved | None = None
        self.outcome: Outcome | None = None
        self.misuse: UsageError | None = None
        self.is_ready = self.is_dead = False

    def reply(self, reply: Reply) -> None:
        self.waiting = None
        self.process.send(reply)


class Crew:
    def __init__(self, setup: Setup, environments: list[dict[str, str]], habits: Habits, ledger: SaveLedger) -> None:
        self._setup, self._environments, self._habits, self._ledger = setup, environments, habits, ledger
        self._inbox: queue.SimpleQueue[tuple[_Rank, Any]] = queue.SimpleQueue()
        self._ranks: list[_Rank] = []
        self._passed: float = 0  # the scores that the run has been told to go on from
        self._lag, self._is_stopping = LAG, False
        self._checkpoint: tuple[Path | None, int] | None = None

    def run(self, trial: TrialContext, environment: dict[str, str]) -> Generator[Labelled, None, Metrics | None]:
        self._trial, self._passed, self._is_stopping, self._checkpoint = trial, 0, False, None
        if not self._ranks:
            self._start()
        for rank in self._ranks:
            rank.begin()
            rank.process.send(Begin(trial.job, environment))
        leader = self._ranks[0]
        while True:
            started = time.monotonic()
            self._await(lambda: leader.waiting)
            said = leader.waiting
            assert said
            trial.supervision.found, trial.supervision.gave_score_in_no_loop = said.found, said.is_in_no_loop
            if said.has_returned:
                break
            self._lag = max(LAG, time.monotonic() - started)
            yield Labelled(said.metrics, said.label)
            self._pass(leader.scores)
        self._pass(math.inf)
        self._await(lambda: all(rank.waiting for rank in self._ranks))
        return said.metrics

    def gather(self) -> bool:
        """Whether all stand still where rank 0 does."""

        def have_halted() -> bool:
            return all(rank.waiting for rank in self._ranks)

        is_futile = self._habits.scores_alone and not all(rank.scores for rank in self._ranks)
        self._listen(lambda: have_halted() or self._has_ended, 0 if is_futile else self._lag)
        if self._has_ended:
            return False
        if not have_halted() and not all(rank.scores for rank in self._ranks):
            self._habits.scores_alone = True
            self._ledger.notices.append(
                "Only rank 0 gives scores, so a stopped run can't be saved or paused. Yield or report on every rank."
            )
        # Ranks that have returned are together, however many scores each gave.
        places = {"end" if rank.waiting.has_returned else rank.scores for rank in self._ranks if rank.waiting}
        return have_halted() and len(places) == 1

    def release(self) -> bool:
        """Ends the run. Returns whether these processes can serve another, and otherwise ends them too."""
        is_reusable = False
        try:
            if self._ranks and self._ranks[0].waiting and not self._has_ended:
                patience = UNWINDING if self.gather() else STRAGGLING
                self._is_stopping = True
                self._pass(self._passed)
                self._listen(lambda: all(rank.is_ready or rank.is_dead for rank in self._ranks), patience)
                is_reusable = all(r.is_ready and r.outcome and not r.outcome.is_poisoned for r in self._ranks)
        finally:
            if not is_reusable:
                self.end(orderly=False)
        return is_reusable

    def is_sound(self) -> bool:
        """Between runs. One that has lost a process is ended."""
        self._listen(lambda: False, 0)
        if is_broken := any(rank.is_dead for rank in self._ranks):
            self.end(orderly=False)
        return not is_broken

    def end(self, orderly: bool) -> None:
        for rank in self._ranks:  # all at once, since each may take seconds
            rank.process.send_packed(None) if orderly else rank.process.dismiss()
        for rank in self._ranks:
            rank.process.end(STRAGGLING if orderly else 0)

    @property
    def _has_ended(self) -> bool:
        """Whether any rank has left the run."""
        return any(rank.outcome for rank in self._ranks)

    def _start(self) -> None:
        for environment in self._environments:
            self._ranks.append(_Rank(environment, self._inbox))
        for rank in self._ranks:
            rank.process.send(self._setup)
        self._await(lambda: all(rank.is_ready for rank in self._ranks))

    def _pass(self, scores: float) -> None:
        self._passed = scores
        for rank in self._ranks:
            self._answer(rank)

    def _answer(self, rank: _Rank) -> None:
        if not rank.waiting:
            return
        if not rank.waiting.has_returned and rank.scores <= self._passed:
            rank.reply(Reply.GO_ON)
        elif self._is_stopping:
            rank.reply(Reply.DROP)

    def _await(self, condition: Callable[[], object]) -> None:
        """Raises what the run should, if a rank ends it first or its time runs out."""
        while not (condition() or self._has_ended):
            if (seconds := self._trial.supervision.seconds_left()) <= 0:
                raise CutOff(OUT_OF_TIME)
            self._listen(lambda: condition() or self._has_ended, seconds)
        if self._has_ended:
            raise self._cause()

    def _listen(self, until: Callable[[], object], patience: float) -> None:
        deadline = time.monotonic() + patience
        while not until():
            try:  # a second at a time, since Windows hears no Ctrl-C within a wait
                self._handle(*self._inbox.get(timeout=min(max(deadline - time.monotonic(), 0), 1)))
            except queue.Empty:
                if time.monotonic() >= deadline:
                    return

    def _handle(self, rank: _Rank, message: Any) -> None:
        match message:
            case ForwardedRecord():
                message.handle()
            case Ready(error=None):
                rank.is_ready = True
            case Ready(error=error):
                raise UsageError(f"a rank could not load the objective:\n{error}", "ranks")
            case Attach():
                if not self._checkpoint:
                    folder = self._trial.saver.attach(self._save, message.is_users)
                    self._checkpoint = folder, self._trial.saver.restored or 0
                rank.process.send(self._checkpoint)
            case Waiting():
                rank.waiting, rank.scores = message, rank.scores + (not message.has_returned)
                self._answer(rank)
            case UsageError():
                rank.misuse = message
            case Saved():
                rank.saved = message
            case Outcome():
                rank.outcome = message
                self._ledger.notices += [notice for notice in message.notices if notice not in self._ledger.notices]
                if rank is self._ranks[0] and message.remedy:
                    self._ledger.remedy = message.remedy
            case Died():
                rank.is_dead, rank.is_ready = True, False
                rank.outcome = rank.outcome or Outcome(self._trial.job.run, State.FAILED, message.reason)

    def _save(self, folder: Path) -> None:
        if not self.gather():
            raise NotNow
        for rank in self._ranks:
            rank.saved = None
            rank.process.send(Save(folder))

        def errors() -> list[Exception]:
            return [rank.saved.error for rank in self._ranks if rank.saved and rank.saved.error]

        def have_answered() -> bool:
            return all(rank.saved for rank in self._ranks)

        self._listen(lambda: have_answered() or errors() or self._has_ended, math.inf)
        self._listen(lambda: have_answered() or self._has_ended, self._lag)
        for rank in self._ranks:
            # The others wait in a barrier for one that has failed, so the run can't go on.
            if not have_answered() and rank.saved and rank.saved.error:
                rank.outcome = Outcome(self._trial.job.run, State.FAILED, f"Saving failed: {rank.saved.error}")
        if errors() or not have_answered():
            raise next(iter(errors()), NotNow())

    def _cause(self) -> BaseException:
        """When one rank goes, the others fail in their next collective, and may be heard from first."""

        def causes() -> list[tuple[int, Outcome]]:
            ended = [(number, rank.outcome) for number, rank in enumerate(self._ranks) if rank.outcome]
            return sorted(ended, key=_is_consequence)

        self._listen(lambda: not _is_consequence(causes()[0]), STRAGGLING)
        number, outcome = causes()[0]
        self._trial.supervision.found = outcome.found
        if outcome.state == State.STOPPED:
            return Stop()
        if outcome.state == State.INTERRUPTED:
            return CutOff(outcome.error)
        return self._ranks[number].misuse or RemoteError(f"In rank {number}:\n{outcome.error}")


def _is_consequence(ended: tuple[int, Outcome]) -> bool:
    return is_peer_lost(ended[1].error or "")
