"""What a warm start is worth, against a cold search of the same task.

    python -m benchmarks.arena.warm DATA --seeds 3 --jobs 2

Every old study is a search at the arena's budget, on another seed, whose scores were rescaled and made noisy.
"""

import math
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import hpo
from benchmarks.arena import runner
from benchmarks.arena.meter import Meter
from benchmarks.arena.ours import PAUSE, Entry
from benchmarks.arena.problem import Task
from benchmarks.arena.scoring import final_level
from benchmarks.arena.tasks import suite
from benchmarks.results import Result, stored
from hpo.storage.records import State
from hpo.study import replay

NOISE = 0.03  # of the way from the median run to the best, for each run and again for each epoch
OLD_STUDIES = Path(tempfile.gettempdir(), "hpo-arena-old-studies")  # kept, since several entries share each
COLD = {1: "hpo-pause", 2: "hpo-pause-2x", 3: "hpo-pause-3x"}


def _old_study(task: Task, seed: int) -> hpo.Study:
    meter = Meter(task, seed + 1)
    sd = NOISE * abs(meter.problem.best - meter.problem.median)

    def objective(trial: hpo.Trial, **params: Any) -> Iterator[float]:
        rng = np.random.default_rng(trial.seed)
        luck = rng.normal(0, sd)
        yield from (100 * (score + rng.normal(luck, sd)) + 7 for score in meter.scores(params, trial.seed))

    if not (path := OLD_STUDIES / f"{task.name}-{seed}").joinpath("result.json").exists():
        settings = {"direction": task.direction, "epochs": task.epochs, "seed": seed + 1, "progress": False}
        total = round(task.budget * task.epochs)
        hpo.tune(objective, task.space, total_epochs=total, pause=True, path=path, **settings)
    return hpo.load(path)


def _scrambled(old: hpo.Study, task: Task, seed: int) -> hpo.Study:
    """The same curves at other settings: on odd seeds every range is reversed, and on even ones they swap places."""
    study, space = hpo.Study(task.space, direction=task.direction, epochs=task.epochs), old.space
    order = np.roll(np.arange(len(space.axes)), 1)
    for trial in old.trials:
        point = space.encode(trial.params)
        state = State.STOPPED if trial.state == State.PAUSED else State(trial.state)
        adopted = study.adopt(space.decode(1 - point if seed % 2 else point[order]))
        replay(study, adopted, trial.curve, state, trial.error)
    return study


def _sibling(task: Task, data: Path) -> Task | None:
    """The next task of its family that has the same parameters."""
    alike = [each for each in suite(data, [task.family]) if each.space.keys() == task.space.keys()]
    return alike[(alike.index(task) + 1) % len(alike)] if len(alike) > 1 else None


@dataclass(frozen=True)
class Warm(Entry):
    source: str = "same"
    data: Path = Path()

    def enters(self, task: Task) -> bool:
        return self.source != "sibling" or _sibling(task, self.data) is not None

    def search(self, meter: Meter) -> Result:
        task, seed = meter.task, meter.seed
        old = _old_study((self.source == "sibling" and _sibling(task, self.data)) or task, seed)
        old = _scrambled(old, task, seed) if self.source == "scrambled" else old
        return Entry.search(replace(self, settings=PAUSE | {"warm_start": old}), meter)


def matching_budget(results: list[Result]) -> float:
    """The multiple of this search's budget at which a cold one reaches its level on the same tasks.

    It is read off a straight line through the cold levels, in logarithms.
    """
    tasks = {result["task"] for result in results}
    cold = [[r for r in stored(runner.FOLDER / f"{name}.jsonl") if r["task"] in tasks] for name in COLD.values()]
    levels = [math.log(final_level(each) + 0.01) for each in cold]
    slope = np.polyfit(np.log(list(COLD)), levels, 1)[0]
    return math.exp((math.log(final_level(results) + 0.01) - levels[0]) / slope) / results[0]["multiple"]


def main(
    data: Annotated[Path, typer.Argument(help="The folder of recorded tasks.")], seeds: int = 0, jobs: int = 1
) -> None:
    print("| Warm start from | Searches | Level | Cold | Budget to match it |\n|---|---|---|---|---|")
    for source, multiple in [("same", 0.5), ("same", 1), ("sibling", 1), ("scrambled", 1)]:
        name, entry = f"{source}-{multiple}", Warm("epochs", multiple=multiple, source=source, data=data)
        runner.run(name, data, ["all"], range(seeds), runner.FOLDER / "warm", jobs, entry)
        results = stored(runner.FOLDER / "warm" / f"{name}.jsonl")
        tasks = {result["task"] for result in results}
        cold = final_level([r for r in stored(runner.FOLDER / "hpo-pause.jsonl") if r["task"] in tasks])
        cells = f"{len(results)} | {final_level(results):.3f} | {cold:.3f} | {matching_budget(results):.1f}x"
        print(f"| {source}, at {multiple} of the budget | {cells} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
