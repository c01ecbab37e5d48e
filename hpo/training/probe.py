"""What one trial pass shows about a model: the facts that decide which shortcuts are exact for it."""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from hpo.training.devices import RandomStream

PROBED = 8  # examples
BOOKKEEPING = set(vars(nn.Module()))


@dataclass(frozen=True)
class Probe:
    activation_bytes: int  # kept for the backward pass, per example
    is_random: bool  # dropout, say
    has_hidden_state: bool  # changes attributes that are not in its state_dict
    has_unused_parameters: bool
    mixes_examples: bool  # an example's output or a buffer depends on the rest of the batch


def probe(model: nn.Module, x: Tensor) -> Probe:
    """Run a copy of the model in training mode on `x`, a few examples."""
    twin = copy.deepcopy(model).train()
    before, buffers = structure(twin), [buffer.clone() for buffer in twin.buffers()]
    weights = {p.untyped_storage().data_ptr() for p in twin.parameters()}
    saved: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        if (storage := tensor.untyped_storage()).data_ptr() not in weights:
            saved[storage.data_ptr()] = storage.nbytes()
        return tensor.detach()

    stream = RandomStream(0, x.device)
    start = stream.states
    with stream.active(), torch.enable_grad():
        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            outputs = twin(x.clone())
        outputs.sum().backward()
        half = twin(x[: len(x) // 2].clone())
    same_alone = are_close(half, outputs[: len(half)])
    return Probe(
        activation_bytes=sum(saved.values()) // len(x),
        is_random=not all(map(torch.equal, start, stream.states)),
        has_hidden_state=structure(twin) != before,
        has_unused_parameters=any(p.requires_grad and p.grad is None for p in twin.parameters()),
        mixes_examples=not (same_alone and all(map(torch.equal, buffers, twin.buffers()))),
    )


def are_close(a: Tensor, b: Tensor) -> bool:
    return torch.allclose(a, b, rtol=1e-4, atol=1e-5 * b.abs().max().item())


def has_batch_norm(model: nn.Module) -> bool:
    return any(isinstance(layer, nn.modules.batchnorm._BatchNorm) for layer in model.modules())


def has_hooks(model: nn.Module) -> bool:
    """Whether code is attached to the model's layers or weights, which a shortcut might skip or repeat."""
    kinds = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
    on_layers = any(getattr(module, kind) for module in model.modules() for kind in kinds)
    return on_layers or any(p._backward_hooks or p._post_accumulate_grad_hooks for p in model.parameters())


def structure(model: nn.Module) -> tuple:
    """Everything about a model but the values in its state_dict. Equal structures compute alike."""
    layers = [
        (
            name,
            type(module),
            *((key, _state(value)) for key, value in vars(module).items() if key not in BOOKKEEPING),
        )
        for name, module in model.named_modules()
    ]
    tensors = [*model.named_parameters(), *model.named_buffers()]
    return *layers, *((name, t.shape, t.dtype, t.requires_grad) for name, t in tensors)


def _state(value: object) -> object:
    if isinstance(value, nn.Parameter):  # a second reference to a weight, as recurrent layers keep
        return value.shape
    if isinstance(value, Tensor):
        return hash(tuple(value.flatten().tolist()))
    return tuple(map(_state, value)) if isinstance(value, list | tuple) else repr(value)
