"""Many runs at once as one stacked model, for objectives that offer a `fusion`.

The runs in training advance an epoch together. One that must wait leaves the group, and the next job takes
its place, so groups form anew at every rung.
"""

import math
from dataclasses import dataclass
from typing import Any

from hpo.execution.checkpoints.saver import SaveLedger, Saver
from hpo.execution.executors import global_state
from hpo.execution.executors.context import TrialContext
from hpo.execution.executors.eviction import MAX_WAITING, most_promising
from hpo.execution.executors.memory import Headroom, is_out_of_memory
from hpo.execution.executors.protocol import CutOff, Job, Listener, Outcome, Reply, Score
from hpo.execution.executors.runner import Assignment, describe
from hpo.storage.records import State


@dataclass
class _Member:
    run: Any  # the objective's own
    saver: Saver
    epoch: int
    utility: float = 0.0


class Fused:
    def __init__(self, assignment: Assignment, listener: Listener, width: int | None) -> None:
        self._assignment, self._fusion = assignment, assignment.objective.hook("fusion")
        self._listener, self._headroom, self._ledger = listener, Headroom(), SaveLedger()
        self._measured = width is not None
        self.slots = width or 1
        self._training: dict[int, _Member] = {}
        self._paused: dict[int, _Member] = {}

    @property
    def has_room(self) -> bool:
        return len(self._training) < self.slots

    @property
    def busy(self) -> bool:
        return bool(self._training)

    @property
    def resumable(self) -> set[int]:
        return set(self._paused)

    def submit(self, job: Job) -> None:
        self._ledger.allow(job, runs=self.slots)
        if job.run in self._paused:
            self._training[job.run] = self._paused.pop(job.run)
            return
        objective, saver = self._assignment.objective, Saver(job, self._ledger)
        arguments = objective.arguments(job.params)
        try:
            with global_state.entered(job.seed):
                if not self._measured:
                    self.slots, self._measured = self._fusion.width(**arguments), True
                trial = TrialContext(job, _no_reports, saver, objective.function)
                run = self._fusion.start(trial, **arguments)
                trial.offer(objective.function, lambda: self._fusion.state(run))
                self._training[job.run] = _Member(run, saver, trial.start)
        except CutOff as cause:
            self._end(Outcome(job.run, State.INTERRUPTED, str(cause)))
        except Exception as error:
            self._fail([job.run], error)

    def wait(self) -> None:
        runs = list(self._training)
        for member in self._training.values():
            member.saver.start_clock()
        try:
            scores = self._fusion.epoch([member.run for member in self._training.values()])
        except Exception as error:
            return self._fail(runs, error)
        for member, score in zip(self._training.values(), scores, strict=True):
            member.epoch, member.utility = member.epoch + 1, self._assignment.goal.sign * score
            member.saver.before_score(member.epoch, share=1 / len(runs))
        for run, score in zip(runs, scores, strict=True):
            member = self._training[run]
            reply = self._listener.scored(
                Score(run, self._assignment.goal.read(score), member.epoch, saves=member.saver.saves)
            )
            if reply is Reply.GO_ON and not member.run.done:
                member.saver.against_a_crash()
            else:
                del self._training[run]
                self._end(Outcome(run, self._leave(run, member, reply) if math.isfinite(score) else State.STOPPED))

    def close(self) -> None:
        if self._assignment.outlasts_call:
            self._save_paused()
        self._training.clear()
        self._paused.clear()

    def _leave(self, run: int, member: _Member, reply: Reply) -> State:
        if member.run.done:
            self._fusion.finish(member.run)
            return State.FINISHED
        if self._headroom.enough():
            self._paused[run] = member
            return State.PAUSED
        if reply is Reply.WAIT:
            member.saver.set_aside()
        return State.STOPPED

    def _save_paused(self) -> None:
        waiting = {run: (member.epoch, member.utility) for run, member in self._paused.items()}
        for run in most_promising(waiting)[:MAX_WAITING]:
            self._paused[run].saver.set_aside()

    def _end(self, outcome: Outcome) -> None:
        self._listener.ended(self._ledger.annotate(outcome))

    def _fail(self, runs: list[int], error: Exception) -> None:
        """A run is blamed only for what it does alone. Until then, the group is halved and starts again."""
        crowded = is_out_of_memory(error) and bool(self._paused or self._training.keys() - runs)
        state = State.INTERRUPTED if crowded or len(runs) > 1 else State.FAILED
        evicted = list(self._paused) if crowded else []
        if state == State.INTERRUPTED:
            self.slots = max(len(self._training) // 2, 1)
        if evicted:
            self._save_paused()
        for run in runs + evicted:
            self._training.pop(run, None)
            self._paused.pop(run, None)
        for run in runs:
            self._end(Outcome(run, state, describe(error), evicted=evicted))


def _no_reports(score: Any, epoch: int | None = None) -> None:
    raise RuntimeError("A fused run's scores come from fusion.epoch, not from trial.report.")
