"""Common layers and losses with their gradients written out, for `manual` to run on the CPU.

A layer takes its input and gives its output with its backward function. That function takes the
output's gradient, and gives the input's gradient followed by those of the layer's weights.
"""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from hpo.threads import one_thread
from hpo.training import losses

Output = tuple[Tensor, Callable[[Tensor], tuple[Any, ...]]]

SMALL_MATMUL = 2**18  # below this many multiplications, NumPy stays on one thread
LARGE_MATMUL = 2**22  # from this many, oneDNN repays its cost per call
HAS_ONEDNN = torch.backends.mkldnn.is_available() and "AVX" in torch.backends.cpu.get_cpu_capability()
SPLITS_SUMS = torch.__version__ >= "2.15"  # seen in 2.16: oneDNN shares a long sum out, and rounds by the threads


def matmul_torch(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    return a.mm(b) if bias is None else torch.addmm(bias, a, b)


def matmul_onednn(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """a @ b + bias. Beside torch.mm's MKL, oneDNN is over twice as fast on AMD's AVX-512 processors."""
    if HAS_ONEDNN and a.dtype == torch.float32:
        return torch.ops.mkldnn._linear_pointwise.default(a, b.t(), bias, "none", [], "")
    return matmul_torch(a, b, bias)


def matmul_repeatable(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """The same bits on any number of threads."""
    with one_thread() if SPLITS_SUMS else nullcontext():
        return matmul_onednn(a, b, bias)


def matmul_numpy(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    with np.errstate(all="ignore"):  # overflow is divergence, which the loop reports
        result = a.numpy() @ b.numpy()
        return torch.from_numpy(result if bias is None else result + bias.numpy())


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, is_first: bool, is_throttled: bool) -> Output:
    size = x.shape[0] * weight.numel()
    # Throttling changes the number of threads, and MKL's rounding depends on that, so a throttled run avoids MKL.
    if is_throttled:
        matmul = matmul_numpy if size < SMALL_MATMUL else matmul_repeatable
    else:
        matmul = matmul_torch if size < LARGE_MATMUL else matmul_onednn

    def backward(grad: Tensor) -> tuple:
        grad_x = None if is_first else matmul(grad, weight)
        grad_weight = matmul(grad.t(), x)
        grad_bias = None if bias is None else grad.sum(0)
        return grad_x, grad_weight, grad_bias

    return matmul(x, weight.t(), bias), backward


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
    grad = logs.exp_()
    grad.scatter_(1, targets[:, None], -1, reduce="add")
    return loss, grad.div_(count)


def squared_error(outputs: Tensor, targets: Tensor, count: int, factor: float) -> tuple[Tensor, Tensor]:
    errors = outputs.view(-1) - targets.reshape(-1)
    scale = factor / (count * outputs.shape[1])
    return errors.dot(errors).mul_(scale), errors.mul_(2 * scale).view_as(outputs)


LOSSES: dict[losses.Loss, Callable[[Tensor, Tensor, int], tuple[Tensor, Tensor]]] = {
    losses.cross_entropy: cross_entropy,
    losses.mse: partial(squared_error, factor=1),
    losses.half_mse: partial(squared_error, factor=0.5),
}
