"""What the user has asked a study to try, and what it has been taught: the sum of those events."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from hpo.problem.space import Fingerprint, Params, Space, fingerprint
from hpo.storage.events import BaselineSet, Enqueued, WarmStarted
from hpo.storage.records import Origin, Trial

MAX_LESSONS = 8  # the latest ones: each is a model to ask at every proposal


class Steering:
    def __init__(self) -> None:
        self.queue: list[Params] = []  # still to start
        self.baseline_params: Params | None = None
        self.baseline: int | None = None  # its trial, once it has one
        self.lessons: dict[str, WarmStarted] = {}  # by source
        self._enqueued: Counter[Fingerprint] = Counter()  # since the last edit
        self._last: object = None

    def apply(
        self, event: Enqueued | BaselineSet | WarmStarted, space: Space, tried: Mapping[Fingerprint, int]
    ) -> None:
        if isinstance(event, WarmStarted):
            self.lessons = dict([*(self.lessons | {event.source: event}).items()][-MAX_LESSONS:])
        elif isinstance(event, BaselineSet):
            self.baseline_params = space.restore(event.params)
            self.baseline = tried.get(fingerprint(self.baseline_params))
        elif event != self._last:
            entries, self._last = list(map(space.restore, event.params)), event
            self._enqueued.update(map(fingerprint, entries))
            self.queue += [params for params in entries if fingerprint(params) not in tried]

    def started(self, trial: Trial) -> None:
        params = fingerprint(trial.params)
        if trial.origin == Origin.BASELINE or (self.baseline is None and self._is_baseline(params)):
            self.baseline = trial.number
        if trial.origin == Origin.ENQUEUED:
            served = next((entry for entry in self.queue if fingerprint(entry) <= params), None)
            self.queue = [entry for entry in self.queue if entry is not served]
        if self.queue:
            self.queue = [entry for entry in self.queue if fingerprint(entry) != params]

    def _is_baseline(self, params: Fingerprint) -> bool:
        return self.baseline_params is not None and fingerprint(self.baseline_params) == params

    def discard(self, trial: Trial) -> None:
        """A baseline that is discarded is trained again."""
        self.baseline = None if self.baseline == trial.number else self.baseline

    def start_anew(self) -> None:
        """After an edit, the baseline is trained again, and so is whatever a call enqueues again."""
        self.baseline, self._enqueued = None, Counter(map(fingerprint, self.queue))

    def news(
        self,
        space: Space,
        enqueue: Sequence[Params],
        baseline: Params | None,
        lessons: Sequence[WarmStarted],
    ) -> Iterator[Enqueued | BaselineSet | WarmStarted]:
        """The events for a call's arguments. The same call again, as after a kill, adds nothing."""
        for lesson in lessons:
            if not (known := self.lessons.get(lesson.source)) or replace(known, time=lesson.time) != lesson:
                yield lesson
        if baseline is not None and not self._is_baseline(fingerprint(baseline)):
            yield BaselineSet(space.stored(baseline))
        known_entries, new = self._enqueued.copy(), []
        for params in enqueue:
            known_entries[fingerprint(params)] -= 1
            if known_entries[fingerprint(params)] < 0:
                new.append(space.stored(params))
        if new:
            yield Enqueued(new)
