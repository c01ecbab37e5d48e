"""hpo's entries in the race, through `hpo.tune` as a user calls it."""

import contextlib
import io
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import hpo
from benchmarks.search.scoring import Meter


def run_hpo(meter: Meter, **settings: Any) -> None:
    task = meter.task
    settings |= {"direction": task.direction, "seed": meter.seed, "progress": False}
    with contextlib.redirect_stderr(io.StringIO()):
        if task.epochs == 1:
            hpo.tune(lambda **params: meter.score(params), task.space, trials=meter.budget, **settings)
        else:
            settings |= {"epochs": task.epochs, "total_epochs": meter.budget}
            hpo.tune(lambda **params: meter.scores(params), task.space, **settings)


def run_hpo_in_parallel(meter: Meter, workers: int) -> None:
    """Workers in lockstep, an epoch each in turn, so that the result doesn't hang on this machine's timing."""
    task = meter.task
    study = hpo.Study(
        task.space, direction=task.direction, seed=meter.seed, epochs=task.epochs, total_epochs=meter.budget
    )
    running: dict[hpo.Trial, Iterator[float]] = {}
    while True:
        while len(running) < workers and (trial := study.ask()):
            running[trial] = meter.scores(trial.params)
        if not running:
            return
        for trial, scores in list(running.items()):
            try:
                trial.report(next(scores))
                continue
            except StopIteration:
                study.tell(trial)
            except hpo.Stop:
                pass
            del running[trial]


OURS: dict[str, Callable[[Meter], None]] = {
    "hpo": run_hpo,
    "hpo-4-workers": partial(run_hpo_in_parallel, workers=4),
    "hpo-classic": partial(run_hpo, strategy="classic"),
}
