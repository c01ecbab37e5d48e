"""The arena, with each task written as an Optuna objective, beside the same search by `hpo.tune` on the same seeds.

    python -m benchmarks.optuna_objective DATA --seeds 2

The target is a level within 10% of the native one. Without `epochs`, an early run has to go to its end to show it.
"""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any
from unittest import mock

import numpy as np
import optuna
import typer

import hpo
from benchmarks.arena import ours, runner
from benchmarks.arena.meter import Meter
from benchmarks.arena.scoring import final_level
from benchmarks.results import Result
from benchmarks.search.peers import suggest
from hpo.integrations.optuna import tune


@dataclass(frozen=True)
class AsOptuna(ours.Entry):
    declares_epochs: bool = True

    def search(self, meter: Meter) -> Result:
        with mock.patch.object(ours, "_tune", self._tune):
            return super().search(meter)

    def _tune(self, meter: Meter, settings: dict[str, Any]) -> hpo.Study:
        def objective(trial: optuna.Trial) -> float:
            # The run's seed picks among the recorded curves, as it would seed a real run.
            for step, score in enumerate(meter.scores(suggest(trial, meter.task.space), trial.seed)):
                trial.report(score, step)
                if trial.should_prune():
                    raise optuna.TrialPruned
            return score

        return tune(objective, progress=False, **settings | ({} if self.declares_epochs else {"epochs": None}))


# Each entry, and the native one that it is held against.
RACES = {
    "optuna": (AsOptuna("epochs"), "hpo"),
    "optuna-no-epochs": (AsOptuna("epochs", declares_epochs=False), "hpo"),
    "optuna-pause": (AsOptuna("epochs", ours.PAUSE), "hpo-pause"),
    "optuna-trials": (AsOptuna("trials"), "hpo-trials"),
    "optuna-trials-no-epochs": (AsOptuna("trials", declares_epochs=False), "hpo-trials"),
}


def compare(theirs: list[Result], native: list[Result]) -> str:
    """The ratio of levels, with a 90% interval from resampling the pairs."""
    regrets = {(result["task"], result["repeat"]): result["regret"] for result in native}
    pairs = np.array([(result["regret"], regrets[result["task"], result["repeat"]]) for result in theirs])
    draws = pairs[np.random.default_rng(0).integers(len(pairs), size=(2000, len(pairs)))]
    levels = np.exp(np.log(draws + 0.01).mean(axis=1)) - 0.01
    low, high = np.quantile(levels[:, 0] / levels[:, 1], [0.05, 0.95])
    level, native_level = final_level(theirs), final_level(native)
    epochs = sum(result["runs"] for result in theirs) / sum(result["runs"] for result in native)
    return (
        f"level {level:.3f} against {native_level:.3f}: {level / native_level:.2f}x ({low:.2f} to {high:.2f}), "
        f"for {epochs:.2f}x the epochs; the same regret in {(pairs[:, 0] == pairs[:, 1]).sum()} of {len(pairs)}"
    )


def main(
    data: Annotated[Path, typer.Argument(help="The folder of recorded tasks.")],
    run: Annotated[
        list[str] | None, typer.Option(help=f"Any of: {', '.join(RACES)}. By default the first two.")
    ] = None,
    family: Annotated[list[str] | None, typer.Option(help="As in the arena. By default, real.")] = None,
    seeds: Annotated[int, typer.Option(min=1)] = 2,
    results: Annotated[Path | None, typer.Option(help="Keeps the searches, so that a race can go on.")] = None,
    jobs: Annotated[int, typer.Option(min=1, help="Searches at a time.")] = 1,
) -> None:
    if unknown := set(run or ()) - set(RACES):
        raise typer.BadParameter(f"No race is called {unknown.pop()}. See --help.")
    with tempfile.TemporaryDirectory() as scratch:
        where = (data, family or ["real"], range(seeds), results or Path(scratch), jobs)
        for name in run or list(RACES)[:2]:
            entry, native = RACES[name]
            print(f"{name}: {compare(runner.run(name, *where, tuner=entry), runner.run(native, *where))}", flush=True)


if __name__ == "__main__":
    typer.run(main)
