"""On noisy functions: is the recommendation truly better than the best score seen, and is its interval honest?

python -m benchmarks.search.recommendation
"""

from pathlib import Path

import numpy as np
import typer

import hpo
from benchmarks.search.tasks import Task, suite


def one_search(task: Task, trials: int, seed: int) -> list[float]:
    evaluate = task.evaluator(seed)
    study = hpo.tune(
        lambda **p: evaluate(p)[0][0], task.space, direction="minimize", trials=trials, seed=seed, progress=False
    )
    best, luckiest = study.best, min(study.trials, key=lambda trial: trial.score)
    ours, theirs = (evaluate(choice.params)[1][0] for choice in (best, luckiest))
    return [task.regret(ours), task.regret(theirs), best.interval[0] <= ours <= best.interval[1]]


def main(seeds: int = 70, trials: int = 60) -> None:
    print("| Function | Recommendation's regret | Best score's regret | Interval holds the truth |\n|---|---|---|---|")
    tasks = [task for task in suite("functions", Path()) if task.name.endswith("noisy")]
    results = {
        t.name: [one_search(t, trials, 1000 * i + seed) for seed in range(seeds)] for i, t in enumerate(tasks, 2)
    }
    for name, rows in (results | {"all": sum(results.values(), [])}).items():
        ours, theirs, covered = np.array(rows).T
        error = np.std(ours - theirs) / len(rows) ** 0.5
        print(f"| {name} | {ours.mean():.3f} | {theirs.mean():.3f} (difference ± {error:.3f}) | {covered.mean():.0%} |")


if __name__ == "__main__":
    typer.run(main)
