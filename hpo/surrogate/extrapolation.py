"""Carries a score at a rung to the end of its run, as the runs that went on from that rung have changed.

Put a score s between a floor and a ceiling, as the odds (s - floor) / (ceiling - s). Training on multiplies them by
a factor that all runs share. So a slow run is a fast one shifted in log time, the gap to the ceiling shrinks as
a power law, and a run at the floor stays there. Where the runs that went on kept their gaps instead, each gains as
they did. The two are mixed in the proportion that fits those runs best.
"""

import numpy as np

FLOOR = 0.1  # the quantile of the first rung's scores that stands for having learned nothing
PILE = 0.1  # of the first rung's range
LEAST_HEADROOM = 0.003  # of the distance from the floor to the best score


def quantile(values: np.ndarray, share: float) -> float:
    """np.quantile's lower method, in a tenth of its time at our sizes. Every decision takes several."""
    place = int(share * (len(values) - 1))
    return np.partition(values, place)[place]


def floor_of(scores: np.ndarray) -> float:
    """`scores` are [trial, rung], with higher better, and NaN where there is none."""
    first = scores[np.isfinite(scores[:, 0]), 0]
    return quantile(first, FLOOR) if len(first) else 0.0


def extrapolated(scores: np.ndarray) -> np.ndarray:
    """`scores`, with each trial's latest one carried to every later rung."""
    if not (began := np.isfinite(scores[:, 0])).all():
        filled = scores.copy()
        filled[began] = extrapolated(scores[began])
        return filled
    floor, filled = floor_of(scores), scores.copy()
    span = _span(scores, floor)
    parallel = _parallel_share(scores, floor, span)
    for rung in range(1, scores.shape[1]):
        by_odds, in_parallel = _carried(filled[:, rung - 1], scores[:, rung], floor, span)
        filled[:, rung] = np.where(
            np.isnan(scores[:, rung]), by_odds + parallel * (in_parallel - by_odds), scores[:, rung]
        )
    return filled


def _carried(before: np.ndarray, after: np.ndarray, floor: float, span: float) -> tuple[np.ndarray, np.ndarray]:
    """Each score of `before` one rung on: with its odds multiplied, and with the usual gain added.

    No run is expected to get worse, so one that does falls below those that waited.
    """
    if not (went_on := np.isfinite(after)).any():
        return before, before
    places = np.clip((before - floor) / span, 0, 1)
    factor = max(np.median(_odds((after[went_on] - floor) / span) / _odds(places[went_on])), 1)
    by_odds = before + span * (places * factor / (1 + places * (factor - 1)) - places)
    return by_odds, before + max(np.median((after - before)[went_on]), 0)


def _parallel_share(scores: np.ndarray, floor: float, span: float) -> float:
    """By least squares on the runs that went on, apart from any below the floor, which may be wild."""
    first = scores[np.isfinite(scores[:, 0]), 0]
    if len(first) and quantile(first, 2.5 * FLOOR) - floor < PILE * (first.max() - floor):
        return 0.0  # runs pile up at the floor, so it is a real one, such as chance
    covariance = variance = 0.0
    for before, after in zip(scores.T[:-1], scores.T[1:], strict=True):
        if (used := (before >= floor) & (after >= floor)).sum() > 2:
            by_odds, in_parallel = _carried(before[used], after[used], floor, span)
            apart, missed = (in_parallel - by_odds) / span, (after[used] - by_odds) / span
            apart -= apart.mean()
            covariance, variance = covariance + apart @ missed, variance + apart @ apart
    return float(np.clip(covariance / variance, 0, 1)) if variance else 0.0


def leading_curve(scores: np.ndarray) -> np.ndarray:
    """The scores of the best trial at the highest rung that any has reached."""
    scores = scores[np.isfinite(scores[:, 0])]
    if not (reached := int(np.isfinite(scores).any(axis=0).sum())):
        return np.zeros(1)
    return scores[np.nanargmax(scores[:, reached - 1]), :reached]


def _span(scores: np.ndarray, floor: float) -> float:
    """From the floor to the ceiling. A curve that gained so much on its last rung has about as much still to gain."""
    leader = leading_curve(scores)
    if len(leader) < 2 or not (height := np.nanmax(scores) - floor):
        return 1.0
    return height + np.clip(leader[-1] - leader[-2], LEAST_HEADROOM * height, height)


def _odds(places: np.ndarray) -> np.ndarray:
    places = np.maximum(places, 1e-3)
    return places / (1 - places)
