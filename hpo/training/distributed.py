"""Data-parallel gradients: each process takes a shard of every batch, and all make the same update."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import Tensor, nn

from hpo.training.data import Batch, Examples
from hpo.training.loop import flat_gradient


@contextmanager
def process_group() -> Iterator[int]:
    """Join the processes that torchrun or `ranks` started, by NCCL with a GPU each or else by gloo. Gives the rank."""
    if "LOCAL_RANK" not in os.environ:
        raise ValueError("process_group needs torchrun, or ranks=N. Start with: torchrun --nproc-per-node 2 SCRIPT")
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if torch.cuda.is_available() else "gloo")
    try:
        yield dist.get_rank()
    finally:
        dist.destroy_process_group()


def rank() -> int:
    if not dist.is_initialized():
        raise ValueError("distributed=True needs a process group. Train inside `with process_group():`.")
    return dist.get_rank()


def broadcast_weights(model: nn.Module) -> None:
    """Give every process rank 0's weights and buffers, such as batch normalisation's statistics."""
    for tensor in model.state_dict().values():
        dist.broadcast(tensor, 0)


def shards(examples: Examples, size: int, rows: Tensor) -> Iterator[Batch | None]:
    """This process's shard of each batch, or None where a batch is too short to reach it."""
    for batch in rows.split(size):
        shard = batch.tensor_split(dist.get_world_size())[rank()]
        yield examples.fetch(shard) if len(shard) else None


def all_reduced_backward(
    backward: Callable[[Batch], tuple[Tensor, int]], parameters: list[Tensor], shard: Batch | None
) -> tuple[Tensor, int]:
    """The whole batch's gradient and loss. Shards may differ in size, so each is weighed by its examples."""
    loss, size = backward(shard) if shard else (parameters[0].new_zeros(()), 0)
    # One all-reduce carries everything: the gradients, the loss, the number of examples, and for each parameter
    # whether it got a gradient. One that got none in any process must keep None, so that the optimiser skips it.
    counts = loss.new_tensor([size, *(p.grad is not None for p in parameters)])
    message = torch.cat([flat_gradient(parameters) * size, loss.detach().reshape(1) * size, counts])
    dist.all_reduce(message)
    lengths = [p.numel() for p in parameters] + [1, 1, len(parameters)]
    *gradients, loss, total, contributors = message.split(lengths)
    for p, gradient, count in zip(parameters, gradients, contributors.tolist(), strict=True):
        p.grad = (gradient / total).to(p.dtype).view_as(p) if count else None
    return (loss / total).squeeze(), int(total)
