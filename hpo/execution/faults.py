"""Tells a fault of the machine from faults of the parameters, by whether a setting that worked still does.

A run that raises is a suspect until a later one gets past the place where it did. When suspects pile up, a setting
that has been past that place is run again, on its own seed, as a check.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from hpo.errors import NoResult
from hpo.report.words import count
from hpo.search.scheduler import Resources, Step
from hpo.search.scheduler.budget import epochs_left
from hpo.search.view import StudyView
from hpo.storage.records import Run, State, Trial

# Both grow with the longest streak of failures that proved harmless, so that an objective that often fails is
# neither checked all the time nor given up by chance.
SUSPECTS = 3  # before a check
CHECKS = 2  # that must fail

MAX_RESCUES = 8  # cut-offs, after which a trial is taken to be their cause


class LastingFault(NoResult):
    """Settings that worked before now fail. `study` has all that was found until then."""

    study: Any = None


@dataclass(frozen=True)
class Suspect:
    run: Run
    epochs: int  # that it scored between its launch and its failure
    moment: int


class Faults:
    def __init__(self) -> None:
        self.suspects: list[Suspect] = []
        self._failed_checks: list[Run] = []
        self._harmless = 0
        self._launches: dict[int, tuple[int, int]] = {}  # by run: the moment, and the epochs that it had then
        self._moment = 0  # counts launches
        self.is_checking = False

    @property
    def is_lasting(self) -> bool:
        return len(self._failed_checks) >= CHECKS + self._harmless

    def launched(self, run: Run) -> None:
        self._moment += 1
        self._launches[run.id] = self._moment, len(run.curve)
        self.is_checking |= run.check

    def ended(self, run: Run, raised: bool) -> None:
        if run.id not in self._launches:  # it was only waiting
            return
        launched, had = self._launches.pop(run.id)
        self.is_checking &= not run.check
        if raised and run.check:
            self._failed_checks.append(run)
        elif raised:
            self.suspects.append(Suspect(run, len(run.curve) - had, self._moment))
        elif run.check or (run.state != State.INTERRUPTED and not self._failed_checks):
            reach = math.inf if run.check else _reach(run)
            left = [s for s in self.suspects if s.moment >= launched or len(s.run.curve) >= reach]
            self._harmless = max(self._harmless, len(self.suspects) - len(left))
            self.suspects, self._failed_checks = left, []

    def is_due(self, ending: bool) -> bool:
        """Whether to check. When the search is `ending`, no more evidence will come by itself."""
        enough = max(self._harmless, 1) + 1 if ending else SUSPECTS + 2 * self._harmless
        return len(self.suspects) >= enough or bool(self._failed_checks)

    def check(self, view: StudyView) -> Step | None:
        """The quickest run that would show it, if any setting has got so far and the budget can pay."""
        place = min(len(suspect.run.curve) for suspect in self.suspects)
        tried = [run.trial for run in self._failed_checks]

        def cost(trial: Trial) -> tuple[int, float]:
            return tried.count(trial.number), trial.record.seconds / len(trial.curve)

        sound = (trial for trial in view.trials if trial.counts and not trial.diverged)
        witness = min((t for t in sound if t.record.managed and _reach(t.record) > place), key=cost, default=None)
        if not witness or min(place + 1, len(witness.curve)) > epochs_left(view):
            return None
        return Step(witness, place + 1 if place < len(witness.curve) else None, repeat=True)

    def error(self) -> LastingFault:
        check = self._failed_checks[-1]
        return LastingFault(
            f"The search has stopped: {count(len(self.suspects), 'run')} failed, and so did trial {check.trial}, "
            "which worked before. So the cause is not the parameters, but something like a full disk, a lost mount "
            "or a dead GPU. Those runs cost no budget. Mend the cause and run again, and they are tried again. "
            f"Trial {check.trial}:\n\n{check.error}"
        )

    @property
    def refunds(self) -> dict[Run, int]:
        """The runs that the fault has cut off, with the epochs that they took."""
        return {s.run: s.epochs for s in self.suspects} | {run: len(run.curve) for run in self._failed_checks}


def rescue(view: StudyView, resources: Resources) -> Step | None:
    """Where kills have left no result, and too few epochs for one: the best of the trials that have come furthest.

    The epochs that they wasted are why the budget falls short, so this run may pass it.
    """
    rows = view.rows
    if view.running or resources.seconds <= 0 or (rows["state"] == State.FINISHED).any():
        return None
    cut_offs = np.array([sum(run.interruptions for run in trial.runs) for trial in view.trials])
    idle = (rows["state"] == State.STOPPED) | (rows["state"] == State.INTERRUPTED)
    hopeful = np.flatnonzero(idle & rows["inside"] & (rows["level"] >= 0) & (cut_offs < MAX_RESCUES))
    # Past the budget a failure ends it, or an objective that always fails late would be given every trial in turn.
    has_failed_late = ((rows["state"] == State.FAILED) & (rows["bound_for"] == view.rungs.top)).any()
    if not len(hopeful) or not cut_offs.any() or (has_failed_late and epochs_left(view) < 0):
        return None
    rung = rows["level"][hopeful].max()
    return Step(view.trials[view.order(hopeful[rows["level"][hopeful] == rung], rung)[0]], rung=view.rungs.top)


def _reach(run: Run) -> float:
    """The epochs that it has come through. One that has finished has also run the code after its last."""
    return math.inf if run.state == State.FINISHED else len(run.curve)
