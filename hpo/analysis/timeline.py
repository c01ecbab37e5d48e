"""Who trained what, and when."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from hpo.analysis.progress import Clock
from hpo.search.view import StudyView


class Bar(NamedTuple):
    """A run, from when it got a worker to when it left it. The times are seconds of the search."""

    lane: int
    start: float
    end: float
    trial: int
    repeat: bool


class Timeline(NamedTuple):
    lanes: list[tuple[str, int]]  # each one's process, and its worker within that, counted from 1
    bars: list[Bar]
    total: float


def timeline(view: StudyView) -> Timeline:
    """A run is put on the first of its process's workers that was free, so there are as many lanes as ran at once."""
    clock = Clock(view)
    stints = sorted(((stint, run) for run in view.runs for stint in run.stints), key=lambda pair: pair[0].start)
    starts = clock(np.array([stint.start for stint, _ in stints])).tolist()
    ends = clock(np.array([np.inf if stint.end is None else stint.end for stint, _ in stints])).tolist()
    free_from: dict[str, list[float]] = defaultdict(list)
    last_worker: dict[int, int] = {}
    placed = []
    for (stint, run), start, end in zip(stints, starts, ends, strict=True):
        process = ""
        workers = free_from[process]
        free = [worker for worker, moment in enumerate(workers) if moment <= stint.start] or [len(workers)]
        worker = last_worker[run.id] = last_worker[run.id] if last_worker.get(run.id) in free else free[0]
        workers[worker : worker + 1] = [np.inf if stint.end is None else stint.end]
        placed.append(((process, worker + 1), start, end, run.trial, run.repeat))
    lanes = [(process, worker + 1) for process, workers in free_from.items() for worker in range(len(workers))]
    index = {lane: i for i, lane in enumerate(lanes)}
    return Timeline(lanes, [Bar(index[lane], *rest) for lane, *rest in placed], clock.total)
