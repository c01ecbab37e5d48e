"""A command's arguments and variables as written, checked against the names in a search and filled in for a run."""

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from hpo.checks import nearest
from hpo.errors import UsageError
from hpo.execution.executors.placeholders import BUNDLES, LONE, PLACE, as_option, filled, name_in
from hpo.problem import nesting
from hpo.problem.space import Params

_OPTION = re.compile(r"--?[\w.-]+")


class CommandLine:
    def __init__(
        self, arguments: Sequence[Any], env: Mapping[str, Any], keys: Mapping[str, nesting.Keys] | None = None
    ) -> None:
        listed = isinstance(arguments, list | tuple) and arguments
        if not listed or any(isinstance(argument, dict | list) for argument in arguments):
            raise UsageError(
                'command must be a list with each placeholder in quotes: [python, train.py, --lr, "{lr}"].',
                "command",
            )
        is_named = isinstance(env, Mapping) and all(isinstance(name, str) and name.isidentifier() for name in env)
        if not is_named or any(isinstance(value, dict | list | None) for value in env.values()):
            raise UsageError('env must map names to text, with each placeholder in quotes: {LR: "{lr}"}.', "env")
        self.arguments = [str(argument) for argument in arguments]
        self.env = {name: str(value) for name, value in env.items()}
        self._nesting = keys or {}
        self._options: set[str] = set()

    def take_parameters(self, keys: Mapping[str, nesting.Keys]) -> None:
        self._nesting = keys
        self._must_use(keys)

    def take_options(self, names: Collection[str], metric_file: str) -> None:
        """Then every name is known. Braces within a longer argument may be the program's own."""
        self._options = set(names)
        self._must_use(names)
        known = [*sorted(self._tuned), *names, "seed", "trial_dir", "epochs", "start", *BUNDLES]
        in_file = [f"{{{name}}}" for name in PLACE.findall(metric_file)]
        for key, texts in (("command", self.arguments), ("env", self.env.values()), ("metric", in_file)):
            for text in filter(LONE.fullmatch, texts):
                if (name := name_in(text, known)) not in known:
                    raise UsageError(f"{key} has {text}, but nothing is named {name}. {nearest(name, known)}", key)

    @property
    def needs_start(self) -> bool:
        lone = {name_in(argument, ()) for argument in filter(LONE.fullmatch, self.arguments)}
        return "start" in lone - self._tuned - self._options

    def values(self, given: Params, folder: Path) -> dict[str, Any]:
        """For the placeholders that stand for these parameters and options: singly, in groups, or all at once."""
        tuned = nesting.nested({name: given[name] for name in self._nesting if name in given}, self._nesting)
        tree = nesting.merged(tuned, {name: given[name] for name in given if name not in self._nesting})
        bundles = {name: BUNDLES[name](tree, folder) for name in self._used & BUNDLES.keys()}
        return bundles | given | nesting.groups(tree, self._nesting)

    def filled_arguments(self, values: Mapping[str, Any]) -> list[str]:
        arguments, known = self.arguments[:1], self._tuned | values.keys()
        for before, argument in pairwise(self.arguments):
            lone = LONE.fullmatch(argument)
            if lone and name_in(argument, known) not in known:  # after `take_options`, this can only be epochs
                raise UsageError(f"command has {argument}, so set epochs to the length of a full run.")
            if lone and lone[2]:
                arguments += as_option(lone[1], values.get(name_in(argument, known)))
            elif self._applies(argument, values):
                arguments.append(filled(argument, values))
            elif PLACE.fullmatch(argument) and _OPTION.fullmatch(before):
                arguments.pop()  # the option that this inactive parameter was the value of
        return arguments

    def filled_env(self, values: Mapping[str, Any]) -> dict[str, str]:
        return {name: filled(text, values) for name, text in self.env.items() if self._applies(text, values)}

    @property
    def _tuned(self) -> set[str]:
        """The names of the parameters, and of the groups that they are nested in."""
        return self._nesting.keys() | nesting.group_names(self._nesting)

    @property
    def _used(self) -> set[str]:
        used = {name for text in [*self.arguments, *self.env.values()] for name in PLACE.findall(text)}
        known = self._tuned | self._options
        return used | {name_in(argument, known) for argument in filter(LONE.fullmatch, self.arguments)}

    def _applies(self, text: str, values: Mapping[str, Any]) -> bool:
        return (self._tuned - values.keys()).isdisjoint(PLACE.findall(text))

    def _must_use(self, names: Collection[str]) -> None:
        """Each by its own placeholder, by its group's, or with all the others."""
        used = self._used
        for name in sorted(names):
            groups = nesting.group_names({name: self._nesting.get(name, ())})
            if used.isdisjoint([name, *groups, *BUNDLES]):
                raise UsageError(f'command never uses {name}. Add an argument such as "{{{name}}}".', "command")
