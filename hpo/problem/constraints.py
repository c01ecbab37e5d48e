"""Conditions on the parameters. Text is parsed into a tree of arithmetic and comparisons, and is never executed."""

import ast
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from hpo.checks import nearest
from hpo.errors import UsageError
from hpo.problem.discovery import OpenSpace
from hpo.problem.formula import Formula
from hpo.problem.space import Params, Space

MAX_LENGTH, MAX_NESTING = 1000, 40
POOL, MAX_DRAWS = 100, 200_000  # random settings that meet the constraints, and the draws allowed to find them
EXAMPLE = '"width % heads == 0"'
Term = Callable[[Params], Any]


def _number(value: Any) -> float:
    """Floats alone take part in arithmetic, so that no power or repeated text can grow without end."""
    if isinstance(value, str):
        raise TypeError(f"{value!r} is not a number")
    return float(value)


def _among(value: Any, values: Any) -> bool:
    return value in values


ARITHMETIC: dict[type, Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: math.pow,
}
UNARY: dict[type, Callable[[Any], Any]] = {ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Not: operator.not_}
COMPARISONS: dict[type, Callable[[Any, Any], bool]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: _among,
    ast.NotIn: lambda value, values: not _among(value, values),
}
FUNCTIONS: dict[str, Callable[..., float]] = {"abs": abs, "min": min, "max": max, "round": round}
FUNCTIONS |= {name: getattr(math, name) for name in ("ceil", "floor", "sqrt", "exp", "log", "log2", "log10")}
WORDS = {"true": True, "false": False, "null": None}  # as a config spells them


