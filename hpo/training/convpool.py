"""A network's first convolution, with the max-pooling and ReLU after it, as one CPU layer for `chain`.

The convolution is a table of patches times the filters. Pooling keeps one output in p², so the filters'
gradient is a weighted sum of the winning rows alone: an embedding bag, with 1/p² of the usual arithmetic.

Every array has the example as its first axis, and the large ones keep their memory from call to call. Each
thread then works on the same addresses throughout. Passing them between cores' caches costs more than the
arithmetic does.

Notation: n examples, k × k filters, p × p pooling windows.
"""

import threading
from functools import lru_cache, partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from hpo.training.layers import Output, product_by_onednn

_kept = threading.local()


def conv_pool(x: Tensor, weight: Tensor, bias: Tensor | None, padding: tuple, p: int, training: bool) -> Output:
    """What it gives is valid until the next call. The images get no gradient."""
    x = F.pad(x, padding) if any(padding) else x
    n, (filters, channels, k, _) = len(x), weight.shape
    layout = _layout(x.shape, k, p)
    table = _patches(x, k, layout)
    outputs = product_by_onednn(table, weight.permute(2, 3, 1, 0).contiguous().view(-1, filters), bias)
    pooled, winners = _pool(outputs.view(n, p * p, -1), training)
    y = _scratch("y", x.dtype, n, filters, layout.windows).copy_(pooled.view(n, -1, filters).mT).relu_()

    def back(grad: Tensor) -> tuple:
        weights = torch.ops.aten.threshold_backward.grad_input(grad.view_as(y), y, 0, grad_input=y).flatten(0, 1)
        rows = _scratch("rows", torch.int32, *y.shape).copy_(winners.view(n, -1, filters).mT)
        bags = torch.add(layout.first_rows, rows, alpha=layout.windows, out=rows).flatten(0, 1)
        sums = F.embedding_bag(bags, table, mode="sum", per_sample_weights=weights)
        for_weight = sums.view(n, filters, k, k, channels).sum(0).permute(0, 3, 1, 2).contiguous()
        return None, for_weight, None if bias is None else y.sum(2).sum(0)

    return y.view(n, filters, *layout.grid), back


def _pool(outputs: Tensor, with_places: bool) -> tuple[Tensor, Tensor]:
    """The maximum along the middle of three axes and, if asked for, its place."""
    n, size, width = outputs.shape
    pooled, places = _scratch("pooled", outputs.dtype, n, width), _scratch("places", torch.long, n, width)
    if with_places:
        # Tensor.max is not vectorised. Pooling is, across channels, so the last axis poses as channels.
        column = outputs.as_strided((n, width, size, 1), (size * width, 1, width, width))
        out, indices = (t.as_strided((n, width, 1, 1), (width, 1, width, width)) for t in (pooled, places))
        torch.ops.aten.max_pool2d_with_indices.out(column, (size, 1), out=out, indices=indices)
    else:
        torch.amax(outputs, 1, out=pooled)
    return pooled, places


class Layout(NamedTuple):
    grid: tuple[int, int]  # pooling windows down and across
    windows: int
    pixels: Tensor  # for each place in an image's strips, the pixel that goes there
    starts: Tensor  # for each row of the table, the line of the strips at which its patch starts
    first_rows: Tensor  # for each example and window, the row of its first patch


def _patches(x: Tensor, k: int, layout: Layout) -> Tensor:
    """A table with a row per patch, ordered by (example, place in its window, window).

    The images are first cut into overlapping strips, k pixels wide. In a strip a patch is one run of memory,
    so the table is made by copying whole rows.
    """
    strips = torch.gather(x.flatten(1), 1, layout.pixels, out=_scratch("strips", x.dtype, *layout.pixels.shape))
    line = k * x.shape[1]
    runs = strips.as_strided((strips.numel() // line - k + 1, k * line), (line, 1))
    return torch.index_select(runs, 0, layout.starts, out=_scratch("table", x.dtype, len(layout.starts), k * line))


@lru_cache(maxsize=16)
def _layout(shape: torch.Size, k: int, p: int) -> Layout:
    n, channels, height, width = shape
    down, across = (height - k + 1) // p, (width - k + 1) // p
    strips = across * p
    count = partial(torch.arange, device="cpu")
    pixels = count(channels * height * width).as_strided((strips, height, k, channels), (1, width, 1, height * width))
    starts = count(n * strips * height).as_strided((n, p, p, down, across), (strips * height, 1, height, p, p * height))
    first_rows = count(starts.numel(), dtype=torch.int32).view(n, p * p, -1)[:, :1].contiguous()
    return Layout((down, across), down * across, pixels.flatten().expand(n, -1), starts.flatten(), first_rows)


def _scratch(name: str, dtype: torch.dtype, *shape: int) -> Tensor:
    buffers: dict = vars(_kept)
    if (name, dtype) not in buffers:
        with torch.inference_mode(False):  # or it could not be written to outside that mode
            buffers[name, dtype] = torch.empty(0, dtype=dtype, device="cpu")
    return buffers[name, dtype].resize_(shape)  # which keeps the memory, unless it must grow
