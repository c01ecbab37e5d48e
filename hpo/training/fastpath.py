"""How a trainer computes outputs and gradients: the fastest way that gives the model's own, to rounding."""

import copy
from contextlib import suppress
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from hpo.training.anatomy import has_batch_norm, has_hooks, layers_of
from hpo.training.cpu.chain import Chain, as_chain
from hpo.training.data import Batch, Examples, pieces
from hpo.training.devices import RandomStream, autocast
from hpo.training.losses import LOSSES, Loss
from hpo.training.probe import PROBED, are_close, probe

CACHE_BYTES = 4 * 2**20  # the activations that a core should work on at a time
SMALLEST_PIECE = 16
LANES = 16


@dataclass(frozen=True)
class Autograd:
    """The model's own forward pass. With `piece`, gradients are accumulated so many examples at a time."""

    model: nn.Module
    loss: Loss
    precision: str = "float32"
    piece: int | None = None
    channels_last: bool = False

    def forward(self, x: Tensor) -> Tensor:
        if self.channels_last:
            # A copy, because `contiguous` would leave the strides of one-channel images as they are.
            x = x.clone(memory_format=torch.channels_last)
        if self.precision != "bfloat16":
            return self.model(x)
        with autocast(x.device, self.precision):
            return self.model(x).float()

    def backward(self, batch: Batch) -> tuple[Tensor, int]:
        count = batch[0].shape[0]
        if self.piece is None:
            return self._accumulate(*batch), count
        parts = [self._accumulate(x, y, len(x) / count) for x, y in pieces(self.piece, *batch)]
        return torch.stack(parts).sum(), count

    def _accumulate(self, x: Tensor, y: Tensor, share: float = 1) -> Tensor:
        loss = self.loss(self.forward(x.contiguous()), y)
        loss = loss if share == 1 else loss * share
        loss.backward()
        return loss


def fastest(model: nn.Module, loss: Loss, examples: Examples, size: int, precision: str) -> Chain | Autograd:
    x, y = examples.fetch(examples.rows[:PROBED])
    if not x.is_cpu or precision == "bfloat16" or has_hooks(model):
        return Autograd(model, loss, precision)
    if not any(isinstance(layer, nn.Conv2d) for layer in model.modules()):
        return as_chain(model, loss, x, y) or Autograd(model, loss)
    # Once glibc has freed a block this large, it reuses smaller ones instead of mapping new pages each step.
    torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")
    if chain := as_chain(model, loss, x, y):
        return chain
    engine = Autograd(nn.Sequential(*layers_of(model)), loss)
    with suppress(Exception):  # a model that cannot be copied or probed just goes without
        # A loss of the user's may weigh the examples, and then a mean of means is not the mean.
        if loss in LOSSES.values() and examples.on_device:
            engine = replace(engine, piece=_piece(model, x, size))
        engine = replace(engine, channels_last=_takes_channels_last(engine, x))
    return engine


def _piece(model: nn.Module, x: Tensor, size: int) -> int | None:
    """A piece that stays in cache, where the model's examples are independent and its batch would not."""
    if size < 2 * SMALLEST_PIECE or has_batch_norm(model):
        return None
    facts = probe(model, x)
    if facts.mixes_examples or facts.is_random or facts.has_hidden_state:
        return None
    # Each piece reads every weight, so a large model needs large pieces.
    budget = max(CACHE_BYTES * torch.get_num_threads(), 8 * sum(p.nbytes for p in model.parameters()))
    piece = max(budget // facts.activation_bytes, SMALLEST_PIECE)
    return piece if size >= 2 * piece else None


@torch.no_grad()
def _takes_channels_last(engine: Autograd, x: Tensor) -> bool:
    """The layout that the CPU's kernels prefer. It breaks `view`, and may move a dropout's mask."""
    widths = [layer.num_features for layer in engine.model.modules() if isinstance(layer, nn.BatchNorm2d)]
    if any(width % LANES for width in widths):  # batch normalisation is slow on a part-filled vector
        return False
    outputs = []
    for channels_last in (False, True):
        twin = replace(engine, model=copy.deepcopy(engine.model).train(), channels_last=channels_last)
        with RandomStream(0, x.device).active():
            outputs.append(twin.forward(x.clone()))
    return are_close(*outputs)
