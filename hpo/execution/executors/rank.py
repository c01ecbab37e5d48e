"""A rank's own process. It runs the objective, and leaves every decision to its `Crew`."""

import gc
import os
import sys
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from hpo.errors import Stop, UsageError
from hpo.execution.checkpoints import saver
from hpo.execution.executors import compiling, global_state, symptoms
from hpo.execution.executors.child import Parent, Ready
from hpo.execution.executors.context import Supervision, TrialContext
from hpo.execution.executors.crew import Attach, Begin, Save, Saved, Waiting
from hpo.execution.executors.loops import is_in_a_loop
from hpo.execution.executors.memory import Headroom
from hpo.execution.executors.program import LOG
from hpo.execution.executors.protocol import Assignment, CutOff, Job, Outcome, Reply
from hpo.storage.records import State


def serve() -> None:
    parent, rank = Parent(), int(os.environ["RANK"])

    def work(assignment: Assignment) -> None:
        headroom = Headroom()
        while True:
            begin: Begin = parent.hear()
            os.environ.update(begin.environment)
            with parent.printing_to(begin.job.folder / (f"output.rank{rank}.log" if rank else LOG)):
                # Its outcome goes first, since leaving the group may wait for ranks that will never come.
                parent.say(_Run(assignment, begin.job, parent, is_leader=not rank).to_its_end())
                _leave_process_group()
                headroom.reclaim()
            parent.say(Ready())

    parent.serve(work)


def _leave_process_group() -> None:
    """So that the next run can make its own."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        distributed.destroy_process_group()
    if "torch.nn.parallel" in sys.modules:
        gc.collect()  # a model in a reference cycle keeps the group's connections open, and its peers waiting


class _Run:
    def __init__(self, assignment: Assignment, job: Job, parent: Parent, is_leader: bool) -> None:
        self._assignment, self._job, self._parent, self._is_leader = assignment, job, parent, is_leader
        self._ledger = saver.SaveLedger()
        self._saver = _RankSaver(job, self._ledger, parent)
        self._supervision, self._training = Supervision(), self._objective()
        self._scores, self._is_stopped = 0, False
        self._fault: UsageError | None = None  # ours, not the objective's, though raised beneath it

    def to_its_end(self) -> Outcome:
        outcome = Outcome(self._job.run, State.STOPPED)
        try:
            with global_state.entered(self._job.seed), compiling.full_allowance(), self._saver.training():
                self._train()
        except Stop:
            pass
        except CutOff as cause:
            outcome.state, outcome.error = State.INTERRUPTED, str(cause)
        except UsageError as error:
            self._fault = error
        except (Exception, SystemExit) as error:
            outcome.state, outcome.error = State.FAILED, symptoms.describe(error)
        finally:
            self._saver.close()
        if self._fault:
            self._parent.say(self._fault)
            outcome.state = State.FAILED
        outcome.is_poisoned = symptoms.is_device_error(outcome.error or "") or symptoms.has_lost_its_gpu()
        outcome.found = self._supervision.found
        return self._ledger.annotate(outcome)

    def _objective(self) -> Generator[Any, None, Any]:
        objective, resumes_itself = self._assignment.objective, self._assignment.resumes_itself
        trial = TrialContext(
            self._job, self._report, self._saver, objective.function, resumes_itself, self._supervision
        )
        result = objective(self._job.params, trial)
        return (yield from result) if isinstance(result, Iterator) else result

    def _train(self) -> None:
        try:
            with closing(self._training):
                while True:
                    self._report(next(self._training))
        except StopIteration as end:
            result = end.value
        if not self._is_stopped:  # or the objective caught Stop, and returned
            has_scores = self._scores or self._saver.restored
            is_given = self._is_leader and not (result is None and has_scores)
            self._wait(Waiting(self._assignment.goal.read(result) if is_given else None, has_returned=True))

    def _report(self, score: Any, epoch: int | None = None) -> None:
        if not self._is_stopped:
            self._scores += 1
            try:
                metrics = self._assignment.goal.read(score) if self._is_leader else None
                self._saver.before_score(self._scores)
            except UsageError as error:
                self._fault, self._is_stopped = error, True
            else:
                self._wait(
                    Waiting(metrics, epoch, is_in_no_loop=self._scores == 1 and not is_in_a_loop(self._training))
                )
        if self._is_stopped:
            raise Stop

    def _wait(self, waiting: Waiting) -> None:
        self._parent.say(replace(waiting, found=self._supervision.found))
        while isinstance(order := self._parent.hear(), Save):
            self._parent.say(self._saver.write_part(order.folder, final=waiting.has_returned))
        self._is_stopped = order is not Reply.GO_ON


class _RankSaver(saver.Saver):
    """Restores and writes this rank's part of a checkpoint. The runner's own saver chooses when, and where."""

    def __init__(self, job: Job, ledger: saver.SaveLedger, parent: Parent) -> None:
        super().__init__(job, ledger)
        self._parent = parent

    def attach(self, save: saver.Save, is_users: bool = False) -> Path | None:
        from hpo.execution.checkpoints import state

        self._require_unattached()
        self._parent.say(Attach(is_users))
        folder, self._epoch = self._parent.hear()
        self._save, self.restored, self._ledger.remedy = save, self._epoch, None
        if folder and not state.own_part(folder).is_dir():
            self._checkpoints.keep_only(None)
            raise CutOff("Its checkpoint was written by fewer ranks.")
        return folder

    def write_part(self, folder: Path, final: bool) -> Saved:
        from hpo.execution.checkpoints import state

        try:
            if not self._save or not (final or self._is_exact()):
                raise saver.NotNow
            state.own_part(folder).mkdir(exist_ok=True)
            self._fill(folder)
        except (saver.NotNow, UsageError) as error:
            return Saved(error)
        except Exception as error:  # whose class the runner may be unable to load
            return Saved(symptoms.RemoteError(repr(error)))
        return Saved()
