"""What sharing a study, and storing it, cost in time.

python -m benchmarks.cluster.speed processes sqlite | postgresql [--strategy bayes]
python -m benchmarks.cluster.speed optuna
python -m benchmarks.cluster.speed slow-disk
"""

import multiprocessing
import random
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any
from unittest import mock

import typer

import hpo
from benchmarks.cluster import server as postgresql
from benchmarks.cluster import warm_up

app = typer.Typer()
SPACE = {f"x{i}": hpo.Float(0, 1) for i in range(7)}
QUIET: dict[str, Any] = {"direction": "minimize", "seed": 0, "progress": False}


def seconds(work: Callable[[], object], processes: int = 1) -> float:
    """For so many forked processes to do it at once, from the first one's start to the last one's end."""
    started = time.perf_counter()
    forks = [multiprocessing.get_context("fork").Process(target=work) for _ in range(processes)]
    for fork in forks:
        fork.start()
    for fork in forks:
        fork.join()
    assert not any(fork.exitcode for fork in forks)
    return time.perf_counter() - started


@app.command()
def processes(backend: str, count: int = 32, trials: int = 1280, strategy: str = "random") -> None:
    """Trials that sleep for 0.2 to 1 s. One process can't be sooner than the sum of the sleeps."""
    if strategy == "bayes":
        warm_up()

    def objective(**params: float) -> dict[str, float]:
        time.sleep(nap := random.uniform(0.2, 1))
        return {"loss": sum((x - 0.3) ** 2 for x in params.values()), "nap": nap}

    serving = {"sqlite": nullcontext, "postgresql": postgresql.running}[backend]
    with serving() as server, tempfile.TemporaryDirectory() as folder:
        storage = server and server.url
        settings = QUIET | {"direction": {"loss": "minimize"}, "strategy": strategy, "path": folder, "storage": storage}
        hpo.Study(SPACE, direction=settings["direction"], path=f"{folder}/warm", storage=storage)  # imports aside
        taken = seconds(partial(hpo.tune, objective, SPACE, trials=trials, shared=True, **settings), count)
        slept = [trial.metrics["nap"] for trial in hpo.load(folder, storage).trials]
    assert len(slept) == trials
    print(f"{backend}, {strategy}: {count} processes are {sum(slept) / taken:.1f}x sooner than one, in {taken:.1f} s")


@app.command("optuna")
def against_optuna(trials: int = 320) -> None:
    """Milliseconds for each trial of a random search whose trials take no time, on one PostgreSQL server."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with postgresql.running() as server, tempfile.TemporaryDirectory() as folder:
        url = server.url.replace("postgresql:", "postgresql+psycopg:")

        def ours(name: str) -> None:
            place = {"path": f"{folder}/{name}", "storage": server.url, "shared": True}
            hpo.tune(lambda **params: params["x0"], SPACE, strategy="random", trials=trials, **place, **QUIET)

        def theirs(name: str, share: int) -> None:
            study = optuna.load_study(study_name=name, storage=url, sampler=optuna.samplers.RandomSampler())
            study.optimize(lambda trial: [trial.suggest_float(name, 0, 1) for name in SPACE][0], share)

        ours("warm")  # tables and imports aside
        for count in (1, 8):
            optuna.create_study(study_name=str(count), storage=url)
            works = partial(ours, str(count)), partial(theirs, str(count), trials // count)
            our_cost, their_cost = (1000 * seconds(work, count) / trials for work in works)
            print(f"{count} at once: hpo {our_cost:.1f} ms, Optuna {their_cost:.1f} ms: {our_cost / their_cost:.0%}")


@app.command()
def slow_disk(step: float = 0.01, sync: float = 0.02) -> None:
    """The share of the time that the store takes, with a score at every step and three syncs in each commit."""
    from hpo.storage.sqlite import SqliteStore

    class Connection(sqlite3.Connection):
        changes = 0

        def execute(self, statement: str, *values: Any) -> sqlite3.Cursor:
            if statement == "COMMIT" and self.total_changes > self.changes:
                self.changes = self.total_changes
                time.sleep(3 * sync)
            return super().execute(statement, *values)

    def objective(**params: float) -> Iterator[float]:
        for done in range(100):
            time.sleep(step)
            yield params["x0"] + 1 / (done + 1)

    def timed(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            started, result = time.perf_counter(), method(*arguments, **options)
            spent.append(time.perf_counter() - started)
            return result

        return call

    spent: list[float] = []
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch("sqlite3.connect", partial(sqlite3.connect, factory=Connection)),
        mock.patch.multiple(SqliteStore, read=timed(SqliteStore.read), append=timed(SqliteStore.append)),
    ):
        started = time.perf_counter()
        study = hpo.tune(objective, SPACE, strategy="random", epochs=100, total_epochs=1500, path=folder, **QUIET)
        taken = time.perf_counter() - started
        print(f"{study.epochs_spent} scores in {taken:.1f} s, of which the store took {sum(spent) / taken:.1%}")


if __name__ == "__main__":
    app()
