"""The trials as arrays, one row each, brought up to date only where they have changed.

A utility is a metric signed so that higher is better. It is NaN where there is no score.
"""

import math
from dataclasses import replace
from types import MappingProxyType

import numpy as np

from hpo.problem.goal import Goal
from hpo.problem.settings import Settings
from hpo.search.rungs import Rungs, typical_length, warm_up
from hpo.search.view import StudyView
from hpo.search.warm import Lesson
from hpo.storage.history import History
from hpo.storage.records import Origin, State, Trial

LOOK_AHEAD = 0.25  # of what a run gained in its second half so far, for each factor of e that it has to go
WITNESSES = 5  # initial trials that must tie before the rungs are moved


class TrialTable:
    def __init__(self, history: History, goal: Goal, settings: Settings, typical: int | None = None) -> None:
        """`typical` is a run's length, where `epochs` was a function that this process lacks."""
        self._history, self._goal, self._settings, self._space = history, goal, settings, history.space
        self._witnessed: tuple[int, ...] = ()
        self._lessons: dict[str, Lesson] = {}
        self._lay_out(Rungs(settings, typical or typical_length(settings, self._space)))

    def _lay_out(self, rungs: Rungs) -> None:
        self._rungs = rungs
        self._columns = np.dtype(
            [
                ("point", float, (len(self._space.axes),)),
                ("utility", float, (rungs.top + 1, len(self._goal.needed))),  # by rung and metric
                ("projected", float, (rungs.top + 1,)),  # the first metric's, with some of its slope carried on
                ("peak", float),  # the first metric's best utility at any epoch
                ("length", int),  # of a full run
                ("epochs_run", int),  # by the latest run on its own seed
                ("level", int),  # the highest rung with a score: the top only if finished, and -1 for none
                ("bound_for", int),  # the rung that a running or failed run was heading to; else its level
                ("state", "U11"),
                ("placed", bool),  # it has a point, if perhaps beyond the bounds
                ("inside", bool),  # it is a configuration of the present space
                ("current", bool),  # it is neither old nor discarded
                ("given", bool),  # by the user, to be tried first
                ("final_only", bool),  # it was added with its last score alone
                ("repeated", bool),
                ("first_epoch_seconds", float),  # with its start-up, or 0
                ("epoch_seconds", float),  # for each later one, or 0
            ],
            align=True,
        )
        self._rows = np.zeros(0, self._columns)
        self._changes_seen = self._trials_seen = 0

    def view(self) -> StudyView:
        history = self._history
        self._update()
        if self._rungs.typical > 1 and self._skip_warm_up():
            self._update()
        # An array over bytes is read-only, and this copies many times faster than one column at a time.
        rows = np.frombuffer(self._rows[: len(history.trials)].tobytes(), self._columns)
        return StudyView(
            self._space,
            self._goal,
            self._budgeted(),
            self._rungs,
            rows,
            tuple(history.trials),
            tuple(history.runs),
            tuple(run for run in history.running.values() if history.trials[run.trial].counts),
            frozenset(history.interrupted),
            tuple(history.calls),
            history.spent,
            MappingProxyType(history.fits),
            MappingProxyType(history.tried),
            history.spent_earlier,
            history.verified,
            tuple(history.steering.queue),
            history.steering.baseline_params,
            history.steering.baseline,
            self._read_lessons(),
        )

    def _budgeted(self) -> Settings:
        """With budgets that also cover what is not charged to them."""
        settings, (trials, epochs) = self._settings, self._history.uncharged
        if not trials:
            return settings
        most, total = settings.trials, settings.total_epochs
        return replace(settings, trials=most and most + trials, total_epochs=total and total + epochs)

    def _read_lessons(self) -> tuple[Lesson, ...]:
        """Each is read once, so that its model is fitted once."""
        for source, event in self._history.steering.lessons.items():
            if source not in self._lessons or self._lessons[source].event is not event:
                self._lessons[source] = Lesson(event)
        lessons = (self._lessons[source] for source in self._history.steering.lessons)
        return tuple(lesson for lesson in lessons if lesson.bears_on(self._space))

    def _skip_warm_up(self) -> bool:
        """Scores that tie can stop nothing, so the first rung moves to where runs begin to differ. True if it does."""
        rows = self._rows[: self._trials_seen]
        early, later = np.split(np.flatnonzero(rows["current"] & ~rows["final_only"]), [2 * WITNESSES])
        finished = later[rows["level"][later] == self._rungs.top][:2]
        witnesses = [self._history.trials[number] for number in (*early, *finished)]
        scored = [trial for trial in witnesses if trial.curve and not trial.diverged]
        witnessed, rungs = tuple(len(trial.curve) for trial in scored), self._rungs
        if witnessed == self._witnessed or len(scored) < WITNESSES or not isinstance(self._settings.epochs, int):
            return False
        self._witnessed = witnessed
        epochs = warm_up(
            [
                self._goal.sign * np.array([each[self._goal.metric] for each in trial.record.reports])
                for trial in scored
            ],
            rungs.typical,
        )
        if moves := epochs != rungs.warm_up and len(self._goal.needed) == 1:
            self._lay_out(Rungs(self._settings, rungs.typical, epochs))
        return moves

    def _update(self) -> None:
        trials, changes = self._history.trials, self._history.changes
        if len(trials) > len(self._rows):
            self._rows = np.concatenate([self._rows, np.zeros(len(trials), self._columns)])
        for number in sorted(set(changes[self._changes_seen :])):
            row, trial = self._rows[number], trials[number]
            if number >= self._trials_seen or row["current"] != trial.counts:
                self._place(row, trial)
            if trial.counts:
                self._fill(row, trial)
        self._changes_seen, self._trials_seen = len(changes), len(trials)

    def _place(self, row: np.void, trial: Trial) -> None:
        point = self._space.encode(trial.params | trial.unused)
        row["current"], row["placed"] = trial.counts, trial.counts and point is not None
        space, constraints = self._space, self._settings.constraints
        row["inside"] = trial.counts and not (space.violation(trial.params) or constraints.broken(trial.params, space))
        row["point"] = np.nan if point is None else point
        row["given"] = trial.counts and trial.origin in (Origin.ENQUEUED, Origin.BASELINE)
        row["length"], row["state"] = trial.run.epochs or self._rungs.typical, ""
        row["utility"] = row["projected"] = row["peak"] = np.nan
        row["level"] = row["bound_for"] = -1
        row["repeated"] = row["final_only"] = row["first_epoch_seconds"] = row["epoch_seconds"] = 0

    def _fill(self, row: np.void, trial: Trial) -> None:
        goal, rungs, latest, record = self._goal, self._rungs, trial.run, trial.record
        diverged = bool(record.reports and goal.diverged(record.metrics))
        reports = record.reports[:-1] if diverged else record.reports
        epochs = [rungs.epoch(rung, record.epochs or rungs.typical) for rung in range(rungs.top)]
        if latest.state == State.FINISHED:  # a run that ended early keeps its last score from there on
            reached = [reports[min(epoch, len(reports)) - 1] for epoch in epochs] + reports[-1:]
        else:
            reached = [reports[epoch - 1] for epoch in epochs if epoch <= len(reports)]
        row["utility"] = np.nan
        for rung, metrics in enumerate(reached):
            row["utility"][rung] = goal.needed_signs * [metrics.get(name, np.nan) for name in goal.needed]
        row["projected"] = row["utility"][:, 0]
        for rung, epoch in enumerate(epochs[: len(reached)]):
            halfway = reports[min(math.ceil(epoch / 2), len(reports)) - 1][goal.metric]
            gained = row["utility"][rung, 0] - goal.sign * halfway
            row["projected"][rung] -= LOOK_AHEAD * rungs.times[rung] * gained
        is_added = trial.origin == Origin.ADDED and latest is trial.runs[0]
        row["final_only"] = is_added and latest.state == State.FINISHED and len(reports) == 1 and rungs.top
        if row["final_only"]:
            row["utility"][:-1] = row["projected"][:-1] = np.nan
        row["level"] = row["bound_for"] = len(reached) - 1
        # A run that raised Stop short of its rung gave itself up, and would again. It is avoided as a failure is.
        is_short = not record.reports or (latest.managed and len(latest.curve) < (latest.until or math.inf))
        state = State.FAILED if latest.state == State.STOPPED and is_short else latest.state
        if state == State.FAILED:
            row["bound_for"] = len(reached)
        elif latest.state == State.RUNNING:
            row["bound_for"] = sum(epoch <= latest.until for epoch in epochs) - 1 if latest.until else rungs.top
        row["state"] = state
        row["repeated"], row["epochs_run"] = bool(trial.repeats), len(latest.curve)
        curve = [score for score in record.curve[: len(reports)] if score == score]  # a resumed run may have gaps
        row["peak"] = (max(curve) if goal.sign > 0 else -min(curve)) if curve else np.nan
        row["first_epoch_seconds"] = record.first_epoch_seconds
        row["epoch_seconds"] = (record.seconds - record.first_epoch_seconds) / max(len(record.curve) - 1, 1)
