"""A study in the terminal: the closing summary, and the table of `hpo show`."""

from collections import Counter
from typing import TYPE_CHECKING, Any

from hpo.trial import Best
from hpo.values import to_json

if TYPE_CHECKING:
    from hpo.study import Study


def short(value: Any) -> str:
    """A value for people to read. Control characters are spelt out, so that they can't drive a terminal."""
    if isinstance(value, float):
        return f"{value:.5g}"
    text = str(value if isinstance(value, list | tuple | dict) else to_json(value))
    return text if text.isprintable() else repr(text)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def listing(values: dict[str, Any]) -> str:
    return ", ".join(f"{short(name)} = {short(value)}" for name, value in values.items())


def summary_lines(study: "Study") -> list[tuple[str, str]]:
    """Labels and their texts."""
    best = study.engine.standing()
    trials = study.trials  # read second, so that they include the best of a search that is still running
    states = ", ".join(f"{n} {state}" for state, n in Counter(t.state for t in trials).most_common())
    epochs = f"; {study.epochs_spent} epochs" * any(len(trial.curve) > 1 for trial in trials)
    lines = (
        _best_lines(best, trials[best.number].curve)
        if best
        else [("Best", "none: no trial has finished" + " within the limits" * bool(study.engine.goal.limits))]
    )
    if len(study.engine.goal.signs) > 1:
        lines.append(("Front", "trials " + ", ".join(str(trial.number) for trial in study.pareto_front)))
    lines.append(("Trials", f"{len(trials)}{f' ({states})' if states else ''}{epochs}"))
    lines += [("Edited", edit) for setup in study.engine.history.setups for edit in setup["edits"]]
    if study.path:
        lines.append(("Files", str(study.path)))
        if best and best.dir.is_dir():
            lines.append(("Winner", str(best.dir)))
    if study.interrupted:
        lines.append(("Stopped", "run the same again to go on" if study.path else "pass study= to go on"))
    return lines


def _best_lines(best: Best, curve: list[float]) -> list[tuple[str, str]]:
    score = short(best.score) if list(best.metrics) == ["score"] else listing(best.metrics)
    lines = [("Best", f"{listing(best.params)} (trial {best.number})")]
    lines.append(("Score" if best.test_score is None else "Validation", score))
    if best.test_score is not None:
        lines.append(("Test", short(best.test_score)))
    if best.interval:
        low, high = map(short, best.interval)
        lines.append(("Expected", f"{short(best.prediction)} (90% interval {low} to {high})"))
    if best.repeats:
        ends = ", ".join("diverged" if repeat.diverged else short(repeat.curve[-1]) for repeat in best.repeats)
        epoch = max(len(repeat.curve) for repeat in best.repeats)
        own = curve[:epoch][-1]
        lines.append(("Other seeds", f"{ends} at epoch {epoch}, where it had {short(own)}"))
    if best.gain is not None:
        lines.append(("More trials", f"would gain about {best.gain:.2g}"))
    return lines + [("Advice", advice) for advice in best.advice]


def summarise(study: "Study") -> None:
    print("\n".join(f"{label:<12}{text}" for label, text in summary_lines(study)), flush=True)


def show(study: "Study", top: int) -> None:
    """The summary, under a table of the running trials and the `top` leading ones."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    trials, sign = study.trials, study.engine.goal.sign
    order = ["running", "finished", "paused", "stopped", "interrupted", "failed"]
    trials.sort(key=lambda t: (order.index(t.state), 0 if t.score is None or t.diverged else -sign * t.score))
    names = ["trial", "state", "epochs", study.engine.goal.metric, *study.space]
    table = Table(*(Column(Text(short(name))) for name in names), box=None)
    for t in trials[:top]:
        cells = [t.number, t.state, len(t.curve), "" if t.score is None else t.score]
        table.add_row(*(Text(short(cell)) for cell in [*cells, *(t.params.get(name, "") for name in study.space)]))
    console = Console()
    Console(width=console.width if console.is_terminal else 10_000).print(table)
    print(f" ... and {len(trials) - top} more\n" if len(trials) > top else "")
    summarise(study)
