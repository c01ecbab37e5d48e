"""What sets a trial apart, beside its state. Tables, plots and sentences all take it from here."""

from enum import StrEnum

import numpy as np

from hpo.search.model.collapse import collapsed
from hpo.search.view import StudyView


class Mark(StrEnum):
    """Each value is the word that people see."""

    FRONT = "on the front"
    OVER_LIMIT = "over a limit"
    COLLAPSED = "collapsed"
    OLD = "old"
    DISCARDED = "discarded"
    BASELINE = "baseline"
    OUTSIDE = "outside the space"


EXCLUDING = (Mark.OVER_LIMIT, Mark.OLD, Mark.DISCARDED, Mark.OUTSIDE)  # these keep a trial from being the best


def marks(view: StudyView) -> dict[Mark, np.ndarray]:
    """Which trials bear each mark."""
    goal, front = view.goal, np.zeros(len(view.trials), bool)
    if len(goal.signs) > 1:
        front[[trial.number for trial in view.pareto_front()]] = True
    over = [bool(goal.limits and t.metrics and not t.diverged and not goal.feasible(t.metrics)) for t in view.trials]
    return {
        Mark.FRONT: front,
        Mark.OVER_LIMIT: np.array(over, bool),
        Mark.COLLAPSED: collapsed(view),
        Mark.OLD: np.array([trial.old for trial in view.trials], bool),
        Mark.DISCARDED: np.array([trial.discarded for trial in view.trials], bool),
        Mark.BASELINE: np.arange(len(view.trials)) == view.baseline,
        Mark.OUTSIDE: view.rows["current"] & ~view.rows["inside"],
    }


def contenders(marked: dict[Mark, np.ndarray]) -> np.ndarray:
    """The trials whose scores can count as the best so far."""
    return ~np.any([marked[mark] for mark in EXCLUDING], axis=0)
