"""The arguments of `tune` that say where runs happen, and the executor that they call for."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from hpo.checks import flag, number, whole
from hpo.errors import UsageError
from hpo.execution.executors.command import Command
from hpo.execution.executors.fused import Fused
from hpo.execution.executors.local import Local
from hpo.execution.executors.placement import Devices, environments
from hpo.execution.executors.protocol import Executor, Listener
from hpo.execution.executors.runner import Assignment
from hpo.problem.goal import Goal
from hpo.problem.objective import Objective
from hpo.storage.records import Remedy

if TYPE_CHECKING:
    from hpo.execution.executors.pool import Launch


@dataclass
class Execution:
    pause: bool = False
    workers: int | None = None
    devices: Devices | None = None
    trial_timeout: float | None = None
    ray: str | Mapping[str, Any] | None = None
    fuse: bool | int = False
    checkpoints: bool | None = None
    checkpoint_gb: float | None = None
    preload: str | Sequence[str] | None = None

    def __post_init__(self) -> None:
        flag("pause", self.pause)
        if self.checkpoints is not None:
            flag("checkpoints", self.checkpoints)
        if self.checkpoint_gb is not None:
            self.checkpoint_gb = number("checkpoint_gb", self.checkpoint_gb, 0)
        self.preload = _modules(self.preload) or None
        if self.workers is not None:
            self.workers = whole("workers", self.workers, 1, 1024)
        if self.trial_timeout is not None:
            self.trial_timeout = number("trial_timeout", self.trial_timeout, 0.001)
        if not isinstance(self.fuse, bool):
            self.fuse = whole("fuse", self.fuse, 1)
        if self.ray in (False, ""):
            self.ray = None
        elif self.ray in (True, {}):
            self.ray = "auto"
        if self.ray and self.devices is not None:
            raise UsageError("Ray hands out the GPUs. In place of devices, write ray: {gpus: 1}.", "devices")
        if self.fuse and self.in_workers:
            raise UsageError("fuse trains in this process: drop workers, devices, ray and trial_timeout.", "fuse")
        self._environments = environments(self.workers, self.devices)

    @property
    def in_workers(self) -> bool:
        return any(value is not None for value in (self.workers, self.devices, self.trial_timeout, self.ray))

    @property
    def side_by_side(self) -> bool:
        """Whether several runs may be alive at once."""
        return bool(self.pause or self.ray or len(self._environments) > 1)

    def describe(self) -> dict[str, str]:
        return {name: str(value) for name, value in asdict(self).items() if value is not None and value is not False}

    def check(self, objective: Objective, shared: bool) -> None:
        if self.fuse and not objective.hook("fusion"):
            raise UsageError("fuse needs an objective from hpo.training, which can stack models.", "fuse")
        if self.checkpoints and objective.hook("fusion"):
            raise UsageError("hpo saves and restores this objective's runs itself. Drop checkpoints.", "checkpoints")
        if isinstance(objective.function, Command):
            objective.function.check_execution(bool(self.checkpoints), bool(self.preload), self.side_by_side or shared)
        elif self.preload:
            raise UsageError("preload is for a command. A function imports its modules only once anyway.", "preload")

    def remedy(self, objective: Objective) -> Remedy | None:
        """For any rerun, where it doesn't depend on what the objective does."""
        if self.checkpoints:
            return Remedy.SAVE_FIRST
        if isinstance(objective.function, Command):
            return Remedy.RESUME if self.pause else Remedy.PAUSE
        return None

    @contextmanager
    def executor(self, objective: Objective, goal: Goal, listener: Listener, stored: bool) -> Iterator[Executor]:
        assignment = Assignment(objective, goal, self.pause, bool(self.checkpoints), self.preload or (), stored)
        with ExitStack() as stack:
            if fusion := objective.hook("fusion"):  # it keeps CUDA graphs for single runs too
                stack.callback(fusion.close)
            executor: Executor
            if self.fuse:
                executor = Fused(assignment, listener, None if self.fuse is True else self.fuse)
            elif self.in_workers:
                from hpo.execution.executors.pool import Pool  # slow to import, and most searches do without

                executor = Pool(assignment, listener, self._launches(stack), self.trial_timeout)
            else:
                executor = Local(assignment, listener)
            yield stack.enter_context(closing(executor))

    def _launches(self, stack: ExitStack) -> list["Launch"]:
        if not self.ray:
            from hpo.execution.executors.worker import Process

            return [partial(Process, environment) for environment in self._environments]
        from hpo.execution.executors import cluster

        return stack.enter_context(cluster.connected(self.ray, self.workers))


def _modules(given: Any) -> list[str]:
    names = given if isinstance(given, list | tuple) else [] if given is None else [given]
    if not all(isinstance(name, str) and all(map(str.isidentifier, name.split("."))) for name in names):
        raise UsageError(
            f"preload must list modules as they are imported, as [torch, sklearn.svm] (got {given!r}).", "preload"
        )
    if names and not hasattr(os, "fork"):
        raise UsageError("preload needs fork, which this system lacks. Drop preload.", "preload")
    return list(names)
