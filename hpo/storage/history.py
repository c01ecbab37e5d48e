"""A study's state, as the sum of its events. This is the only code that changes a trial or a run.

Applying an event twice changes nothing, so Ctrl-C in the middle of one does no harm.
"""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hpo.problem.discovery import stored_space
from hpo.problem.goal import Goal
from hpo.problem.space import Fingerprint, Space, fingerprint
from hpo.storage import events
from hpo.storage.discoveries import Discoveries
from hpo.storage.records import Origin, Reason, Run, State, Stint, Trial
from hpo.storage.steering import Steering


class History:
    def __init__(self, report: Callable[[Trial, Any, int | None], None], folder: Callable[[Run], Path]) -> None:
        """Each trial is given `report` and `folder`, for its own `report` and `dir`."""
        self._report, self._folder = report, folder
        self.space: Space
        self.metric = ""
        self.calls: list[events.CallBegan] = []
        self.trials: list[Trial] = []
        self.runs: list[Run] = []
        self.running: dict[int, Run] = {}
        self.held: dict[int, Run] = {}  # running or paused
        self.owners: dict[str, events.OwnerJoined] = {}  # those that have not left
        self._hosts: dict[str | None, str | None] = {}  # by owner
        self.departed: set[str] = set()
        self.interrupted: set[int] = set()  # trial numbers
        self.tried: dict[Fingerprint, int] = {}  # the first trial of each configuration
        self.spent = 0  # epochs
        self.scored = False  # whether any score so far is finite
        self.edition = 0
        self.fits: dict[str, Any] = {}  # the GPs' last hyperparameters, by metric
        self.changes: list[int] = []  # the trial that each event touched, for those who keep derived tables
        self.recommendation: events.Recommended | None = None  # None when it is out of date
        self.test_scores: dict[int, float] = {}  # by run
        self.discoveries = Discoveries(self)
        self.steering = Steering()
        self.spent_earlier = 0  # epochs, before the last edit
        self.renewal = 0, 0  # the trials and epochs that had been spent when the budgets last began to count anew
        self.discarded: set[int] = set()
        self.trusted: events.CallBegan | None = None  # the latest call whose objective is known to give these scores
        self.verified = 0  # the runs that there were when reruns last showed so

    def apply(self, event: events.Event) -> None:
        match event:
            case events.EpochScored():
                self._note_change(self._score(event))
            case events.EpochRescored():
                self._note_change(self._rescore(event))
            case events.RunNumbered():
                self.runs[event.run].first = event.first
            case events.ParamsFound() | events.LengthFound():
                self._note_change(self.discoveries.apply(event))
            case events.RunStarted():
                self._note_change(self._start(event))
            case events.RunEnded():
                self._note_change(self._end(event))
            case events.RunResumed():
                self._note_change(self._resume(event))
            case events.CallBegan():
                self._begin(event)
            case events.TrialDiscarded():
                self._discard(self.trials[event.trial])
            case events.Enqueued() | events.BaselineSet() | events.WarmStarted():
                self.steering.apply(event, self.space, self.tried)
                self.recommendation = None
            case events.Verified():
                self.trusted, self.verified = self.calls[-1], len(self.runs)
            case events.ModelFitted():
                self.fits = self.fits | event.fits
            case events.Recommended():
                self.recommendation = event
            case events.WinnerTested():
                self.test_scores[event.run] = event.score
            case events.DeviceUsed():
                self.calls[-1].environment["device"] = event.name
            case events.OwnerJoined():
                self.owners[event.owner] = event
                self._hosts[event.owner] = event.process.get("host")
            case events.OwnerLeft():
                for end in self.ends(event.owner, asked=event.lost):
                    self.apply(end)
                self.departed.add(event.owner)
                self.owners.pop(event.owner, None)

    def ends(self, owner: str, asked: bool) -> list[events.RunEnded]:
        """Of the runs that only this owner is keeping alive: those of its search, and perhaps those it `asked` for."""
        held = [run for run in self.held.values() if run.owner == owner and (run.managed or asked)]
        return [events.RunEnded(r.id, State.STOPPED if r.state == State.PAUSED else State.INTERRUPTED) for r in held]

    def use(self, space: Space) -> None:
        """Takes the caller's own space, whose choices may be objects that the store knows only by name."""
        self.space = space
        for trial in self.trials:
            trial.params |= space.restore({k: v for k, v in trial.params.items() if isinstance(v, str)})

    def _note_change(self, run: Run) -> None:
        if run.state == State.RUNNING:
            self.running[run.id] = run
        else:
            self.running.pop(run.id, None)
        if run.state in (State.RUNNING, State.PAUSED):
            self.held[run.id] = run
        else:
            self.held.pop(run.id, None)
        self.changes.append(run.trial)
        self.recommendation = None

    def _begin(self, call: events.CallBegan) -> None:
        if not self.calls:
            self.space = stored_space(call.space)
        elif _question(call) != _question(self.calls[-1]):
            self.recommendation = None
        self.metric = Goal(call.direction).metric
        if call.edition != self.edition:
            self._set_aside(call)
        if not self.scored or call.edition != self.edition:
            self.trusted = call
        self.edition = call.edition
        self.calls.append(call)

    def _set_aside(self, call: events.CallBegan) -> None:
        """After an edit, no earlier trial counts."""
        for trial in self.trials:
            trial.old = True
        self.changes += range(len(self.trials))
        self.tried, self.interrupted, self.fits, self.scored = {}, set(), {}, False
        self.spent_earlier = self.spent
        if call.renews:
            self.renewal = len(self.trials), self.spent
        self.steering.start_anew()

    def _discard(self, trial: Trial) -> None:
        trial.discarded = True
        self.discarded.add(trial.number)
        self.interrupted.discard(trial.number)
        if self.tried.get(fingerprint(trial.params)) == trial.number:
            del self.tried[fingerprint(trial.params)]
        self.steering.discard(trial)
        self._note_change(trial.run)

    @property
    def uncharged(self) -> tuple[int, int]:
        """The trials and the epochs that no budget pays for: discarded trials, and all before a renewal."""
        trials, epochs = self.renewal
        return trials + sum(number >= trials for number in self.discarded), epochs

    def _start(self, event: events.RunStarted) -> Run:
        if event.trial == len(self.trials):
            if event.params is None or event.origin is None:
                raise ValueError("a trial's first run lacks its parameters")
            trial = Trial(event.trial, self.space.restore(event.params), event.origin.value)
            trial._report, trial._folder = self._report, self._folder
            if trial.params:  # several may start before an open space has any
                self.tried.setdefault(fingerprint(trial.params), trial.number)
            self.steering.started(trial)
            self.trials.append(trial)
        if event.run == len(self.runs):
            run = Run(
                id=event.run,
                trial=event.trial,
                seed=event.seed,
                epochs=event.epochs,
                until=event.until,
                repeat=event.repeat,
                edition=self.edition,
                managed=event.managed,
                owner=event.owner,
                check=event.check,
                resumed=event.time,
                remedy=event.remedy,
                stints=[Stint(event.time, 0, event.reason, self._hosts.get(event.owner))],
            )
            if not run.check:
                self.trials[run.trial].runs.append(run)
            self.runs.append(run)
        if not event.repeat:
            if (trial := self.trials[event.trial]).old:  # 0.1.0 ran old leaders again under their own numbers
                trial.old = False
                self.tried.setdefault(fingerprint(trial.params), trial.number)
            self.interrupted.discard(event.trial)
        return self.runs[event.run]

    def _score(self, event: events.EpochScored) -> Run:
        run = self.runs[event.run]
        if event.epoch > len(run.curve):
            run.seconds += max(event.time - run.resumed, 0)
            if not run.curve:
                run.first_epoch_seconds = run.seconds
            run.resumed = event.time
            trained = event.epoch - len(run.curve)
            run.times[len(run.curve) :] = [event.time] * trained
            trial = self.trials[run.trial]
            if not (trial.origin == Origin.ADDED and run is trial.runs[0]) and run.purpose != Reason.VERIFY:
                self.spent += trained
            # A checkpoint was ahead, so some scores never came. The search takes this one in their place.
            run.reports[len(run.curve) :] = [event.metrics] * (trained - 1)
            run.curve += [math.nan] * (trained - 1)
        run.reports[event.epoch - 1 :] = [event.metrics]
        run.curve[event.epoch - 1 :] = [run.metrics[self.metric]]
        self.scored = self.scored or (math.isfinite(run.curve[-1]) and run.edition == self.edition)
        return run

    def _rescore(self, event: events.EpochRescored) -> Run:
        run = self.runs[event.run]
        run.reports[event.epoch - 1], run.curve[event.epoch - 1] = event.metrics, event.metrics[self.metric]
        run.seconds += max(event.time - run.resumed, 0)
        self.spent += event.count - run.rescored
        run.behind = len(run.curve) - event.epoch
        run.resumed, run.rescored, run.remedy = event.time, event.count, event.remedy or run.remedy
        return run

    def _resume(self, event: events.RunResumed) -> Run:
        run = self.runs[event.run]
        if run.stints[-1].start != event.time:
            run.stints[-1].end = run.stints[-1].end or event.time
            host = self._hosts.get(event.owner or run.owner)
            run.stints.append(Stint(event.time, len(run.curve), event.reason, host))
        run.state, run.until, run.resumed = State.RUNNING, event.until, event.time
        run.error, run.owner, run.behind = None, event.owner or run.owner, event.behind
        self.interrupted.discard(run.trial)
        return run

    def _end(self, event: events.RunEnded) -> Run:
        run = self.runs[event.run]
        if event.state == State.INTERRUPTED != run.state:
            run.interruptions += 1
            self.spent -= event.refund
        # A run that was killed is ended only when somebody notices, so it is known to have run only to its last score.
        run.stints[-1].end = run.stints[-1].end or (run.resumed if event.state == State.INTERRUPTED else event.time)
        run.state, run.error = event.state, event.error
        if run is self.trials[run.trial].run and self.trials[run.trial].counts:
            (self.interrupted.add if run.state == State.INTERRUPTED else self.interrupted.discard)(run.trial)
        return run


def _question(call: events.CallBegan) -> tuple[object, ...]:
    """What a recommendation is an answer to."""
    return call.space, call.direction, call.limits, call.edition, call.settings.get("constraints") or None
