"""What a study has learnt of its problem from its runs: an open space, and the length of a run.

Both are learnt anew after an edit to the objective. Until then, the earlier ones serve.
"""

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from hpo.problem.discovery import Found, OpenSpace, conditioned, stored_space
from hpo.problem.settings import Epochs, Settings
from hpo.problem.space import Fingerprint, Params, Space, fingerprint
from hpo.problem.values import identity, to_json
from hpo.storage import events
from hpo.storage.records import Run, State, Trial

if TYPE_CHECKING:
    from hpo.storage.history import History

SETTLED = 5  # planned lengths give the typical one. Later ones would only keep moving the rungs.
# Only a run that goes to its end shows the length. Where epochs are scarce, a short one is assumed until then, so
# that this costly run goes to the leader of a small bracket, and not to the first trial.
ASSUMED_LENGTH = 9


@dataclass(frozen=True)
class Lengths:
    """`epochs`, where trials plan different lengths. One that has not yet said its own is taken to be typical."""

    planned: dict[Fingerprint, int]
    typical: int

    def __call__(self, /, **params: Any) -> int:
        return self.planned.get(fingerprint(params), self.typical)


class Discoveries:
    def __init__(self, history: "History") -> None:
        self._history = history
        self.count = 0  # so that those who keep derived tables know when to build them again
        self._space, self._space_edition = OpenSpace({}), 0
        self._planned: dict[int, int] = {}  # by trial
        self._longest = 0  # of the finished runs that had no plan, or outran it
        self._length_edition = 0
        self._heard: dict[int, Found] = {}  # by run, in this process

    def completed(self, space: Space, settings: Settings) -> tuple[Space, Settings]:
        """A call's space and settings, with what has been found in place of what it left open."""
        is_open = isinstance(space, OpenSpace)
        assumed = ASSUMED_LENGTH if is_open and (settings.total_epochs or 0) >= 10 * ASSUMED_LENGTH else None
        return self._space if is_open else space, replace(settings, epochs=settings.epochs or self._epochs() or assumed)

    def _epochs(self) -> Epochs | None:
        lengths = list(self._planned.values())
        if self._longest or not lengths:
            return self._longest or None
        if len(set(lengths)) == 1:
            return lengths[0]
        planned = {fingerprint(self._history.trials[number].params): n for number, n in self._planned.items()}
        return Lengths(planned, statistics.median_high(lengths[:SETTLED]))

    # From what a run has found to events

    def is_news(self, run: Run, found: Found, ending: State | None) -> bool:
        """Most scores come with the same as the one before."""
        is_same, self._heard[run.id] = self._heard.get(run.id) == found, found
        if ending:
            del self._heard[run.id]
        return not run.repeat and (ending is not None or not is_same)

    def news(self, run: Run, found: Found, ending: State | None, given: Settings) -> Iterator[events.Event]:
        """`ending` is the state that the run is about to end in, if it is. `given` are the call's own settings."""
        if found.params is not None:
            yield from self._asked(run, found, got_to_a_score=bool(run.curve) or ending in (None, State.FINISHED))
        if given.epochs:
            return
        is_current = self._length_edition == run.edition
        longest, planned = (self._longest, self._planned.get(run.trial, 0)) if is_current else (0, 0)
        scores = max(len(run.curve), bool(run.epochs))  # what it returns is a score too, which ends an assumed length
        if ending == State.FINISHED and scores > (longest or planned):
            yield events.LengthFound(run.id, scores, planned=False)
        # A plan that the budget can't pay for is most likely a mere upper limit.
        is_credible = (found.epochs or 0) <= (given.total_epochs or math.inf)
        if found.epochs and is_credible and found.epochs != planned and not (run.curve or ending or longest):
            yield events.LengthFound(run.id, found.epochs, planned=True)

    def _asked(self, run: Run, found: Found, got_to_a_score: bool) -> Iterator[events.Event]:
        assert found.params is not None
        trial, params = self._history.trials[run.trial], found.params
        # An earlier run may have come further, and have asked for more.
        if any(each is not run and each.curve and each.edition == run.edition for each in trial.runs):
            params = {name: to_json(value) for name, value in trial.params.items()} | params
        known = self._space if self._space_edition == run.edition else OpenSpace({})
        space = known.covering(stored_space(found.ranges or {}))
        taken = space.restore(params)
        if fingerprint(taken) == fingerprint(trial.params) and space == known:
            return
        # A run that ended before its first score may not have got as far as asking.
        others = [t.params for t in self._history.trials if t is not trial and t.curve and t.run.edition == run.edition]
        stored = OpenSpace(conditioned(space, [*others, taken] if got_to_a_score else others)).to_json()
        yield events.ParamsFound(run.id, params, None if stored == known.to_json() else stored)

    # From events to the study's state

    def apply(self, event: events.ParamsFound | events.LengthFound) -> Run:
        run = self._history.runs[event.run]
        if isinstance(event, events.ParamsFound):
            self._take_params(run, event)
        else:
            self._take_length(run, event)
        self.count += 1
        return run

    def _take_params(self, run: Run, event: events.ParamsFound) -> None:
        history = self._history
        if event.space is not None:
            history.space = self._space = OpenSpace(stored_space(event.space))
            self._space_edition = run.edition
        trial = history.trials[run.trial]
        proposed, trial.params = trial.params | trial.unused, self._space.restore(event.params)
        trial.unused = _unused(proposed, trial.params)
        if trial.params:
            history.tried.setdefault(fingerprint(trial.params), trial.number)
        for each in history.trials if event.space is not None else [trial]:
            each.unused = {name: v for name, v in each.unused.items() if self._is_placed_by(each, name)}

    def _is_placed_by(self, trial: Trial, name: str) -> bool:
        """Where a condition explains why a parameter was not asked for, the model needs no value for it."""
        return name in trial.params or name not in self._space or not self._space[name].when

    def _take_length(self, run: Run, event: events.LengthFound) -> None:
        if self._length_edition != run.edition:
            self._planned, self._longest, self._length_edition = {}, 0, run.edition
        if not event.planned:
            self._longest = max(self._longest, event.epochs)
            for each in self._history.runs:
                if each.edition == run.edition:
                    each.epochs = self._longest
            return
        self._planned[run.trial] = event.epochs
        if run.epochs != event.epochs:  # its next stop was set for another length, so it is set again at once
            run.epochs, run.until = event.epochs, 1 if event.epochs > 1 else None


def _unused(proposed: Params, taken: Params) -> Params:
    return {name: v for name, v in proposed.items() if name not in taken or identity(v) != identity(taken[name])}
