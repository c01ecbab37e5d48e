"""Full runs that the user has asked for: the baseline's before the search, and those of `confirm` after it.

The finalists run on fresh seeds, and one is chosen. With a baseline, the two then run on more, which chose nothing.
"""

import math
from dataclasses import replace

import numpy as np

from hpo.search.model import fresh
from hpo.search.scheduler.bracket import Bracket, Step
from hpo.search.scheduler.budget import ALL, SLACK, Resources, timings
from hpo.search.view import StudyView
from hpo.storage.records import Reason, State, Trial

SHARE = 0.6  # of the budget: fewer finalists are confirmed, rather than take more


def baseline_step(bracket: Bracket) -> Step | None:
    """To its end, whatever its early scores, and even if it lies outside the space."""
    if (number := bracket.view.baseline) is None:
        return None
    if bracket.rows["state"][number] not in (State.STOPPED, State.INTERRUPTED) and not bracket.live[number]:
        return None
    return bracket.step(number, bracket.rungs.top, Reason.BASELINE)


def planned_runs(view: StudyView, finalists: int) -> int:
    has_baseline = view.baseline_params is not None
    choosing = finalists if finalists > 1 or not has_baseline else 0
    return (view.settings.confirm or 0) * (choosing + 2 * has_baseline)


def _run_cost(view: StudyView) -> tuple[int, float]:
    """The epochs and seconds of the longest of the finalists, or until there are any, of a typical run."""
    numbers = np.array([trial.number for trial in fresh.finalists(view)] or [-1])
    epochs = max(len(view.trials[number].curve) for number in numbers) if numbers[0] >= 0 else view.rungs.typical
    pace, start_up = (seconds[numbers] for seconds in timings(view))
    return epochs, SLACK * float((epochs * pace + start_up).max())


def _finalist_count(view: StudyView, resources: Resources) -> int:
    epochs, seconds = _run_cost(view)
    runs = SHARE * min(view.epoch_budget / epochs, resources.timeout / (seconds or 1e-9))
    return max([1, *(count for count in range(2, fresh.FINALISTS + 1) if planned_runs(view, count) <= runs)])


def for_the_search(view: StudyView, resources: Resources) -> tuple[StudyView, Resources]:
    """With the budget less what `confirm` has yet to take, and with the share of the timeout that has passed."""
    if view.settings.confirm:
        trials = [*fresh.finalists(view), *([] if view.baseline is None else [view.trials[view.baseline]])]
        done = {run for trial in trials for run in fresh.runs(trial, Reason.CONFIRM, Reason.COMPARE)}
        owed = max(planned_runs(view, _finalist_count(view, resources)) - len(done), 0)
        epochs, seconds = (owed * cost for cost in _run_cost(view))
        if total := view.settings.total_epochs:
            kept = min(epochs, view.epoch_budget - view.rungs.typical * (1 + (view.baseline_params is not None)))
            view = replace(view, settings=replace(view.settings, total_epochs=total - max(int(kept), 0)))
        seconds = min(seconds, SHARE * resources.timeout)
        # Seconds that these runs leave over must not bring a new finalist, whom there is no time to confirm.
        has_begun = resources.timeout < math.inf and any(run.stints[0].start > view.calls[-1].time for run in done)
        left = 0 if has_begun else resources.seconds - seconds
        resources = replace(resources, seconds=left, timeout=resources.timeout - seconds)
    if resources.timeout < math.inf:
        view = replace(view, clock=1 - resources.seconds / resources.timeout)
    return view, resources


def confirming_step(view: StudyView, resources: Resources) -> Step | None:
    """Once the search itself has nothing more to do."""
    if not view.settings.confirm or any(not run.repeat for run in view.running) or not (leader := fresh.chosen(view)):
        return None
    bracket, leaders = Bracket(view, resources), fresh.finalists(view)[: _finalist_count(view, resources)]
    baseline = None if view.baseline is None else view.trials[view.baseline]
    is_comparable = baseline is not None and baseline.state == State.FINISHED
    is_choice = len(leaders) > 1 or not is_comparable or leader is baseline
    if is_choice and (step := _next_run(bracket, leaders, Reason.CONFIRM)):
        return step
    if any(run.purpose == Reason.CONFIRM for run in view.running) or not baseline or not is_comparable:
        return None
    return None if leader is baseline else _next_run(bracket, [leader, baseline], Reason.COMPARE)


def _next_run(bracket: Bracket, trials: list[Trial], purpose: Reason) -> Step | None:
    """They take turns, so that a budget which ends too soon has treated them alike."""
    # An asker tells its results by trial, so it can't have two runs of one under way.
    asked = {run.trial for run in bracket.view.running if not run.managed}
    trial = min((t for t in trials if t.number not in asked), key=lambda t: len(fresh.runs(t, purpose)), default=None)
    if not trial or len(fresh.runs(trial, purpose)) >= (bracket.view.settings.confirm or 0):
        return None
    step = Step(trial, repeat=True, rung=bracket.rungs.top, reason=purpose)
    return step if bracket.price(step) <= ALL * SLACK and bracket.has_epochs_for(step) else None
