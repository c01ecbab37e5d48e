"""A forward pass that leaves no trace in the model."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy


@contextmanager
def rehearsal(model: nn.Module) -> Iterator[None]:
    """Afterwards each layer is as it was, so one that initialises from its first batch has yet to see that batch.

    A layer that has built its weights keeps them. A copy of the model would not do: it would not give the model those
    weights, and a `forward` that was patched in would still run the original.
    """
    restorers = [_restorer(layer) for layer in model.modules()]
    try:
        yield
    finally:
        for restore in restorers:
            restore()


def _restorer(layer: nn.Module) -> Callable[[], None]:
    tensors = [*layer.parameters(recurse=False), *layer.buffers(recurse=False)]
    if any(map(is_lazy, tensors)):
        return lambda: None
    parts, attributes = _parts(layer), dict(vars(layer))
    contents = [(value, copy.copy(value)) for value in attributes.values() if type(value) in (dict, list)]
    values = [(tensor, tensor.data, tensor.detach().to("cpu", copy=True)) for tensor in tensors if _is_dense(tensor)]

    def restore() -> None:
        if _parts(layer) != parts:
            return
        vars(layer).clear()
        vars(layer).update(attributes)
        for container, content in contents:
            container.clear()
            refill = container.update if isinstance(container, dict) else container.extend
            refill(content)
        for tensor, data, value in values:
            # Only what has changed is written, since some tensors, such as expanded ones, can't be.
            tensor.data = data if data.cpu().equal(value) else data.copy_(value)

    return restore


def _is_dense(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided


def _parts(layer: nn.Module) -> list[str]:
    return [name for name, _ in [*layer.named_parameters(recurse=False), *layer.named_children()]]
