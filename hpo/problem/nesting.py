"""Nested spaces. Everywhere but in the objective's arguments, a nested parameter goes by its dotted name."""

import difflib
import functools
import operator
from collections.abc import Iterator, Mapping
from typing import Any

from hpo.errors import UsageError
from hpo.problem.parameters import Choice, Float

Keys = tuple[str, ...]  # the way to a parameter, as ("model", "depth")


def leaves(space: Mapping[str, Any], above: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    """Each parameter's keys, with its range or choices as they were written."""
    for name, spec in space.items():
        if not isinstance(name, str) or (name == "trial" and not above):
            raise UsageError(f"{name!r} can't name a parameter. Use text other than 'trial'.", "space", *above, name)
        if _is_group(spec):
            yield from leaves(spec, (*above, name))
        else:
            yield (*above, name), spec


def _is_group(spec: Any) -> bool:
    """A mistyped `choices`, or another tuner's word for it, is left to be refused as a parameter."""
    if not isinstance(spec, Mapping) or "choices" in spec:
        return False
    members = [key for key, value in spec.items() if key != "when" and _may_be_tuned(value) and key != "guess"]
    if len(members) == 1 and isinstance(spec[members[0]], list):
        return not difflib.get_close_matches(str(members[0]).lower(), ["choices", "values"], cutoff=0.8)
    return bool(members)


def _may_be_tuned(value: Any) -> bool:
    return isinstance(value, Mapping | list | Float | Choice)


def nested(values: Mapping[str, Any], keys: Mapping[str, Keys]) -> dict[str, Any]:
    """Values by dotted name, as nested dicts. A group is there even if none of its parameters applies."""
    tree = {name: value for name, value in values.items() if name not in keys}
    for name, (*groups, last) in keys.items():
        branch = tree
        for group in groups:
            branch = branch.setdefault(group, {})
        if name in values:
            branch[last] = values[name]
    return tree


def dotted(values: Mapping[str, Any], keys: Mapping[str, Keys]) -> dict[str, Any]:
    """The reverse of `nested`. Only the space's own groups are opened, since a choice may be a dict too."""
    groups, flat = group_names(keys), {}
    pending = list(values.items())
    while pending:
        name, value = pending.pop(0)
        if name in groups and isinstance(value, Mapping):
            pending[:0] = [(f"{name}.{key}", item) for key, item in value.items()]
        else:
            flat[name] = value
    return flat


def group_names(keys: Mapping[str, Keys]) -> set[str]:
    return {".".join(group) for group in _group_keys(keys)}


def groups(tree: Mapping[str, Any], keys: Mapping[str, Keys]) -> dict[str, Any]:
    """Each of the dicts that `nested` made, by its dotted name."""
    return {".".join(group): functools.reduce(operator.getitem, group, tree) for group in _group_keys(keys)}


def _group_keys(keys: Mapping[str, Keys]) -> set[Keys]:
    return {path[:depth] for path in keys.values() for depth in range(1, len(path))}


def merged(tree: Mapping[str, Any], other: Mapping[str, Any]) -> dict[str, Any]:
    """Two nested dicts whose values have different dotted names, as one."""
    shared = {name: merged(tree[name], other[name]) for name in tree.keys() & other.keys()}
    return {**tree, **other, **shared}
