"""Joins the search to the store. Each step reads what others have written, decides, and commits as one."""

import atexit
import os
import secrets
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from hpo import environment, resume
from hpo.errors import NoResult, StoreError
from hpo.goal import Goal, Metrics
from hpo.history import Event, History
from hpo.search import Outlook, Search, Step
from hpo.settings import Settings
from hpo.space import Params, Space
from hpo.store import Store
from hpo.trial import Best, Repeat, Run, Trial
from hpo.values import to_json


class Engine:
    goal: Goal
    settings: Settings
    search: Search

    def __init__(self, store: Store, report: Callable[[Trial, Any], None]) -> None:
        self.store, self.history = store, History(report, self.folder_of)
        self.read_only = False
        self._applied = 0
        self.sync()

    def sync(self) -> None:
        """Memory only ever follows what is committed."""
        with self.store.lock:
            for event in self.store.read(self._applied):
                try:
                    self.history.apply(event)
                except (LookupError, AttributeError, TypeError, ValueError) as error:
                    raise StoreError(f"{self.store.file} has a damaged event, {self._applied + 1}: {error!r}") from None
                self._applied += 1

    @contextmanager
    def _writing(self) -> Iterator[list[Event]]:
        events: list[Event] = []
        with self.store.transaction():
            self.sync()
            yield events
            if not events:
                return
            self.store.append([event | {"time": time.time()} for event in events])
        self.sync()

    # Setting up

    def adopt_stored_setup(self) -> None:
        setup = self.history.setups[-1]
        self._use(self.history.space, Goal(setup["direction"], setup["limits"]), Settings.read(setup["settings"]))

    def set_up(
        self,
        space: Space,
        goal: Goal,
        settings: Mapping[str, Any],
        objective: dict[str, Any] | None = None,
        same_problem: bool = False,
        about: Mapping[str, Any] | None = None,
    ) -> list[str]:
        """Records what this call sets out to do. Returns the edits that it finds, in words."""
        with self._writing() as events:
            stored = self.history.setups[-1] if self.history.setups else None
            seed = stored["settings"]["seed"] if stored else secrets.randbits(31)
            checked = Settings.read({"seed": seed} | {k: v for k, v in settings.items() if v is not None})
            setup: Event = {
                "event": "setup",
                "space": space.to_json(),
                "direction": goal.direction,
                "limits": [str(limit) for limit in goal.limits],
                "settings": checked.to_json(),
                "objective": objective or (stored and stored["objective"]),
                "environment": environment.describe(),
                **(about or {}),
            }
            edits = []
            if stored and self.history.scored:
                edits = resume.compare(stored, setup, same_problem, self.store.folder)
            events.append(setup | {"edition": self.history.edition + bool(edits), "edits": edits})
            if objective:
                events += self._reopen(edited=bool(edits))
        self._use(space, goal, checked)
        return edits

    def _use(self, space: Space, goal: Goal, settings: Settings) -> None:
        self.history.use(space)
        self.goal, self.settings, self.search = goal, settings, Search(self.history, goal, settings)

    def _reopen(self, edited: bool) -> list[Event]:
        """What an earlier call left in mid-air, and the errors that may have been fixed since."""
        retry = edited or not self.history.scored
        errors = [t.run for t in self.history.trials if retry and t.state == "failed" and not t.diverged]
        return self.abandoned() + [_end(run.id, "interrupted", run.error) for run in errors if run.managed]

    def abandoned(self) -> list[Event]:
        """The ends of the runs that only a search's process was keeping alive."""
        ends = {"running": "interrupted", "paused": "stopped"}
        return [_end(run.id, ends[run.state]) for run in self.history.runs if run.managed and run.state in ends]

    def release(self) -> None:
        with self._writing() as events:
            events += self.abandoned()
            if (device := environment.device()) != self.history.setups[-1]["environment"]["device"]:
                events.append({"event": "device", "name": device})

    # Runs

    def start(self, outlook: Outlook, managed: bool) -> Run | None:
        """Starts or resumes whatever deserves it most."""
        with self._writing() as events:
            if not (step := self.search.next_step(outlook)):
                return None
            if step.fits:
                events.append({"event": "fit", "fits": step.fits})
            if step.trial and not step.repeat and step.trial.run.id in outlook.resumable:
                event: Event = {"event": "resume", "run": step.trial.run.id, "until": step.until}
            else:
                event = self._start(step, managed)
                if step.trial and not step.repeat:
                    self._set_aside(step.trial)
            events.append(event)
        return self.history.runs[event["run"]]

    def _start(self, step: Step, managed: bool) -> Event:
        number = step.trial.number if step.trial else len(self.history.trials)
        params = step.trial.params if step.trial else step.params
        if step.trial and not step.repeat:
            seed = step.trial.run.seed
        else:
            path = [self.settings.seed, number, len(step.trial.runs) if step.trial else 0, 1]
            seed = int(np.random.SeedSequence(path).generate_state(1)[0] >> 1)
        event = {"event": "start", "run": len(self.history.runs), "trial": number, "seed": seed}
        event |= {
            "epochs": self.settings.length(params),
            "until": step.until,
            "repeat": step.repeat,
            "managed": managed,
        }
        new = {"params": {name: to_json(value) for name, value in params.items()}, "origin": step.origin}
        return event if step.trial else event | new

    def score(self, run: Run, metrics: Metrics, outlook: Outlook) -> bool:
        """Records an epoch. Says whether the run goes on; if not, the caller ends it."""
        with self._writing() as events:
            events.append(_score(run.id, len(run.curve) + 1, metrics))
        if self.goal.diverged(metrics):
            return False
        if len(run.curve) != run.until:
            return True
        with self._writing() as events:
            if step := self.search.verdict(run, outlook):
                events.append({"event": "resume", "run": run.id, "until": step.until})
        return bool(step)

    def end(self, run: Run, state: str, error: str | None = None, returned: Metrics | None = None) -> None:
        with self._writing() as events:
            if returned is not None and returned != run.metrics:  # after reports, it amends the last
                events.append(_score(run.id, max(len(run.curve), 1), returned))
            events.append(_end(run.id, *self._judged(returned or run.metrics, state, error)))

    def add(self, params: Params, scores: list[Metrics]) -> Trial:
        """A trial that something else chose. Without scores, it is left running."""
        with self._writing() as events:
            events.append(start := self._start(Step(params=params, origin="added"), managed=False))
            events += [_score(start["run"], epoch, metrics) for epoch, metrics in enumerate(scores, 1)]
            if scores:
                events.append(_end(start["run"], *self._judged(scores[-1], "finished", None)))
        return self.history.trials[start["trial"]]

    def _judged(self, metrics: Metrics, state: str, error: str | None) -> tuple[str, str | None]:
        if metrics and (name := self.goal.diverged(metrics)):
            return "failed", f"It diverged: its {name} became {metrics[name]}."
        return state, error

    # Folders

    @cached_property
    def _root(self) -> Path:
        if self.store.folder:
            return self.store.folder
        root, owner = Path(tempfile.gettempdir()) / f"hpo-{secrets.token_hex(8)}", os.getpid()
        atexit.register(lambda: shutil.rmtree(root, ignore_errors=True) if os.getpid() == owner else None)
        return root

    def folder_of(self, run: Run) -> Path:
        return self._root / "trials" / (f"{run.trial}.repeat{run.id}" if run.repeat else str(run.trial))

    def _set_aside(self, trial: Trial) -> None:
        """A rerun starts in an empty folder, or a script that looks there for a checkpoint would resume."""
        folder = self.folder_of(trial.run)
        if folder.exists():
            folder.rename(folder.with_name(f"{folder.name}.run{trial.run.id}"))

    # Results

    def best(self) -> Best:
        if best := self.standing(with_model=True):
            return best
        limits = " within the limits" * bool(self.goal.limits)
        raise NoResult(f"No trial has finished{limits}, so there is no best one. See study.trials.")

    def standing(self, with_model: bool = False) -> Best | None:
        """The stored recommendation. If trials have changed since: the model's, or else the best score seen."""
        self.sync()
        if not (found := self.history.recommendation or self._recommend(with_model)):
            return None
        trial = self.history.trials[found["trial"]]
        return Best(
            trial.number,
            dict(trial.params),
            trial.curve[-1],
            dict(trial.metrics),
            self.folder_of(trial.run),
            prediction=found["prediction"],
            interval=found["interval"] and tuple(found["interval"]),
            repeats=[Repeat(r.seed, list(r.curve), r.id in found["diverged"]) for r in trial.repeats if r.curve],
            gain=found["gain"],
            advice=found["advice"],
            test_score=self.history.test_scores.get(trial.run.id),
        )

    def _recommend(self, with_model: bool) -> Event | None:
        """One made without the model is provisional, so it is not kept. A reader keeps its own in memory."""
        if not with_model:
            return self.search.recommend(with_model=False)
        if self.read_only:
            self.history.recommendation = self.search.recommend()
            return self.history.recommendation
        with self._writing() as events:
            if found := self.search.recommend():
                events.append({"event": "recommend"} | found)
        return found

    def record_test(self, trial: Trial, score: float) -> None:
        with self._writing() as events:
            events.append({"event": "test", "run": trial.run.id, "score": score})


def _score(run: int, epoch: int, metrics: Metrics) -> Event:
    return {"event": "score", "run": run, "epoch": epoch, "metrics": metrics}


def _end(run: int, state: str, error: str | None = None) -> Event:
    return {"event": "end", "run": run, "state": state, "error": error}
