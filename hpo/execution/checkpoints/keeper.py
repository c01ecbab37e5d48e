"""Which runs can go on from disk, and whose checkpoints stay there.

The folders are the truth: a run's is read as the call begins and whenever the run ends, so a checkpoint that was
deleted, or written on a disk that this process can't see, is simply not there.
"""

import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from hpo.execution.executors.eviction import MAX_WAITING, least_promising
from hpo.search.view import StudyView
from hpo.storage.checkpoints import Checkpoint, RunCheckpoints
from hpo.storage.folders import RunFolders
from hpo.storage.records import Run, State, Trial

SHARE = 0.25  # of the free disk, by default
LEADERS = 5  # finished trials whose checkpoints are the last to go
UNSEEN = 3  # runs that were saved where we see nothing, before we believe it: a network file system may lag


class Keeper:
    def __init__(
        self,
        view: Callable[[], StudyView],
        folders: RunFolders,
        resumes_itself: bool,
        gigabytes: float | None,
        shared: bool = False,
    ) -> None:
        now = view()
        self._view, self._folders, self._resumes_itself = view, folders, resumes_itself
        self._edition, self._sign = now.edition, now.goal.sign
        self._held: dict[Run, Checkpoint] = {}  # of the runs that are not running
        self.resumable: set[int] = set()
        self.largest = 0  # of any checkpoint so far, in bytes
        self._unseen = 0
        self.slots = 1  # the runs that may be under way at once
        self.is_short = False  # whether the cap has cost a waiting run its checkpoint
        for trial in now.trials:
            self._read(trial.run, is_own=not shared)
        self._cap = SHARE * (_free_bytes(folders.root) + self._used) if gigabytes is None else gigabytes * 1e9
        self._trim()

    @property
    def room(self) -> float:
        """The bytes that one running run may hold."""
        return 0 if self.is_blind else (self._cap - self._used) / self.slots

    @property
    def is_blind(self) -> bool:
        """Whether workers write where this process can't see, so that nothing would use their files or delete them."""
        return self._unseen >= UNSEEN and not self.largest

    @property
    def behind(self) -> dict[int, int]:
        """The epochs that each resumable run would train again, as after a crash."""
        return {run.id: len(run.curve) - c.epoch for run, c in self._held.items() if run.id in self.resumable}

    def started(self, run: Run, earlier: list[Run]) -> None:
        """`earlier` are the runs that it takes the place of."""
        for each in [run, *earlier]:
            self._forget(each)

    def follow(self, trial: Trial) -> None:
        """After another process has changed it."""
        for run in trial.runs:
            self._forget(run)
        self._read(trial.run, is_own=False)

    def ended(self, run: Run, has_saved: bool = False) -> None:
        """`has_saved` if its process has written a checkpoint."""
        self._read(run)
        self._unseen += has_saved and run.state == State.STOPPED and run not in self._held
        if run in self._held:
            self._trim()

    def give_up(self, run: Run) -> None:
        """If it is promoted, it starts again."""
        self._forget(run)
        self._checkpoints(run).keep_only(None)

    def would_keep(self, run: Run) -> bool:
        """Whether this run's checkpoint would stay, if it were saved now."""
        sizes = {each: checkpoint.size for each, checkpoint in self._held.items()}
        return run not in self._surplus(sizes | {run: self.largest})

    @property
    def _used(self) -> int:
        return sum(checkpoint.size for checkpoint in self._held.values())

    def _checkpoints(self, run: Run) -> RunCheckpoints:
        return RunCheckpoints(self._folders.of(run), run.id, run.seed)

    def _forget(self, run: Run) -> None:
        self._held.pop(run, None)
        self.resumable.discard(run.id)

    def _read(self, run: Run, is_own: bool = True) -> None:
        """Only its own process tidies a run's folder, since another may be going on with it by now."""
        if run.repeat or not run.managed or run.state == State.RUNNING or (run.state == State.PAUSED and not is_own):
            return
        checkpoints, found = self._checkpoints(run), None
        waits = run.state in (State.PAUSED, State.STOPPED, State.INTERRUPTED) and run.edition == self._edition
        if run.state == State.FINISHED:
            found = checkpoints.final()
        elif waits:
            found = checkpoints.latest(len(run.curve))
        if is_own:
            checkpoints.keep_only(found)
        self._held.pop(run, None)
        if found:
            self._held[run], self.largest = found, max(self.largest, found.size)
        # A paused run goes on in its own worker, even if it must wait for that one.
        resumes_itself = self._resumes_itself and (is_own or self._folders.of(run).exists())  # or on another's disk
        if waits and run.state != State.PAUSED and (found or resumes_itself):
            self.resumable.add(run.id)

    def _trim(self) -> None:
        for run in list(self._surplus({run: checkpoint.size for run, checkpoint in self._held.items()})):
            self.give_up(run)

    def _surplus(self, sizes: dict[Run, int]) -> Iterator[Run]:
        """The runs whose checkpoints must go: first outclassed finished ones, then waiting ones, last the leaders."""
        # A running run needs room for its new checkpoint beside its old one.
        excess = sum(sizes.values()) - max(self._cap - 2 * self.slots * self.largest, self._cap / 2)
        finished = [run for run in sizes if run.state == State.FINISHED]
        if excess > 0 or len(finished) > MAX_WAITING:
            finished = self._best_first(finished)
        while len(finished) > (LEADERS if excess > 0 else MAX_WAITING):
            excess -= sizes[finished[-1]]
            yield finished.pop()
        runs = {run.id: run for run in sizes if run.state != State.FINISHED}
        waiting = {run.id: (len(run.curve), self._sign * run.curve[-1]) for run in runs.values()}
        while len(waiting) > (0 if excess > 0 else MAX_WAITING):
            self.is_short |= excess > 0
            del waiting[weakest := least_promising(waiting)]
            excess -= sizes[runs[weakest]]
            yield runs[weakest]
        while finished and excess > 0:
            excess -= sizes[finished[-1]]
            yield finished.pop()

    def _best_first(self, finished: list[Run]) -> list[Run]:
        if not finished:
            return []
        view = self._view()
        places = {number: place for place, number in enumerate(view.order(view.finalists(), -1))}
        return sorted(finished, key=lambda run: places.get(run.trial, np.inf))


def _free_bytes(folder: Path) -> int:
    return shutil.disk_usage(next(each for each in (folder, *folder.parents) if each.exists())).free
