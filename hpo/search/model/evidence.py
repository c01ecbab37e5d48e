"""What the scores say before any model is fitted. Nothing here loads torch."""

import math

import numpy as np

from hpo.search.model import collapse
from hpo.search.view import StudyView
from hpo.storage.records import Run, State, Trial

INITIAL = 16  # trials at most, where each can be stopped early
WARM_INITIAL = 0.5  # of the initial trials, with a warm start
FEW = 3  # trials for each parameter: with fewer, the model says more about its priors than about the problem
SMOOTH = 0.025  # the most of the warped scores' variance that a smooth problem leaves unexplained
RISE = 0.2, 0.9  # shares of the budget, between which the first rung rises to the top
TRIALS_PACE = 0.65  # of that rise, under a budget of trials
COPY = 3  # epochs, after which a repeat that still equals its trial is no coincidence


def initial_count(view: StudyView) -> int:
    """The trials that come before the model takes over: more where each can be stopped early, and fewer when warm."""
    settings, size, rungs = view.settings, len(view.space.axes), view.rungs
    count = min(max(size // 2, 5), 10)
    if rungs.top:
        fifth_of_epochs = view.epoch_budget / 5 / rungs.epoch(0, rungs.typical)
        count = int(max(min(INITIAL, 4 * size + 4, fifth_of_epochs, view.trial_budget / 4), 5))
    return settings.initial or (max(int(count * WARM_INITIAL), 5) if view.lessons else count)


def warm_count(view: StudyView) -> int:
    """How many of the initial trials are the best of a warm start."""
    return (initial_count(view) + 1) // 2 if view.lessons else 0


def is_past_initial(view: StudyView) -> bool:
    return view.count >= initial_count(view) and informative(view)


def too_few(view: StudyView) -> bool:
    return view.count < min(FEW * len(view.space.axes) + 4, 25)


def is_smooth(view: StudyView) -> bool:
    """Whether the latest fit explains nearly all of the scores by their parameters."""
    return view.fits.get(view.goal.metric, {}).get("nugget", math.inf) < SMOOTH


def solved_rungs(view: StudyView) -> int:
    """How many of the lowest rungs have nothing more to teach.

    On a smooth problem the early part of the budget finds what does well at a rung, and more would only polish a quick
    start. Where runs collapse late, only full ones show which ground is safe.
    """
    top = view.rungs.top
    if collapse.is_the_rule(view):
        return top
    if len(view.goal.signs) > 1 or not is_smooth(view):
        return 0
    start, end = RISE
    # A budget of trials says nothing of what each may cost, so there it rises more slowly, and never to full runs.
    progress = view.progress * (TRIALS_PACE if view.settings.trials_are_scarce else 1)
    return min(int((top + 1) * max(progress - start, 0) / (end - start)), max(top - view.settings.trials_are_scarce, 0))


def lowest_rung(view: StudyView) -> int:
    """Of the scores that steer the search. Those of a rung that was solved long ago would hold it to a quick start."""
    if collapse.is_the_rule(view):  # then the ends are missing where early scores are best
        return 0
    return min(max(solved_rungs(view) - 1, 0), view.rows["level"][~view.rows["final_only"]].max(initial=0))


def observations(rows: np.ndarray, lowest: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """The trial and rung of each score from the `lowest` rung up, and of each failure, at the rung that it missed."""
    rungs = np.arange(rows["utility"].shape[1])
    first = np.where(rows["final_only"], rungs[-1], lowest)
    scored = (rungs >= first[:, None]) & (rungs <= rows["level"][:, None])
    failed = (rows["state"] == State.FAILED)[:, None] & (rungs == rows["bound_for"][:, None])
    trials, at = np.nonzero((scored | failed) & rows["placed"][:, None])
    return trials, at


def informative(view: StudyView) -> bool:
    """Whether the trials differ at all in their results. Until they do, a GP has nothing to learn."""
    trials, rungs = observations(view.rows)
    utilities = np.nan_to_num(view.rows["utility"][trials, rungs], nan=-np.inf)
    return bool(view.space.axes) and len(trials) > 1 and bool((utilities != utilities[0]).any())


def is_copy(trial: Trial, repeat: Run) -> bool:
    return bool(repeat.curve) and repeat.curve == trial.curve[: len(repeat.curve)]


def ignores_seed(view: StudyView) -> bool:
    """Whether a run on another seed has been seen to give the very same scores."""
    repeated = [view.trials[number] for number in np.flatnonzero(view.rows["repeated"])]
    pairs = [(trial, repeat) for trial in repeated for repeat in trial.repeats if repeat.curve]
    long_enough = any(len(repeat.curve) >= min(COPY, len(trial.curve) - 1) for trial, repeat in pairs)
    return long_enough and all(is_copy(trial, repeat) for trial, repeat in pairs)
