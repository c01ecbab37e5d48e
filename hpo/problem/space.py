"""A search space: named parameters, the conditions between them, and their place in the unit cube.

A point has one coordinate for each parameter that can vary. It is NaN where that parameter doesn't apply.
"""

import copy
import graphlib
import itertools
import math
from collections.abc import ItemsView, Iterator, Mapping
from typing import Any

import numpy as np

from hpo.checks import nearest
from hpo.errors import UsageError
from hpo.problem import nesting
from hpo.problem.nesting import Keys
from hpo.problem.parameters import Choice, Parameter, holds_a_range, parameter, spells_a_range
from hpo.problem.values import from_json, identity, to_json

Params = dict[str, Any]
Fingerprint = frozenset[tuple[str, Any]]
MAX_PARAMETERS = 200


class Space(Mapping[str, Parameter]):
    may_be_empty = False

    def __init__(self, parameters: Mapping[str, Any], *, stored: dict[str, Keys] | None = None) -> None:
        """`stored` is for `from_json`: where each parameter was nested. Stored choices are taken as they are."""
        if not isinstance(parameters, Mapping) or not (parameters or self.may_be_empty):
            example = "lr: {low: 1e-6, high: 0.2, log: true}"
            raise UsageError(f"space must map names to their ranges or choices, such as {example}.", "space")
        stored = parameters.nesting if isinstance(parameters, Space) else stored
        specs = [(stored[n], p) for n, p in parameters.items()] if stored else list(nesting.leaves(parameters))
        if len(specs) > MAX_PARAMETERS:
            counts = f"{len(specs):,} parameters, and may have {MAX_PARAMETERS}"
            raise UsageError(f"space has {counts}. Move those that matter least to options.", "space")
        self.nesting: dict[str, Keys] = _by_dotted_name([keys for keys, _ in specs])
        self._parameters = {".".join(keys): _named(keys, spec, is_new=not stored) for keys, spec in specs}
        self._conditions = {name: self._condition(name) for name in self}
        try:
            self._order = list(graphlib.TopologicalSorter(self._conditions).static_order())
        except graphlib.CycleError as error:
            circle = error.args[1]
            message = f"space has a circle of conditions: {' → '.join(circle)}. Remove one `when`."
            raise UsageError(message, "space", circle[0]) from None
        # Constants stay out of the cube.
        self.axes = [name for name, p in self.items() if p.size > 1]
        self.unordered = np.array([self[name].unordered for name in self.axes], int)
        self.continuous = np.array([self[name].size > 100 for name in self.axes], bool)

    def __getitem__(self, name: str) -> Parameter:
        return self._parameters[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._parameters)

    def __len__(self) -> int:
        return len(self._parameters)

    def __contains__(self, name: object) -> bool:
        return name in self._parameters

    def items(self) -> ItemsView[str, Parameter]:
        """Each trial passes through this several times, and `Mapping`'s own is slow."""
        return self._parameters.items()

    def __repr__(self) -> str:
        return f"Space({self._parameters})"

    @property
    def constants(self) -> Params:
        """The parameters that always apply and have one value, so that a user may leave them out."""
        return {name: p.decode(0.5) for name, p in self.items() if p.size == 1 and not p.when}

    @property
    def is_nested(self) -> bool:
        return any(len(keys) > 1 for keys in self.nesting.values())

    def nested(self, params: Params) -> Params:
        """Parameters by dotted name, as the nested dicts that the objective gets."""
        return nesting.nested(params, self.nesting)

    def dotted(self, params: Params) -> Params:
        """Parameters by dotted name, whether or not they come nested."""
        return nesting.dotted(params, self.nesting)

    def _condition(self, name: str) -> dict[str, list[Any]]:
        when, key = self[name].when or {}, ("space", *self.nesting[name], "when")
        if not isinstance(when, Mapping):
            raise UsageError(f"space.{name}: when must look like {{optimizer: sgd}} (got {when!r}).", *key)
        condition = {}
        for other, wanted in when.items():
            if other not in self:
                raise UsageError(f"space.{name} depends on {other}, which is unknown. {nearest(other, self)}", *key)
            if self[other].size == math.inf:
                raise UsageError(f"space.{name} depends on {other}, which must be an integer or a choice.", *key)
            several = isinstance(wanted, list | tuple | set | range) and not self[other].contains(wanted)
            condition[other] = list(wanted) if several else [wanted]
            for value in condition[other] or [wanted]:
                if not self[other].contains(value):
                    hint = nearest(value, map(str, self[other].levels(10)))
                    raise UsageError(f"space.{name} waits for {other} = {value!r}, which never comes. {hint}", *key)
        return condition

    def _applies(self, name: str, params: Params) -> bool:
        return not self._conditions[name] or all(
            other in params and identity(params[other]) in map(identity, wanted)
            for other, wanted in self._conditions[name].items()
        )

    def stored(self, params: Params) -> Params:
        """Parameters as they are stored, which `restore` undoes."""
        return {n: p.stored(v) if isinstance(p := self.get(n), Choice) else to_json(v) for n, v in params.items()}

    def snap(self, points: np.ndarray) -> np.ndarray:
        """The valid points nearest to `points` [n, axes]."""
        points = np.clip(points, 0, 1)
        columns = {name: points[:, i] for i, name in enumerate(self.axes)}
        for name in self._order:
            column = columns.setdefault(name, np.full(len(points), 0.5))
            if self[name].size > 1:
                column[:] = self[name].snap(column)
            for other, wanted in self._conditions[name].items():
                units = np.array([self[other].encode(value) for value in wanted])
                column[~(np.abs(columns[other][:, None] - units) < 1e-9).any(axis=1)] = np.nan
        return points

    def decode(self, point: np.ndarray) -> Params:
        units = {name: u for name, u in zip(self.axes, point.tolist(), strict=True) if not math.isnan(u)}
        params: Params = {}
        for name in self._order:
            if self._applies(name, params):
                params[name] = self[name].decode(units.get(name, 0.5))
        return {name: params[name] for name in self if name in params}

    def encode(self, params: Params) -> np.ndarray | None:
        """None for parameters that have no place here, such as a choice that has since been removed."""
        units = {name: p.encode(params[name]) if name in params else math.nan for name, p in self.items()}
        return None if None in units.values() else np.array([units[name] for name in self.axes], float)

    def violation(self, params: Params) -> str | None:
        """Why `params` is not a configuration of this space, if it is not."""
        outside = (name for name, p in self.items() if name in params and not p.contains(params[name]))
        reasons = (f"{name} = {params[name]!r} is outside {self[name]}." for name in outside)
        unknown = (f"{name} is not in the space. {nearest(name, self)}" for name in params if name not in self)
        return next(itertools.chain(unknown, reasons), None) or self.misfit(params)

    def misfit(self, params: Params) -> str | None:
        """The first parameter that is missing, or is given where it doesn't apply."""
        for name in self:
            if self._applies(name, params) != (name in params):
                return f"{name} doesn't apply here." if name in params else f"{name} is missing."
        return None

    def holding(self, points: np.ndarray, given: Params) -> np.ndarray:
        """`points`, with these parameters in place of their own."""
        places = [self[name].encode(given[name]) if name in given else None for name in self.axes]
        return np.where([place is None for place in places], points, np.array(places, float))

    def filled(self, given: Params, point: np.ndarray) -> Params | None:
        """`given`, with the rest from `point`. None if that is no configuration, as when a given one doesn't apply."""
        params = self.decode(self.holding(point, given)) | given
        return None if self.violation(params) else params

    def is_exact(self, name: str, value: Any) -> bool:
        """Whether this is a float that a range takes as it is. A trip through the unit cube would round it."""
        return type(value) is float and self[name].size == math.inf and self[name].contains(value)

    def guess(self) -> np.ndarray:
        """The user's guess as a point, NaN where there is none."""
        parameters = [self[name] for name in self.axes]
        return np.array([math.nan if p.guess is None else p.encode(p.guess) for p in parameters], float)

    def grid(self, resolution: int) -> Iterator[Params]:
        """Every configuration, with each range cut to at most `resolution` values."""
        levels = {name: p.levels(resolution) for name, p in self.items()}

        def extend(params: Params, names: list[str]) -> Iterator[Params]:
            if not names:
                yield {name: params[name] for name in self if name in params}
            elif self._applies(names[0], params):
                for value in levels[names[0]]:
                    yield from extend(params | {names[0]: value}, names[1:])
            else:
                yield from extend(params, names[1:])

        yield from extend({}, self._order)  # lazily: most callers keep this as a last resort

    def to_json(self) -> dict[str, Any]:
        return {
            name: p.spec()
            | {"guess": to_json(p.guess)}
            | {"when": {other: [to_json(v) for v in values] for other, values in self._conditions[name].items()}}
            | ({"keys": list(self.nesting[name])} if len(self.nesting[name]) > 1 else {})
            for name, p in self.items()
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Space":
        specs = copy.deepcopy(stored)
        for spec in specs.values():
            spec["guess"] = from_json(spec["guess"])
            spec["when"] = {other: [from_json(v) for v in values] for other, values in spec["when"].items()}
            if "choices" in spec:
                spec["choices"] = [from_json(value) for value in spec["choices"]]
        return cls(specs, stored={name: tuple(spec.pop("keys", [name])) for name, spec in specs.items()})

    def restore(self, stored: Params) -> Params:
        """Stored parameters as the objective takes them: a choice that was kept by name is its object again."""
        params = {name: from_json(value) for name, value in stored.items()}
        for name, value in params.items():
            if isinstance(value, str) and isinstance(p := self.get(name), Choice) and (u := p.encode(value)):
                params[name] = p.decode(u)
        return params


def _by_dotted_name(all_keys: list[Keys]) -> dict[str, Keys]:
    named = {".".join(keys): keys for keys in all_keys}
    groups = nesting.group_names(named)
    for keys in all_keys:
        if named[name := ".".join(keys)] != keys or name in groups:
            raise UsageError(f"space has {name} twice, nested and with dots. Keep one.", "space", *keys)
    return named


def _named(keys: Keys, spec: Any, is_new: bool) -> Parameter:
    try:
        if len(keys) > 1 and keys[-1] == "when":
            raise UsageError("a group can't have a condition. Give each of its parameters the `when`.")
        checked = parameter(spec)
        if (
            is_new
            and isinstance(checked, Choice)
            and any(holds_a_range(v) or spells_a_range(v) for v in checked.values)
        ):
            raise UsageError(
                "a choice holds a range, which would never be sampled. Make that a parameter of its own, with `when`, "
                "as in C: {low: 0.1, high: 10, when: {model: svm}}."
            )
    except UsageError as error:
        raise UsageError(f"space.{'.'.join(keys)}: {error}", "space", *keys, *error.key) from None
    return checked


def fingerprint(params: Params) -> Fingerprint:
    """Equal for equal configurations."""
    return frozenset((name, v if type(v) in (int, float) else identity(v)) for name, v in params.items())
