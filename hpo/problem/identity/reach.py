"""All that an objective can reach: the user's functions and classes, and the values that they read.

A change to a `part` of the source, or to the `shape` of data, is an edit. A change to a `value` is only a suspicion,
which a rerun settles, since it may be a start time or a job's number. Other data shows in a rerun's first score.
"""

import dis
import functools
import itertools
import math
import os
import sys
from argparse import Namespace
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from hpo.problem.identity import source

MAX_OBJECTS, MAX_ITEMS, MAX_DEPTH = 20_000, 100, 8  # for each named value, for each container, and of nesting
LARGE = 1000  # elements, from which an array is data rather than a setting
OPAQUE = ("logging", "threading", "multiprocessing", "concurrent", "hpo.study", "hpo.storage", "hpo.execution")


class Reach:
    def __init__(self, roots: Mapping[str, Any], choices: Mapping[str, Any]) -> None:
        """Of the `choices`, which may change freely, only the code counts."""
        self._parts: dict[str, set[str]] = defaultdict(set)
        self._shapes: dict[str, list[int]] = {}
        self._values: dict[str, list[object]] = defaultdict(list)
        self._state: set[str] = set()
        self._seen: dict[int, object] = {}  # which keeps each alive, so that its id is not used again
        self._ahead = deque((name, thing, True) for name, thing in roots.items())
        self._ahead += ((name, thing, False) for name, thing in choices.items())
        while self._ahead:
            self._name, thing, is_read = self._ahead.popleft()
            self._room = MAX_OBJECTS
            self._visit(thing, (self._name,), is_read)

    def to_json(self) -> dict[str, Any]:
        """Digests, by the name of what each stands for."""
        parts = {name: source.digest(sorted(digests)) for name, digests in self._parts.items()}
        values = {name: source.digest(leaves) for name, leaves in self._values.items() if name not in self._state}
        return {"parts": parts, "shapes": self._shapes, "values": values}

    def _visit(self, thing: Any, path: tuple[str, ...], is_read: bool) -> None:
        """`is_read` is false within a library's objects, whose plain values are mostly its own bookkeeping."""
        kind = type(thing)  # `isinstance` would ask a proxy for its class, and so run its code
        if thing is None or issubclass(kind, bool | int | float | str | Enum):
            is_path = issubclass(kind, str) and os.path.isabs(thing)  # which may well be a temporary one
            if is_read and not is_path and not self._state.intersection(path):
                self._values[self._name].append((path, thing.name if issubclass(kind, Enum) else str(thing)))
            return
        if id(thing) in self._seen or self._room <= 0 or len(path) > MAX_DEPTH:
            return
        self._seen[id(thing)], self._room = thing, self._room - 1
        if kind is FunctionType:
            self._function(thing)
        elif issubclass(kind, type):
            self._class(thing)
        elif hasattr(kind, "shape") and hasattr(kind, "__array__"):
            with suppress(Exception):  # a sparse, lazy or closed one can't be read, which must not stop a search
                self._array(thing, path, is_read)
        elif not issubclass(kind, ModuleType) and not str(kind.__module__).startswith(OPAQUE):
            self._visit(kind, path, is_read)  # first, since its methods say which attributes are state
            is_plain = kind.__module__ in ("builtins", "collections", "functools")
            is_read = _file_of(kind) is not None or (is_read and (is_plain or kind in (Namespace, SimpleNamespace)))
            for key, item in _contents(thing):
                self._visit(item, (*path, key), is_read and not key.startswith("_"))

    def _array(self, array: Any, path: tuple[str, ...], is_read: bool) -> None:
        if self._state.intersection(path):
            return
        if math.prod(array.shape) >= LARGE:
            self._shapes[".".join(path)] = [int(size) for size in array.shape]
        elif is_read:
            self._values[self._name].append((path, source.digest(array.tolist())))

    def _class(self, kind: type) -> None:
        for base in kind.__mro__:
            if (file := _file_of(base)) is None:
                continue
            self._assigned(base.__name__, file)
            for name, member in vars(base).items():
                for each in (member.fget, member.fset) if type(member) is property else (member,):
                    if type(each) is FunctionType:
                        self._visit(each, (), True)
                    elif not name.startswith("_") or type(each) in (staticmethod, classmethod):
                        self._ahead.append((f"{base.__name__}.{name}", each, True))

    def _function(self, function: FunctionType) -> None:
        code = function.__code__
        is_users = source.is_users(code.co_filename)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            try:
                self._ahead.append((name, cell.cell_contents, is_users))
            except ValueError:  # it has not been assigned yet
                continue
        self._ahead.append((code.co_name, vars(function), False))
        if not is_users:
            return
        self._ahead.append((f"the defaults of {code.co_name}", (function.__defaults__, function.__kwdefaults__), True))
        if not (nodes := source.definitions(code.co_filename, code)):
            # Bytecode is all there is. Under a name of its version's own, it is never compared with another's.
            self._parts[f"{code.co_qualname} (Python 3.{sys.version_info.minor})"].add(source.digest([*_steps(code)]))
        for node in nodes:
            self._parts[code.co_qualname].add(source.digest(source.meaning(node)))
            self._state |= source.mutated(node)
            files = source.imported_files(node, code.co_filename, sys.path)
            for name, digest in source.script_digests(files, sys.path).items():
                self._parts[name].add(digest)
        names = dict.fromkeys(name for each in _nested(code) for name in each.co_names)
        self._globals(function.__globals__, list(names), set())

    def _globals(self, scope: dict[str, Any], names: list[str], within: set[int]) -> None:
        """Code names globals and attributes alike, so the same names are looked up in the user's modules."""
        for name in names:
            if name not in scope or name.startswith("__"):
                continue
            if not issubclass(type(thing := scope[name]), ModuleType):
                self._assigned(name, scope.get("__file__") or "")
                self._ahead.append((name, thing, True))
            elif id(thing) not in within and _is_users_module(thing):
                self._globals(vars(thing), names, within | {id(thing)})

    def _assigned(self, name: str, file: str) -> None:
        if statements := source.assignments(source.tree(file)).get(name):
            self._parts[name].add(source.digest(source.meaning(statements)))


