"""Whether eight processes on one study need at most 1.25 times the epochs of one, on the arena.

python -m benchmarks.cluster.arena DATA [--seeds 4] [--jobs 2] [--family all] [--fresh]

The processes are real calls of `tune` with `shared=True`. They take turns by a simulated clock, on which an epoch
takes its recorded time and the tuner none, so that the result doesn't hang on this machine's cores.
"""

import heapq
import io
import math
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import redirect_stderr
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any

import numpy as np
import typer

import hpo
from benchmarks.arena import runner
from benchmarks.arena.meter import Meter
from benchmarks.arena.ours import Entry
from benchmarks.arena.scoring import final_level
from benchmarks.cluster import warm_up
from benchmarks.results import RESULTS, Result

NAP = 0.02  # of a mean full run, between an idle process's looks at the study


@dataclass(frozen=True)
class Sharing(Entry):
    processes: int = 1

    def search(self, meter: Meter) -> Result:
        with tempfile.TemporaryDirectory() as folder:
            clock = _take_turns(self.processes, meter, self._settings(meter) | {"path": folder})
            study = hpo.load(folder)
            regret = meter.problem.regret(meter.problem.run(study.best.params, 0).value)
            return {"multiple": self.multiple, "epochs": study.epochs_spent, "clock": clock, "regret": round(regret, 4)}

    def _settings(self, meter: Meter) -> dict[str, Any]:
        task = meter.task
        budget = round(self.multiple * task.budget * task.epochs)
        return {"direction": task.direction, "epochs": task.epochs, "total_epochs": budget, "seed": meter.seed}


def _take_turns(count: int, meter: Meter, settings: dict[str, Any]) -> float:
    """Always lets the process go on whose simulated clock is earliest. Returns the time at which the last ends."""
    context = multiprocessing.get_context("fork")
    pipes, processes = [], []
    for _ in range(count):
        ours, theirs = context.Pipe()
        processes.append(context.Process(target=_work, args=(theirs, meter, settings), daemon=True))
        processes[-1].start()
        theirs.close()
        pipes.append(ours)
    queue = [(0.0, number) for number in range(count)]
    while queue:
        now, number = heapq.heappop(queue)
        pipes[number].send(None)
        # A problem hands out each recorded run only once, so all processes must draw on this one's.
        while isinstance(message := pipes[number].recv(), tuple):
            pipes[number].send(meter.problem.run(*message))
        if message is not None:
            heapq.heappush(queue, (now + message, number))
    for process in processes:
        process.join()
    return round(now, 3)


def _work(pipe: Connection, meter: Meter, settings: dict[str, Any]) -> None:
    def wait(duration: float) -> None:
        pipe.send(duration)
        pipe.recv()

    def run(params: dict[str, Any], seed: int) -> Any:
        pipe.send((params, seed))
        return pipe.recv()

    def objective(trial: hpo.Trial, **params: Any) -> Iterator[float]:
        before = meter.clock
        for score in meter.scores(params, trial.seed, start=trial.checkpoint()):
            wait(meter.clock - before)
            before = meter.clock
            yield score

    meter.problem = SimpleNamespace(run=run, regret=meter.problem.regret)
    time.sleep = lambda seconds: wait(NAP)
    pipe.recv()
    with redirect_stderr(io.StringIO()):
        hpo.tune(objective, meter.task.space, shared=True, progress=False, **settings)
    pipe.send(None)


ENTRIES = {
    "one": Sharing("epochs"),
    "eight-1.25x": Sharing("epochs", multiple=1.25, processes=8),
}


def main(
    data: Annotated[Path, typer.Argument(help="The folder of recorded tasks.")],
    seeds: int = 4,
    jobs: int = 1,
    family: str = "real",
    results: Path = RESULTS / "cluster",
    fresh: Annotated[bool, typer.Option(help="Drop the earlier results, as after a change to the search.")] = False,
) -> None:
    warm_up()
    if fresh:
        for name in ENTRIES:
            (results / f"{name}.jsonl").unlink(missing_ok=True)
    for count in range(1, seeds + 1):  # seed by seed, so that a run that is cut short has compared something
        found = {name: runner.run(name, data, [family], range(count), results, jobs, e) for name, e in ENTRIES.items()}
    alone = {(result["task"], result["repeat"]): result for result in found["one"]}
    for name, searches in found.items():
        pairs = [(result, alone[result["task"], result["repeat"]]) for result in searches]
        logs = np.log([(ours["regret"] + 0.01) / (one["regret"] + 0.01) for ours, one in pairs])
        sooner = np.exp(np.mean(np.log([one["clock"] / ours["clock"] for ours, one in pairs])))
        against = f"log regret against one {logs.mean():+.3f} ± {logs.std(ddof=1) / math.sqrt(len(logs)):.3f}"
        print(f"{name:<12} level {final_level(searches):.4f}, {against}, {sooner:.1f}x sooner, {len(pairs)} searches")
    sys.exit(final_level(found["eight-1.25x"]) > final_level(found["one"]))


if __name__ == "__main__":
    typer.run(main)
