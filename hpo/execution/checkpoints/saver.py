"""When a run is saved: as it is set aside or finishes, and now and then against a crash, if that pays."""

import statistics
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpo.errors import UsageError
from hpo.execution.executors.protocol import CutOff, Job, Outcome
from hpo.storage.checkpoints import Checkpoint, RunCheckpoints
from hpo.storage.records import Remedy

if TYPE_CHECKING:  # these load torch, which an objective without checkpoints may never need
    from hpo.execution.checkpoints.audit import Audit

INTERVAL = 50  # times as long as a save takes, between saves against a crash: so they cost 2%
FIRST_GUESS = 0.02  # seconds for a save, until one has been timed
NEGLIGIBLE = 0.1  # seconds: a save this quick is always worth the epochs that it spares the budget

Save = Callable[[Path], None]


class NotNow(Exception):
    """From a `Save`: a run could not go on exactly from where it stands."""


class SaveLedger:
    """What the runs in one process share: the cost of their saves, their room on disk, and what went wrong."""

    def __init__(self) -> None:
        self._seconds = deque([FIRST_GUESS], maxlen=5)
        self.room, self.largest = 0.0, 0
        self.remedy: Remedy | None = Remedy.CHECKPOINT  # for the latest run that could not be saved
        self.notices: list[str] = []

    @property
    def seconds(self) -> float:
        """The lower median, so that one slow save does not put an end to saving."""
        return statistics.median_low(self._seconds)

    def allow(self, job: Job, runs: int = 1) -> None:
        """`runs` is how many this process trains at once."""
        self.room, self.largest = runs * job.room, max(self.largest, job.largest)

    def record(self, seconds: float, size: int, replaced: int) -> None:
        self._seconds.append(seconds)
        self.room, self.largest = self.room - size + replaced, max(self.largest, size)

    def annotate(self, outcome: Outcome) -> Outcome:
        outcome.remedy, outcome.notices, self.notices = self.remedy, self.notices, []
        outcome.has_saved = bool(self.largest)
        return outcome


