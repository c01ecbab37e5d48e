"""Another tool's trials, replayed into a `Study`. Imports do that once; samplers keep the copy up to date."""

import math
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any

from hpo.checks import nearest, one_of
from hpo.errors import UsageError
from hpo.problem.goal import Direction, Metrics
from hpo.problem.parameters import Choice
from hpo.problem.settings import Settings
from hpo.problem.space import Params, Space, fingerprint
from hpo.storage.records import State, Trial
from hpo.study import Study, replay, restore_choices

ENOUGH = 5  # trials at some fixed values, before the search there does without the other trials


@dataclass(frozen=True)
class Problem:
    space: dict[str, Any]
    direction: Direction
    limits: list[str] = field(default_factory=list)

    def study(self, **settings: Any) -> Study:
        return Study(self.space, direction=self.direction, limits=self.limits, **settings)


@dataclass(frozen=True)
class Record:
    params: Params
    state: State
    scores: Sequence[float | Metrics] = ()  # one for each epoch
    error: str | None = None


def imported(problem: Problem, records: Sequence[Record], **settings: Any) -> Study:
    """A study of the records that have ended. Where they have curves, the longest is taken as a full run."""
    ended = [record for record in records if record.state != State.RUNNING]
    longest = max((len(record.scores) for record in ended), default=0)
    study = problem.study(**{"epochs": longest if longest > 1 else None} | settings)
    if study.trials:
        raise UsageError(f"{study.path} already holds trials, and these would be added again. Give a new path.", "path")
    for record in ended:
        _end(study, study.adopt(record.params), record)
    return study


def _end(study: Study, trial: Trial, record: Record) -> None:
    replay(study, trial, record.scores, record.state, record.error)


class Mirror:
    """Proposes what a `Study` with the same seed and the same results would."""

    def __init__(self, seed: int | None, settings: dict[str, Any]) -> None:
        for name in settings:
            one_of("a setting", name, ["strategy", "initial", "epsilon", "classic", "trials"])
        self.seed = Settings.read({"seed": secrets.randbits(31) if seed is None else seed, **settings}).seed
        self._settings = settings
        self._problem: Problem | None = None
        self._study: Study
        self._results: dict[int, str] = {}  # what the copy was told, by trial

    def propose(self, problem: Problem, records: Sequence[Record]) -> Params | None:
        """`records` are all the trials so far, the running ones too. None when the space is used up."""
        if problem != self._problem or not self._follows(records):
            self._study = problem.study(seed=self.seed, **self._settings)
            self._problem, self._results = problem, {}
        known = self._study.trials
        for record, trial in zip_longest(records, known):
            trial = trial or self._study.adopt(_completed(self._study.space, record.params))
            if trial.state == State.RUNNING and record.state != State.RUNNING:
                _end(self._study, trial, _as_one_score(record))
                self._results[trial.number] = _result(record)
        asked = self._study.ask()
        return dict(asked.params) if asked else None

    def propose_with(self, fixed: Params, problem: Problem, records: Sequence[Record]) -> Params | None:
        """As `propose`, with these values held. The rest are searched as a space of their own."""
        if not fixed:
            return self.propose(problem, records)
        whole = Space(problem.space)
        for name, value in fixed.items():
            if name not in whole or not whole[name].contains(value):
                hint = f"It is outside {whole[name]}." if name in whole else nearest(name, whole)
                raise UsageError(f"{name} can't be fixed at {value!r}. {hint}")
        # A constant is no axis of the model's, and conditions on it still hold.
        constants = {name: Choice([value], when=whole[name].when) for name, value in fixed.items()}
        held = replace(problem, space=_possible(problem.space | constants))
        return self.propose(held, _evidence_for(fixed, records, held.space))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._problem:
            restore_choices(self._study, self._problem.space)

    def _follows(self, records: Sequence[Record]) -> bool:
        """Whether the other tool ran what was proposed, and has lost or amended nothing. If not, we start anew."""
        known = self._study.trials
        return (
            len(known) <= len(records)
            and all(fingerprint(records[t.number].params) <= fingerprint(t.params) for t in known)
            and all(_result(records[number]) == result for number, result in self._results.items())
        )


def _possible(space: dict[str, Any]) -> dict[str, Any]:
    """Without the parameters whose conditions can no longer be met."""
    while True:
        kept = {}
        for name, parameter in space.items():
            when = {
                other: [value for value in values if other in space and space[other].contains(value)]
                for other, values in (parameter.when or {}).items()
            }
            if all(when.values()):
                kept[name] = replace(parameter, when=when)
        if len(kept) == len(space):
            return kept
        space = kept


def _evidence_for(fixed: Params, records: Sequence[Record], space: dict[str, Any]) -> list[Record]:
    """The trials at these values. While they are few, the others stand in, as if they had been run there too."""
    there = [record for record in records if all(record.params.get(n, v) == v for n, v in fixed.items())]
    has_few_points = math.prod(parameter.size for parameter in space.values()) <= len(records)
    if len(there) >= ENOUGH or has_few_points:  # there, stand-ins might leave nothing that counts as untried
        return there
    moved = [{name: fixed.get(name, value) for name, value in r.params.items() if name in space} for r in records]
    return [replace(record, params=params) for record, params in zip(records, moved, strict=True)]


def _result(record: Record) -> str:
    """As text, in which NaN equals itself."""
    return f"{record.state} {record.scores[-1:]}"


def _as_one_score(record: Record) -> Record:
    """The other tool does its own early stopping, so a stopped trial counts for what it had reached."""
    scored = record.scores and record.state != State.FAILED
    return replace(
        record, state=State.FINISHED if scored else State.FAILED, scores=record.scores[-1:] if scored else ()
    )


def _completed(space: Space, params: Params) -> Params:
    """A parameter that a trial never asked for did nothing there, so any value serves."""
    point = space.encode(params)
    return params if point is None else space.decode(point) | params
