"""Runs an objective in this process, whether it returns, yields or calls `trial.report`."""

import gc
import math
import traceback
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from hpo.errors import NoScore, Stop, UsageError
from hpo.execution.checkpoints.saver import SaveLedger, Saver
from hpo.execution.executors import global_state
from hpo.execution.executors.command import Command
from hpo.execution.executors.context import Supervision, TrialContext
from hpo.execution.executors.eviction import MAX_WAITING, least_promising, most_promising
from hpo.execution.executors.loops import is_in_a_loop
from hpo.execution.executors.memory import Headroom, ProgramHeadroom, is_crowded_out
from hpo.execution.executors.numbering import Numbering
from hpo.execution.executors.preload import ForkServer
from hpo.execution.executors.protocol import CutOff, Job, Labelled, Outcome, Reply, Score
from hpo.problem.goal import Goal
from hpo.problem.objective import Objective
from hpo.storage.records import State


@dataclass(frozen=True)
class Assignment:
    """What a runner is to run, and how."""

    objective: Objective
    goal: Goal
    pause: bool = False
    resumes_itself: bool = False
    preload: Sequence[str] = ()
    outlasts_call: bool = False  # the study has a folder, so runs that are still paused at the end are saved


@dataclass
class _Live:
    """A run in memory."""

    scores: Generator[Any, None, Any]
    state: global_state.GlobalState | int  # a seed, before it has begun
    numbering: Numbering
    saver: Saver
    supervision: Supervision
    utility: float = 0.0
    reply: Reply = Reply.GO_ON
    fault: BaseException | None = None  # ours, not the objective's, though raised beneath it


