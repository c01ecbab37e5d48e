"""A network's first convolution and the pooling after it, as one layer for a stack on a GPU.

Under `vmap` a convolution of few channels becomes a depthwise one, which is slow, and whose outputs are most
of a small CNN's traffic with memory. Here they never leave the chip.
"""

import logging
from functools import cache
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hpo.training._fast.patterns import is_stem, layers_of

log = logging.getLogger(__name__)


def with_fused_stem(model: nn.Module) -> nn.Module:
    """An equal model, with the same tensors in the same order."""
    layers: list[Any] = layers_of(model)
    if not (is_stem(*layers[:3]) and layers[0].weight.is_cuda and layers[0].weight.dtype == torch.float32):
        return model
    fused = nn.Sequential(Stem(layers[0], layers[1].kernel_size), *layers[2:])
    tensors = [list(map(id, chain(m.parameters(), m.buffers()))) for m in (model, fused)]
    return fused if tensors[0] == tensors[1] and _has_triton(layers[0].weight.device) else model


class Stem(nn.Module):
    def __init__(self, conv: nn.Conv2d, pool: int) -> None:
        super().__init__()
        self.conv, self.pool = conv, pool

    def forward(self, x: Tensor) -> Tensor:
        conv, padding = self.conv, self.conv._reversed_padding_repeated_twice
        x = F.pad(x, padding) if any(padding) else x
        pooled = ConvPool.apply(x[None], conv.weight[None], self.pool)[0].squeeze(0)
        return pooled if conv.bias is None else pooled + conv.bias[:, None, None]


class ConvPool(torch.autograd.Function):
    """On images (members, n, channels, height, width) and each member's filters. The images get no gradient."""

    @staticmethod
    def forward(x: Tensor, weight: Tensor, pool: int) -> tuple[Tensor, Tensor]:
        from hpo.training._fast.fusion import kernels

        return kernels.conv_pool(x, weight, pool)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: tuple) -> None:
        x, weight, ctx.pool = inputs
        ctx.shape = weight.shape
        ctx.save_for_backward(x, output[1])
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, grad: Tensor, _: None) -> tuple:
        from hpo.training._fast.fusion import kernels

        x, winners = ctx.saved_tensors
        return None, kernels.filter_gradient(x, winners, grad, ctx.shape, ctx.pool), None

    @staticmethod
    def vmap(info: Any, dims: tuple, x: Tensor, weight: Tensor, pool: int) -> tuple:
        x = x if dims[0] is None else x.movedim(dims[0], 0).squeeze(1)
        weight = weight.movedim(dims[1], 0).squeeze(1)
        return tuple(output.unsqueeze(1) for output in ConvPool.apply(x, weight, pool)), (0, 0)


@cache
def _has_triton(device: torch.device) -> bool:
    """Triton comes with torch's CUDA builds for Linux, and needs a C compiler."""
    if torch.version.hip:  # ROCm passes for CUDA, but lacks the kernels' tf32x3 products
        return False
    try:
        import triton

        triton.runtime.driver.active.get_current_target()
    except Exception as error:
        log.info("Training without the fused first layer, as Triton can't run here: %s", error)
        return False
    return torch.cuda.get_device_capability(device) >= (8, 0)
