"""A study's state, as the sum of its events. This is the only code that changes a trial or a run.

Applying an event twice changes nothing, so Ctrl-C in the middle of one does no harm.
docs/storage.md lists the events.
"""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hpo.goal import Goal
from hpo.space import Space, fingerprint
from hpo.trial import Run, Trial

Event = dict[str, Any]


class History:
    def __init__(self, report: Callable[[Trial, Any], None], folder: Callable[[Run], Path]) -> None:
        self._report, self._folder = report, folder
        self.space: Space
        self.metric = ""
        self.setups: list[Event] = []  # what each call set out to do
        self.trials: list[Trial] = []
        self.runs: list[Run] = []
        self.running: dict[int, Run] = {}
        self.interrupted: set[int] = set()  # trial numbers
        self.tried: set[frozenset[tuple[str, Any]]] = set()
        self.spent = 0  # epochs
        self.scored = False  # whether any score so far is finite
        self.edition = 0
        self.fits: dict[str, Any] = {}  # the GPs' last hyperparameters, by metric
        self.changes: list[int] = []  # the trial that each event touched, for those who keep derived tables
        self.recommendation: Event | None = None  # None when it is out of date
        self.test_scores: dict[int, float] = {}  # by run

    def apply(self, event: Event) -> None:
        run = getattr(self, "_" + event["event"])(event)
        if run is not None:
            if run.state == "running":
                self.running[run.id] = run
            else:
                self.running.pop(run.id, None)
            self.changes.append(run.trial)
            self.recommendation = None

    def use(self, space: Space) -> None:
        """Takes the caller's own space, whose choices may be objects that the store knows only by name."""
        self.space = space
        for trial in self.trials:
            trial.params |= space.restore({k: v for k, v in trial.params.items() if isinstance(v, str)})

    def _setup(self, event: Event) -> None:
        if not self.setups:
            self.space = Space.from_json(event["space"])
        elif any(event[key] != self.setups[-1][key] for key in ("space", "direction", "limits", "edition")):
            self.recommendation = None
        self.metric = Goal(event["direction"]).metric
        self.edition = event["edition"]
        self.setups.append(event)

    def _start(self, event: Event) -> Run:
        if event["trial"] == len(self.trials):
            trial = Trial(event["trial"], self.space.restore(event["params"]), event["origin"])
            trial._report, trial._folder = self._report, self._folder
            self.tried.add(fingerprint(trial.params))
            self.trials.append(trial)
        if event["run"] == len(self.runs):
            run = Run(
                event["run"],
                edition=self.edition,
                resumed=event["time"],
                **{key: event[key] for key in ("trial", "seed", "epochs", "until", "repeat", "managed")},
            )
            self.trials[run.trial].runs.append(run)
            self.runs.append(run)
        if not event["repeat"]:
            self.interrupted.discard(event["trial"])
        return self.runs[event["run"]]

    def _score(self, event: Event) -> Run:
        run = self.runs[event["run"]]
        if event["epoch"] > len(run.curve):
            run.seconds += max(event["time"] - run.resumed, 0)
            run.setup = run.setup if run.curve else run.seconds
            run.resumed = event["time"]
            run.times.append(event["time"])
            self.spent += self.trials[run.trial].origin != "added"
        run.reports[event["epoch"] - 1 :] = [event["metrics"]]
        run.curve[event["epoch"] - 1 :] = [run.metrics[self.metric]]
        self.scored = self.scored or math.isfinite(run.curve[-1])
        return run

    def _resume(self, event: Event) -> Run:
        run = self.runs[event["run"]]
        run.state, run.until, run.resumed = "running", event["until"], event["time"]
        return run

    def _end(self, event: Event) -> Run:
        run = self.runs[event["run"]]
        run.state, run.error = event["state"], event.get("error")
        if run.state == "interrupted" and not run.repeat:
            self.interrupted.add(run.trial)
        return run

    def _fit(self, event: Event) -> None:
        self.fits |= event["fits"]

    def _recommend(self, event: Event) -> None:
        self.recommendation = event

    def _device(self, event: Event) -> None:
        self.setups[-1]["environment"]["device"] = event["name"]

    def _test(self, event: Event) -> None:
        self.test_scores[event["run"]] = event["score"]
