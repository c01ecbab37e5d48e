"""A user's function of the parameters, such as a run's length or a constraint."""

from collections.abc import Callable, Collection
from inspect import Parameter, signature
from typing import Any

from hpo.problem.space import Params


class Formula:
    """It may take any of the parameters by name, or all of them as one dict."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, arguments = function, signature(function).parameters
        self._named = {name: each for name, each in arguments.items() if each.kind is not Parameter.VAR_KEYWORD}
        self._required = [name for name, each in self._named.items() if each.default is each.empty]
        self._takes_one, self._takes_any = len(arguments) == 1, len(self._named) < len(arguments)

    def __str__(self) -> str:
        return getattr(self._function, "__name__", "a function")

    def unknown(self, names: Collection[str]) -> list[str]:
        """What it needs that is not among the parameters' `names`."""
        return [] if self._takes_one else [name for name in self._required if name not in names]

    def __call__(self, params: Params, names: Collection[str]) -> Any:
        """Raises KeyError for a parameter that it needs, and that doesn't apply."""
        if self._takes_one and self._required and self._required[0] not in names:
            return self._function(dict(params))
        wanted = {name: value for name, value in params.items() if name in self._named or self._takes_any}
        return self._function(**wanted | {name: params[name] for name in self._required})
