"""A study at one moment, with its recommendation. It is all that analysis and reports are given."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from hpo.problem.goal import Metrics
from hpo.problem.space import Params
from hpo.search.model import fresh
from hpo.search.model.collapse import raised
from hpo.search.view import StudyView
from hpo.storage.events import Recommended
from hpo.storage.records import Topic, Trial


@dataclass(frozen=True)
class Repeat:
    """A leader's run on a fresh seed."""

    seed: int
    curve: list[float]
    diverged: bool
    error: str | None = None  # what it raised, if it did


@dataclass(frozen=True)
class Best:
    """The recommendation. The model's fields are None where no model was fitted."""

    number: int
    params: Params
    score: float  # as observed
    metrics: Metrics
    dir: Path
    prediction: float | None = None  # the score to expect, with luck taken out
    interval: tuple[float, float] | None = None  # holds the typical score over seeds with probability 0.9
    repeats: list[Repeat] = field(default_factory=list)
    gain: float | None = None  # what doubling the search's cost is expected to add
    advice: list[str] = field(default_factory=list)
    test_score: float | None = None
    risk: float | None = None  # the chance that a run fails or collapses
    spread: float | None = None  # the standard deviation of one retraining's score, from `confirm`
    baseline: fresh.Comparison | None = None


@dataclass(frozen=True)
class Snapshot:
    view: StudyView
    recommendation: Recommended | None
    test_score: float | None
    path: Path | None
    interrupted: bool  # whether Ctrl-C ended the last call of `tune`
    command: Callable[[Trial, str], list[str] | None] | None = None  # a program's arguments for a trial, given a folder

    def _repeats(self, trial: Trial, lost: list[int]) -> list[Repeat]:
        runs = [run for run in trial.repeats if run.curve or run.id in lost]
        return [Repeat(run.seed, list(run.curve), run.id in lost, raised(self.view, run)) for run in runs]

    @cached_property
    def best(self) -> Best | None:
        if not (chosen := self.recommendation):
            return None
        trial = self.view.trials[chosen.trial]
        return Best(
            trial.number,
            dict(trial.params),
            trial.curve[-1],
            dict(trial.metrics),
            trial.own_dir,
            prediction=chosen.prediction,
            interval=(chosen.interval[0], chosen.interval[1]) if chosen.interval else None,
            repeats=self._repeats(trial, chosen.diverged),
            gain=chosen.gain,
            advice=list(chosen.advice),
            risk=chosen.risk,
            spread=fresh.spread(trial),
            baseline=fresh.compared(self.view, self._challenger(trial)),
            test_score=self.test_score,
        )

    def _challenger(self, best: Trial) -> Trial:
        """The search's own choice, which the baseline may have beaten."""
        return (fresh.best(self.view) is not None and fresh.chosen(self.view)) or best

    def advice(self, topic: Topic) -> list[str]:
        if not (chosen := self.recommendation):
            return []
        return [sentence for sentence, about in zip(chosen.advice, chosen.topics, strict=True) if about == topic]
