"""Work that waits until a module is imported, so that a process which never needs torch never loads it."""

import importlib.abc
import importlib.util
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

Action = Callable[[ModuleType], object]


class _Watcher(importlib.abc.MetaPathFinder):
    def __init__(self) -> None:
        self.actions: dict[str, list[Action]] = {}
        self._looking: set[str] = set()

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if not self.actions.get(name) or name in self._looking:
            return None
        self._looking.add(name)
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._looking.remove(name)
        if not spec or not spec.has_location:  # a built-in module's loader is shared by all of them
            return spec
        execute = spec.loader.exec_module

        def execute_and_act(module: ModuleType) -> None:
            del spec.loader.exec_module
            execute(module)
            for action in self.actions.pop(name, []):
                action(sys.modules[name])  # it may have put another object in its place

        spec.loader.exec_module = execute_and_act
        return spec


_watcher = _Watcher()


def once_imported(name: str, action: Action) -> None:
    """Now, if it has been."""
    if module := sys.modules.get(name):
        action(module)
        return
    if _watcher not in sys.meta_path:
        sys.meta_path.insert(0, _watcher)
    _watcher.actions.setdefault(name, []).append(action)


def cancel(name: str, action: Action) -> None:
    if action in _watcher.actions.get(name, []):
        _watcher.actions[name].remove(action)
