"""What a checkpoint holds: a file for each object, and the global generators. All load with `weights_only`."""

import os
import random
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from hpo.errors import UsageError

GENERATORS, MODES = "generators.pt", "modes.pt"
# Plain data that weights_only refuses by default. A schedule written with np.cos leaves some in its optimiser.
_NUMPY: list[Any] = [np.float64().__reduce__()[0], np.empty(0).__reduce__()[0], np.ndarray, np.dtype]
_NUMPY += [type(np.dtype(code)) for code in "?bBhHiIlLqQefd"]


def check(objects: Sequence[Any]) -> None:
    for each in objects:
        has_state = all(callable(getattr(each, name, None)) for name in ("state_dict", "load_state_dict"))
        if isinstance(each, type) or not (has_state or isinstance(each, torch.Generator) or type(each) is dict):
            raise UsageError(
                f"trial.checkpoint got a {type(each).__name__}, which it can't restore. Pass objects that have "
                "state_dict and load_state_dict, a torch.Generator or a dict, each as an argument of its own."
            )


def own_part(folder: Path) -> Path:
    """Under `ranks`, each has its own generators, and may hold its own shard of a model."""
    rank = os.environ.get("HPO_RANK", "0")
    return folder if rank == "0" else folder / f"rank{rank}"


def save(objects: Sequence[Any], folder: Path) -> None:
    folder = own_part(folder)
    for i, each in enumerate(objects):
        torch.save(_state(each), folder / f"{i}.pt")
        with _numpy_allowed():
            require_plain_data(folder / f"{i}.pt", type(each).__name__)
    torch.save([_modes(each) for each in objects], folder / MODES)


def restore(objects: Sequence[Any], folder: Path) -> None:
    folder = own_part(folder)
    for i, (each, (training, trainable)) in enumerate(zip(objects, _load(folder / MODES), strict=True)):
        # These two copy what they load to their own device, so a GPU need not hold it twice.
        state = _load(folder / f"{i}.pt", "cpu" if isinstance(each, nn.Module | torch.optim.Optimizer) else None)
        if isinstance(each, torch.Generator):
            each.set_state(state)
        elif type(each) is dict:
            each.clear()
            each.update(state)
        else:
            each.load_state_dict(state)
        if isinstance(each, nn.Module):
            for module, mode in zip(each.modules(), training, strict=True):
                module.training = mode
            for parameter, mode in zip(each.parameters(), trainable, strict=True):
                parameter.requires_grad_(mode)


def save_generators(folder: Path) -> None:
    version, words, gauss = random.getstate()
    cuda = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    python = version, torch.tensor(words, device="cpu"), gauss  # a tensor loads far faster than 625 integers
    mps = [torch.mps.get_rng_state()] if torch.backends.mps.is_available() else []
    states = [python, np.random.get_state(legacy=False), torch.get_rng_state(), cuda, *mps]
    torch.save(states, own_part(folder) / GENERATORS)


def restore_generators(folder: Path) -> None:
    (version, words, gauss), numpy, cpu, cuda, *mps = _load(own_part(folder) / GENERATORS)
    random.setstate((version, tuple(words.tolist()), gauss))
    np.random.set_state(numpy)
    torch.set_rng_state(cpu)
    if mps and torch.backends.mps.is_available():
        torch.mps.set_rng_state(*mps)
    if cuda and torch.cuda.is_available():
        torch.cuda.init()  # or the run's pending seed would be applied after this state
        torch.cuda.set_rng_state_all(cuda[: torch.cuda.device_count()])


def require_plain_data(file: Path, owner: str) -> None:
    if names := torch.serialization.get_unsafe_globals_in_checkpoint(file):
        raise UsageError(
            f"the state of {owner} holds {', '.join(sorted(names))}, which can't be loaded with weights_only. Keep "
            "to tensors, numbers, text, lists and dicts, or allow it with torch.serialization.add_safe_globals."
        )


def _state(each: Any) -> Any:
    if isinstance(each, torch.Generator):
        return each.get_state()
    return each if type(each) is dict else each.state_dict()


def _modes(each: Any) -> tuple[list[bool], list[bool]]:
    """Not in a module's state_dict, though training may change them, as when it unfreezes a layer."""
    if not isinstance(each, nn.Module):
        return [], []
    return [module.training for module in each.modules()], [p.requires_grad for p in each.parameters()]


def _load(file: Path, device: str | None = None) -> Any:
    with _numpy_allowed():
        return torch.load(file, map_location=device, weights_only=True)


def _numpy_allowed() -> AbstractContextManager[None]:
    """On leaving, torch forbids all that it was given, so whatever the user has allowed is left out."""
    allowed = torch.serialization.get_safe_globals()
    return torch.serialization.safe_globals([each for each in _NUMPY if each not in allowed])
