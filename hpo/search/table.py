"""The trials as arrays, one row each, brought up to date only where they have changed.

`merit` [trial, rung, metric] is signed so that higher is better, and is NaN where there is no score.
"""

import numpy as np

from hpo.goal import Goal
from hpo.history import History
from hpo.search import pareto
from hpo.search.ladder import Ladder
from hpo.trial import Trial


class Table:
    def __init__(self, history: History, goal: Goal, ladder: Ladder) -> None:
        self.history, self.goal, self.ladder, self.space = history, goal, ladder, history.space
        limits = {limit.metric: limit.sign for limit in goal.limits}
        self.signs = np.array([(limits | goal.signs)[name] for name in goal.needed])
        self._layout = np.dtype(
            [
                ("point", float, (len(self.space.axes),)),
                ("merit", float, (ladder.top + 1, len(goal.needed))),
                ("level", int),  # the highest rung with a score: the top only if finished, and -1 for none
                ("bound_for", int),  # the rung that a running or failed run was heading to; else its level
                ("state", "U11"),
                ("placed", bool),  # it has a point, if perhaps beyond the bounds
                ("inside", bool),  # it is a configuration of the present space
                ("current", bool),  # it has run since the objective was last edited
                ("diverged", bool),
                ("repeated", bool),
                ("opening", float),  # seconds to its first score, or 0
                ("pace", float),  # seconds for each later one, or 0
            ],
            align=True,
        )
        self._rows = np.zeros(0, self._layout)
        self._seen = self._known = 0

    def rows(self) -> np.ndarray:
        trials, changes = self.history.trials, self.history.changes
        if len(trials) > len(self._rows):
            self._rows = np.concatenate([self._rows, np.zeros(len(trials), self._layout)])
        for number in sorted(set(changes[self._seen :])):
            if number >= self._known:
                self._place(self._rows[number], trials[number])
            self._fill(self._rows[number], trials[number])
        self._seen, self._known = len(changes), len(trials)
        return self._rows[: len(trials)]

    def _place(self, row: np.void, trial: Trial) -> None:
        point = self.space.encode(trial.params)
        row["placed"], row["inside"] = point is not None, not self.space.complaint(trial.params)
        row["point"] = np.nan if point is None else point

    def _fill(self, row: np.void, trial: Trial) -> None:
        ladder, latest, record = self.ladder, trial.run, trial.record
        length = record.epochs or ladder.typical
        reports = record.reports[:-1] if record.reports and self.goal.diverged(record.metrics) else record.reports
        rungs = [ladder.epoch(k, length) for k in range(ladder.top)]
        if latest.state == "finished":  # a run that ended early keeps its last score from there on
            reached = [reports[min(epoch, len(reports)) - 1] for epoch in rungs] + reports[-1:]
        else:
            reached = [reports[epoch - 1] for epoch in rungs if epoch <= len(reports)]
        row["merit"] = np.nan
        for k, metrics in enumerate(reached):
            row["merit"][k] = self.signs * [metrics.get(name, np.nan) for name in self.goal.needed]
        row["level"] = row["bound_for"] = len(reached) - 1
        if latest.state == "failed":
            row["bound_for"] = len(reached)
        elif latest.state == "running":
            row["bound_for"] = sum(epoch <= latest.until for epoch in rungs) - 1 if latest.until else ladder.top
        row["state"], row["current"] = latest.state, latest.edition == self.history.edition
        row["diverged"], row["repeated"] = len(reports) < len(record.reports), bool(trial.repeats)
        row["opening"], row["pace"] = record.setup, (record.seconds - record.setup) / max(len(record.curve) - 1, 1)

    def shortfall(self, merit: np.ndarray, rung: int | np.ndarray = -1) -> np.ndarray:
        """For rows of metrics at `rung`: how far they are set to miss the limits, in all. 0 if they keep to them."""
        total = np.zeros(len(merit))
        for limit in self.goal.limits:
            i = self.goal.needed.index(limit.metric)
            missed = limit.sign * (limit.bound - self.signs[i] * merit[:, i] * self._growth(i)[rung])
            total += np.maximum(missed, 0) / (abs(limit.bound) or 1)
        return total

    def _growth(self, metric: int) -> np.ndarray:
        """The factor by which a metric, such as the time spent, has changed from each rung to a run's end."""
        merits = self.rows()["merit"][:, :, metric]
        with np.errstate(all="ignore"):
            ratios = (merits[:, 1:] / merits[:, :-1]).T
        steps = [np.median(seen) if len(seen := r[(r > 1e-3) & (r < 1e3)]) else 1 for r in ratios]
        return np.cumprod([1, *reversed(steps)])[::-1]

    def order(self, numbers: np.ndarray, rung: int) -> np.ndarray:
        """These trials from best to worst at `rung`: by the limits, then by Pareto front, then by score."""
        merit = np.nan_to_num(self.rows()["merit"][numbers, rung], nan=-1e300)
        keys = [-merit[:, 0]]
        if len(self.goal.signs) > 1:
            keys.append(pareto.depth(merit[:, : len(self.goal.signs)]))
        return numbers[np.lexsort([*keys, self.shortfall(merit, rung)])]

    def finalists(self) -> np.ndarray:
        """The trials that may be recommended. After an edit: those that have run since, if any have."""
        rows = self.rows()
        fit = (rows["state"] == "finished") & rows["inside"] & (self.shortfall(rows["merit"][:, -1]) == 0)
        return np.flatnonzero(fit & rows["current"] if (fit & rows["current"]).any() else fit)
