"""K runs of one architecture trained as a single model, by `torch.func.vmap` over their stacked weights.

Each member keeps its own weights, batches, rate, momentum, weight decay and optimiser state. These are
loaded before an epoch and stored after it, so groups may change freely between epochs. A step reads and
writes only tensors that the stack owns, so a CUDA graph of it serves any members.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.func import functional_call, vmap

from hpo.training.devices import autocast, cuda_flags
from hpo.training.optimizer import BETA2, EPSILON
from hpo.training.trainer import Trainer


class Stack:
    def __init__(self, like: Trainer, width: int) -> None:
        self.model = copy.deepcopy(like.model).train()
        self.train, self.loss, self.settings = like.train, like.loss, like.settings
        self.batch_size, self.device = like.batch_size, like.device
        self.shapes = {name: p.shape for name, p in self.model.named_parameters() if p.requires_grad}
        weights = torch.cat([p.detach().flatten() for p in like.loop.optimizer.parameters])
        self.theta = weights.repeat(width, 1)  # (members, weights), so an update is a few large operations
        self.velocity, self.square = torch.zeros_like(self.theta), torch.zeros_like(self.theta)
        self.others = {name: torch.stack([t.detach()] * width) for name, t in _untrained(like).items()}
        self.total = self.theta.new_zeros(width)
        self.knobs = self.theta.new_ones(5, width, 1)
        self.rows = self.train.rows[: self.batch_size].repeat(width, 1).to(self.device)
        sizes = {self.batch_size, len(self.train) % self.batch_size} - {0}
        self.steps: dict[int, Callable[[], None]] = {size: partial(self._step, size) for size in sizes}
        if self.settings.cuda_graphs:
            with cuda_flags(self.settings.precision):
                self.steps = {size: _captured(step, self.device) for size, step in self.steps.items()}

    def sweep(self, members: Sequence[Trainer], steps: int | None = None) -> list[float]:
        """Train the stack from the members' state for an epoch, and return their mean losses."""
        with torch.no_grad():
            for k, member in enumerate(members):
                stacked, own = zip(*self._pairs(k, member), strict=True)
                torch._foreach_copy_(stacked, own)
        # Everything that the epoch needs goes to the device now, so no step waits for the host.
        batches = torch.stack([member.order() for member in members]).to(self.device).split(self.batch_size, 1)
        knobs = torch.stack([_knobs(member) for member in members], dim=2).to(self.theta)[..., None]
        self.total.zero_()
        with cuda_flags(self.settings.precision):
            for rows, values in zip(batches[:steps], knobs, strict=False):
                self.rows[:, : rows.shape[1]] = rows
                self.knobs.copy_(values)
                self.steps[rows.shape[1]]()
        return (self.total / len(self.train)).tolist()

    @torch.no_grad()
    def store(self, k: int, member: Trainer) -> None:
        """Hand the result of the last sweep to its k-th member."""
        stacked, own = zip(*self._pairs(k, member), strict=True)
        torch._foreach_copy_(own, stacked)
        member.loop.optimizer.steps += member.steps_per_epoch
        for count in member.loop.optimizer.counts:
            count += member.steps_per_epoch

    def _pairs(self, k: int, member: Trainer) -> Iterator[tuple[Tensor, Tensor]]:
        """Each tensor of the member's state, after its place in the stack."""
        optimizer = member.loop.optimizer
        states = [optimizer.parameters, optimizer.velocities, optimizer.squares]
        for flat, own in zip([self.theta, self.velocity, self.square], states, strict=True):
            yield from zip(self._named(flat[k]).values(), own, strict=False)  # SGD has no squares
        yield from ((self.others[name][k], tensor) for name, tensor in _untrained(member).items())

    def _named(self, flat: Tensor) -> dict[str, Tensor]:
        parts = flat.split([shape.numel() for shape in self.shapes.values()])
        return {name: part.view(shape) for (name, shape), part in zip(self.shapes.items(), parts, strict=True)}

    def _member_loss(self, theta: Tensor, others: dict[str, Tensor], x: Tensor, y: Tensor) -> Tensor:
        return self.loss(functional_call(self.model, (self._named(theta), others), (x,)), y)

    def _step(self, size: int) -> None:
        rows = self.rows[:, :size]
        x, y = (tensor.unflatten(0, rows.shape) for tensor in self.train.fetch(rows.flatten()))
        theta = self.theta.detach().requires_grad_()
        with torch.enable_grad():
            with autocast(self.device, self.settings.precision):
                losses = vmap(self._member_loss)(theta, self.others, x, y).flatten()
            (gradient,) = torch.autograd.grad(losses.sum(), theta)
        self.total.add_(losses.detach(), alpha=size)
        self._update(gradient)

    def _update(self, gradient: Tensor) -> None:
        """torch.optim's rules, which take one rate for all, restated with a value per member."""
        lr, beta, decay, correction1, correction2 = self.knobs
        if self.settings.optimizer == "adamw":
            self.theta.mul_(1 - lr * decay)
        else:
            gradient.addcmul_(self.theta, decay)
        if self.settings.optimizer == "sgd":
            torch.addcmul(gradient, self.velocity, beta, out=self.velocity)
            self.theta.addcmul_(self.velocity, lr, value=-1)
        else:
            self.velocity.lerp_(gradient, 1 - beta)
            self.square.lerp_(gradient.square_(), 1 - BETA2)
            scale = (self.square / correction2).sqrt_().add_(EPSILON)
            self.theta.addcdiv_(self.velocity * (lr / correction1), scale, value=-1)


def _untrained(trainer: Trainer) -> dict[str, Tensor]:
    frozen = {name: p for name, p in trainer.model.named_parameters() if not p.requires_grad}
    return {**frozen, **dict(trainer.model.named_buffers())}


def _knobs(trainer: Trainer) -> Tensor:
    """For each step of the coming epoch: the rate, momentum, weight decay and Adam's two bias corrections."""
    optimizer, beta, decay = trainer.loop.optimizer, trainer.settings.beta, trainer.settings.weight_decay
    steps = range(optimizer.steps, optimizer.steps + trainer.steps_per_epoch)
    rows = [[optimizer.rate(t), beta, decay, 1 - beta ** (t + 1), 1 - BETA2 ** (t + 1)] for t in steps]
    return torch.tensor(rows, dtype=torch.float64, device="cpu")


def _captured(step: Callable[[], None], device: torch.device) -> Callable[[], None]:
    """Record a step as a CUDA graph, which then replays all its kernels with one launch."""
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream(device)
    side.wait_stream(torch.cuda.current_stream(device))
    with torch.cuda.device(device):
        with torch.cuda.stream(side):
            for _ in range(3):  # libraries choose algorithms and allocate workspaces on their first calls
                step()
        torch.cuda.current_stream().wait_stream(side)
        with torch.cuda.graph(graph, stream=side):
            step()
    return graph.replay
