"""Choose the fastest way to compute one run's outputs and gradients that gives the model's own, to rounding."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor, nn

from hpo.threads import one_thread
from hpo.training._fast.cpu.manual import ManualBackprop, manual_backprop
from hpo.training._fast.cpu.microbatch import conv_autograd
from hpo.training._fast.cpu.threads import ThreadThrottle, is_tiny
from hpo.training._fast.patterns import has_hooks
from hpo.training._fast.probe import PROBE_SIZE
from hpo.training.backprop import Autograd
from hpo.training.data import Batch, Examples
from hpo.training.losses import IGNORED, Loss, cross_entropy, masked_cross_entropy, may_ignore_labels
from hpo.training.trainer import Trainer


def accelerate(trainer: Trainer) -> None:
    """Give a new trainer every fast path that is exact for its model."""
    trainer.backprop = FastBackprop(trainer)


class FastBackprop:
    """The fastest passes for a trainer's model, on the number of threads that suits them."""

    def __init__(self, trainer: Trainer) -> None:
        model, train, settings = trainer.model, trainer.train, trainer.settings
        self.passes = fastest(model, trainer.loss, train, trainer.batch_size, settings.precision)
        # The shortcuts divide by the number of examples, so a batch with ignored labels takes none.
        self.may_mask = trainer.loss is cross_entropy and may_ignore_labels(train)
        self.masked = Autograd(model, masked_cross_entropy, settings.precision)
        can_throttle = isinstance(self.passes, ManualBackprop) and self.passes.needs_throttle
        self.throttle = ThreadThrottle() if can_throttle and not settings.distributed else None
        x, _ = train.head(1)
        self.is_tiny = x.is_cpu and is_tiny(model, x.numel() * trainer.batch_size)

    def forward(self, x: Tensor) -> Tensor:
        return self.passes.forward(x)

    def backward(self, batch: Batch) -> tuple[Tensor, int]:
        # Looking at a GPU's labels would stall it, and it has no shortcut to lose.
        is_masked = self.may_mask and (not batch[1].is_cpu or bool((batch[1] == IGNORED).any()))
        return (self.masked if is_masked else self.passes).backward(batch)

    @contextmanager
    def threads(self, batches: Iterable[Batch]) -> Iterator[Iterable[Batch]]:
        if self.throttle:
            with self.throttle.watching(batches) as watched:
                yield watched
        else:
            with one_thread() if self.is_tiny else nullcontext():
                yield batches


def fastest(
    model: nn.Module, loss: Loss, examples: Examples, batch_size: int, precision: str
) -> ManualBackprop | Autograd:
    x, y = examples.head(PROBE_SIZE)
    if not x.is_cpu or precision == "bfloat16" or has_hooks(model):
        return Autograd(model, loss, precision)
    if not any(isinstance(layer, nn.Conv2d) for layer in model.modules()):
        return manual_backprop(model, loss, x, y) or Autograd(model, loss)
    # Once glibc has freed a block this large, it reuses smaller ones instead of mapping new pages each step.
    torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")
    return manual_backprop(model, loss, x, y) or conv_autograd(model, loss, examples, x, batch_size)
