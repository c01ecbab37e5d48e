"""The GPU tests, then the GPU benchmark: single epochs, fused epochs, precisions, a search, and a profile.

    python -m benchmarks.training.gpu

`--device cpu --quick` runs the same code on a sliver of the data, to check the benchmark itself. Its figures
mean nothing.
"""

import argparse
import importlib.util
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

import hpo
from benchmarks.training import common, epoch, tutorial
from benchmarks.training.common import Epoch, mnist_root, report, seconds, tensor_batches, usual_epoch
from hpo.training import idx, make_objective, mnist

TESTS = Path(__file__).parents[2] / "tests" / "training" / "test_gpu.py"
MODELS = {"mnist": tutorial.network, "mlp": common.mlp, "normalised_cnn": common.normalised_cnn}
RANGES = {"lr": (1e-3, 0.3, True), "momentum": (0.5, 0.97, False), "weight_decay": (1e-6, 1e-2, True)}
TARGET = 0.983


@dataclass(frozen=True)
class Bench:
    name: str
    device: str
    quick: bool

    @property
    def epochs(self) -> int:
        return 2 if self.quick else 20

    @property
    def fraction(self) -> float:
        return 0.01 if self.quick else 0.5

    def data(self) -> list[tuple[torch.Tensor, torch.Tensor]]:
        splits = idx.load_splits("MNIST", None, self.fraction, False, self.device)
        return [part.fetch(part.rows) for part in (splits.train, splits.validation) if part]

    def objective(self) -> tuple[Any, dict[str, Any]]:
        options = {"device": self.device, "cuda_graphs": self.device != "cpu", "batch_size": 512}
        if self.name == "mnist":
            return mnist.objective, options | {"fraction": self.fraction}
        train, validation = self.data()
        return make_objective(MODELS[self.name], train, validation=validation), options

    def fused(self, width: int, **changes: Any) -> Epoch:
        """An epoch of `width` trials, with their validation."""
        objective, options = self.objective()
        start = partial(objective.fusion.start, None, lr=epoch.LR, epochs=1000, **options | changes)
        return partial(objective.fusion.epoch, [start(seed=seed) for seed in range(width)])

    def median(self, work: Epoch) -> float:
        times = [seconds(work) for _ in range(1 if self.quick else 6)]
        return statistics.median(times[1:] or times)

    def epoch_seconds(self, root: str) -> dict[str, float]:
        """Seconds per trial and epoch. Ours include validation, and the two baselines do not."""
        times = {
            "tutorial": self.median(epoch.tutorial_loop(MODELS[self.name], root, self.device)),
            "plain": self.median(epoch.plain_loop(MODELS[self.name], self.device)),
            "single_without_graphs": self.median(self.fused(1, cuda_graphs=False)),
        }
        for precision in ("float32", "tf32", "bfloat16"):
            for width in (1, 2) if self.quick else (1, 4, 16, 64):
                times[f"{precision}_x{width}"] = self.median(self.fused(width, precision=precision)) / width
        return times

    def accuracies(self) -> dict[str, list[float]]:
        """The final accuracy on a few seeds, to show whether a lower precision costs any."""
        objective, options = self.objective()
        run = partial(objective, lr=epoch.LR, epochs=self.epochs, **options)
        seeds = range(1 if self.quick else 5)
        return {p: [list(run(seed=s, precision=p))[-1] for s in seeds] for p in ("float32", "tf32", "bfloat16")}

    def our_search(self) -> dict[str, float]:
        objective, options = self.objective()
        space = {name: hpo.Float(low, high, log=log) for name, (low, high, log) in RANGES.items()}
        start = time.perf_counter()
        study = hpo.tune(
            objective, space, direction="maximize", options=options, trials=4 if self.quick else 64,
            epochs=self.epochs, fuse=True, pause=True, seed=0, progress=False,
        )  # fmt: skip
        return {"seconds": time.perf_counter() - start, "accuracy": study.best.score}

    def optuna_search(self, target: float) -> dict[str, float] | str:
        """Optuna's default sampler and pruner on the plain loop, until a finished trial reaches the target."""
        if not importlib.util.find_spec("optuna"):
            return "optuna is not installed"
        import optuna

        def objective(trial: optuna.Trial) -> float:
            params = {name: trial.suggest_float(name, low, high, log=log) for name, (low, high, log) in RANGES.items()}
            for step, score in enumerate(self.plain_curve(MODELS[self.name], params)):
                trial.report(score, step)
                if trial.should_prune():
                    raise optuna.TrialPruned
            if score >= target:
                trial.study.stop()
            return score

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
        spent = seconds(lambda: study.optimize(objective, n_trials=2 if self.quick else None, timeout=100))
        return {"seconds": spent, "accuracy": study.best_value, "target": target}

    def plain_curve(self, build: Callable[[], nn.Module], params: dict[str, Any]) -> Iterator[float]:
        train, (x, y) = self.data()
        model = build().to(self.device)
        optimizer = torch.optim.SGD(model.parameters(), **params)
        for _ in range(self.epochs):
            usual_epoch(model, optimizer, tensor_batches(*train, 512), F.cross_entropy)
            with torch.no_grad():
                score = (model.eval()(x).argmax(1) == y).float().mean().item()
            yield score

    def profile(self) -> dict[str, float]:
        """Milliseconds on the device, in one fused epoch, for the ten costliest kernels."""
        work = self.fused(2 if self.quick else 16)
        work()
        with torch.profiler.profile() as profiler:
            seconds(work)
        totals = {event.key[:100]: event.self_device_time_total / 1000 for event in profiler.key_averages()}
        return dict(sorted(totals.items(), key=lambda item: -item[1])[:10])

    def run(self, root: str) -> dict[str, Any]:
        times, ours = self.epoch_seconds(root), self.our_search()
        return {
            "seconds_per_trial_epoch": times,
            "speedup_over_tutorial": times["tutorial"] / times["float32_x1"],
            "speedup_over_plain": {way: times["plain"] / spent for way, spent in times.items()},
            "final_accuracy": self.accuracies(),
            "our_search": ours,
            "optuna_search": self.optuna_search(TARGET if self.name == "mnist" else ours["accuracy"]),
            "profile": self.profile(),
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--models", nargs="+", choices=list(MODELS), default=list(MODELS))
    parser.add_argument("--quick", action="store_true")
    args = parser.parse_args()
    if args.device != "cpu" and not torch.cuda.is_available():
        parser.error("there is no CUDA device. To check the benchmark itself, pass --device cpu --quick.")
    tests = subprocess.run([sys.executable, "-m", "pytest", "-q", TESTS], stdout=sys.stderr)
    with mnist_root() as root:
        results = {name: Bench(name, args.device, args.quick).run(root) for name in args.models}
    report({"tests_passed": tests.returncode == 0, **results})
    sys.exit(tests.returncode)
