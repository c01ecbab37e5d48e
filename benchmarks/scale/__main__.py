"""Times every feature at three sizes, each in a process of its own, and prints the table of docs/speed.md.

python -m benchmarks.scale [PATTERN] [--only hpo|peer] [--cpu] [--repeats 3]
"""

import compileall
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from benchmarks.scale.jobs import JOBS, Job
from benchmarks.scale.problem import space

ROOT = Path(__file__).parents[2]
RESULTS = ROOT / "benchmarks/results/scale.json"
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
PATIENCE = 0.5  # seconds: a job is repeated only while it has taken less than this
Figures = dict[str, float]


def command(source: str, n: int) -> list[str]:
    program, *arguments = source.split(" ")
    if program in ("hpo", "optuna"):
        return [str(Path(sys.executable).with_name(program)), *(word.format(n=n) for word in arguments)]
    imports = "".join(f"import {name}; " for name in ("hpo", "optuna") if f"{name}." in source)
    return [sys.executable, "-c", f"{imports}from benchmarks.scale.problem import *; n = {n}\n{source}"]


def measure(source: str, n: int, folder: Path) -> Figures:
    """From the process's start to its exit."""
    with open(folder / "log", "w") as log:
        start = time.perf_counter()
        process = subprocess.Popen(command(source, n), cwd=folder, env=ENVIRONMENT, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - start
    if status:
        raise SystemExit(f"{source}\nfailed:\n{(folder / 'log').read_text()[-2000:]}")
    return {"wall": wall, "cpu": usage.ru_utime + usage.ru_stime, "peak": usage.ru_maxrss / 1024}


def attempt(job: Job, source: str, n: int, scratch: Path) -> Figures:
    """In a fresh folder, with a copy of the stored study."""
    if not (template := scratch / f"{n}x{job.stored}").exists():
        template.mkdir()
        config = {"direction": "minimize", "space": space(), "seed": 0, "path": "study"}
        (template / "config.yaml").write_text(json.dumps(config))
        if job.stored:
            measure(f"store(n, {job.stored})", n, template)
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        folder = shutil.copytree(template, Path(name, "job"))
        figures = measure(source, n, folder)
        return figures | ({"size": (folder / job.product).stat().st_size / 1e6} if job.product else {})


def row(job: Job, results: dict[str, Any], clock: str) -> str:
    def cell(n: int, figure: str, form: str) -> str:
        ours, peer = (results.get(f"{job.name} | {n} | {side}", {}).get(figure) for side in ("hpo", "peer"))
        text = "" if ours is None else format(ours, form)
        text = f"**{text}**" if ours and peer and ours > 1.1 * peer else text
        return text + (f" ({peer:{form}})" if peer else "")

    times = [cell(n, clock, ".2f") + f", {cell(n, 'size', '.1f')} MB" * bool(job.product) for n in job.sizes]
    times = times if len(times) > 1 else ["", *times, ""]
    trials = ", ".join(str(n) for n in job.sizes if n)
    return f"| {' | '.join([job.name, trials, *times, cell(job.sizes[-1], 'peak', '.0f')])} |"


def main(
    pattern: Annotated[str, typer.Argument(help="Run the jobs whose names match. ^$ only prints the table.")] = "",
    only: Annotated[str | None, typer.Option(help="hpo or peer.")] = None,
    cpu: Annotated[bool, typer.Option(help="Show CPU time, which other work disturbs less.")] = False,
    repeats: Annotated[int, typer.Option(min=1, help="The best of so many, for quick jobs.")] = 3,
    file: Annotated[Path, typer.Option(help="Each figure is saved here as it comes.")] = RESULTS,
) -> None:
    compileall.compile_dir(ROOT / "hpo", quiet=1)  # as pip does
    results, clock = json.loads(file.read_text()) if file.exists() else {}, "cpu" if cpu else "wall"
    with tempfile.TemporaryDirectory() as scratch:
        for job in (job for job in JOBS if re.search(pattern, job.name, re.IGNORECASE)):
            sides = {side: source for side, source in (("hpo", job.ours), ("peer", job.peer)) if only in (None, side)}
            for n, side, source in ((n, side, source) for n in job.sizes for side, source in sides.items() if source):
                tries: list[Figures] = []
                while len(tries) < repeats and sum(figures[clock] for figures in tries) < PATIENCE:
                    tries.append(attempt(job, source, n, Path(scratch)))
                best = min(tries, key=lambda figures: figures[clock])
                results[f"{job.name} | {n} | {side}"] = {name: round(value, 3) for name, value in best.items()}
                file.write_text(json.dumps(results).replace("}, ", "},\n") + "\n")
            print(row(job, results, clock), file=sys.stderr, flush=True)
    print("| Job | Trials | Small (s) | Usual (s) | Large (s) | Peak (MB) |\n|---|---|---|---|---|---|")
    print("\n".join(row(job, results, clock) for job in JOBS))


if __name__ == "__main__":
    typer.run(main)
