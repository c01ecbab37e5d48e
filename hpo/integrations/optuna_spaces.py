"""Optuna's distributions as our parameters, and back. Optuna has no space: it is read from the trials."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from hpo.checks import extra
from hpo.problem.discovery import conditioned
from hpo.problem.parameters import Choice, Float, Int, Parameter
from hpo.problem.values import to_json

distributions = extra("optuna.distributions", "optuna")


def parameter_of(distribution: Any) -> Parameter:
    if isinstance(distribution, distributions.CategoricalDistribution):
        return Choice(list(distribution.choices)).checked()
    kind = Int if isinstance(distribution, distributions.IntDistribution) else Float
    step = None if kind is Int and distribution.step == 1 else distribution.step
    return kind(distribution.low, distribution.high, log=distribution.log, step=step)


def first_value(name: str, parameter: Parameter, seed: int, trial: int) -> Any:
    """For a parameter that the search did not know of: the centre in the first trial, and later anywhere."""
    rng = np.random.default_rng([seed, trial, zlib.crc32(name.encode())])
    return parameter.decode(rng.random() if trial else 0.5)


def folded_into(parameter: Parameter, value: Any, unit: float) -> Any:
    """A proposed value, at `unit` on the scale of the range that this trial asks for, brought within that range.

    A range may depend on other parameters. Cutting values off would pile them up on its ends, so they are folded
    back: the further outside, the further in.
    """
    if isinstance(parameter, Choice | Int) or not parameter.contains(value):
        return parameter.decode(1 / unit if unit > 1 else unit / (unit - 1) if unit < 0 else unit)
    return float(value)  # exactly as proposed


def space_of(trials: Sequence[Any]) -> dict[str, Parameter]:
    """Each parameter with its latest range, and with the condition under which the trials asked for it."""
    latest = {name: distribution for trial in trials for name, distribution in trial.distributions.items()}
    space = {name: parameter_of(distribution) for name, distribution in latest.items()}
    return conditioned(space, [trial.params for trial in trials])


def widened(parameter: Parameter, values: Sequence[Any]) -> Parameter:
    """So that it holds all of `values`, which may date from other bounds."""
    if not (outside := [value for value in values if not parameter.contains(value)]):
        return parameter
    if isinstance(parameter, Choice) or not all(isinstance(value, int | float) for value in outside):
        own = parameter.values if isinstance(parameter, Choice) else []
        return Choice([*own, *values], when=parameter.when).checked()
    low, high = min(parameter.low, *outside), max(parameter.high, *outside)
    kind = type(parameter) if all(isinstance(value, int) for value in outside) else Float
    return kind(low, high, log=parameter.log and low > 0, when=parameter.when)


def distribution_of(parameter: Parameter) -> Any:
    if isinstance(parameter, Choice):
        return distributions.CategoricalDistribution([storable(value) for value in parameter.values])
    step = None if parameter.log else parameter.step  # Optuna has no steps on a log scale
    high = parameter.decode(1) if step else parameter.high
    if isinstance(parameter, Int):
        return distributions.IntDistribution(parameter.low, high, parameter.log, step or 1)
    return distributions.FloatDistribution(parameter.low, high, parameter.log, step)


def storable(value: Any) -> Any:
    """Optuna stores None, booleans, numbers and text. Anything else goes by its name."""
    stored = to_json(value)
    return stored["literal"] if isinstance(stored, dict) else stored
