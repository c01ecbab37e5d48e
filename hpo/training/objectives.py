"""Ready-made objectives: generator functions that yield a validation score per epoch."""

import functools
import inspect
from collections.abc import Callable, Iterator
from inspect import Parameter
from pathlib import Path
from typing import Any, Protocol, cast

import torch
from torch import nn

from hpo.checks import nonfatal, one_of
from hpo.signatures import signature
from hpo.training._fast import Fusion
from hpo.training.data import Splits
from hpo.training.devices import off_the_gpu
from hpo.training.fitting import for_raw_inputs
from hpo.training.losses import Loss
from hpo.training.runs import Recipe, TrialLike
from hpo.training.settings import TrainingSettings


class TrainingObjective(Protocol):
    """An objective, with the attributes that a tuner may use. Each takes the objective's own arguments."""

    fusion: Fusion
    identity: dict[str, Any]

    def __call__(self, *args: Any, **kwargs: Any) -> Iterator[float]: ...
    def check(self, **options: Any) -> None: ...
    def load(self, folder: str | Path, **arguments: Any) -> nn.Module: ...
    def test(self, folder: str | Path, **arguments: Any) -> float: ...


def as_objective(plan: Callable[..., Recipe]) -> TrainingObjective:
    """Turn a function that returns a recipe into the objective that runs it, with the same arguments."""

    @functools.wraps(plan)
    def objective(*args: Any, trial: TrialLike | None = None, **kwargs: Any) -> Iterator[float]:
        run = fusion.start(trial, *args, **kwargs)
        if offer := getattr(trial, "offer", None):  # the tuner then restores the run, and saves it
            offer(objective, lambda: fusion.state(run))
        while not run.done:
            yield from fusion.epoch([run])
        fusion.finish(run)

    def elsewhere(arguments: dict[str, Any]) -> dict[str, Any]:
        if "device" not in parameters:
            return arguments
        return arguments | {"device": off_the_gpu(arguments.get("device", parameters["device"].default))}

    def check(**options: Any) -> None:
        with nonfatal():
            for name in options:
                one_of("An option", name, parameters, exact=True)
        plan(**{"lr": 1.0, **elsewhere(options)})  # lr is required but usually tuned, so any valid one stands in

    def load(folder: str | Path, **arguments: Any) -> nn.Module:
        run = fusion.start(None, **arguments)
        run.restore(folder)
        return for_raw_inputs(run.trainer.model, run.trainer.train.standardize)

    def test(folder: str | Path, **arguments: Any) -> float:
        run = fusion.start(None, **arguments if torch.cuda.is_initialized() else elsewhere(arguments))
        run.restore(folder)
        return run.score(run.trainer.splits.test)

    fusion = Fusion(plan)
    parameters = signature(plan).parameters
    with_trial = inspect.Signature([*parameters.values(), Parameter("trial", Parameter.KEYWORD_ONLY, default=None)])
    vars(objective).update(__signature__=with_trial, fusion=fusion, check=check, load=load, test=test)
    return cast(TrainingObjective, objective)


def make_objective(
    factory: Callable[..., nn.Module],
    data: Any,
    *,
    validation: Any = 0.2,
    test: Any = None,
    loss: str | Loss | None = None,
    metric: str | Loss | None = None,
    normalize: bool = False,
    **fixed: Any,
) -> TrainingObjective:
    """An objective that trains `factory(...)` on `data`, for `hpo.tune`.

    Its arguments are the fields of `TrainingSettings`, `device` and the factory's own. `fixed` sets their defaults.
    It yields accuracy for a classifier (maximise it), otherwise the loss, or else `metric(outputs, targets)`.
    """
    if isinstance(factory, nn.Module):
        raise ValueError("Each trial needs a new model. Pass its class, or a function that makes one.")
    if validation is None:
        raise ValueError("An objective needs validation data to score. Pass it, or a fraction such as 0.2.")
    training = {name: p.default for name, p in inspect.signature(TrainingSettings).parameters.items()}
    training |= {"momentum": 0.9, "epochs": None, "seed": None, "stop": None, "device": "auto"}
    factory_parameters = signature(factory).parameters.values()
    factory_defaults = {
        p.name: p.default for p in factory_parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
    }
    defaults = factory_defaults | training
    with nonfatal():
        for name in fixed:
            one_of("A fixed argument", name, defaults, exact=True)
    defaults |= fixed
    splits_by_device = _LocalCache()

    def splits_on(device: str) -> Splits:
        if device not in splits_by_device:
            splits = Splits.of(data, validation, test, device)
            splits_by_device[device] = splits.normalized() if normalize else splits
        return splits_by_device[device]

    # A stored study knows this objective by this function's module and name, so changing either refuses a resume.
    def plan(**arguments: Any) -> Recipe:
        with nonfatal():
            for name in arguments:
                one_of("An argument", name, defaults, exact=True)
        given = {name: value for name, value in (fixed | arguments).items() if name in factory_defaults}
        settings = {name: arguments.get(name, defaults[name]) for name in training}
        splits = splits_on(settings.pop("device"))
        return Recipe(functools.partial(factory, **given), splits, settings, loss, metric)

    parameters = [Parameter(name, Parameter.KEYWORD_ONLY, default=value) for name, value in defaults.items()]
    vars(plan)["__signature__"] = inspect.Signature(parameters)
    objective = as_objective(plan)
    if test is None:
        del objective.test
    splits = Splits.of(data, validation, test, "cpu")  # so that bad data fails now, and not in every trial
    objective.identity = {
        "factory": _describe(factory),
        "data": [part.fingerprint() for part in (splits.train, splits.validation) if part],
        "fixed": _describe({"loss": loss, "metric": metric, "normalize": normalize, **fixed}),
    }
    return objective


class _LocalCache(dict[str, Splits]):
    """Pickled empty, so that a worker gets the data once and puts it on its own device."""

    def __reduce__(self) -> tuple:
        return _LocalCache, ()


def _describe(value: Any) -> Any:
    """A JSON form that is the same in every process: a function's repr would hold its address."""
    if isinstance(value, dict):
        return {str(key): _describe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_describe(item) for item in value]
    if isinstance(value, functools.partial):
        return _describe([value.func, value.args, value.keywords])
    if isinstance(value, str | int | float | None):
        return value
    if hasattr(value, "__qualname__"):
        return value.__qualname__
    repr_holds_address = type(value).__repr__ is object.__repr__
    return type(value).__qualname__ if repr_holds_address else repr(value)