class Runner:
    def __init__(
        self, assignment: Assignment, scored: Callable[[Score], Reply], seconds_left: Callable[[int], float]
    ) -> None:
        self._assignment, self._objective, self._goal = assignment, assignment.objective, assignment.goal
        self._scored, self._seconds_left = scored, seconds_left
        self._capacity = MAX_WAITING if assignment.pause else 0
        freezes = assignment.pause and isinstance(self._objective.function, Command)
        self._headroom = ProgramHeadroom() if freezes else Headroom()
        self._ledger = SaveLedger()
        self._fork_server = ForkServer(assignment.preload) if assignment.preload else None
        self.paused: dict[int, _Live] = {}

    def run(self, job: Job) -> Outcome:
        self._ledger.allow(job)
        live = self.paused.pop(job.run, None) or self._start(job)
        live.reply = Reply.GO_ON
        with global_state.entered(live.state), live.saver.training():
            try:
                outcome = self._advance(job.run, live)
            except (Exception, SystemExit) as error:
                outcome = self._failure(job.run, error)
            finally:
                if job.run not in self.paused:
                    _close(live)
        if isinstance(live.fault, UsageError):
            return Outcome(job.run, State.FAILED, str(live.fault), fatal=True)
        if live.fault:
            raise live.fault
        outcome.found = live.supervision.found
        if outcome.state != State.PAUSED:
            self._headroom.reclaim()
        while self.paused and (len(self.paused) > self._capacity or not self._headroom.enough()):
            outcome.evicted.append(self._evict(least_promising(self._waiting), save=True))
        if outcome.state == State.INTERRUPTED:
            outcome.evicted += self._evict_all(save=True)
            gc.collect()
        return self._ledger.annotate(outcome)

    def close(self) -> None:
        try:
            self._evict_all(save=self._assignment.outlasts_call)
        finally:
            if self._fork_server:
                self._fork_server.close()

    @property
    def _waiting(self) -> dict[int, tuple[int, float]]:
        return {run: (live.numbering.epoch, live.utility) for run, live in self.paused.items()}

    def _start(self, job: Job) -> _Live:
        def report(score: Any, epoch: int | None = None) -> None:
            if live.reply is Reply.GO_ON and not self._pass_on(job.run, live, Labelled(score, epoch)):
                self._set_aside(live)  # now, while the frames that hold its state still stand
            if live.reply is not Reply.GO_ON:
                raise Stop

        def scores() -> Generator[Any, None, Any]:
            trial = TrialContext(job, report, live.saver, self._objective.function, resumes_itself, live.supervision)
            result = self._objective(job.params, trial)
            return (yield from result) if isinstance(result, Iterator) else result

        resumes_itself = self._assignment.resumes_itself
        start, may_skip = (job.start, job.resumed) if resumes_itself else (0, False)
        numbering = Numbering(start, job.first, resumes_itself, may_skip)
        supervision = Supervision(partial(self._seconds_left, job.run), self._fork_server)
        live = _Live(scores(), job.seed, numbering, Saver(job, self._ledger), supervision)
        return live

    def _pass_on(self, run: int, live: _Live, given: Any) -> bool:
        if live.reply is Reply.GO_ON:
            score, label, is_recovered = given if isinstance(given, Labelled) else Labelled(given, None)
            try:
                metrics = self._goal.read(score)
                live.utility = self._goal.sign * metrics[self._goal.metric]
                live.numbering.advance(label, live.saver.restored)
                epoch, first = live.numbering.epoch, live.numbering.first
                live.saver.before_score(epoch)
                saves, found = live.saver.saves, live.supervision.found
                may_be_final = epoch == 1 and not is_in_a_loop(live.scores)
                live.reply = self._scored(Score(run, metrics, epoch, first, is_recovered, saves, found, may_be_final))
                if live.reply is Reply.GO_ON:
                    live.saver.against_a_crash()
            except Exception as error:
                live.fault, live.reply = error, Reply.DROP
        return live.reply is Reply.GO_ON

    def _advance(self, run: int, live: _Live) -> Outcome:
        if program := live.supervision.program:
            program.thaw()
        try:
            while live.reply is Reply.GO_ON:
                score = next(live.scores)
                if live.reply is not Reply.GO_ON:  # the objective caught Stop, and trained on
                    return Outcome(run, State.STOPPED)
                self._pass_on(run, live, score)
            self._catch_up(run, live)
        except Stop:
            return Outcome(run, State.STOPPED)
        except CutOff as cause:
            return Outcome(run, State.INTERRUPTED, str(cause))
        except StopIteration as end:
            return self._finish(run, live, end.value)
        if not self._capacity or live.fault or not math.isfinite(live.utility) or global_state.in_unswappable_mode():
            self._set_aside(live)
            return Outcome(run, State.STOPPED)
        if program := live.supervision.program:
            program.freeze()
        if live.reply is Reply.WAIT:
            live.saver.against_a_crash()
        live.state, self.paused[run] = global_state.GlobalState(), live
        return Outcome(run, State.PAUSED)

    def _catch_up(self, run: int, live: _Live) -> None:
        """A program doesn't wait for its verdict. What it has trained meanwhile is scored, and counts."""
        verdict = live.reply
        while not live.fault and math.isfinite(live.utility) and live.supervision.has_run_on():
            live.reply = Reply.GO_ON
            self._pass_on(run, live, next(live.scores))
            live.reply = verdict

    def _finish(self, run: int, live: _Live, value: Any) -> Outcome:
        if live.reply is not Reply.GO_ON:  # the objective caught Stop, and returned
            return Outcome(run, State.STOPPED)
        has_scores = live.numbering.epoch or live.saver.restored
        returned = None if value is None and has_scores else self._goal.read(value)
        live.saver.finish()
        return Outcome(run, State.FINISHED, metrics=returned)

    def _set_aside(self, live: _Live) -> None:
        try:
            if live.reply is Reply.WAIT:
                live.saver.set_aside()
        except UsageError as error:
            live.fault = error

    def _failure(self, run: int, error: BaseException) -> Outcome:
        if self.paused and is_crowded_out(error):  # the waiting runs may be to blame: try again alone
            self._capacity = len(self.paused) // 2
            return Outcome(run, State.INTERRUPTED)
        if isinstance(error, NoScore):
            return Outcome(run, State.FAILED, str(error), is_silent=True)
        if isinstance(error, UsageError):
            return Outcome(run, State.FAILED, str(error), fatal=True)
        return Outcome(run, State.FAILED, describe(error))

    def _evict_all(self, save: bool) -> list[int]:
        """The most promising first, since the room on disk may run out."""
        return [self._evict(run, save) for run in most_promising(self._waiting)]

    def _evict(self, run: int, save: bool) -> int:
        live = self.paused.pop(run)
        with global_state.entered(live.state):
            if save:
                self._set_aside(live)
            _close(live)
        if live.fault:
            self._ledger.notices.append(f"A run could not be saved: {live.fault}")
        self._headroom.reclaim()
        return run


def _close(live: _Live) -> None:
    live.reply = Reply.DROP
    try:
        with suppress(Stop):
            live.scores.close()
    except Exception:  # its scores stand, whatever its clean-up does
        traceback.print_exc()
    finally:
        live.saver.close()


def describe(error: BaseException) -> str:
    """A traceback that starts at the user's own code."""
    frames = error.__traceback__
    package = Path(__file__).parents[2]
    while frames and frames.tb_next and Path(frames.tb_frame.f_code.co_filename).is_relative_to(package):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()
