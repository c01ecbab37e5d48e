"""What a dry run shows about a model: the traits that decide which fast paths are exact for it."""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from hpo.training.devices import RandomStream
from hpo.training.introspection import structure

PROBE_SIZE = 8  # examples


@dataclass(frozen=True)
class ModelTraits:
    activation_bytes: int  # kept for the backward pass, per example
    is_random: bool  # dropout, say
    has_hidden_state: bool  # changes attributes that are not in its state_dict
    has_unused_parameters: bool
    mixes_examples: bool  # an example's output, a buffer or a weight depends on the rest of the batch


def probe(model: nn.Module, x: Tensor) -> ModelTraits:
    """Run a copy of the model in training mode on `x`, a few examples."""
    model_copy = copy.deepcopy(model).train()
    before, tensors = structure(model_copy), [tensor.clone() for tensor in _tensors(model_copy)]
    weights = {p.untyped_storage().data_ptr() for p in model_copy.parameters()}
    saved: dict[int, int] = {}

    def record_size(tensor: Tensor) -> Tensor:
        if (storage := tensor.untyped_storage()).data_ptr() not in weights:
            saved[storage.data_ptr()] = storage.nbytes()
        return tensor.detach()

    stream = RandomStream(0, x.device)
    start = stream.states
    with stream.active(), torch.enable_grad():
        with torch.autograd.graph.saved_tensors_hooks(record_size, lambda tensor: tensor):
            outputs = model_copy(x.clone())
        outputs.sum().backward()
        half = model_copy(x[: len(x) // 2].clone())
    ignores_other_examples = are_close(half, outputs[: len(half)])
    return ModelTraits(
        activation_bytes=sum(saved.values()) // len(x),
        is_random=not all(map(torch.equal, start, stream.states)),
        has_hidden_state=structure(model_copy) != before,
        has_unused_parameters=any(p.requires_grad and p.grad is None for p in model_copy.parameters()),
        mixes_examples=not (ignores_other_examples and all(map(torch.equal, tensors, _tensors(model_copy)))),
    )


def _tensors(model: nn.Module) -> list[Tensor]:
    return [tensor.detach() for tensor in (*model.parameters(), *model.buffers())]


def are_close(a: Tensor, b: Tensor) -> bool:
    return torch.allclose(a, b, rtol=1e-4, atol=1e-5 * b.abs().max().item())
