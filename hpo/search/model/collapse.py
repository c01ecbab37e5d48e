"""Which runs have collapsed or failed, read from their scores alone."""

import numpy as np
from numpy.typing import ArrayLike

from hpo.search.view import StudyView, per_view
from hpo.storage.records import Run, State, Trial
from hpo.surrogate.extrapolation import floor_of

FALL = 0.7  # a collapse goes this share of the way down to the floor
STUMBLE = 0.3  # or this share, right beside a leading trial
LEADING = 0.9  # of the way up to the best. Lower down, a slow start is as steep a slope as a cliff.
NEIGHBOURHOOD = 0.13  # in the unit cube: a factor of 5 in a range of five decades
MOSTLY = 0.5  # once this share of the finished runs has collapsed, late collapse is the rule


@per_view
def collapsed(view: StudyView) -> np.ndarray:
    """Which trials have fallen towards the floor, from their own best score or from a close neighbour's.

    The best learning rates often lie beside a cliff, past which a run is a coin toss. A lost toss need not be NaN:
    accuracy may simply stay at chance.
    """
    rows, scores = view.rows, view.rows["utility"][:, :, 0]
    if not view.rungs.top or not np.isfinite(scores[:, 0]).any():
        return np.zeros(len(rows), bool)
    floor, first = floor_of(scores), scores[:, 0]
    good = floor + FALL * (np.nanmax(first) - floor)
    latest = scores[np.arange(len(rows)), rows["level"]]
    fallen = (rows["peak"] >= good) & _fell(rows["peak"], latest, floor)
    leaders = np.flatnonzero((first >= floor + LEADING * (np.nanmax(first) - floor)) & rows["placed"])[-200:]
    poor = np.flatnonzero(_fell(np.nanmax(first), latest, floor, STUMBLE) & rows["placed"])
    points = rows["point"]
    # The closer a leading neighbour is, the less of a fall it takes to be too steep for a slope.
    apart = distances(points[poor], points[leaders]) / NEIGHBOURHOOD
    steep = (apart < 1) & _fell(first[leaders], latest[poor, None], floor, np.maximum(FALL * apart, STUMBLE))
    fallen[poor] |= steep.any(axis=1)
    poor = poor[fallen[poor] | _fell(np.nanmax(first), latest[poor], floor)]
    # Past the edge of a cliff, runs have only each other for neighbours.
    while fallen[poor].any() and len(rest := poor[~fallen[poor]]):
        if not (beyond := is_near(points[rest], points[poor[fallen[poor]]])).any():
            break
        fallen[rest[beyond]] = True
    return fallen


def distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    a, b = np.nan_to_num(a, nan=-1), np.nan_to_num(b, nan=-1)
    return np.sqrt(np.maximum((a**2).sum(axis=1)[:, None] + (b**2).sum(axis=1) - 2 * a @ b.T, 0))


def is_near(points: np.ndarray, others: np.ndarray, radius: float = NEIGHBOURHOOD) -> np.ndarray:
    return np.asarray((distances(points, others) < radius).any(axis=1))


@per_view
def is_the_rule(view: StudyView) -> bool:
    """Whether runs that pass every rung mostly collapse or fail before their end, which no short run can show."""
    rows = view.rows
    failed = rows["state"] == State.FAILED
    ended = (rows["bound_for"] == view.rungs.top) & (failed | (rows["state"] == State.FINISHED))
    return bool(view.rungs.top and ended.any() and (collapsed(view) | failed)[ended].mean() >= MOSTLY)


def lost_repeats(view: StudyView, trial: Trial) -> list[Run]:
    """Those that failed, or fell towards the floor from where the trial was at the same epoch."""
    floor, sign = floor_of(view.rows["utility"][:, :, 0]), view.goal.sign

    def fell(repeat: Run) -> bool:
        epoch = min(len(repeat.curve), len(trial.curve)) - 1
        return epoch >= 0 and bool(_fell(sign * trial.curve[epoch], sign * repeat.curve[epoch], floor))

    return [repeat for repeat in trial.repeats if repeat.state == State.FAILED or fell(repeat)]


@per_view
def lost_on_a_seed(view: StudyView) -> np.ndarray:
    """The trials that have collapsed, and those with a lost repeat."""
    lost = collapsed(view).copy()
    for number in np.flatnonzero(view.rows["repeated"]):
        lost[number] |= bool(lost_repeats(view, view.trials[number]))
    return lost


def raised(view: StudyView, run: Run) -> str | None:
    """The last line of a failed run's error, unless it only diverged."""
    if run.state != State.FAILED or view.goal.diverged(run.metrics) or not (run.error or "").strip():
        return None
    return str(run.error).strip().splitlines()[-1][:200]


def _fell(before: ArrayLike, after: ArrayLike, floor: float, share: ArrayLike = FALL) -> np.ndarray:
    drop, height = np.subtract(before, after), np.subtract(before, floor)
    # The last test keeps noise among scores that are all alike from counting.
    return (height > 0) & (drop > share * height) & (drop > 0.25 * np.maximum(np.abs(before), abs(floor)))
