"""Gradient descent on data, for any `nn.Module`."""

import copy
import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hpo.training import distributed
from hpo.training.backprop import Autograd, Backprop
from hpo.training.data import Batch, Examples, Splits
from hpo.training.devices import RandomStream, run_state
from hpo.training.gradcheck import GradientCheck, check_backward
from hpo.training.introspection import has_batch_norm
from hpo.training.loop import GradientDescent
from hpo.training.losses import Loss, accuracy, check_targets, counted, cross_entropy, find_loss, may_ignore_labels
from hpo.training.rehearsal import rehearsal
from hpo.training.settings import TrainingSettings
from hpo.training.stopping import LearningCurves

LATER_CHECKS = 3  # gradient checks at random steps after the first
CHECKED_EXAMPLES = 32  # a gradient check uses this many of the batch


class Trainer:
    """One run, an epoch at a time. It shares nothing mutable with other runs, so runs may be interleaved."""

    def __init__(self, model: nn.Module, splits: Splits, loss: str | Loss | None, settings: TrainingSettings) -> None:
        if not any(p.requires_grad for p in model.parameters()):
            raise ValueError("The model has no trainable parameters.")
        if settings.stop.needs_validation and splits.validation is None:
            raise ValueError("The gap and patience rules need validation data. Pass validation=0.2, say.")
        self.settings, self.device = settings, splits.train.device
        self.model = model.to(self.device)
        self.splits = splits.with_format(dtype=next(model.parameters()).dtype)
        self.train = self.splits.train
        self.loss = find_loss(loss, self.train)
        self.batch_size = int(min(settings.batch_size or math.inf, len(self.train)))
        # Evaluation keeps no gradients, so a GPU has room for larger batches. A CPU's must still stay in cache.
        larger = 4 * self.batch_size if self.device.type == "cuda" else min(self.batch_size, 1024)
        self.evaluation_size = max(larger, 256)
        self.steps_per_epoch = math.ceil(len(self.train) / self.batch_size)
        rank = distributed.rank() if settings.distributed else 0
        self.random = RandomStream(settings.seed + rank, self.device)  # each process draws its own dropout masks
        self._check_shapes()
        self._check_last_batch()
        if settings.distributed:
            distributed.broadcast_weights(model)
        self.loop = GradientDescent(model.parameters(), settings, self.steps_per_epoch)
        self.backprop: Backprop = Autograd(model, self.loss, settings.precision)
        self.validates = True  # whether each epoch records a validation loss
        self.checks: dict[int, GradientCheck] = {}
        self._best_weights: dict[str, Tensor] = {}

    def order(self) -> Tensor:
        """The rows of the coming epoch, which depend only on the seed and the epoch's number."""
        epoch = len(self.loop.curves.losses)
        return self.train.shuffled(self.settings.seed, epoch) if self.settings.shuffle else self.train.rows

    def epoch(self) -> None:
        self.end_epoch(self.train_on(self.order()))

    def train_on(self, rows: Tensor) -> float:
        """Train on these rows, in order, and return their mean loss."""
        backward: Callable = self._checked_backward if self.settings.check_gradient else self.backprop.backward
        batches: Iterable = self.train.batches(self.batch_size, rows)
        if self.settings.distributed:
            backward = partial(distributed.all_reduced_backward, backward, self.loop.optimizer.parameters)
            batches = distributed.shards(self.train, self.batch_size, rows)
        with self._running(training=True), self.backprop.threads(batches) as batches:
            loss = self.loop.train_on(batches, backward)
        if self.settings.distributed:
            distributed.broadcast_weights(self.model)
        return loss

    def end_epoch(self, loss: float) -> None:
        """End an epoch: apply the stopping rules, and keep or restore the best weights if they ask for it."""
        validation = self.splits.validation if self.validates else None
        validation_loss = self.evaluate(validation, self.loss) if validation else None
        self.loop.end_epoch(loss, validation_loss)
        if self.settings.stop.needs_validation:
            if self.loop.reason != "diverged" and self.loop.curves.epochs_since_best == 0:
                self._best_weights = copy.deepcopy(self.model.state_dict())
            if self.loop.reason and self._best_weights:
                self.model.load_state_dict(self._best_weights)

    @torch.no_grad()
    def evaluate(self, examples: Examples, metric: Loss, whole: bool = False) -> float:
        """The mean of `metric` over the batches, or with `whole` its value on all the outputs at once."""
        batches: Iterable[Batch] = examples.batches(self.evaluation_size)
        with self._running(training=False), self.backprop.threads(batches) as batches:
            predictions = ((self.backprop.forward(x), y) for x, y in batches)
            if whole:
                outputs, targets = zip(*predictions, strict=True)
                return float(metric(torch.cat(outputs), torch.cat(targets)))
            if metric in (cross_entropy, accuracy) and may_ignore_labels(examples):
                return _mean_over_labels(metric, predictions)
            total = sum(metric(outputs, y).double() * len(y) for outputs, y in predictions)
        return float(total) / len(examples)

    def state_dict(self) -> dict[str, Any]:
        """All that the next epoch depends on."""
        return {
            "model": self.model.state_dict(),
            "buffers": list(self.model.buffers()),  # a state_dict leaves out those that are not persistent
            "optimizer": self.loop.optimizer.state_dict(),
            "curves": vars(self.loop.curves),
            "reason": self.loop.reason,
            "random": self.random.states,
            "best_weights": self._best_weights,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        for own, saved in zip(self.model.buffers(), state["buffers"], strict=True):
            own.copy_(saved)
        self.loop.optimizer.load_state_dict(state["optimizer"])
        self.loop.curves, self.loop.reason = LearningCurves(**state["curves"]), state["reason"]
        self.random.states, self._best_weights = state["random"], state["best_weights"]

    @contextmanager
    def _running(self, training: bool) -> Iterator[None]:
        self.model.train(training)
        with run_state(self.random, self.device, self.settings.precision):
            yield

    @torch.no_grad()
    def _check_shapes(self) -> None:
        with self._running(training=False), rehearsal(self.model):
            for part in filter(None, [self.train, self.splits.validation, self.splits.test]):
                x, y = part.head(2)
                try:
                    outputs = self.model(x)
                except torch.OutOfMemoryError:
                    raise
                except RuntimeError as error:
                    shape = tuple(x.shape[1:])
                    raise ValueError(f"The model fails on {x.dtype} inputs of shape {shape}: {error}") from error
                check_targets(self.loss, outputs, y, part)

    @torch.no_grad()
    def _check_last_batch(self) -> None:
        last_batch_has_one = (len(self.train) - 1) % self.batch_size == 0
        if last_batch_has_one and has_batch_norm(self.model):
            try:
                with RandomStream(0, self.device).active(), rehearsal(self.model):
                    self.model.train()(self.train.head(1)[0])
            except ValueError as error:
                raise ValueError(
                    f"With {len(self.train)} examples in batches of {self.batch_size}, the last batch has one "
                    f"example, which the model cannot train on ({error}). Change batch_size."
                ) from error

    def _checked_backward(self, batch: Batch) -> tuple[Tensor, int]:
        optimizer = self.loop.optimizer
        later = np.random.default_rng(self.settings.seed).integers(optimizer.total_steps, size=LATER_CHECKS)
        if optimizer.steps == 0 or optimizer.steps in later:
            check = self.checks[optimizer.steps] = self._check_gradient(batch)
            # Only the first step raises. Later, huge weights on the way to divergence can spoil finite differences.
            if check.verdict == "wrong" and optimizer.steps == 0:
                raise ValueError(f"{check} Look at the backward pass, and for a stray detach(), after those.")
            if check.verdict in ("suspect", "wrong"):
                warnings.warn(f"Step {optimizer.steps}: {check}", RuntimeWarning, stacklevel=2)
        return self.backprop.backward(batch)

    def _check_gradient(self, batch: Batch) -> GradientCheck:
        model_copy = copy.deepcopy(self.model).double()
        loss = copy.deepcopy(self.loss).double() if isinstance(self.loss, nn.Module) else self.loss
        x, y = (t[:CHECKED_EXAMPLES].double() if t.is_floating_point() else t[:CHECKED_EXAMPLES] for t in batch)

        def value() -> Tensor:
            return loss(model_copy(x.clone()), y)

        return check_backward(value, lambda: value().backward(), dict(model_copy.named_parameters()), samples=5)


def _mean_over_labels(metric: Loss, predictions: Iterable[tuple[Tensor, Tensor]]) -> float:
    """Each batch weighs as much as the labels in it that are not ignored."""
    parts = [(metric(outputs, y).double(), counted(y)) for outputs, y in predictions]
    means, counts = (torch.stack(column) for column in zip(*parts, strict=True))
    return float((means * counts)[counts > 0].sum() / counts.sum())
