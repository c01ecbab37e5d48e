"""Train many trials at once: group the runs that can be stacked, and choose how many to stack."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any

import torch

from hpo.training.devices import free_memory
from hpo.training.probe import PROBED, Probe, has_hooks, probe, structure
from hpo.training.runs import Job, Run, Trial
from hpo.training.stack import Stack
from hpo.training.trainer import Trainer

log = logging.getLogger(__name__)

KEPT_STACKS = 8  # the most recent, with their CUDA graphs, so that memory stays flat
WIDEST = 64
WORTHWHILE = 1.2  # the gain in throughput that a wider stack must show, as it commits to more trials at once


class Fusion:
    def __init__(self, plan: Callable[..., Job]) -> None:
        self.plan = plan
        self._stacks: dict[Hashable, Stack] = {}
        self._obstacles: dict[Hashable, str | None] = {}
        self._said: set[str] = set()

    def __reduce__(self) -> tuple:
        return Fusion, (self.plan,)  # stacks and graphs stay in their process

    def start(self, trial: Trial | None, /, *args: Any, **kwargs: Any) -> Run:
        return Run(self.plan(*args, **kwargs), trial)

    def finish(self, member: Run) -> None:
        member.save()

    def epoch(self, members: Sequence[Run]) -> list[float]:
        """Train each member for one more epoch, whichever it is at, and return their scores."""
        trainers = [member.trainer for member in members if not member.done]
        groups: dict[Hashable, list[Trainer]] = defaultdict(list)
        for trainer in trainers:
            groups[_kind(trainer) if len(trainers) > 1 else None].append(trainer)
        if len(groups) == len(trainers) > 1:
            self._say("they differ in their layers, batch size or optimiser")
        for group in groups.values():
            if (len(group) > 1 or group[0].settings.cuda_graphs) and self._can_stack(group[0]):
                self._stacked_epoch(group)
            else:
                for trainer in group:
                    trainer.epoch()
        return [member.score() for member in members]

    def width(self, **arguments: Any) -> int:
        """How many trials to train at once: doubled while that fits in memory and measurably pays."""
        trainer = self.start(None, **arguments).trainer
        if not self._can_stack(trainer):
            return 1
        steps = min(3, trainer.steps_per_epoch)
        rows = trainer.train.rows[: steps * trainer.batch_size]
        best, best_seconds = 1, _seconds(lambda: trainer.sweep(rows))
        limit = min(WIDEST, free_memory(trainer.device) // 2 // _member_bytes(trainer))
        width, narrower = 2, math.inf
        with suppress(torch.OutOfMemoryError):
            while width <= limit:
                seconds = _stacked_seconds(trainer, width, steps) / width
                if seconds * WORTHWHILE > narrower:
                    break
                # A stack has a fixed cost, so it may lose to single runs at first and win when wider.
                if seconds * WORTHWHILE < best_seconds:
                    best, best_seconds = width, seconds
                width, narrower = 2 * width, seconds
        return best

    def _stacked_epoch(self, group: list[Trainer]) -> None:
        key = _kind(group[0]), len(group)
        try:
            stack = self._stacks.pop(key, None) or Stack(group[0], len(group))
            losses = stack.sweep(group)
        except torch.OutOfMemoryError:
            self._stacks.clear()
            self._say("their stack did not fit in memory")
            stack, losses = None, [math.nan] * len(group)
        if stack:
            self._stacks = dict([*self._stacks.items(), (key, stack)][-KEPT_STACKS:])
        for k, (trainer, loss) in enumerate(zip(group, losses, strict=True)):
            if stack and math.isfinite(loss):
                stack.store(k, trainer)
                trainer.review(loss)
            else:
                # The member is untouched, and repeats the epoch alone. So even a kernel that let one
                # member's NaN into another's sums could not change a result.
                trainer.epoch()

    def _can_stack(self, trainer: Trainer) -> bool:
        kind = _kind(trainer)
        if kind not in self._obstacles:
            self._obstacles[kind] = _obstacle(trainer)
        if obstacle := self._obstacles[kind]:
            self._say(obstacle)
        return obstacle is None

    def _say(self, reason: str) -> None:
        if reason not in self._said:
            self._said.add(reason)
            log.warning("Training trials one at a time, because %s.", reason)


def _kind(trainer: Trainer) -> Hashable:
    """Runs of one kind differ only in values that a stack holds per member."""
    settings, train = trainer.settings, trainer.train
    data = id(train.rows), id(train.standardize)  # a kept stack holds on to both, so the ids stay theirs
    steps = trainer.batch_size, settings.optimizer, settings.precision, settings.cuda_graphs
    return structure(trainer.model), data, trainer.loss, steps, _acts_on_steps(trainer)


def _acts_on_steps(trainer: Trainer) -> bool:
    settings, stop = trainer.settings, trainer.settings.stop
    return bool(settings.check_gradient or settings.distributed or stop.updates or stop.needs_gradients)


def _obstacle(trainer: Trainer) -> str | None:
    """Why a stack would not give this run the result that it gets alone, if it would not."""
    if _acts_on_steps(trainer):
        return "a gradient check, a stopping rule or distributed training acts on every step"
    if not trainer.train.on_device:
        return "the data is not held in tensors on the device"
    if has_hooks(trainer.model):
        return "the model has hooks"
    try:
        facts = _probe(trainer)
        if facts.is_random:
            return "the model draws random numbers, as dropout does"
        if facts.has_hidden_state:
            return "the model changes attributes that are not in its state_dict"
        if facts.has_unused_parameters:
            return "some of the model's parameters get no gradient"
        Stack(trainer, 2).sweep([trainer] * 2, steps=1)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # vmap rejects many things, each in its own way
        return f"torch.func.vmap cannot run the model ({str(error).partition(chr(10))[0][:200]})"
    return None


def _probe(trainer: Trainer) -> Probe:
    return probe(trainer.model, trainer.train.fetch(trainer.train.rows[:PROBED])[0])


def _member_bytes(trainer: Trainer) -> int:
    """Activations and their gradients, and about ten copies of the weights, in the stack and in the run."""
    activations = _probe(trainer).activation_bytes
    return 3 * activations * trainer.batch_size + 10 * sum(p.nbytes for p in trainer.model.parameters())


def _stacked_seconds(trainer: Trainer, width: int, steps: int) -> float:
    stack = Stack(trainer, width)

    def run() -> None:
        for _ in range(steps):
            stack.steps[trainer.batch_size]()
        stack.total.tolist()  # waits for the device

    return _seconds(run)


def _seconds(work: Callable[[], object]) -> float:
    """The faster of two calls: the first pays for warming up."""
    times = []
    for _ in range(2):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)
