"""Sends the user's objects to another process, with the classes and functions that their script defines.

cloudpickle carries those by value. Here they also get their names back in `__main__`, where pickle looks for them when
a trial saves a whole model or starts a data loader's processes.
"""

import functools
import importlib
import inspect
import io
import multiprocessing.spawn
import operator
import pickle
import sys
from contextlib import ExitStack
from types import FunctionType, ModuleType
from typing import Any, ForwardRef

import cloudpickle

_Cached = type(functools.cache(len))
_received: dict[str, Any] = {}  # the script's definitions, by name


def pack(value: Any) -> bytes:
    with io.BytesIO() as stream, ExitStack() as undo:
        pickler = _Pickler(stream, undo)
        pickler.dump(value)
        pickler.dump(dict(pickler.definitions))  # the very objects in `value`, since one pickler remembers them
        return stream.getvalue()


def unpack(parcel: bytes) -> Any:
    unpickler = pickle.Unpickler(io.BytesIO(parcel))
    value, definitions = unpickler.load(), unpickler.load()
    if definitions and not _received:
        _pass_on_to_spawned_processes()
    _received.update(definitions)
    vars(sys.modules["__main__"]).update(definitions)
    return value


class _Pickler(cloudpickle.Pickler):
    def __init__(self, stream: io.BytesIO, undo: ExitStack) -> None:
        super().__init__(stream)
        self.definitions: dict[str, Any] = {}
        self._undo = undo

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        name = value.__name__ if issubclass(kind, ModuleType) and kind is not ModuleType else ""
        if name and sys.modules.get(name) is value:
            return importlib.import_module, (name,)  # torch.backends.cudnn is of such a class
        if kind is functools.cached_property:  # it holds a lock
            return kind, (value.func,), {"attrname": value.attrname}
        if kind is ForwardRef:  # in a dataclass's field, it holds the whole scope that it was written in
            return kind, (value.__forward_arg__,)
        if issubclass(kind, type | FunctionType | _Cached):
            self._note(value)
        if kind is _Cached and (value.__module__ == "__main__" or "<locals>" in value.__qualname__):
            return _cached, (value.__wrapped__, value.cache_parameters())
        if kind is FunctionType:
            if value.__module__ == "__main__" and (compiler := _compiler(value)):
                return operator.call, (compiler, value.__wrapped__)
            self._settle_annotations(value)
        return super().reducer_override(value)

    def _note(self, value: Any) -> None:
        name = getattr(value, "__qualname__", "")
        if value.__module__ == "__main__" and vars(sys.modules["__main__"]).get(name) is value:
            self.definitions[name] = value

    def _settle_annotations(self, function: Any) -> None:
        """From Python 3.14, they may name what is imported only for a type checker. Those travel as text."""
        if sys.version_info >= (3, 14):
            import annotationlib

            try:
                annotationlib.get_annotations(function)
            except Exception:
                self._undo.callback(setattr, function, "__annotate__", function.__annotate__)
                function.__annotations__ = annotationlib.get_annotations(function, format=annotationlib.Format.STRING)


def _compiler(function: Any) -> Any:
    """What made this function, if `torch.compile` did. That can be pickled, though its result can't."""
    if getattr(function, "_torchdynamo_wrapper_id", None) != id(function):
        return None
    return inspect.getclosurevars(function).nonlocals.get("self")


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _pass_on_to_spawned_processes() -> None:
    """Under spawn and forkserver, a new process gets these by running the script again. Ours is sent them instead."""
    prepare = multiprocessing.spawn.get_preparation_data
    multiprocessing.spawn.get_preparation_data = lambda name: prepare(name) | {"hpo": _Delivery(sys.path)}


class _Delivery:
    """Unpickling it sets the path, and then defines what this process has received."""

    def __init__(self, path: list[str]) -> None:
        self._path = path

    def __reduce__(self) -> tuple[Any, ...]:
        # By exec, since hpo itself may be found only through that path.
        source = f"import sys; sys.path[:] = path; from {__name__} import unpack; unpack(parcel)"
        return exec, (source, {"path": self._path, "parcel": _packed(tuple(_received.values()))})


_packed = functools.lru_cache(maxsize=1)(pack)  # a loader starts its processes anew for each epoch
