"""Runs the one-score suite natively and through the Optuna sampler, and compares every point proposed.

python -m benchmarks.optuna_sampler DATA [--seeds 1] [--every 1]
"""

from pathlib import Path
from typing import Annotated

import optuna
import typer

import hpo
from benchmarks.search.peers import suggest
from benchmarks.search.scoring import Meter, levels
from benchmarks.search.tasks import Params, suite
from hpo.integrations.optuna import Sampler


def natively(meter: Meter) -> list[Params]:
    task, settings = meter.task, {"trials": meter.budget, "seed": meter.seed, "progress": False}
    study = hpo.tune(lambda **params: meter.score(params), task.space, direction=task.direction, **settings)
    return [trial.params for trial in study.trials]


def through_optuna(meter: Meter) -> list[Params]:
    study = optuna.create_study(direction=meter.task.direction, sampler=Sampler(meter.seed))
    study.optimize(lambda trial: meter.score(suggest(trial, meter.task.space)), n_trials=meter.budget)
    return [trial.params for trial in study.trials]


def main(data: Path, seeds: int = 1, every: Annotated[int, typer.Option(help="Take every nth task.")] = 1) -> None:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    tasks = suite("one-score", data)[::every]
    pairs = [(Meter(task, seed), Meter(task, seed)) for task in tasks for seed in range(seeds)]
    identical = sum(natively(ours) == through_optuna(theirs) for ours, theirs in pairs)
    print(f"{identical} of {len(pairs)} searches, on {len(tasks)} tasks, proposed the same points throughout.")
    for name, meters in zip(("native", "through Optuna"), zip(*pairs, strict=True), strict=True):
        print(f"Final regret, {name}: {levels([meter.result() for meter in meters])[-1]:.4f}")


if __name__ == "__main__":
    typer.run(main)
