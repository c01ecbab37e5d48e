"""How a trainer computes outputs and gradients: the fastest way that gives the model's own, to rounding."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from hpo.training.chain import Chain, as_chain
from hpo.training.data import Batch, Examples, pieces
from hpo.training.devices import autocast
from hpo.training.losses import LOSSES, Loss
from hpo.training.probe import has_hooks, probe

CACHE_BYTES = 4 * 2**20  # the activations that a core should work on at a time
SMALLEST_PIECE = 16


@dataclass(frozen=True)
class Autograd:
    """The model as it is. With `piece`, a batch's gradient is accumulated that many examples at a time."""

    model: nn.Module
    loss: Loss
    precision: str = "float32"
    piece: int | None = None

    def forward(self, x: Tensor) -> Tensor:
        if self.precision != "bfloat16":
            return self.model(x)
        with autocast(x.device, self.precision):
            return self.model(x).float()

    def backward(self, batch: Batch) -> tuple[Tensor, int]:
        x, y = batch
        if self.piece is None or len(x) <= self.piece:
            loss = self.loss(self.forward(x), y)
            loss.backward()
            return loss, len(x)
        total = x.new_zeros((), dtype=torch.float64)
        for inputs, targets in pieces(self.piece, x, y):
            loss = self.loss(self.forward(inputs), targets) * (len(inputs) / len(x))
            loss.backward()
            total += loss.detach()
        return total, len(x)


def fastest(model: nn.Module, loss: Loss, examples: Examples, size: int, precision: str) -> Chain | Autograd:
    x, y = examples.fetch(examples.rows[:8])
    if not x.is_cpu or precision == "bfloat16":
        return Autograd(model, loss, precision)
    if chain := as_chain(model, loss, x, y):
        return chain
    # A loss of the user's may weigh the examples, and then a mean of the pieces' means is not the mean.
    may_split = loss in LOSSES.values() and examples.on_device and size >= 2 * SMALLEST_PIECE
    return Autograd(model, loss, piece=_piece(model, x, size) if may_split else None)


def _piece(model: nn.Module, x: Tensor, size: int) -> int | None:
    """A piece that stays in cache, where the model's examples are independent and its batch does not."""
    normalises = any(isinstance(layer, nn.modules.batchnorm._BatchNorm) for layer in model.modules())
    # Each piece reads every weight, which only convolutions use often enough to repay.
    convolves = any(isinstance(layer, nn.Conv1d | nn.Conv2d | nn.Conv3d) for layer in model.modules())
    if normalises or not convolves or has_hooks(model):
        return None
    facts = probe(model, x)
    if facts.mixes_examples or facts.is_random or facts.has_hidden_state:
        return None
    budget = max(CACHE_BYTES * torch.get_num_threads(), 8 * sum(p.nbytes for p in model.parameters()))
    piece = max(budget // facts.activation_bytes, SMALLEST_PIECE)
    return piece if size >= 2 * piece else None
