"""SIGKILLs running searches at random moments, and checks that nothing is lost or left behind.

python -m benchmarks.durability.kills --kills 200
"""

import itertools
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil
import typer

import hpo

EPOCHS, BUDGET = 9, 400
SEARCH = f"""
import sys, time, hpo

def objective(x, y, trial):
    for epoch in range({EPOCHS}):
        time.sleep(0.004)
        yield (score := epoch - (x - 0.3) ** 2 - y)
        with open("acknowledged", "a") as file:  # going on means that the score was taken
            file.write(f"{{trial.number}} {{score}}\\n")

print("ready", flush=True)
hpo.tune(objective, {{"x": hpo.Float(0, 1), "y": hpo.Float(0, 1)}}, direction="maximize", epochs={EPOCHS},
         total_epochs={BUDGET}, path="run", progress=False, **eval(sys.argv[1]))
"""
MODES = [
    {"strategy": "random"},
    {"strategy": "random", "workers": 2, "pause": True},
    {"strategy": "random", "pause": True},
    {"strategy": "random", "workers": 3},
    {"strategy": "bayes", "workers": 2},
]


def survivors(folder: Path) -> int:
    for _ in range(100):
        if not (left := [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(folder)]):
            break
        time.sleep(0.05)
    return len(left)


def lost_scores(folder: Path) -> int:
    acknowledged = (folder / "acknowledged").read_text().splitlines()
    if not acknowledged:
        return 0
    trials = hpo.load(folder / "run").trials
    stored = Counter(f"{trial.number} {score}" for trial in trials for run in trial.runs for score in run.curve)
    return (Counter(acknowledged) - stored).total()


def one_search(folder: Path, mode: dict, rng: random.Random, tally: Counter) -> None:
    (folder / "acknowledged").touch()
    command, longest = [sys.executable, "-c", SEARCH, repr(mode)], 4 if mode["strategy"] == "bayes" else 0.6
    while True:
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            process.stdout.readline()
            time.sleep(rng.uniform(0, longest))
            process.kill()
        if process.returncode != -9:
            break
        tally.update({"kills": 1, "processes left": survivors(folder), "scores lost": lost_scores(folder)})
    study = hpo.load(folder / "run")
    finished = process.returncode == 0 and len(study.trials[study.best.number].curve) == EPOCHS
    tally.update({"searches": 1, "ended on their budget": finished and BUDGET - EPOCHS < study.epochs_spent <= BUDGET})


def main(kills: int = 200, seed: int = 0) -> None:
    rng, tally = random.Random(seed), Counter()
    for mode in itertools.takewhile(lambda _: tally["kills"] < kills, itertools.cycle(MODES)):
        with tempfile.TemporaryDirectory() as folder:
            one_search(Path(folder).resolve(), mode, rng, tally)
    print(dict(tally))
    sys.exit(tally["processes left"] or tally["scores lost"] or tally["searches"] != tally["ended on their budget"])


if __name__ == "__main__":
    typer.run(main)
