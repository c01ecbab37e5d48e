"""What to train next, and what to recommend. It reads a study's history, and changes nothing."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from hpo.goal import Goal
from hpo.history import History
from hpo.search import baselines, pareto, schedule
from hpo.search.bayes import bayes, initial_count
from hpo.search.budget import Budget, Outlook
from hpo.search.classic import classic
from hpo.search.evidence import informative
from hpo.search.ladder import RATIO, Ladder
from hpo.search.risk import Risk
from hpo.search.standing import Standing, Step
from hpo.search.table import Table
from hpo.settings import Settings
from hpo.trial import Run, Trial

if TYPE_CHECKING:
    from hpo.search.promise import Promise

__all__ = ["Outlook", "Search", "Step"]

STRATEGIES = {
    "bayes": bayes,
    "classic": classic,
    "random": baselines.random,
    "sobol": baselines.sobol,
    "grid": baselines.grid,
}


class Search:
    def __init__(self, history: History, goal: Goal, settings: Settings) -> None:
        self._history, self._settings = history, settings
        self.table = Table(history, goal, Ladder(settings, history.space))
        self.early_end: str | None = None  # why no more trials start, if the budget is not the reason

    def next_step(self, outlook: Outlook) -> Step | None:
        settings, table = self._settings, self.table
        now = Standing(table, settings, outlook)
        step = schedule.next_step(now, self._may_start())
        if not step or step.trial:
            return step
        # Seeding by the trial's number makes a resumed search equal an unbroken one.
        rng = np.random.default_rng([settings.seed, len(self._history.trials)])
        if self._little_to_gain():
            self.early_end = f"No more trials start: they would gain less than min_gain ({settings.min_gain:g})."
        elif not (proposal := STRATEGIES[settings.strategy](table, settings, rng)):
            self.early_end = f"The space is used up: all {len(self._history.trials)} configurations have been tried."
        else:
            length = settings.length(proposal.params)
            until = table.ladder.until(step.rung, length)
            if (until or length or 0) <= now.budget.epochs:
                return replace(step, until=until, params=proposal.params, origin=proposal.origin, fits=proposal.fits)
        return schedule.next_step(now, may_start=False)

    def verdict(self, run: Run, outlook: Outlook) -> Step | None:
        return schedule.verdict(Standing(self.table, self._settings, outlook, run), self._may_start())

    def _may_start(self) -> bool:
        history = self._history
        # A trial that never got to run, and that new bounds rule out, uses none of the budget.
        void = sum(not history.trials[n].curve and not self.table.rows()["inside"][n] for n in history.interrupted)
        return not self.early_end and len(history.trials) - void < (self._settings.trials or math.inf)

    def _little_to_gain(self) -> bool:
        """Early on, the model is too sure of itself to be asked."""
        enough = 2 * max(initial_count(self.table, self._settings), len(self.table.space.axes))
        if not self._settings.min_gain or len(self._history.trials) < enough or not (promise := self.promise()):
            return False
        from hpo.search.recommend import remaining_gain

        return bool(len(promise.leaders)) and remaining_gain(promise, promise.leaders[:1]) < self._settings.min_gain

    def promise(self, first: int | None = None) -> "Promise | None":
        """The model, as it stands or after the `first` so many trials. None until results differ."""
        if not self.table.space.axes or not informative(self.table.rows()[:first]):
            return None
        from hpo.search.promise import Promise

        return Promise(self.table, first)

    def recommend(self, with_model: bool = True) -> dict[str, Any] | None:
        """Strategies other than bayes recommend the best score seen, and so does bayes without its model."""
        table, risk = self.table, Risk(self.table)
        if not len(finalists := table.finalists()):
            return None
        ranked = risk.safest_first(finalists, table.ladder.top) if table.ladder.top else table.order(finalists, -1)
        found: dict[str, Any] = {
            "trial": int(ranked[0]),
            "prediction": None,
            "interval": None,
            "gain": None,
            "advice": [],
        }
        if with_model and self._settings.strategy == "bayes" and table.space.axes and informative(table.rows()):
            from hpo.search.recommend import modelled

            found = modelled(table, ranked)
        found["diverged"] = [run.id for run in self._history.trials[found["trial"]].repeats if risk.diverged(run)]
        if found["diverged"]:
            found["advice"].append("It diverged on another seed, and no safer trial finished. Search on.")
        if not table.rows()["current"][found["trial"]]:
            found["advice"].append("This score predates an edit to the objective. Raise the budget to run it again.")
        return found

    def pareto_front(self) -> list[Trial]:
        table, finalists = self.table, self.table.finalists()
        front = finalists[pareto.undominated(table.rows()["merit"][finalists, -1, : len(table.goal.signs)])]
        return [self._history.trials[number] for number in table.order(front, -1)]

    def epochs_ahead(self) -> float:
        """Roughly how many epochs are still to come, for the progress bar."""
        settings, history, ladder = self._settings, self._history, self.table.ladder
        by_epochs = (settings.total_epochs or math.inf) - history.spent
        if not settings.trials:
            return by_epochs
        length = ladder.typical if settings.epochs else Budget(self.table, settings, Outlook()).undeclared_length()
        running = sum(max((run.until or length) - len(run.curve), 0) for run in history.running.values())
        # A third of the trials at each rung go on to the next, and some of them must start again.
        each = length * float(np.diff([0, *ladder.fractions]) @ (1.1 / RATIO) ** np.arange(ladder.top + 1))
        unstarted = settings.trials - len(history.trials)
        planned = settings.trials * each - history.spent if ladder.top else 0
        return min(by_epochs, max(unstarted * each + running, planned))
