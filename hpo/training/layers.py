"""Common layers and losses with their gradients written out, for `chain` to run on the CPU.

A layer takes its input and gives its output with a function for the way back. That function takes the
output's gradient, and gives the input's gradient followed by those of the layer's weights.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from hpo.training import losses

Output = tuple[Tensor, Callable[[Tensor], tuple[Any, ...]]]

LARGE_PRODUCT = 2**22  # multiplications that repay oneDNN's cost per call
HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def product(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """a @ b + bias. On an AMD processor with AVX-512, oneDNN is over twice as fast as torch.mm's MKL."""
    if a.numel() * b.shape[1] >= LARGE_PRODUCT and a.dtype == torch.float32 and HAS_ONEDNN:
        return torch.ops.mkldnn._linear_pointwise(a, b.T, bias, "none", [], "")
    return a.mm(b) if bias is None else torch.addmm(bias, a, b)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, is_first: bool) -> Output:
    def back(grad: Tensor) -> tuple:
        for_x = None if is_first else product(grad, weight)
        return for_x, product(grad.T, x), None if bias is None else grad.sum(0)

    return product(x, weight.T, bias), back


def relu(x: Tensor) -> Output:
    y = x.relu()
    return y, lambda grad: (torch.ops.aten.threshold_backward.default(grad, y, 0),)


def tanh(x: Tensor) -> Output:
    y = x.tanh()
    return y, lambda grad: (torch.ops.aten.tanh_backward.default(grad, y),)


def flatten(x: Tensor) -> Output:
    return x.flatten(1), lambda grad: (grad.reshape(x.shape),)


def dropout(x: Tensor, mask: Tensor) -> Output:
    return x * mask, lambda grad: (grad * mask,)


def cross_entropy(outputs: Tensor, targets: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """These examples' part in the mean loss of a batch of `count`, and its gradient: softmax − one-hot."""
    logs = outputs.log_softmax(1)
    loss = F.nll_loss(logs, targets, reduction="sum") / count
    return loss, logs.exp_().scatter_(1, targets[:, None], -1, reduce="add").div_(count)


def squared_error(outputs: Tensor, targets: Tensor, count: int, factor: float) -> tuple[Tensor, Tensor]:
    errors = outputs - targets.view_as(outputs)
    grad = errors * (2 * factor / (count * outputs.shape[1]))
    return grad.view(-1).dot(errors.view(-1)) / 2, grad


LOSSES: dict[losses.Loss, Callable[[Tensor, Tensor, int], tuple[Tensor, Tensor]]] = {
    losses.cross_entropy: cross_entropy,
    losses.mse: partial(squared_error, factor=1),
    losses.half_mse: partial(squared_error, factor=0.5),
}
