"""Everything that can happen to a study. docs/storage.md gives the stored form of each event."""

from dataclasses import dataclass, field, fields
from typing import Any, ClassVar

from hpo.problem.goal import Direction, Metrics
from hpo.storage.records import Origin, Reason, Remedy, Role, State, Topic

Body = dict[str, Any]  # an event as it is stored


@dataclass(kw_only=True, slots=True)
class Event:
    kind: ClassVar[str]
    time: float = 0.0  # in Unix seconds, set when it is written


@dataclass(slots=True)
class CallBegan(Event):
    """What one call of `tune` or `Study` set out to do."""

    kind = "setup"
    space: dict[str, Any]
    direction: Direction
    limits: list[str]
    settings: dict[str, Any]
    objective: dict[str, Any] | None
    environment: dict[str, Any]
    edition: int = 0  # how many times the objective has been edited
    edits: list[str] = field(default_factory=list)  # those since the previous call, in words
    execution: dict[str, str] | None = None  # None where the caller runs the trials
    notes: str | None = None
    renews: bool = False  # whether the budgets count anew from here, as after an edit that found them spent
    functions: dict[str, Any] = field(default_factory=dict)  # what is known of the settings that can't be stored


@dataclass(slots=True)
class RunStarted(Event):
    kind = "start"
    run: int
    trial: int
    seed: int
    epochs: int | None
    until: int | None
    repeat: bool
    managed: bool
    params: dict[str, Any] | None = None  # a trial's first run has these two
    origin: Origin | None = None
    remedy: Remedy | None = None  # for a rerun
    owner: str | None = None
    check: bool = False
    reason: Reason | None = None  # for a promotion

    def __post_init__(self) -> None:
        self.reason = self.reason and Reason(self.reason)
        self.origin = self.origin and Origin(self.origin)
        self.remedy = self.remedy and Remedy(self.remedy)


@dataclass(slots=True)
class EpochScored(Event):
    kind = "score"
    run: int
    epoch: int
    metrics: Metrics


@dataclass(slots=True)
class EpochRescored(Event):
    """An epoch that was trained again, from a checkpoint that was behind. Later scores stand."""

    kind = "rescore"
    run: int
    epoch: int
    metrics: Metrics
    count: int  # of such epochs in this run, so far
    remedy: Remedy | None = None

    def __post_init__(self) -> None:
        self.remedy = self.remedy and Remedy(self.remedy)


@dataclass(slots=True)
class RunNumbered(Event):
    kind = "numbering"
    run: int
    first: int  # what the objective calls its first epoch


@dataclass(slots=True)
class ParamsFound(Event):
    """A run asked for other parameters than were proposed, or in other ranges than were known."""

    kind = "params"
    run: int
    params: dict[str, Any]  # its trial's, from now on
    space: dict[str, Any] | None = None  # the study's, if that changes


@dataclass(slots=True)
class LengthFound(Event):
    """The scores in a full run, where `epochs` was not given."""

    kind = "length"
    run: int
    epochs: int
    planned: bool  # said before its first score, and not counted at its end


@dataclass(slots=True)
class RunResumed(Event):
    kind = "resume"
    run: int
    until: int | None
    owner: str | None = None  # None where it goes on as it stands
    behind: int = 0  # the epochs that its checkpoint lacks
    reason: Reason | None = None

    def __post_init__(self) -> None:
        self.reason = self.reason and Reason(self.reason)


@dataclass(slots=True)
class RunEnded(Event):
    kind = "end"
    run: int
    state: State
    error: str | None = None
    refund: int = 0  # epochs, where a failure has proved to be the machine's

    def __post_init__(self) -> None:
        self.state = State(self.state)


@dataclass(slots=True)
class TrialDiscarded(Event):
    kind = "discard"
    trial: int


@dataclass(slots=True)
class Enqueued(Event):
    kind = "enqueue"
    params: list[dict[str, Any]]


@dataclass(slots=True)
class BaselineSet(Event):
    kind = "baseline"
    params: dict[str, Any]


@dataclass(slots=True)
class WarmStarted(Event):
    """What another study, or this one before an edit, has to teach. It holds no scores."""

    kind = "warm"
    source: str  # a later event with the same takes this one's place
    space: dict[str, Any]
    params: list[dict[str, Any]]  # of its trials, best first
    standings: list[list[list[float]]]  # of each trial, at each rung: the log of the run's share, and a warped score


@dataclass(slots=True)
class Verified(Event):
    """Reruns have shown that the stored scores hold for the latest call's objective."""

    kind = "verified"


@dataclass(slots=True)
class ModelFitted(Event):
    kind = "fit"
    fits: dict[str, Any]  # each metric's GP hyperparameters


@dataclass(slots=True)
class Recommended(Event):
    """The model's figures are None where no model was fitted."""

    kind = "recommend"
    trial: int
    prediction: float | None = None
    interval: list[float] | None = None
    gain: float | None = None
    advice: list[str] = field(default_factory=list)
    topics: list[Topic] = field(default_factory=list)  # of each piece of advice
    diverged: list[int] = field(default_factory=list)  # the ids of the repeats that did
    risk: float | None = None

    def __post_init__(self) -> None:
        self.topics = [Topic(topic) for topic in self.topics]

    def advise(self, topic: Topic, sentence: str) -> None:
        self.advice.append(sentence)
        self.topics.append(topic)


@dataclass(slots=True)
class WinnerTested(Event):
    kind = "test"
    run: int
    score: float


@dataclass(slots=True)
class DeviceUsed(Event):
    kind = "device"
    name: str


@dataclass(slots=True)
class OwnerJoined(Event):
    kind = "join"
    owner: str
    role: Role
    lease: float  # the seconds for which it may be silent
    process: dict[str, Any]

    def __post_init__(self) -> None:
        self.role = Role(self.role)
        if not self.owner.isalnum():  # it names a file
            raise ValueError(f"{self.owner!r} is no name for an owner")


@dataclass(slots=True)
class OwnerLeft(Event):
    """It ends the runs that the owner held. Only an asker that is not `lost` leaves its own to be told later."""

    kind = "leave"
    owner: str
    lost: bool = False


_TYPES = {
    each.kind: each
    for each in (
        CallBegan,
        RunStarted,
        EpochScored,
        EpochRescored,
        RunNumbered,
        ParamsFound,
        LengthFound,
        RunResumed,
        RunEnded,
        TrialDiscarded,
        Enqueued,
        BaselineSet,
        WarmStarted,
        Verified,
        ModelFitted,
        Recommended,
        WinnerTested,
        DeviceUsed,
        OwnerJoined,
        OwnerLeft,
    )
}


def encode(event: Event) -> Body:
    values = {each.name: getattr(event, each.name) for each in fields(event)}
    time = values.pop("time")
    return {"event": event.kind, **values, "time": time}


def decode(body: Body) -> Event:
    values = dict(body)
    return _TYPES[values.pop("event")](**values)
