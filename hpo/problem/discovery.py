"""A problem that shows itself only as it runs.

An Optuna objective has no space: it asks for each parameter when it needs it. A Trainer knows how often it will
evaluate only once it has seen its data. A run tells the study such things in a `Found`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from hpo.problem.parameters import Choice, Float, Int, Parameter
from hpo.problem.space import Params, Space
from hpo.problem.values import identity

MAX_LEVELS = 1000  # of an integer that another parameter may depend on, since a condition lists its values
FEW_LEVELS = 10  # with more, any two sets of trials may happen to share no value


@dataclass(frozen=True)
class Found:
    """All that a run has found out so far, in the form in which it is stored."""

    params: Params | None = None  # those that it has asked for, with the values that it took
    ranges: dict[str, Any] | None = None  # that it asked for them in
    epochs: int | None = None  # the scores that it is going to give, if it knows


class OpenSpace(Space):
    """The parameters that trials have asked for so far, each with a range that covers all that they asked."""

    may_be_empty = True

    def violation(self, params: Params) -> str | None:
        """The objective decides which parameters apply, and our conditions are only inferred. So only ranges count."""
        outside = (name for name, value in params.items() if name in self and not self[name].contains(value))
        return next((f"{name} = {params[name]!r} is outside {self[name]}." for name in outside), None)

    def covering(self, asked: Space) -> "OpenSpace":
        return OpenSpace({**self, **{name: _covering(self.get(name, p), p) for name, p in asked.items()}})


def stored_space(stored: dict[str, Any]) -> Space:
    """A call's space. One that has no parameters was left to its runs."""
    return Space.from_json(stored) if stored else OpenSpace({})


def _covering(old: Parameter, new: Parameter) -> Parameter:
    if isinstance(old, Choice) and isinstance(new, Choice):
        return replace(old, values=[*old.values, *(value for value in new.values if not old.contains(value))])
    if not isinstance(old, Float) or not isinstance(new, Float) or type(old) is not type(new):
        return new
    low, high = min(old.low, new.low), max(old.high, new.high)
    stepped = replace(old, low=low, high=high, log=old.log and new.log)
    shares_steps = old.step == new.step and stepped.contains(old.low) and stepped.contains(new.low)
    return stepped if shares_steps else replace(stepped, step=None)


def conditioned(space: Mapping[str, Parameter], configurations: Sequence[Params]) -> dict[str, Parameter]:
    """Each parameter with the condition under which these trials asked for it. `space` is in the order of asking."""
    result: dict[str, Parameter] = {}
    for name, parameter in space.items():
        result[name] = replace(parameter, when=_condition(name, result, configurations))
    return result


def _condition(name: str, earlier: dict[str, Parameter], configurations: Sequence[Params]) -> dict[str, Any] | None:
    """The simplest choice or integer whose values part the trials that have `name` from those that lack it."""
    having, lacking = ([c for c in configurations if (name in c) == wanted] for wanted in (True, False))
    parents = [other for other, p in earlier.items() if isinstance(p, Choice | Int) and p.size <= MAX_LEVELS]
    for other in sorted(parents, key=lambda other: earlier[other].size) if having else []:
        unwanted = [c[other] for c in lacking if other in c]
        is_always_there = all(other in c for c in having)
        if unwanted and is_always_there and (values := _parting(earlier[other], [c[other] for c in having], unwanted)):
            return {other: values}
    return None


def _parting(parent: Parameter, wanted: list[Any], unwanted: list[Any]) -> list[Any]:
    """The parent's values that may call for the parameter: an untried one does, until a trial shows otherwise."""
    levels, ruled_out = parent.levels(MAX_LEVELS), set(map(identity, unwanted))
    if ruled_out & set(map(identity, wanted)):
        return []
    if isinstance(parent, Int) and not any(min(wanted) < value < max(wanted) for value in unwanted):
        below = max((value for value in unwanted if value < min(wanted)), default=parent.low - 1)
        above = min((value for value in unwanted if value > max(wanted)), default=parent.high + 1)
        return [value for value in levels if below < value < above]
    if isinstance(parent, Choice) or parent.size <= FEW_LEVELS:
        return [value for value in levels if identity(value) not in ruled_out]
    return []
