"""The settings that steer a search, checked once for Python calls and configs alike."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, fields
from functools import partial
from typing import Any

from hpo.checks import nearest, number, one_of, whole
from hpo.errors import UsageError
from hpo.problem.constraints import Constraints
from hpo.problem.formula import Formula
from hpo.problem.space import Params, Space

Epochs = int | Callable[..., int]
STRATEGIES = ["bayes", "classic", "random", "sobol", "grid"]


@dataclass(frozen=True)
class Classic:
    """The constants of the classic strategy."""

    steps: int = 100  # of Adam, on the marginal likelihood
    rate: float = 0.05
    candidates: int = 1000
    xi: float = 0.03  # the margin that an improvement must clear
    final_epsilon: float = 0.08

    @classmethod
    def read(cls, given: Any) -> "Classic":
        known = [field.name for field in fields(cls)]
        if not isinstance(given, Mapping):
            raise UsageError(f"classic must map some of {known} to numbers (got {given!r}).", "classic")
        values: dict[str, Any] = {}
        for key, value in given.items():
            try:
                if key not in known:
                    raise UsageError(f"{key} is unknown. {nearest(key, known)}")
                values[key] = whole(key, value, 1) if key in ("steps", "candidates") else number(key, value, 0)
            except UsageError as error:
                raise UsageError(f"classic.{error}", "classic", key) from None
        return cls(**values)


@dataclass(frozen=True)
class Settings:
    seed: int = 0
    strategy: str = "bayes"
    initial: int | None = None
    epsilon: float | None = None
    classic: Classic = Classic()
    epochs: Epochs | None = None
    min_epochs: int | None = None
    repeats: int | None = None
    trials: int | None = None
    total_epochs: int | None = None
    min_gain: float | None = None
    confirm: int | None = None
    constraints: Constraints = Constraints()
    version: str | None = None

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> "Settings":
        for name in given:
            if name not in _CHECKS:
                raise UsageError(f"{name} is not a setting. {nearest(name, _CHECKS)}", name)
        settings = cls(**{name: _CHECKS[name](name, v) for name, v in given.items() if v is not None})
        epochs, total = settings.epochs, settings.total_epochs
        if settings.min_epochs and epochs is None:
            raise UsageError("min_epochs needs epochs, the length of a full run.", "min_epochs")
        if isinstance(epochs, int) and (settings.min_epochs or 0) > epochs:
            raise UsageError(f"min_epochs must be at most epochs ({epochs}).", "min_epochs")
        if isinstance(epochs, int) and total and total < epochs:
            raise UsageError(
                f"total_epochs ({total}) can't pay for one full run of {epochs} epochs. Try {5 * epochs}.",
                "total_epochs",
            )
        return settings

    @property
    def trials_are_scarce(self) -> bool:
        """Whether the budget counts configurations, and not the epochs that they take."""
        return bool(self.trials and not self.total_epochs)

    def check(self, space: Space, has_baseline: bool = False) -> None:
        """Against the space, and whatever else of the call a budget must pay for."""
        self.constraints.check(space)
        length = self.length(space.decode(space.guess())) or 1
        runs = (1 + has_baseline) * (1 + (self.confirm or 0))
        if self.total_epochs and isinstance(self.epochs, int) and self.total_epochs < runs * length:
            raise UsageError(
                f"total_epochs ({self.total_epochs}) can't pay for the {runs} full runs that confirm and baseline need "
                f"at the least. Try {2 * runs * length}, or a smaller confirm.",
                "total_epochs",
            )

    def to_json(self) -> dict[str, Any]:
        stored = {name: getattr(self, name) for name in _CHECKS} | {"classic": asdict(self.classic)}
        stored["constraints"] = self.constraints.to_json()
        return stored | {"epochs": None, "min_epochs": None} if callable(self.epochs) else stored

    def length(self, params: Params) -> int | None:
        """The epochs in a full run. A function may take the parameters by name, or as one dict."""
        if not callable(self.epochs):
            return self.epochs
        formula = Formula(self.epochs)
        for name in formula.unknown(params):
            raise UsageError(f"epochs takes {name}, which is not a parameter. {nearest(name, params)}", "epochs")
        return whole("epochs", formula(params, params), 1)


def _text(name: str, value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise UsageError(f"{name} must be text, such as a date or a commit (got {value!r}).", name)
    return str(value)


_count = partial(whole, low=1)
_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "seed": partial(whole, low=0),
    "strategy": partial(one_of, known=STRATEGIES),
    "initial": _count,
    "epsilon": partial(number, low=0, high=1),
    "classic": lambda name, value: Classic.read(value),
    "epochs": lambda name, value: value if callable(value) else _count(name, value),
    "min_epochs": _count,
    "repeats": partial(whole, low=0),
    "trials": _count,
    "total_epochs": _count,
    "min_gain": partial(number, low=0),
    "confirm": partial(whole, low=0, high=1000),
    "constraints": lambda name, value: Constraints.read(value),
    "version": _text,
}
