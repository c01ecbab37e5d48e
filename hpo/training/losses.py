"""The losses that have names, and the checks that a model's outputs and the targets suit them."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from hpo.training.data import Examples
from hpo.training.settings import require_one_of

Loss = Callable[[Tensor, Tensor], Tensor]  # (outputs, targets) -> the mean over the batch


def cross_entropy(outputs: Tensor, targets: Tensor) -> Tensor:
    return F.cross_entropy(outputs, targets)


def binary_cross_entropy(outputs: Tensor, targets: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(outputs, shaped_like(outputs, targets))


def mse(outputs: Tensor, targets: Tensor) -> Tensor:
    return F.mse_loss(outputs, shaped_like(outputs, targets))


def half_mse(outputs: Tensor, targets: Tensor) -> Tensor:
    return mse(outputs, targets) / 2


LOSSES: dict[str, Loss] = {f.__name__: f for f in (cross_entropy, binary_cross_entropy, mse, half_mse)}


def shaped_like(outputs: Tensor, targets: Tensor) -> Tensor:
    """Targets of shape (n,) beside outputs of shape (n, 1) would silently broadcast to (n, n)."""
    if targets.shape != outputs.shape:
        if targets.squeeze().shape != outputs.squeeze().shape:
            raise ValueError(
                f"The model's outputs have shape {tuple(outputs.shape)} but the targets {tuple(targets.shape)}. "
                "Match the last layer to the targets, or give class labels as integers."
            )
        targets = targets.reshape(outputs.shape)
    return targets.to(torch.promote_types(outputs.dtype, torch.float32))


def accuracy(outputs: Tensor, targets: Tensor) -> Tensor:
    """The share of right answers, from a logit per class or a single logit for yes."""
    if outputs.numel() == targets.numel():
        return ((outputs > 0) == (shaped_like(outputs, targets) > 0.5)).double().mean()
    return (outputs.argmax(1) == targets).double().mean()


def find_loss(loss: str | Loss | None, examples: Examples) -> Loss:
    """By default, cross-entropy for integer targets and the mean squared error for others."""
    if loss is None:
        return mse if examples.fetch(examples.rows[:1])[1].is_floating_point() else cross_entropy
    if callable(loss):
        return loss
    require_one_of("loss", loss, LOSSES)
    return LOSSES[loss]


def check_targets(loss: Loss, outputs: Tensor, targets: Tensor, examples: Examples) -> None:
    """Fail before training if the targets do not suit the loss. `outputs` and `targets` are one batch."""
    if loss is cross_entropy and not targets.is_floating_point():
        if outputs.ndim < 2 or targets.shape != outputs[:, 0].shape:
            raise ValueError(
                f"Cross-entropy needs outputs of shape (examples, classes) and labels of shape (examples,), "
                f"but got {tuple(outputs.shape)} and {tuple(targets.shape)}. For regression, pass loss='mse'."
            )
        labels = examples.source[1] if isinstance(examples.source, tuple) else targets
        low, high, classes = int(labels.min()), int(labels.max()), outputs.shape[1]
        if low < 0 or high >= classes:
            raise ValueError(
                f"The labels run from {low} to {high}, but the model has {classes} outputs, for labels 0 to "
                f"{classes - 1}. Renumber them, widen the last layer, or pass loss='mse' for regression "
                "or 'binary_cross_entropy' for a single logit."
            )
    if (value := loss(outputs, targets)).numel() != 1:
        raise ValueError(f"The loss must be one number, the batch's mean (got shape {tuple(value.shape)}).")