class Text:
    def __init__(self, text: str) -> None:
        self.text, self.names = text.strip(), set[str]()
        if len(text) > MAX_LENGTH:
            raise UsageError(f"a constraint may have {MAX_LENGTH:,} characters. Split it, or use a function.")
        try:
            tree = ast.parse(" ".join(text.split("\n")).strip(), mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise UsageError(f"{self} can't be read. Write it as in Python, with ==, and, or: {EXAMPLE}.") from None
        self.holds = self._read(tree, 0)
        if isinstance(tree, ast.BinOp | ast.Constant | ast.Call | ast.Tuple | ast.List) or not self.names:
            raise UsageError(f"{self} is not one condition on the parameters. Compare them, as in {EXAMPLE}.")

    def __str__(self) -> str:
        return repr(self.text)

    def __reduce__(self) -> tuple[Any, ...]:
        return Text, (self.text,)

    def _read(self, node: ast.expr, depth: int) -> Term:
        if depth > MAX_NESTING:
            raise UsageError(f"a constraint may be nested {MAX_NESTING} deep. Split it, or use a function.")
        read = partial(self._read, depth=depth + 1)
        match node:
            case ast.Constant(value):
                return lambda params: value
            case ast.Name(word) if word in WORDS:
                return lambda params: WORDS[word]
            case ast.Name() | ast.Attribute() if name := _dotted(node):
                self.names.add(name)
                return operator.itemgetter(name)
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                terms = list(map(read, items))
                return lambda params: tuple(term(params) for term in terms)
            case ast.UnaryOp(op, operand) if type(op) in UNARY:
                term = read(operand)
                return lambda params: UNARY[type(op)](term(params))
            case ast.BinOp(left, op, right) if type(op) in ARITHMETIC:
                a, b = read(left), read(right)
                return lambda params: ARITHMETIC[type(op)](_number(a(params)), _number(b(params)))
            case ast.BoolOp(op, values):
                terms, join = list(map(read, values)), all if isinstance(op, ast.And) else any
                return lambda params: join(term(params) for term in terms)
            case ast.Compare(left, ops, rights):
                terms = list(map(read, [left, *rights]))
                pairs = [(COMPARISONS[type(op)], terms[i], terms[i + 1]) for i, op in enumerate(ops)]
                return lambda params: all(holds(a(params), b(params)) for holds, a, b in pairs)
            case ast.Call(ast.Name(function), arguments, []) if function in FUNCTIONS:
                terms = list(map(read, arguments))
                return lambda params: FUNCTIONS[function](*(_number(term(params)) for term in terms))
        raise UsageError(
            f"{self} has something other than parameters, numbers, quoted text, lists, + - * / // % **, comparisons, "
            f"and, or, not, and the functions {', '.join(FUNCTIONS)}. For more, give a function."
        )


def _dotted(node: ast.expr) -> str | None:
    """A nested parameter's name, such as model.width."""
    if isinstance(node, ast.Attribute):
        return (parent := _dotted(node.value)) and f"{parent}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


@dataclass(frozen=True)
class Constraints:
    conditions: tuple[Text | Formula, ...] = ()
    _pools: dict[str, np.ndarray] = field(default_factory=dict, compare=False)  # by space

    @classmethod
    def read(cls, given: Any) -> "Constraints":
        given = given if isinstance(given, list | tuple) else [given]
        try:
            for each in given:
                if not isinstance(each, str) and not callable(each):
                    hint = " A colon and a space make a mapping, so quote it." if isinstance(each, Mapping) else ""
                    raise UsageError(f"each must be a function, or text such as {EXAMPLE} (got {each!r}).{hint}")
            return cls(tuple(Text(each) if isinstance(each, str) else Formula(each) for each in given))
        except UsageError as error:
            raise UsageError(f"constraints: {error}", "constraints") from None

    def __bool__(self) -> bool:
        return bool(self.conditions)

    def to_json(self) -> list[str]:
        """Functions can't be stored, since opening a study runs no code."""
        return [each.text for each in self.conditions if isinstance(each, Text)]

    @property
    def has_functions(self) -> bool:
        return any(isinstance(each, Formula) for each in self.conditions)

    def check(self, space: Space) -> None:
        if self and isinstance(space, OpenSpace):
            message = "constraints need a space. In an Optuna objective, raise optuna.TrialPruned before training."
            raise UsageError(message, "constraints")
        for each in self.conditions:
            for name in sorted(each.unknown(_tops(space)) if isinstance(each, Formula) else each.names - space.keys()):
                hint = f"{nearest(name, space)} Text needs quotes, as in optimizer == 'sgd'."
                raise UsageError(f"constraints: {each} has {name}, which is not a parameter. {hint}", "constraints")
        if self and not len(self._pool(space)):
            raise UsageError(
                f"constraints: none of {MAX_DRAWS:,} random settings meets them all. Loosen them, or work one "
                "parameter out from the others in the objective.",
                "constraints",
            )

    def allowed(self, points: np.ndarray, space: Space) -> np.ndarray:
        """Which of these points of the unit cube meet them."""
        if not self:
            return np.ones(len(points), bool)
        return np.array([not self.broken(space.decode(point), space) for point in points], bool)

    def random(self, space: Space, rng: np.random.Generator, count: int) -> np.ndarray:
        """Points that meet them, spread evenly over all that do, at a cost that doesn't grow with their rarity."""
        shape = count, len(space.axes)
        if not self or not len(pool := self._pool(space)):
            return rng.random(shape)
        # Metropolis steps from points that are known to be allowed: some coordinates jump, and then some are nudged.
        points = pool[rng.integers(len(pool), size=count)]
        for stride in (10, 0.03):
            moved = (points + rng.normal(0, stride, shape) * (rng.random(shape) < 0.5)) % 1
            points = np.where(self.allowed(moved, space)[:, None], moved, points)
        return points

    def completion(self, given: Params, space: Space) -> Params | None:
        """Any configuration that has these values and meets them."""
        draws = 1 if given.keys() >= set(space.axes) else MAX_DRAWS // 10
        filled = filter(None, (space.filled(given, point) for point in _draws(space, draws)))
        return next((params for params in filled if not self.broken(params, space)), None)

    def _pool(self, space: Space) -> np.ndarray:
        if (key := repr(space)) not in self._pools:
            draws = _draws(space, min(MAX_DRAWS, 20 * math.prod(min(p.size, MAX_DRAWS) for p in space.values())))
            allowed = (point for point in draws if not self.broken(space.decode(point), space))
            self._pools[key] = np.array(list(itertools.islice(allowed, POOL)))
        return self._pools[key]

    def broken(self, params: Params, space: Space) -> str | None:
        """The first that these parameters break. One that needs a parameter which doesn't apply is met."""
        for each in self.conditions:
            try:
                if not (each.holds(params) if isinstance(each, Text) else each(space.nested(params), _tops(space))):
                    return str(each)
            except (ArithmeticError, ValueError):  # such as a division by zero
                return str(each)
            except (KeyError, TypeError) as error:
                if not isinstance(error, KeyError) or not error.args or error.args[0] not in _keys(space):
                    raise UsageError(f"constraints: {each} fails on {params}: {error!r}.", "constraints") from None
        return None


def _draws(space: Space, count: float) -> Iterator[np.ndarray]:
    rng = np.random.default_rng(0)
    return (rng.random(len(space.axes)) for _ in range(int(count)))


def _tops(space: Space) -> set[str]:
    """A function gets the parameters nested as the objective does."""
    return {keys[0] for keys in space.nesting.values()}


def _keys(space: Space) -> set[str]:
    return {*space, *itertools.chain(*space.nesting.values())}
