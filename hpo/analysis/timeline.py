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
    lanes: list[tuple[str, int]]  # each one's host, and its worker there, counted from 1
    bars: list[Bar]
    total: float


def timeline(view: StudyView) -> Timeline:
    """A run is put on the first of its host's workers that was free, so there are as many lanes as ran at once."""
    clock = Clock(view)
    stints = sorted(((stint, run) for run in view.runs for stint in run.stints), key=lambda pair: pair[0].start)
    starts = clock(np.array([stint.start for stint, _ in stints])).tolist()
    ends = clock(np.array([np.inf if stint.end is None else stint.end for stint, _ in stints])).tolist()
    free_from: dict[str, list[float]] = defaultdict(list)
    last_worker: dict[int, int] = {}
    placed = []
    for (stint, run), start, end in zip(stints, starts, ends, strict=True):
        host = stint.host or view.calls[0].environment["host"]
        workers = free_from[host]
        free = [worker for worker, moment in enumerate(workers) if moment <= stint.start] or [len(workers)]
        worker = last_worker[run.id] = last_worker[run.id] if last_worker.get(run.id) in free else free[0]
        workers[worker : worker + 1] = [np.inf if stint.end is None else stint.end]
        placed.append(((host, worker + 1), start, end, run))
    lanes = [(host, worker + 1) for host, workers in free_from.items() for worker in range(len(workers))]
    index = {lane: i for i, lane in enumerate(lanes)}
    bars = [Bar(index[lane], start, end, run.trial, run.repeat) for lane, start, end, run in placed]
    return Timeline(lanes, bars, clock.total)
