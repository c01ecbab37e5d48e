"""The records of a study: a trial is one configuration, and a run is one attempt to train it."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from hpo.problem.goal import Metrics
from hpo.problem.space import Params
from hpo.problem.values import CopiedOnReading


class State(StrEnum):
    RUNNING = "running"
    PAUSED = "paused"  # waiting at a rung, in memory
    STOPPED = "stopped"  # waiting at a rung, and no longer in memory
    FINISHED = "finished"
    FAILED = "failed"
    INTERRUPTED = "interrupted"  # cut off through no fault of its own


class Origin(StrEnum):
    """What chose a trial's parameters."""

    INITIAL = "initial"
    MODEL = "model"
    RANDOM = "random"
    ADDED = "added"
    ENQUEUED = "enqueued"
    BASELINE = "baseline"
    WARM = "warm"  # among the best of a warm start


class Role(StrEnum):
    """How a process works on a study."""

    ALONE = "alone"  # a search that admits no other
    SHARED = "shared"
    ASKER = "asker"


class Topic(StrEnum):
    """What a piece of advice is about."""

    BOUNDS = "bounds"
    TRUST = "trust"


class Remedy(StrEnum):
    """The change that would have kept a run from training epochs again."""

    CHECKPOINT = "checkpoint"  # call `trial.checkpoint`
    CALLBACK = "callback"  # pass the callback's checkpoint to the Trainer
    PAUSE = "pause"
    RESUME = "resume"  # let the program resume itself
    DISK = "disk"  # raise the cap
    STEP_FIRST = "step_first"  # step the scheduler before the score
    SAVE_FIRST = "save_first"  # save before the score


class Reason(StrEnum):
    """Why the scheduler gave a trial more epochs."""

    SCORE = "score"  # its score was in the best third at its rung
    MODEL = "model"  # the model ranked it there
    CLOSING = "closing"  # it led those that were waiting as the budget ran out
    RETRY = "retry"  # it had been cut off
    TIE = "tie"  # scores still tied where it had stopped
    BASELINE = "baseline"
    CONFIRM = "confirm"  # a finalist, on a fresh seed
    COMPARE = "compare"  # the chosen finalist or the baseline, on a fresh seed
    VERIFY = "verify"  # a stored run again, to see whether its scores still hold


@dataclass(slots=True)
class Stint:
    """A stretch of a run, from one decision of the scheduler to the next. The times are Unix seconds."""

    start: float
    epoch: int  # those scored before it
    reason: Reason | None
    host: str | None  # of the search that ran it
    end: float | None = None


@dataclass(eq=False, slots=True)
class Run:
    id: int
    trial: int
    seed: int
    epochs: int | None  # its declared length
    until: int | None  # the epoch at which the search next decides on it; None to go to its end
    repeat: bool  # on a fresh seed, to check a leader
    edition: int  # how many times the objective had been edited when it started
    managed: bool  # started by `tune`, so it can't outlive that call
    owner: str | None = None  # the process that holds it, or held it last
    check: bool = False  # of the machine or the problem, by a setting that has worked. It is none of its trial's runs.
    state: State = State.RUNNING
    error: str | None = None
    curve: list[float] = field(default_factory=list)
    reports: list[Metrics] = field(default_factory=list)  # all that came with each score
    times: list[float] = field(default_factory=list)  # when each score came, in Unix seconds
    resumed: float = 0.0  # when it last started or went on
    first_epoch_seconds: float = 0.0  # to its first score, so with its start-up
    seconds: float = 0.0  # spent running, waits aside
    first: int | None = None  # what the objective calls its first epoch, if it numbers them
    rescored: int = 0  # epochs that it trained again, having gone on from an earlier checkpoint
    behind: int = 0  # such epochs that it has yet to train
    remedy: Remedy | None = None  # for the epochs that it trained again, or that an earlier run had trained
    interruptions: int = 0  # how often it has been cut off
    stints: list[Stint] = field(default_factory=list)

    @property
    def purpose(self) -> Reason | None:
        """Why it was started."""
        return self.stints[0].reason

    @property
    def metrics(self) -> Metrics:
        return self.reports[-1] if self.reports else {}


@dataclass(eq=False, repr=False)
class Trial:
    number: int
    params: Params = CopiedOnReading()  # type: ignore[assignment]
    origin: str  # type: ignore[misc]  # the value of an `Origin`
    runs: list[Run] = field(default_factory=list)
    unused: Params = field(default_factory=dict)  # proposed values that an objective with an open space did not take
    old: bool = False  # its scores are from before an edit
    discarded: bool = False
    # These two tie a trial to its study, for ask and tell.
    _report: Callable[["Trial", Any, int | None], None] = field(init=False)
    _folder: Callable[[Run], Path] = field(init=False)

    @property
    def run(self) -> Run:
        """The latest run on the trial's own seed."""
        return next(run for run in reversed(self.runs) if not run.repeat)

    @property
    def record(self) -> Run:
        """The run that speaks for the trial. A rerun takes over once it has caught up, or has ended."""
        latest = self.run
        if len(self.runs) == 1 or latest.state in (State.FINISHED, State.FAILED):
            return latest
        own = (run for run in reversed(self.runs) if not run.repeat and run.edition == latest.edition)
        return max(own, key=lambda run: len(run.curve))

    @property
    def repeats(self) -> list[Run]:
        return [run for run in self.runs if run.repeat and run.edition == self.run.edition]

    @property
    def counts(self) -> bool:
        """Whether its scores are this study's, as it is now."""
        return not (self.old or self.discarded)

    @property
    def retrained(self) -> Counter[Remedy]:
        """The epochs that were trained more than once, by what would have saved them."""
        epochs: Counter[Remedy] = Counter()
        furthest = 0
        for run in (run for run in self.runs if not run.repeat):
            if run.remedy:
                epochs[run.remedy] += min(len(run.curve), furthest) + run.rescored
            furthest = max(furthest, len(run.curve))
        return epochs

    @property
    def state(self) -> str:
        """The value of a `State`: plain text, which users can store or log anywhere."""
        return self.run.state.value

    @property
    def error(self) -> str | None:
        return self.run.error

    @property
    def curve(self) -> list[float]:
        return self.record.curve

    @property
    def score(self) -> float | None:
        return curve[-1] if (curve := self.curve) else None

    @property
    def metrics(self) -> Metrics:
        return self.record.metrics

    @property
    def diverged(self) -> bool:
        return self.score is not None and not math.isfinite(self.score)

    @property
    def _current(self) -> Run:
        return self.runs[-1] if self.runs[-1].state == State.RUNNING else self.run

    @property
    def seed(self) -> int:
        return self._current.seed

    @property
    def epochs(self) -> int | None:
        return self._current.epochs

    @property
    def dir(self) -> Path:
        folder = self._folder(self._current)
        if self._current.state == State.RUNNING:
            folder.mkdir(parents=True, exist_ok=True)
        return folder

    @property
    def own_dir(self) -> Path:
        """The folder of the run on its own seed, even while a repeat is running."""
        return self._folder(self.run)

    # A trial that was asked for is always trained from its start. With these, one objective serves `tune` and `ask`.

    @property
    def start(self) -> int:
        return 0

    def checkpoint(self, *objects: Any) -> int:
        return self.start

    def report(self, score: Any, epoch: int | None = None) -> None:
        """Records an epoch's score. Raises `hpo.Stop` when the run has not earned another."""
        self._report(self, score, epoch)

    def __repr__(self) -> str:
        return f"Trial({self.number}, {self.params}, state={self.state!r}, score={self.score})"
