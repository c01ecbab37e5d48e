"""The user's objective: checked against the space, called, and described for the store."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from hpo.checks import nearest
from hpo.errors import UsageError
from hpo.problem import nesting
from hpo.problem.identity import Reach, recognisable
from hpo.problem.parameters import Choice, holds_a_range
from hpo.problem.settings import Epochs, Settings
from hpo.problem.space import Params, Space
from hpo.problem.values import copied
from hpo.signatures import signature

CONFIG = "config"  # the argument that gets all the parameters as one dict


class Objective:
    def __init__(self, function: Callable[..., Any], options: Mapping[str, Any] | None, space: Space) -> None:
        if not callable(function) or inspect.iscoroutinefunction(function):
            raise UsageError(f"objective must be a function that returns or yields (got {function!r}).", "objective")
        if not isinstance(options or {}, Mapping) or not all(isinstance(name, str) for name in options or {}):
            raise UsageError("options must map argument names to values, as {batch_size: 512}.", "options")
        self.options = dict(options or {})
        # An empty list or dict can only be there to collect something, so it stays the caller's own.
        self._copied = [name for name, value in self.options.items() if type(value) in (list, dict, set) and value]
        self._leading: tuple[Any, ...] = ()
        while isinstance(function, functools.partial):  # its keywords are options by another name
            fixed = {name: value for name, value in function.keywords.items() if name not in space}
            self.options, self._leading = fixed | self.options, function.args + self._leading
            function = function.func
        self.function, self._space = function, space
        arguments = signature(functools.partial(function, *self._leading)).parameters
        self._takes_trial = "trial" in arguments
        self._named = {n: a for n, a in arguments.items() if a.kind in (a.POSITIONAL_OR_KEYWORD, a.KEYWORD_ONLY)}
        self._takes_any = any(argument.kind is argument.VAR_KEYWORD for argument in arguments.values())
        self._nesting = {name: (name,) for name in space} if self.hook("takes_dotted_names") else space.nesting
        self._takes_config = self._wants_config()
        self._check_options(space)
        self._check_names(space)
        if prepare := self.hook("prepare"):
            prepare(space)
        if check := self.hook("check"):
            try:
                check(**self.options)
            except ValueError as error:
                raise UsageError(str(error), "options") from None

    def __call__(self, params: Params, trial: object) -> Any:
        return self.function(*self._leading, **self.arguments(params), **{"trial": trial} if self._takes_trial else {})

    def arguments(self, params: Params) -> dict[str, Any]:
        """The keywords for one run, parameters and options together, which the run may edit."""
        options = self.options | {name: copied(self.options[name], containers_only=True) for name in self._copied}
        given = nesting.merged(nesting.nested(copied(params), self._nesting), options)
        if not self._takes_config:
            return given
        by_name = {name: given.pop(name) for name in self._named if name in given}
        return by_name | {CONFIG: given}

    def hook(self, name: str) -> Any:
        """An optional attribute. A user's callable object may well have a `test` of its own, such as its data."""
        ours = inspect.isfunction(self.function) or type(self.function).__module__.startswith("hpo.")
        return getattr(self.function, name, None) if ours else None

    @property
    def _tuned(self) -> list[str]:
        """The names at the top of the space: of parameters, and of groups."""
        return list(dict.fromkeys(keys[0] for keys in self._nesting.values()))

    def _wants_config(self) -> bool:
        if CONFIG not in self._named or CONFIG in self.options or not self._named.keys().isdisjoint(self._tuned):
            return False
        return not self._takes_any or self._named[CONFIG].default is inspect.Parameter.empty

    def _check_options(self, space: Space) -> None:
        taken = space.keys() | nesting.group_names(space.nesting)
        for name, value in space.dotted(self.options).items():
            if name in taken:
                raise UsageError(f"{name} is both tuned and fixed. Take it out of options or space.", "options", name)
            if holds_a_range(value, depth=2):
                message = f"options.{name} holds a range, which would never be sampled. Move that to space."
                raise UsageError(message, "options", name)

    def _check_names(self, space: Space) -> None:
        named, tuned = self._named, self._tuned
        for section, names in (("space", tuned), ("options", self.options)):
            for name in names:
                if name not in named and not self._takes_any and not self._takes_config:
                    hint = nearest(name, [n for n in named if n != "trial"])
                    raise UsageError(f"{section} has {name}, which the objective doesn't take. {hint}", section, name)
        supplied = {"trial", *self.options, *([CONFIG] if self._takes_config else [])}
        for name, argument in named.items():
            if argument.default is not argument.empty or name in supplied:
                continue
            if name not in tuned:
                raise UsageError(f"the objective needs {name}. Add it to space or to options.", "space")
            if name in space and space[name].when:
                message = f"space.{name} is passed only when it applies, so give it a default in the objective."
                raise UsageError(message, "space", name)

    def describe(self, epochs: Epochs | None = None) -> dict[str, Any]:
        """What tells one problem from another (name, identity, options), and an edit from none (parts, values)."""
        function = inspect.unwrap(self.function)
        named = function if hasattr(function, "__qualname__") else type(function)
        options = self.options | {f"argument {i + 1}": value for i, value in enumerate(self._leading)}
        described = {
            "module": named.__module__,
            "name": named.__name__,
            "identity": self.hook("identity"),
            "options": {name: recognisable(value) for name, value in options.items()},
        }
        if scripts := self.hook("scripts"):  # a command, which is known by its public name
            return described | {"module": "hpo", "parts": scripts(), "values": {}}
        choices = {f"space.{name}": p.values for name, p in self._space.items() if isinstance(p, Choice)}
        roots = {"the objective": self.function} | {f"options.{name}": value for name, value in options.items()}
        roots |= {"epochs": epochs} if callable(epochs) else {}
        return described | Reach(roots, choices).to_json()


def with_nested_params(epochs: Epochs | None, space: Space) -> Epochs | None:
    """A function for `epochs` gets the parameters nested as the objective does."""
    if not callable(epochs) or not space.is_nested:
        return epochs
    return lambda **params: Settings(epochs=epochs).length(space.nested(params)) or 1
