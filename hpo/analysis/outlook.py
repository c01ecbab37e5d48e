"""Whether to go on. The verdict rests on the model's figure and on the line that the progress plot draws."""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from hpo.analysis.findings import Findings
from hpo.analysis.progress import LATE, Records, front_growth, progress
from hpo.search.model.evidence import initial_count, too_few

NEGLIGIBLE, STEEP = 0.02, 0.1  # shares of the way from an ordinary trial to the best, or of a front's volume


class Prospect(Enum):
    USED_UP = auto()  # every configuration has been tried
    TOO_FEW = auto()
    UNKNOWN = auto()  # the strategy makes no estimate
    GAINING = auto()
    STALLED = auto()  # the model expects a gain, but the line has been flat for half of the search
    CLIMBING = auto()  # the model expects none, but new trials are still raising the line steeply
    SETTLED = auto()
    FRONT_GROWING = auto()
    FRONT_FILLING = auto()  # trials still join it, but add next to no volume
    FRONT_SETTLED = auto()


@dataclass(frozen=True)
class Outlook:
    prospect: Prospect
    records: Records  # of the score, or with several metrics of the front


def outlook(found: Findings) -> Outlook:
    """For a study that has a best trial."""
    course, several = progress(found), len(found.goal.signs) > 1
    records = front_growth(found, course) if several else course.best
    if not np.isinf([p.size for p in found.space.values()]).any() and not any(found.view.listed(len(found.trials) + 2)):
        return Outlook(Prospect.USED_UP, records)
    if too_few(found.view) or not len(records.trials):
        return Outlook(Prospect.TOO_FEW, records)
    return Outlook(_of_front(records) if several else _of_score(found, records), records)


def _of_front(growth: Records) -> Prospect:
    if not growth.late().any():
        return Prospect.FRONT_SETTLED
    return Prospect.FRONT_GROWING if growth.rise() > NEGLIGIBLE * growth.values[-1] else Prospect.FRONT_FILLING


def _of_score(found: Findings, records: Records) -> Prospect:
    if not found.best or found.best.gain is None:
        return Prospect.UNKNOWN
    scores = found.scores[np.isfinite(found.scores) & found.rows["current"]]
    way = abs(found.best.score - np.median(scores[: initial_count(found.view)]))
    if found.best.gain > NEGLIGIBLE * way:
        return Prospect.GAINING if records.rise(0.5) > NEGLIGIBLE * way else Prospect.STALLED
    # Finishing an early leader raises the line at the very end too, but promises nothing of more trials.
    is_new = records.trials[-1] >= (1 - LATE) * len(found.trials)
    return Prospect.CLIMBING if is_new and records.rise() > STEEP * way else Prospect.SETTLED
