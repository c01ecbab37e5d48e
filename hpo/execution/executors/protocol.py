"""What the tuning loop and an executor say to each other."""

from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from hpo.problem.discovery import Found
from hpo.problem.goal import Metrics
from hpo.problem.space import Params
from hpo.storage.records import Remedy, State


@dataclass(frozen=True)
class Job:
    """A run to start, or to go on with: from memory if the executor holds it paused, and else from its folder."""

    run: int
    number: int
    params: Params
    seed: int
    epochs: int | None
    folder: Path
    seconds: float  # that it has run so far
    repeat: bool = False  # on a fresh seed, and never promoted
    resumed: bool = False  # whether it has run before, in this folder
    start: int = 0  # the epochs scored so far
    first: int | None = None  # what the objective calls its first epoch, where that is known
    room: float = 0  # the bytes of checkpoints that it may write
    largest: int = 0  # of any checkpoint so far, in bytes


class Labelled(NamedTuple):
    """A score, with the objective's own number for its epoch."""

    score: Any
    label: Any
    is_recovered: bool = False  # from the log of a program that ran on after it was told to stop


@dataclass(frozen=True)
class Score:
    run: int
    metrics: Metrics
    epoch: int  # counted from 1
    first: int | None = None  # what the objective calls epoch 1
    is_recovered: bool = False
    saves: bool = False  # whether the run expects to be saved if it waits
    found: Found | None = None
    may_be_final: bool = False  # it is a first score, from code that is in no loop


class Reply(Enum):
    """To a score."""

    GO_ON = auto()
    WAIT = auto()
    DROP = auto()  # stop, and don't save: its checkpoint would not be kept


@dataclass
class Outcome:
    """How a job ended."""

    run: int
    state: State
    error: str | None = None
    metrics: Metrics | None = None  # what the objective returned
    fatal: bool = False  # the objective is unusable, whatever its parameters
    is_silent: bool = False  # it ended well, but without a score
    evicted: list[int] = field(default_factory=list)  # paused runs that are no longer in memory
    remedy: Remedy | None = None  # for the latest run in its process that could not be saved
    has_saved: bool = False  # whether its process has written any checkpoint
    notices: list[str] = field(default_factory=list)  # for the user
    found: Found | None = None


OUT_OF_TIME = "It was in the middle of an epoch when the timeout and its overtime had passed."


class CutOff(BaseException):
    """Ends a run from within as `interrupted`. Not an `Exception`, so that a broad `except` lets it pass."""


class Listener(Protocol):
    def scored(self, score: Score) -> Reply:
        """Records an epoch."""

    def ended(self, outcome: Outcome) -> None: ...

    def seconds_left(self, run: int) -> float:
        """Until the run is to be ended, even in the middle of an epoch. Any thread may ask."""


class Executor(Protocol):
    @property
    def slots(self) -> int:
        """How many runs it trains at once."""

    @property
    def has_room(self) -> bool: ...

    @property
    def busy(self) -> bool: ...

    @property
    def resumable(self) -> set[int]:
        """The paused runs that could go on right now."""

    def submit(self, job: Job) -> None: ...

    def wait(self) -> None:
        """Blocks until something has happened, and tells the listener."""

    def close(self) -> None: ...
