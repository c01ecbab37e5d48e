"""Two objectives, loss and model size, on the HPOLib grids: the hypervolume after 60 trials.

    python -m benchmarks.search.pareto DATA

Both are logarithms. Volume is measured from the grid's worst values, as a share of the true front's, with
each configuration's mean loss over seeds.
"""

import warnings
from pathlib import Path

import numpy as np
import optuna
import typer

import hpo
from benchmarks.search.peers import suggest
from benchmarks.search.tasks import Params, grid, grid_cell

TRIALS = 60


def hypervolume(points: np.ndarray, reference: np.ndarray) -> float:
    x, y = points[np.argsort(points[:, 0])].T
    return float(np.diff([*x, reference[0]]) @ (reference[1] - np.minimum.accumulate(y)))


def share_covered(file: Path, tuner: str, seed: int) -> float:
    task, data = grid(file), np.load(file)
    sizes, evaluate, seen = np.log(data["model_size"].astype(float)), task.evaluator(seed), []

    def objective(**params: Params) -> dict[str, float]:
        (loss,), (true,) = evaluate(params)
        seen.append((true, size := sizes[grid_cell(task.space, params)]))
        return {"loss": loss, "size": size}

    if tuner == "hpo":
        direction = {"loss": "minimize", "size": "minimize"}
        hpo.tune(objective, task.space, direction=direction, trials=TRIALS, seed=seed, progress=False)
    else:
        study = optuna.create_study(directions=["minimize"] * 2, sampler=getattr(optuna.samplers, tuner)(seed=seed))
        study.optimize(lambda trial: list(objective(**suggest(trial, task.space)).values()), n_trials=TRIALS)
    everything = np.column_stack([np.log(data["scores"].astype(float).mean(axis=-1)).ravel(), sizes.ravel()])
    reference = everything.max(axis=0)
    return hypervolume(np.array(seen), reference) / hypervolume(everything, reference)


def main(data: Path, seeds: int = 5, tuners: str = "hpo GPSampler TPESampler NSGAIISampler") -> None:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore")
    files = sorted(data.glob("grids/hpolib-*.npz"))
    print(f"| Tuner | {' | '.join(file.stem for file in files)} |\n|---|---|---|")
    for tuner in tuners.split():
        means = [
            np.mean([share_covered(file, tuner, 100 * i + s) for s in range(seeds)]) for i, file in enumerate(files)
        ]
        print(f"| {tuner} | {' | '.join(f'{mean:.4f}' for mean in means)} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
