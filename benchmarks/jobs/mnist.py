"""The main job, as users run it.

python -m benchmarks.jobs.mnist timing | seeds DATA | classic
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import typer

import hpo
from benchmarks.results import RESULTS, Result, store, stored
from hpo.analysis.findings import RISKY
from hpo.cli.config import Config
from hpo.study import findings, view

ROOT = Path(__file__).parents[2]
app = typer.Typer()


@app.command()
def timing(overrides: list[str] = typer.Argument(None), seeds: int = 3) -> None:  # noqa: B008
    """The whole command against the tutorial program, whose time `benchmarks.training.tutorial` has stored."""
    tutorial = json.loads((RESULTS / "training-tutorial.json").read_text())["seconds"]
    command = [sys.executable, ROOT / "scripts/tune_lr.py", "--config", ROOT / "configs/mnist.yaml", *(overrides or [])]
    for seed in range(12345, 12345 + seeds):
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            subprocess.run([*command, f"seed={seed}"], cwd=folder, check=True, capture_output=True)
            taken, study = time.perf_counter() - start, hpo.load(f"{folder}/runs/mnist")
            runs = [run for trial in study.trials for run in trial.runs]
            training = sum(run.seconds for run in runs)
            search = max(run.times[-1] for run in runs if run.times) - view(study).calls[0].time
            print(
                f"seed {seed}: {taken:.1f} s, 1/{tutorial / taken:.1f} of the tutorial; {study.epochs_spent} epochs in "
                f"{training:.1f} s, {search - training:.1f} s between them; accuracy {study.best.score:.4f}",
                flush=True,
            )


def search(config: str, seed: int) -> hpo.Study:
    arguments = Config(ROOT / "configs" / config).arguments()
    return hpo.tune(**arguments | {"seed": seed, "path": None, "progress": False, "workers": None})


def _judged(study: hpo.Study, rates: np.ndarray, truth: np.ndarray) -> Result:
    """The recommendation, and the picture against the truth at each recorded rate."""
    points = np.array([study.space.encode({"lr": rate}) for rate in rates])
    predictions = study.model.predict(points)
    drawn = findings(study).is_precise(predictions, points, "lr")
    return {
        "lr": round(study.best.params["lr"], 4),
        "score": round(study.best.score, 4),
        "held": float(np.mean((predictions.low <= truth) & (truth <= predictions.high))),
        "line_error": round(float(np.abs(predictions.score - truth)[drawn].max(initial=0)), 3),
        "line_whole": bool(drawn[(rates > 0.00099) & (rates < 0.1)].all()),
        "cliff_shown": bool(predictions.risk[-1] >= RISKY),
    }


@app.command()
def seeds(data: Path, first: int = 12345, count: int = 20) -> None:
    """Searches on each seed, against `mnist-truth.npz` in DATA. Each result is saved as it comes."""
    recorded, file = np.load(data / "mnist-truth.npz"), RESULTS / "mnist-seeds.jsonl"
    pairs = zip(recorded["curves"], recorded["recorded"], strict=True)
    truth = np.array([np.median(curves[seen, -1]) for curves, seen in pairs])
    rates = recorded["lr"].astype(float).clip(1e-6, 0.2)
    for seed in range(first, first + count):
        if seed not in [result["seed"] for result in stored(file)]:
            store({"seed": seed} | _judged(search("mnist.yaml", seed), rates, truth), file)
    results = stored(file)
    checks = {
        "recommend a rate from 0.02 to 0.09": [0.02 <= result["lr"] <= 0.09 for result in results],
        "hold the truth at 85% of the rates": [result["held"] >= 0.85 for result in results],
        "draw a line only within 0.05 of the truth": [result["line_error"] <= 0.05 for result in results],
        "draw it from 0.001 to 0.1": [result["line_whole"] for result in results],
        "show where runs collapse": [result["cliff_shown"] for result in results],
    }
    for check, passed in checks.items():
        print(f"{sum(passed)} of {len(passed)} {check}")
    print(f"Their scores: {min(r['score'] for r in results):.4f} to {max(r['score'] for r in results):.4f}")


@app.command()
def classic(first: int = 0, count: int = 3) -> None:
    for seed in range(first, first + count):
        best = search("mnist_classic.yaml", seed).best
        print(
            f"seed {seed}: lr {best.params['lr']:.4f}, validation {best.score:.4f}, test {best.test_score:.4f}",
            flush=True,
        )


if __name__ == "__main__":
    app()