class Saver:
    """One run's checkpoints. It does nothing until the run calls `track` or `attach`."""

    def __init__(self, job: Job, ledger: SaveLedger) -> None:
        self._job, self._ledger = job, ledger
        self._checkpoints = RunCheckpoints(job.folder, job.run, job.seed)
        self._save: Save | None = None
        self._audit: Audit | None = None
        self._latest: Checkpoint | None = None
        self._is_users = False  # whether the user named the objects, and so wants their final state
        self._is_optional = False  # whether hpo named them unasked, so that no failure to save may end the search
        self._epoch = 0  # that the run's state is at
        self._unsaved = 0.0  # seconds of training since the latest checkpoint
        self._own_seconds: float | None = None  # that its last save took
        self._since, self._hooks = time.monotonic(), ExitStack()
        self.restored: int | None = None  # the epoch that it went on from, once it has asked

    @property
    def saves(self) -> bool:
        """Whether it has something to save, and nothing has stood in the way."""
        return bool(self._save) and self._ledger.remedy is None

    @property
    def _size(self) -> int:
        return self._latest.size if self._latest else 0

    def track(self, objects: Sequence[Any], is_users: bool) -> int:
        """Restores these objects if there is a checkpoint, and saves them from now on. Returns the epochs done."""
        from hpo.execution.checkpoints import audit, state

        state.check(objects)
        if folder := self.attach(partial(state.save, objects), is_users):
            try:
                state.restore(objects, folder)
                state.restore_generators(folder)
            except Exception as error:  # some of the objects may be restored already, so only a fresh start is safe
                self._checkpoints.keep_only(None)
                self._ledger.notices.append(f"A checkpoint could not be restored, so its run starts again: {error!r}")
                raise CutOff("Its checkpoint could not be restored.") from error
        self._is_optional = not is_users
        if is_users:
            self._audit = audit.Audit(objects, resumed=bool(folder))
            self._audit.watch(self._hooks)
        return self._epoch

    def attach(self, save: Save, is_users: bool = False) -> Path | None:
        """From now on `save` fills each checkpoint's folder. Returns the one to go on from, which the caller loads."""
        self._require_unattached()
        self._is_users = is_users
        latest = self._checkpoints.latest(self._job.start) if self._job.start else None
        self._save, self._latest = save, latest if latest and latest.is_whole() else None
        if self._job.start and not self._latest:
            self._checkpoints.keep_only(None)
            self._ledger.notices.append("A checkpoint was damaged or missing, so its run started again.")
        self.restored = self._epoch = self._latest.epoch if self._latest else 0
        self._ledger.room -= self._size
        self.start_clock()
        if self._ledger.remedy in (Remedy.CHECKPOINT, Remedy.CALLBACK):
            self._ledger.remedy = None
        return self._latest.folder if self._latest else None

    def suggest(self, remedy: Remedy) -> None:
        """What would let this run go on, if it has no checkpoints."""
        if not self._save:
            self._ledger.remedy = remedy

    @contextmanager
    def training(self) -> Iterator[None]:
        """Around each stretch for which the run has the process to itself."""
        self.start_clock()
        self._ledger.room -= self._size
        with self._hooks:
            if self._audit:
                self._audit.watch(self._hooks)
            yield

    def start_clock(self) -> None:
        self._since = time.monotonic()

    def before_score(self, epoch: int, share: float = 1) -> None:
        """`share` is this run's, of the time since its clock started."""
        self._epoch, self._unsaved = epoch, self._unsaved + share * (time.monotonic() - self._since)
        self.start_clock()
        if self._audit:
            self._audit.on_score()

    def against_a_crash(self) -> None:
        """Not at the last epoch: the code after a loop may need what the loop defines."""
        seconds = self._ledger.seconds if self._own_seconds is None else self._own_seconds
        is_due = self._unsaved >= INTERVAL * seconds and self._epoch != self._job.epochs
        if self._save and is_due and not self._job.repeat:
            self._write(sync=True)

    def set_aside(self) -> None:
        if not self._save or (self._latest and self._latest.epoch == self._epoch):
            return
        # Going on takes a load too, which is about as slow.
        if self._ledger.seconds < NEGLIGIBLE or 2 * self._ledger.seconds < self._unsaved:
            self._write()
        else:
            self._ledger.remedy = Remedy.PAUSE

    def finish(self) -> None:
        if self._is_users and not self._job.repeat:
            self._write(final=True)

    def close(self) -> None:
        """Lets go of the run's objects, which a reference cycle would keep in memory beside the next run's."""
        self._hooks.close()
        self._save = self._audit = None

    def _require_unattached(self) -> None:
        if self._save or self._epoch:
            raise UsageError("a run takes one call of checkpoint, before its first score. Name all of its state there.")

    def _is_exact(self) -> bool:
        """Whether the run could go on exactly from here. If not, the ledger learns why."""
        if not self._audit or self._audit.may_save:
            return True
        self._ledger.remedy = Remedy.STEP_FIRST
        if self._audit.steps_late:
            self._ledger.notices.append("Runs are not saved, as a scheduler steps after the score. Step it before.")
        return False

    def _write(self, final: bool = False, sync: bool = False) -> None:
        ledger, replaced = self._ledger, self._size
        if not (final or self._is_exact()):
            return
        if ledger.room < max(replaced or ledger.largest, 1):
            ledger.remedy = Remedy.DISK
            return
        started = time.monotonic()
        try:
            self._latest = self._checkpoints.write(self._epoch, self._fill, final, sync)
        except NotNow:
            return
        except Exception as error:
            if isinstance(error, UsageError) and not self._is_optional:
                raise
            # A full disk, say. The run's scores are good all the same.
            ledger.notices.append(f"A checkpoint could not be written, so its run may start again: {error!r}")
            self._unsaved = 0
            return
        if not final:  # until its end is stored, a run may yet have to go on from the earlier one
            self._checkpoints.drop_before(self._latest)
        self.start_clock()
        self._unsaved, self._own_seconds = 0, self._since - started
        ledger.record(self._own_seconds, self._latest.size, 0 if final else replaced)

    def _fill(self, folder: Path) -> None:
        from hpo.execution.checkpoints import state

        assert self._save
        state.save_generators(folder)
        self._save(folder)
