"""The losses that have names, and the checks that a model's outputs and the targets suit them."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hpo.checks import nonfatal, one_of
from hpo.training.data import Examples
from hpo.training.introspection import structure

Loss = Callable[[Tensor, Tensor], Tensor]  # (outputs, targets) -> the mean over the batch
IGNORED = -100  # the label that PyTorch's cross-entropy leaves out, as for padding


def cross_entropy(outputs: Tensor, targets: Tensor) -> Tensor:
    return F.cross_entropy(outputs, targets)


def masked_cross_entropy(outputs: Tensor, targets: Tensor) -> Tensor:
    """The same, but 0 and not NaN for a batch whose labels are all ignored."""
    return F.cross_entropy(outputs, targets, reduction="sum") / counted(targets).clamp(min=1)


def counted(labels: Tensor) -> Tensor:
    return (labels != IGNORED).sum()


def may_ignore_labels(examples: Examples) -> bool:
    """A Dataset's labels are seen only as they are read."""
    labels = examples.source[1] if isinstance(examples.source, tuple) else examples.head(1)[1]
    if labels.is_floating_point():
        return False
    return not isinstance(examples.source, tuple) or int(labels.min()) < 0


def binary_cross_entropy(outputs: Tensor, targets: Tensor) -> Tensor:
    targets = shaped_like(outputs, targets)
    return F.binary_cross_entropy_with_logits(outputs.to(targets.dtype), targets)


def mse(outputs: Tensor, targets: Tensor) -> Tensor:
    targets = shaped_like(outputs, targets)
    return F.mse_loss(outputs.to(targets.dtype), targets)


def half_mse(outputs: Tensor, targets: Tensor) -> Tensor:
    return mse(outputs, targets) / 2


LOSSES: dict[str, Loss] = {f.__name__: f for f in (cross_entropy, binary_cross_entropy, mse, half_mse)}


def shaped_like(outputs: Tensor, targets: Tensor) -> Tensor:
    """The targets in the outputs' shape, since (n,) beside (n, 1) would silently broadcast to (n, n)."""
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
    if outputs.numel() == len(outputs):
        predicted, actual = outputs > 0, shaped_like(outputs, targets) > 0.5
        return (predicted == actual).double().mean()
    if outputs.shape == targets.shape:
        raise ValueError("Accuracy needs one class label per output. Pass metric='loss', or a function.")
    labelled = targets >= 0  # PyTorch marks padding with a negative label
    return (outputs.argmax(1) == targets).sum().double() / labelled.sum().clamp(min=1)


def find_loss(loss: str | Loss | None, examples: Examples) -> Loss:
    """By default, cross-entropy for integer targets and the mean squared error for others."""
    targets = examples.head(1)[1]
    if loss is None:
        return mse if targets.is_floating_point() else cross_entropy
    # PyTorch's own forms get the same shape checks and fast paths as ours.
    if loss is F.mse_loss or _is_default(loss, nn.MSELoss()):
        return mse
    if targets.ndim == 1 and (loss is F.cross_entropy or _is_default(loss, nn.CrossEntropyLoss())):
        return cross_entropy
    if callable(loss):
        return loss.to(examples.device) if isinstance(loss, nn.Module) else loss
    with nonfatal():
        return LOSSES[one_of("loss", loss, LOSSES, exact=True)]


def _is_default(loss: object, default: nn.Module) -> bool:
    return isinstance(loss, nn.Module) and structure(loss) == structure(default)


def classifies(loss: Loss) -> bool:
    functions = (
        cross_entropy,
        binary_cross_entropy,
        F.cross_entropy,
        F.nll_loss,
        F.binary_cross_entropy_with_logits,
    )
    return loss in functions or isinstance(loss, nn.CrossEntropyLoss | nn.NLLLoss | nn.BCEWithLogitsLoss)


def check_targets(loss: Loss, outputs: Tensor, targets: Tensor, examples: Examples) -> None:
    """Fail before training if the targets do not suit the loss. `outputs` and `targets` are one batch."""
    if loss is cross_entropy and not targets.is_floating_point():
        if outputs.ndim < 2 or targets.shape != outputs[:, 0].shape:
            raise ValueError(
                f"Cross-entropy needs outputs of shape (examples, classes) and labels of shape (examples,), "
                f"but got {tuple(outputs.shape)} and {tuple(targets.shape)}. For regression, pass loss='mse'."
            )
        labels = examples.source[1][examples.rows] if isinstance(examples.source, tuple) else targets
        labels = labels[labels.long() != IGNORED]
        if not len(labels) and isinstance(examples.source, tuple):
            raise ValueError(f"Every label is {IGNORED}, which marks one to leave out, so there is nothing to learn.")
        low, high = (int(labels.min()), int(labels.max())) if len(labels) else (0, 0)
        classes = outputs.shape[1]
        if low < 0 or high >= classes:
            raise ValueError(
                f"The labels run from {low} to {high}, but the model has {classes} outputs, for labels 0 to "
                f"{classes - 1}. Renumber them, widen the last layer, or pass loss='mse' for regression "
                "or 'binary_cross_entropy' for a single logit."
            )
    if (value := loss(outputs, targets)).numel() != 1:
        raise ValueError(f"The loss must be one number, the batch's mean (got shape {tuple(value.shape)}).")
