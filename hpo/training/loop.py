"""The one loop of gradient descent: for each batch, a gradient and an update; after each epoch, the stopping rules.

It knows nothing of models or data. `descend` gives it one function, and `Trainer` a model and its batches.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
from torch import Tensor

from hpo.training.devices import precise
from hpo.training.optimizer import Optimizer
from hpo.training.settings import TrainingSettings
from hpo.training.stopping import LearningCurves

B = TypeVar("B")


class GradientDescent:
    def __init__(self, parameters: Iterable[Tensor], settings: TrainingSettings, steps_per_epoch: int = 1) -> None:
        self.settings = settings
        total_steps = min(settings.epochs * steps_per_epoch, settings.stop.updates or math.inf)
        self.optimizer = Optimizer(parameters, settings, int(total_steps))
        self.curves = LearningCurves()
        self.reason: str | None = None

    @torch.enable_grad()
    def train_on(self, batches: Iterable[B], backward: Callable[[B], tuple[Tensor, int]]) -> float:
        """Make one update per batch, and return the mean loss per example.

        `backward` fills in the gradients, and returns the batch's mean loss and its number of examples.
        """
        optimizer, stop = self.optimizer, self.settings.stop
        total: Any = 0.0
        gradient: Any = 0.0
        seen = 0
        for batch in batches:
            optimizer.zero_grad()
            loss, size = backward(batch)
            # Reading a GPU's loss would stall it, so there divergence shows at the end of the epoch.
            total += size * (loss.item() if loss.is_cpu else precise(loss.detach()))
            seen += size
            if loss.is_cpu and not math.isfinite(total):
                break
            if stop.needs_gradients:
                gradient += size * flat_gradient(optimizer.parameters)
            optimizer.step()
            if optimizer.steps == stop.updates:
                break
        optimizer.zero_grad()
        if stop.needs_gradients:
            self.curves.gradients = [*self.curves.gradients[-1:], gradient / seen]
        return float(total) / seen

    def end_epoch(self, loss: float, validation_loss: float | None = None) -> None:
        """Record an epoch, and set `reason` if it is the last."""
        self.curves.losses.append(loss)
        if validation_loss is not None:
            self.curves.validation_losses.append(validation_loss)
        self.reason = self.settings.stop.reason(self.curves, self.optimizer.steps)
        if self.reason is None and len(self.curves.losses) == self.settings.epochs:
            self.reason = "epochs"


def dense_gradient(parameter: Tensor) -> Tensor:
    """Its gradient, or zeros if it got none."""
    return torch.zeros_like(parameter) if parameter.grad is None else parameter.grad.to_dense()


def flat_gradient(parameters: Iterable[Tensor]) -> Tensor:
    """All the gradients as one vector."""
    return torch.cat([dense_gradient(p).flatten() for p in parameters])
