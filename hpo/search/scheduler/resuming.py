"""What an earlier call left to do: runs that reached no rung."""

import math

import numpy as np

from hpo.search.model.evidence import initial_count
from hpo.search.scheduler.bracket import Bracket, Step
from hpo.storage.records import Reason, State

MAX_CUT_OFF = 4  # times, before a trial is suspected of taking its process with it


def leftover(bracket: Bracket, may_start: bool) -> Step | None:
    return _retry(bracket) or _catch_up(bracket, may_start)


def _retry(bracket: Bracket) -> Step | None:
    """A trial that was cut off before any rung. One that keeps taking its process with it goes last."""
    view, rows = bracket.view, bracket.rows
    owed = [view.trials[n] for n in sorted(view.interrupted) if bracket.idle[n] and rows["level"][n] < 0]
    fresh = [trial for trial in owed if sum(run.interruptions for run in trial.runs) < MAX_CUT_OFF]
    if not owed or (not fresh and len(view.trials) < (view.settings.trials or math.inf)):
        return None
    return bracket.step((fresh or owed)[0].number, bracket.first_rung, Reason.RETRY)


def _catch_up(bracket: Bracket, may_start: bool) -> Step | None:
    """A trial that was stopped below what is now the first rung, as on a tie. New trials replace the later ones."""
    behind = np.flatnonzero(bracket.idle & (bracket.rows["level"] < 0) & (bracket.rows["state"] != State.INTERRUPTED))
    behind = behind[np.cumsum(bracket.rows["current"])[behind] <= initial_count(bracket.view)] if may_start else behind
    if not len(behind):
        return None
    step = bracket.step(behind[0], bracket.first_rung, Reason.TIE)
    return step if bracket.price(step) < 0.5 or not bracket.rungs.top else None
