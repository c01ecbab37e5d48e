"""The learning curves, thinned to what can be seen."""

import math
from dataclasses import dataclass

import numpy as np

from hpo.analysis.decisions import continuations
from hpo.analysis.findings import Findings
from hpo.analysis.scale import ScoreScale
from hpo.storage.records import Run

MAX_VERTICES, MIN_VERTICES = 200, 12  # to a curve
ALL_VERTICES = 100_000  # of all curves together
Vertex = tuple[int, float]  # an epoch and its score


@dataclass(frozen=True)
class Curves:
    lines: list[list[Vertex]]  # by trial, where its scores are finite
    promotions: list[list[Vertex]]  # by trial: where it was given more epochs
    scale: ScoreScale
    longest: int
    log: bool  # rungs are evenly spaced on a log axis, and most runs end at the first two


def curves(found: Findings) -> Curves:
    runs, rungs = [trial.record for trial in found.trials], found.view.rungs
    lengths, log = np.array([len(run.curve) for run in runs], int), rungs.top > 1
    most = MAX_VERTICES
    while most > MIN_VERTICES and np.minimum(lengths, most).sum() > ALL_VERTICES:
        most //= 2
    shown = {length: _thinned(length, most, log) for length in set(lengths.tolist())}
    promoted = [sorted({epoch for _, epoch, _ in continuations(trial)}) for trial in found.trials]
    firsts = [run.curve[0] for run in runs if run.curve]
    return Curves(
        [_vertices(run, shown[len(run.curve)]) for run in runs],
        [_vertices(run, epochs) for run, epochs in zip(runs, promoted, strict=True)],
        ScoreScale(found.goal.metric, np.append(found.scores, firsts), found.goal.sign),
        int(lengths.max(initial=0)),
        log,
    )


def _thinned(length: int, most: int, log: bool) -> list[int]:
    if length <= most:
        return list(range(1, length + 1))
    return np.unique((np.geomspace if log else np.linspace)(1, length, most).round().astype(int)).tolist()


def _vertices(run: Run, epochs: list[int]) -> list[Vertex]:
    return [(e, run.curve[e - 1]) for e in epochs if 0 < e <= len(run.curve) and math.isfinite(run.curve[e - 1])]
