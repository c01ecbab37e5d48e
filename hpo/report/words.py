"""Values as people read them."""

from typing import TYPE_CHECKING, Any

from hpo.problem.values import to_json

if TYPE_CHECKING:
    from hpo.analysis.scale import ScoreScale


def exact(value: Any) -> str:
    """A value with all of its digits. Control characters are spelt out, so that they can't drive a terminal."""
    text = str(value if isinstance(value, list | tuple | dict) else to_json(value))
    return text if text.isprintable() else repr(text)


def short(value: Any) -> str:
    return f"{value:.5g}" if isinstance(value, float) else exact(value)


def brief(value: Any, limit: int = 48) -> str:
    """Cut in the middle, since long names often differ only at their ends."""
    text, start = short(value), (limit - 1) // 2
    return text if len(text) <= limit else f"{text[:start]}…{text[len(text) - (limit - 1 - start) :]}"


def count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def listing(values: dict[str, Any]) -> str:
    return ", ".join(f"{short(name)} = {short(value)}" for name, value in values.items())


def settings(params: dict[str, Any]) -> str:
    """Exact, since people train again with what they read here."""
    return ", ".join(f"{exact(name)} = {exact(value)}" for name, value in params.items())


def series(words: list[str], limit: int = 6) -> str:
    words = words if len(words) <= limit else [*words[: limit - 1], f"{len(words) - limit + 1} others"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def ordinal(number: int) -> str:
    suffix = "th" if number % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number:,}{suffix}"


def tick(value: float) -> str:
    return f"{value + 0.0:.12g}".replace("e-0", "e-").replace("e+", "e")


def score_ticks(scale: "ScoreScale", count: int) -> dict[float, str]:
    """Scores and their labels. Wild scores share a tick at the edge."""
    worse = {float(scale.edges[0 if scale.sign > 0 else 1]): "worse"} if scale.wild else {}
    return {value: tick(value) for value in scale.ticks(count)} | worse
