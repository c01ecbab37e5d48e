"""Examples and their batches. The data is never copied whole: splits and shuffles are lists of row numbers."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset, TensorDataset, default_collate

from hpo.training.devices import find_device, free_memory, moved, precise

Batch = tuple[Tensor, Tensor]

# How many numbers are gathered at once: enough to spread the cost of a call, and few enough to stay in cache.
BLOCK = 2**18


class Standardize(nn.Module):
    """(x − mean) / deviation, as a module so that it can be saved and put in front of a model."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, mean: Tensor, deviation: Tensor, dtype: torch.dtype | None = None) -> None:
        super().__init__()
        self.register_buffer("mean", mean)
        self.register_buffer("deviation", deviation)
        self.dtype = dtype

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self.mean.dtype, copy=True).sub_(self.mean).div_(self.deviation)
        return x.to(self.dtype or x.dtype)


@dataclass(frozen=True, eq=False)
class Examples:
    """Some rows of a pair of tensors or of a Dataset, and the form in which a model gets them."""

    source: Batch | Dataset
    rows: Tensor
    device: torch.device = torch.device("cpu")
    dtype: torch.dtype | None = None
    standardize: Standardize | None = None

    @classmethod
    def of(cls, data: Any, name: str = "data") -> "Examples":
        """Check (inputs, targets) as arrays or tensors, or a Dataset of such pairs."""
        if type(data) is Subset:
            whole = cls.of(data.dataset, name)
            examples = whole.subset(whole.rows[torch.as_tensor(data.indices, dtype=torch.long, device="cpu")])
        else:
            source = _source(data.tensors if type(data) is TensorDataset else data, name)
            size = len(source[0] if isinstance(source, tuple) else data)
            examples = cls(source, torch.arange(size, device="cpu"))
        if not len(examples):
            raise ValueError(f"{name} is empty: it has no examples.")
        return examples

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def on_device(self) -> bool:
        return isinstance(self.source, tuple) and self.source[0].device == self.device

    def to(self, device: torch.device) -> "Examples":
        """Tensors move to the device now if they fit with room to spare, and otherwise batch by batch."""
        source = self.source
        if isinstance(source, tuple) and (device.type == "cpu" or source[0].nbytes < free_memory(device) / 2):
            source = moved(source[0], device), moved(source[1], device)
        return replace(self, source=source, device=device)

    def split(self, fraction: float) -> tuple["Examples", "Examples"]:
        """Hold out a random fraction, the same for every run, so that their scores can be compared."""
        held = round(fraction * len(self)) if 0 < fraction < 1 else 0
        if not 0 < held < len(self):
            raise ValueError(
                f"validation={fraction} of {len(self)} examples leaves one side empty. "
                "Give a fraction between 0 and 1, or the validation data itself."
            )
        rows = self.shuffled(0)
        return self.subset(rows[held:]), self.subset(rows[:held])

    def subset(self, rows: Tensor) -> "Examples":
        return replace(self, rows=rows)

    def shuffled(self, *seeds: int) -> Tensor:
        return torch.from_numpy(np.random.default_rng(seeds).permutation(self.rows.numpy()))

    def fetch(self, rows: Tensor) -> Batch:
        if isinstance(self.source, tuple):
            x, y = (tensor.index_select(0, rows.to(tensor.device)) for tensor in self.source)
        else:
            x, y = _collate(self.source, rows.tolist())
        x, y = moved(x, self.device), moved(y, self.device)
        if self.standardize:
            x = self.standardize(x)
        if x.is_floating_point() or x.dtype == torch.uint8:  # other integers may be an embedding's indices
            x = x.to(self.dtype or x.dtype)
        y = y.to(self.dtype or y.dtype) if y.is_floating_point() else y.long()
        return x, y

    def head(self, count: int) -> Batch:
        """The first `count` examples, for looking at shapes and types."""
        return self.fetch(self.rows[:count])

    def batches(self, size: int | None = None, rows: Tensor | None = None) -> Iterator[Batch]:
        """Batches of `size`, the last one maybe shorter. Without a size, they are as large as is cheap to gather."""
        rows = self.rows if rows is None else rows
        block = size or 256
        if isinstance(self.source, tuple):
            rows = rows.to(self.source[0].device)
            block = max(BLOCK // self.source[0][0].numel(), 1)
            if size:
                block = max(block // size, 1) * size  # a whole number of batches
        for part in rows.split(block):
            x, y = self.fetch(part)
            yield from zip(x.split(size or block), y.split(size or block), strict=True)

    def fingerprint(self) -> str:
        """A digest of the tensors. A Dataset may augment at random, so only its class and rows count."""
        digest = hashlib.sha256(self.rows.numpy().tobytes())
        if isinstance(self.source, tuple):
            for tensor in self.source:
                digest.update(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
        else:
            digest.update(type(self.source).__qualname__.encode())
        return digest.hexdigest()[:16]


@dataclass(frozen=True, eq=False)
class Splits:
    train: Examples
    validation: Examples | None = None
    test: Examples | None = None

    @classmethod
    def of(cls, data: Any, validation: Any = None, test: Any = None, device: str = "auto") -> "Splits":
        """`validation` is data, or the fraction of `data` to hold out."""
        target = find_device(device)
        train = Examples.of(data).to(target)
        if isinstance(validation, float | int):
            train, validation = train.split(validation)
        elif validation is not None:
            validation = _shaped_like(train, validation, "validation")
        return cls(train, validation, None if test is None else _shaped_like(train, test, "test"))

    def with_format(self, **changes: Any) -> "Splits":
        """The same splits with another `dtype` or `standardize`."""
        validation, test = (replace(part, **changes) if part else None for part in (self.validation, self.test))
        return Splits(replace(self.train, **changes), validation, test)

    def normalized(self) -> "Splits":
        """Standardise all the inputs by the statistics of the training split alone."""
        return self.with_format(standardize=fit_standardize(self.train))


def fit_standardize(examples: Examples) -> Standardize:
    """Statistics per feature, or per channel of images. A constant feature becomes 0."""
    origin = examples.head(1)[0]
    dtype = torch.promote_types(origin.dtype, torch.float32)
    dims = [0, *range(2, origin.ndim)] if origin.ndim >= 4 else [0]
    # Sums are taken about one example's value, so a large offset costs no precision and a constant gives 0.
    origin = precise(origin).amax(dims, keepdim=True)
    first_moment, second_moment = torch.zeros_like(origin), torch.zeros_like(origin)
    for x, _ in examples.batches():
        shifted = x - origin
        share = len(x) / len(examples)
        first_moment += shifted.mean(dims, keepdim=True) * share
        second_moment += shifted.square().mean(dims, keepdim=True) * share
    mean = origin + first_moment
    deviation = (second_moment - first_moment.square()).clamp(min=0).sqrt()
    varies = deviation > torch.finfo(dtype).eps * mean.abs()
    return Standardize(mean[0].to(dtype), deviation.where(varies, 1)[0].to(dtype))


def as_tensor(values: Any, name: str) -> Tensor:
    """A finite tensor that shares the memory of `values` where it can."""
    if not isinstance(values, Tensor):
        array = np.require(values, requirements=["C", "W"])
        if array.dtype.kind not in "biuf":
            raise ValueError(f"{name} must be numbers (got dtype {array.dtype}). Encode them first.")
        values = torch.from_numpy(array)
    values = values.detach()
    # The sum is tried first because it needs no memory. If it is finite, then so is every term.
    if values.is_floating_point() and not values.sum().isfinite() and not values.isfinite().all():
        place = values.isfinite().logical_not().nonzero()[0].tolist()
        raise ValueError(f"There is NaN or infinity in {name}, first at {place}. Drop or fill in such values.")
    return values


def as_floats(values: Any, name: str) -> Tensor:
    tensor = as_tensor(values, name)
    return (tensor if tensor.is_floating_point() else tensor.double()).contiguous()


def _source(data: Any, name: str) -> Batch | Dataset:
    if isinstance(data, DataLoader):
        raise ValueError(f"{name} is a DataLoader, but the trainer makes the batches. Pass its .dataset.")
    if isinstance(data, Dataset) and not isinstance(data, IterableDataset) and hasattr(data, "__len__"):
        return data
    if not (isinstance(data, tuple | list) and len(data) == 2):
        raise ValueError(
            f"{name} must be a pair (inputs, targets), or a Dataset of such pairs that has a length "
            f"(got {type(data).__name__})."
        )
    x, y = as_tensor(data[0], f"the inputs of {name}"), as_tensor(data[1], f"the targets of {name}")
    if x.ndim == 0 or x.shape[:1] != y.shape[:1] or 0 in x.shape[1:]:
        raise ValueError(
            f"{name} needs one row of inputs for each target, but the inputs have shape {tuple(x.shape)} "
            f"and the targets {tuple(y.shape)}."
        )
    return x, y


def _collate(dataset: Dataset, rows: list[int]) -> Batch:
    batch = default_collate([dataset[row] for row in rows])
    if not (isinstance(batch, list | tuple) and len(batch) == 2):
        raise ValueError("Each item of a Dataset must be a pair (input, target).")
    return as_tensor(batch[0], "a batch of the Dataset's inputs"), as_tensor(batch[1], "the Dataset's targets")


def _shaped_like(train: Examples, data: Any, name: str) -> Examples:
    other = Examples.of(data, name).to(train.device)
    expected = [tuple(tensor.shape[1:]) for tensor in train.head(1)]
    got = [tuple(tensor.shape[1:]) for tensor in other.head(1)]
    if got != expected:
        raise ValueError(f"An input and a target of {name} have shapes {got}, but those for training {expected}.")
    return other
