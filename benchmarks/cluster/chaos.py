"""Sixteen processes on one study, while they are killed, frozen and replaced, and their server crashes.

python -m benchmarks.cluster.chaos sqlite | postgresql [--kills 200] [--strategy bayes] [--no-checkpoints]

Half of the processes claim to be on other hosts, with clocks that are days out, so only their leases can end them.
"""

import multiprocessing
import os
import platform
import random
import secrets
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import typer

import hpo
from benchmarks.cluster import server as postgresql
from benchmarks.cluster import warm_up
from hpo.storage.location import open_store

PROCESSES, EPOCHS, LEASE = 16, 9, 2.0
SPACE = {"x": hpo.Float(0, 1), "y": hpo.Float(0, 1)}
FORK = multiprocessing.get_context("fork")


def true_score(x: float, y: float, epoch: int) -> float:
    return epoch - (x - 0.3) ** 2 - y


def objective(x: float, y: float, saves: bool, trial: hpo.Trial) -> Iterator[dict[str, float]]:
    """Its score depends on restored state, and each comes with a token of its own, by which it can be traced."""
    state = {"epoch": 0}
    for _ in range(trial.checkpoint(state) if saves else 0, EPOCHS):
        time.sleep(0.2)
        state["epoch"] += 1
        yield {"score": true_score(x, y, state["epoch"]), "token": (token := secrets.randbits(50))}
        with open("acknowledged", "a") as file:  # going on means that the score was taken
            file.write(f"{token}\n")


def work(folder: Path, is_far: bool, settings: dict[str, Any]) -> None:
    os.chdir(folder)
    sys.stderr = open("log", "a", buffering=1)  # noqa: SIM115
    if is_far:
        skew, now = random.uniform(-1e6, 1e6), time.time
        platform.node, time.time = (lambda: f"host-{os.getpid()}"), (lambda: now() + skew)
    arguments = {"direction": {"score": "maximize"}, "epochs": EPOCHS, "shared": True, "lease": LEASE} | settings
    assert hpo.tune(objective, SPACE, path=folder / "run", progress=False, **arguments).best


def torment(
    folder: Path, settings: dict[str, Any], server: postgresql.Server | None, rate: float, rng: random.Random
) -> Counter:
    """Until a process finds the study done. Then the rest must end well too."""

    def join() -> Any:
        (process := FORK.Process(target=work, args=(folder, rng.random() < 0.5, settings))).start()
        return process

    tally, processes = Counter[str](), [join() for _ in range(PROCESSES)]
    thaws: dict[Any, float] = {}
    while all(process.exitcode is None for process in processes):
        time.sleep(rng.expovariate(rate))
        for process in [each for each, due in thaws.items() if due < time.monotonic()]:
            os.kill(process.pid, signal.SIGCONT)
            del thaws[process]
        victim = rng.choice([process for process in processes if process not in thaws])
        if victim.exitcode is not None:
            break
        if len(thaws) < 3 and rng.random() < 0.2:
            os.kill(victim.pid, signal.SIGSTOP)
            thaws[victim] = time.monotonic() + rng.uniform(0, 3 * LEASE)
            tally["freezes"] += 1
            continue
        victim.kill()
        victim.join()
        processes[processes.index(victim)] = join()
        tally["kills"] += 1
        if server and tally["kills"] == 50:
            server.crash()
            server.start()
            tally["server crashes"] += 1
    for process in thaws:
        os.kill(process.pid, signal.SIGCONT)
    for process in processes:
        process.join()
        tally["WITHOUT A RESULT"] += process.exitcode != 0
    return tally


def audit(folder: Path, storage: str | None, budget: int) -> Counter:
    """From the stored events themselves, and the objective's own record."""
    events, study = open_store(folder / "run", storage, create=False).read(0), hpo.load(folder / "run", storage)
    scores = [event for event in events if event["event"] in ("score", "rescore")]
    tokens = Counter(int(event["metrics"]["token"]) for event in scores)
    places = Counter((event["run"], event["epoch"]) for event in scores if event["event"] == "score")
    curves = [(trial.params, run.curve) for trial in study.trials for run in trial.runs]
    log = (folder / "log").read_text()
    print(log[log.find("Traceback") :][:3000] if "Traceback" in log else "", end="")
    return Counter(
        {
            "scores": len(scores),
            "leases lost by the living": log.count("joins them again"),
            "epochs trained again": sum(event["event"] == "rescore" for event in scores),
            "LOST": len(set(map(int, (folder / "acknowledged").read_text().split())) - tokens.keys()),
            "DOUBLED": tokens.total() - len(tokens) + places.total() - len(places),
            "WRONG": sum(s != true_score(**p, epoch=e) for p, curve in curves for e, s in enumerate(curve, 1)),
            "FAILED OR LEFT RUNNING": sum(trial.state in ("failed", "running") for trial in study.trials),
            "OVER BUDGET": max(len(scores) - budget, 0),
            "epochs unspent": max(budget - len(scores), 0),
            "WITHOUT A RESULT": len(study.trials[study.best.number].curve) != EPOCHS,
        }
    )


def main(
    backend: str,
    kills: int = 200,
    strategy: str = "random",
    budget: int = 2000,
    rate: float = 8,
    checkpoints: bool = True,
    seed: int = 0,
) -> None:
    """Runs one study after another until there have been so many kills, at `rate` a second. Capitals must be 0."""
    warm_up()
    rng, tally = random.Random(seed), Counter[str]()
    with {"sqlite": nullcontext, "postgresql": postgresql.running}[backend]() as server:
        storage = server and server.url
        while tally["kills"] < kills:
            with tempfile.TemporaryDirectory() as name:
                settings = {"strategy": strategy, "total_epochs": budget, "storage": storage}
                settings["options"] = {"saves": checkpoints}
                tally.update(torment(Path(name), settings, server, rate, rng))
                tally.update(audit(Path(name), storage, budget))
                tally["studies"] += 1
    print(dict(tally))
    sys.exit(any(count for name, count in tally.items() if name.isupper()))


if __name__ == "__main__":
    typer.run(main)
