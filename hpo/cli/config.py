"""A YAML config with its overrides, read into arguments for `tune`. Every error gives its file and line."""

import importlib
import inspect
import io
import os
import re
import sys
import traceback
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from hpo.checks import nearest
from hpo.cli import syntax
from hpo.errors import UsageError
from hpo.execution.executors.choose import Execution
from hpo.execution.executors.command import Command
from hpo.problem.goal import Goal
from hpo.problem.settings import Settings
from hpo.problem.space import Space
from hpo.tune import check_budget, tune

KEYS = [*(name for name in inspect.signature(tune).parameters if name != "study"), "command", "metric", "env"]


class Config:
    def __init__(self, file: Path, overrides: Sequence[str] = ()) -> None:
        self.file, self._overrides = file, list(overrides)
        try:
            self._source = syntax.read(file)
        except UsageError as error:
            raise UsageError(f"{error} `hpo init` writes a config.") from None
        self._refuse_a_sweep(re.findall(r"(?m)^\w+(?= *:)", self._source.decode("utf-8-sig", "replace")))
        self.values = syntax.parse(self._source, str(file))
        if not isinstance(self.values, dict):
            raise UsageError(f"{file} must hold `key: value` lines. `hpo init` writes an example.")
        self._refuse_a_sweep(self.values)
        for override in overrides:
            self._override(override)

    def _refuse_a_sweep(self, keys: Collection[str]) -> None:
        """Asked before parsing too, since a sweep file may hold what a config may not, such as yes."""
        if "parameters" in keys and "space" not in keys and "direction" not in keys:
            raise UsageError(
                f"{self.file} looks like a sweep file of Weights & Biases. Make a config of it first: "
                f"hpo import {self.file} > config.yaml"
            )

    def _override(self, override: str) -> None:
        path, equals, text = override.partition("=")
        if not equals or not path:
            raise UsageError(f"An override looks like seed=3 or space.lr.high=0.1 (got {override!r}).")
        section, rest = self.values, path
        while "." in rest and rest not in section:  # a parameter's own name may hold dots
            key = next((k for k in section if rest.startswith(f"{k}.")), rest.partition(".")[0])
            if not isinstance(inner := section.get(key) or {}, dict):
                raise UsageError(f"override {override}: {key} has no keys to set. Replace the whole of it.")
            section[key] = dict(inner)  # a copy, since an alias may share it
            section, rest = section[key], rest[len(key) + 1 :]
        section[rest] = syntax.parse(os.fsencode(text), f"override {override}", tuple(path.split(".")))

    @property
    def has_users_code(self) -> bool:
        """Whether this process will import any. A command and the ready-made objectives need none."""
        ready_made = "command" in self.values or str(self.values.get("objective")).startswith("hpo.training.")
        may_import = self.values.get("callbacks") or self.values.get("constraints")
        return not ready_made or bool(may_import) or isinstance(self.values.get("epochs"), str)

    @contextmanager
    def located(self) -> Iterator[None]:
        """Puts the place of the setting at fault in front of an error."""
        try:
            yield
        except UsageError as error:
            raise UsageError(f"{self._place(error.key)}: {error}") from None

    def _place(self, key: tuple[str, ...]) -> str:
        dotted = ".".join(map(str, key)) + "."
        for override in reversed(self._overrides):
            if key and dotted.startswith(override.partition("=")[0] + "."):
                return f"override {override}"
        line = syntax.line_of(self._source, key)
        return f"{self.file}, line {line}" if line else str(self.file)

    def arguments(self) -> dict[str, Any]:
        """Everything that can be checked without the objective is, since importing that takes seconds."""
        for key in self.values:
            if key not in KEYS:
                raise UsageError(f"unknown key {key}. {nearest(key, KEYS)}", key)
        values = {key: value for key, value in self.values.items() if value is not None}
        for key, example in (("direction", "maximize"), ("space", "{lr: {low: 1e-6, high: 0.2, log: true}}")):
            if key not in values:
                raise UsageError(f"{key} is missing. Add a line such as `{key}: {example}`.", key)
        Space(values["space"])
        Goal(values["direction"], values.get("limits"))
        Execution(**_pick(values, Execution))
        if isinstance(values.get("epochs"), str) and ":" in values["epochs"]:
            values["epochs"] = self._import("epochs", values["epochs"])
        if rules := values.get("constraints"):
            rules = rules if isinstance(rules, list) else [rules]
            is_function = re.compile(r"[^\s'\"]+:\w+").fullmatch
            values["constraints"] = [self._import("constraints", r) if is_function(str(r)) else r for r in rules]
        check_budget(_pick(values, Settings), values.get("timeout"))
        if names := values.get("callbacks"):
            names = names if isinstance(names, list) else [names]
            values["callbacks"] = [self._import("callbacks", name) for name in names]
        YAML().dump(self.values, text := io.StringIO())
        defaults = {"path": f"runs/{self.file.stem}", "notes": text.getvalue()}
        objective = self._objective(values)
        return defaults | values | {"objective": objective}

    def _objective(self, values: dict[str, Any]) -> Callable[..., Any]:
        if ("command" in values) == ("objective" in values):
            raise UsageError("give either `objective: train.py:objective` or `command: [...]`.", "command")
        if ("command" in values) != ("metric" in values):
            raise UsageError(r"command and metric go together, as with metric: 'val_acc=(\S+)'.", "command")
        if "command" in values:
            return Command(values.pop("command"), values.pop("metric"), self.file.parent, values.pop("env", None))
        if "env" in values:
            raise UsageError("env is for a command. For an objective, set the variables before `hpo run`.", "env")
        return self._import("objective", values["objective"])

    def _import(self, key: str, reference: Any) -> Any:
        where, _, name = str(reference).rpartition(":")
        if not where or not name.isidentifier():
            raise UsageError(f"{key} must look like train.py:function or module:function (got {reference}).", key)
        folder = self.file.parent.absolute()
        if where.endswith(".py"):
            if not (file := (folder / where).resolve()).is_file():
                raise UsageError(f"there is no file {file}. The path counts from the config's folder.", key)
            folder, where = file.parent, file.stem
            taken = where in sys.modules and getattr(sys.modules[where], "__file__", None) != str(file)
            if taken or "." in where:
                raise UsageError(f"Python can't import {file.name} under the name {where}. Rename it.", key)
        sys.path.insert(0, str(folder))  # workers import it by name, and it may import its neighbours
        try:
            module = importlib.import_module(where)
        except (Exception, SystemExit) as error:
            cause = "".join(traceback.format_exception(error, limit=-1, chain=False)[-2:]).rstrip()
            raise UsageError(f"importing {where} failed:\n{cause}", key) from None
        if not hasattr(module, name):
            functions = [n for n, value in vars(module).items() if callable(value)]
            raise UsageError(f"{where} has no {name}. {nearest(name, functions)}", key)
        return getattr(module, name)


def _pick(values: dict[str, Any], kind: type) -> dict[str, Any]:
    return {field.name: values[field.name] for field in fields(kind) if field.name in values}
