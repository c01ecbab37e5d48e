"""A study in the terminal: the closing summary, and the table of `hpo show`."""

from collections import Counter

from hpo.analysis.snapshot import Best, Repeat, Snapshot
from hpo.problem.goal import numeric
from hpo.report import baseline, reruns
from hpo.report.words import listing, settings, short
from hpo.search.view import StudyView
from hpo.storage.records import State, Trial


def tally(view: StudyView) -> str:
    """How many trials there are in each state, and what they cost."""
    text = str(len(view.trials))
    if states := Counter(_state(trial) for trial in view.trials).most_common():
        text += f" ({', '.join(f'{number} {state}' for state, number in states)})"
    if view.spent and any(len(trial.curve) > 1 for trial in view.trials):
        text += f"; {view.spent} epochs"
    return text


def _state(trial: Trial) -> str:
    return "discarded" if trial.discarded else "old" if trial.old else trial.state


def summary_lines(snapshot: Snapshot) -> list[tuple[str, str]]:
    """Labels and their texts."""
    view, best = snapshot.view, snapshot.best
    if best:
        lines = _best_lines(best, view.trials[best.number].curve)
    else:
        lines = [("Best", f"none: no trial has finished{' within the limits' if view.goal.limits else ''}")]
    if len(view.goal.signs) > 1:
        lines.append(("Front", "trials " + ", ".join(str(trial.number) for trial in view.pareto_front())))
    lines.append(("Trials", tally(view)))
    lines += reruns.lines(view)
    lines += [("Edited", edit) for call in view.calls for edit in call.edits]
    if snapshot.path:
        lines.append(("Files", str(snapshot.path)))
        if best and best.dir.is_dir():
            lines.append(("Winner", str(best.dir)))
    if snapshot.interrupted:
        lines.append(("Stopped", "run the same again to go on" if snapshot.path else "pass study= to go on"))
    return lines


def _best_lines(best: Best, curve: list[float]) -> list[tuple[str, str]]:
    score = short(best.score) if list(best.metrics) == ["score"] else listing(numeric(best.metrics))
    lines = [("Best", f"{settings(best.params)} (trial {best.number})")]
    lines.append(("Score" if best.test_score is None else "Validation", score))
    if best.test_score is not None:
        lines.append(("Test", short(best.test_score)))
    if best.interval:
        low, high = map(short, best.interval)
        lines.append(("Expected", f"{short(best.prediction)} (90% interval {low} to {high})"))
    if best.repeats:
        ends = ", ".join(map(_repeat_end, best.repeats))
        epoch = max(len(repeat.curve) for repeat in best.repeats)
        own = curve[: max(epoch, 1)][-1]
        lines.append(("Other seeds", f"{ends} at epoch {max(epoch, 1)}, where it had {short(own)}"))
    if best.spread is not None:
        lines.append(("Spread", baseline.retraining(best.spread)))
    if best.baseline:
        lines.append(("Baseline", baseline.verdict(best, best.baseline)))
    if best.gain is not None:
        lines.append(("Going on", f"doubling the search's cost is expected to gain about {best.gain:.2g}"))
    return lines + [("Advice", advice) for advice in best.advice]


def _repeat_end(repeat: Repeat) -> str:
    if repeat.error:
        return f"raised {short(repeat.error)}"
    return "diverged" if repeat.diverged else short(repeat.curve[-1])


def summarise(snapshot: Snapshot) -> None:
    print("\n".join(f"{label:<12}{text}" for label, text in summary_lines(snapshot)), flush=True)


def show(snapshot: Snapshot, top: int) -> None:
    """The summary, under a table of the running trials and the `top` leading ones."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    trials, sign = list(snapshot.view.trials), snapshot.view.goal.sign
    order = [State.RUNNING, State.FINISHED, State.PAUSED, State.STOPPED, State.INTERRUPTED, State.FAILED]
    trials.sort(key=lambda t: (order.index(t.run.state), 0 if t.score is None or t.diverged else -sign * t.score))
    trials.sort(key=lambda t: not t.counts)
    names = ["trial", "state", "epochs", snapshot.view.goal.metric, *snapshot.view.space]
    table = Table(*(Column(Text(short(name))) for name in names), box=None)
    for t in trials[:top]:
        cells = [t.number, _state(t), len(t.curve), "" if t.score is None else t.score]
        table.add_row(
            *(Text(short(cell)) for cell in [*cells, *(t.params.get(name, "") for name in snapshot.view.space)])
        )
    console = Console()
    Console(width=console.width if console.is_terminal else 10_000).print(table)
    print(f" ... and {len(trials) - top} more\n" if len(trials) > top else "")
    summarise(snapshot)
