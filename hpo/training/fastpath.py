"""Shortcuts that give a model's own outputs and gradients, to rounding, in less time."""

from collections.abc import Callable

from torch import Tensor, nn

from hpo.training.data import Batch, Examples
from hpo.training.losses import Loss
from hpo.training.settings import Settings


def fast_forward(model: nn.Module, examples: Examples, settings: Settings) -> Callable[[Tensor], Tensor]:
    return model


def fast_backward(model, loss, examples, settings, size):
    def backward(batch):
        value = loss(model(batch[0]), batch[1])
        value.backward()
        return value, len(batch[0])

    return backward