def _is_users_module(module: ModuleType) -> bool:
    scope = vars(module)
    places = [scope["__file__"]] if scope.get("__file__") else list(scope.get("__path__", ()))
    return any(map(source.is_users, places)) or scope.get("__name__") == "__main__"


def _file_of(kind: type) -> str | None:
    """Of a class of the user's own, and empty for one from a notebook. None for a library's."""
    module = sys.modules.get(str(kind.__module__))
    return (vars(module).get("__file__") or "") if module and _is_users_module(module) else None


def _contents(thing: Any) -> Iterator[tuple[str, Any]]:
    """What an object holds, by name, read without running any code of its own."""
    kind = type(thing)
    if issubclass(kind, dict):
        for index, (key, item) in enumerate(list(itertools.islice(dict.items(thing), MAX_ITEMS))):
            yield str(key if type(key) in (str, int) else index), item
    elif kind in (set, frozenset):  # their order differs from one process to the next
        yield "items", sorted(repr(item) for item in thing if type(item) in (str, int, float))
    elif base := next((base for base in (list, tuple) if issubclass(kind, base)), None):
        yield "length", base.__len__(thing)
        yield from ((str(index), item) for index, item in enumerate(base.__getitem__(thing, slice(MAX_ITEMS))))
    elif kind is functools.partial:
        yield from {"function": thing.func, "arguments": thing.args, "keywords": thing.keywords}.items()
    elif kind in (MethodType, staticmethod, classmethod):
        yield from {"function": thing.__func__, "self": getattr(thing, "__self__", None)}.items()
    for name in ["__dict__", *(kind.__dict__.get("__slots__", ()) if _file_of(kind) is not None else ())]:
        try:
            found = object.__getattribute__(thing, name)
        except AttributeError:
            continue
        yield from _contents(found) if name == "__dict__" else [(name, found)]


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _steps(code: CodeType) -> Iterator[tuple[str, object]]:
    """Its instructions, without what depends on the lines that they stand on."""
    for each in _nested(code):
        steps = [step for step in dis.get_instructions(each) if step.opname not in ("NOP", "EXTENDED_ARG")]
        for step, after in itertools.pairwise([*steps, steps[-1]]):
            is_place = step.opcode in dis.hasjrel or after.argval == "__firstlineno__"
            if is_place or isinstance(step.argval, CodeType):
                yield step.opname, None
            else:
                yield step.opname, sorted(map(repr, step.argval)) if type(step.argval) is frozenset else step.argval
