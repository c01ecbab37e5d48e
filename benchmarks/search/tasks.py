"""Tuning tasks that take microseconds to evaluate: recordings of real training, and standard functions.

A space is written as in a config file, so that every tuner translates it in its own way.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

Params = dict[str, Any]
# The scores that a tuner is shown for one configuration, and the true value behind each.
Evaluate = Callable[[Params], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Task:
    name: str
    family: str
    space: dict[str, Any]
    direction: str
    best: float
    median: float
    evaluator: Callable[[int], Evaluate]  # a fresh one for each search, given its seed
    epochs: int = 1

    def regret(self, value: float) -> float:
        return float(np.clip((self.best - value) / (self.best - self.median), 0, 1))


def _extremes(values: np.ndarray, direction: str) -> tuple[float, float]:
    worst = -np.inf if direction == "maximize" else np.inf
    values = np.where(np.isfinite(values), values, worst)
    return float(values.max() if direction == "maximize" else values.min()), float(np.median(values))


LCBENCH_SPACE: dict[str, Any] = {
    "batch_size": {"low": 16, "high": 512, "log": True, "type": "int"},
    "learning_rate": {"low": 1e-4, "high": 0.1, "log": True},
    "momentum": {"low": 0.1, "high": 0.99},
    "weight_decay": {"low": 1e-5, "high": 0.1},
    "num_layers": {"low": 1, "high": 5, "type": "int"},
    "max_units": {"low": 64, "high": 1024, "log": True, "type": "int"},
    "max_dropout": {"low": 0, "high": 1},
}


def lcbench(data: Path, per_epoch: bool) -> Iterator[Task]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    model = onnxruntime.InferenceSession(data / "lcbench/model.onnx", options)
    codes = json.loads((data / "lcbench/encoding.json").read_text())["OpenML_task_id"]
    for name, scale in json.loads((data / "lcbench/scale.json").read_text()).items():

        def evaluate(params: Params, code: int = codes[name]) -> tuple[np.ndarray, np.ndarray]:
            rows = np.array([[e, *(params[p] for p in LCBENCH_SPACE)] for e in range(2, 52)], np.float32)
            output = model.run(None, {"x_cat": np.full((50, 1), code, np.int32), "x_cont": rows})[0]
            curve = np.maximum.accumulate(output[:, 1].astype(float))[0 if per_epoch else -1 :]
            return curve, curve

        yield Task(
            f"lcbench-{name}",
            "lcbench",
            LCBENCH_SPACE,
            "maximize",
            scale["best"],
            scale["median"],
            lambda seed, evaluate=evaluate: evaluate,
            50 if per_epoch else 1,
        )


def recorded_curves(file: Path) -> Task:
    data = np.load(file)
    space, direction = json.loads(str(data["space"])), str(data["direction"])
    curves = np.where(np.isfinite(data["curves"]), data["curves"], np.nan).astype(float)
    curves = (np.fmax if direction == "maximize" else np.fmin).accumulate(curves, axis=1)

    def unit(values: np.ndarray) -> np.ndarray:
        columns = []
        for column, axis in zip(values.T, space.values(), strict=True):
            scale = np.log if axis["log"] else np.asarray
            columns.append((scale(column) - scale(axis["low"])) / (scale(axis["high"]) - scale(axis["low"])))
        return np.stack(columns, axis=1)

    runs = unit(data["params"].astype(float))

    def evaluator(seed: int) -> Evaluate:
        taken: dict[tuple[float, ...], int] = {}

        def evaluate(params: Params) -> tuple[np.ndarray, np.ndarray]:
            point = tuple(params[name] for name in space)
            if point not in taken:
                distance = ((runs - unit(np.array([point]))) ** 2).sum(axis=1)
                distance[list(taken.values())] = np.inf
                taken[point] = int(distance.argmin())
            return curves[taken[point]], curves[taken[point]]

        return evaluate

    family = "taskset" if file.stem.startswith("taskset") else "opda"
    best, median = _extremes(curves[:, -1], direction)
    return Task(file.stem, family, space, direction, best, median, evaluator, curves.shape[1])


def grid(file: Path) -> Task:
    data = np.load(file)
    axes, direction, scores = json.loads(str(data["space"])), str(data["direction"]), data["scores"]
    family = file.stem.split("-")[0]
    scale = np.log if family == "hpolib" else np.asarray
    scores, means = scale(scores.astype(float)), scale(scores.astype(float).mean(axis=-1))
    space = {
        name: values if isinstance(values[0], str) else {"low": 0, "high": len(values) - 1, "type": "int"}
        for name, values in axes.items()
    }

    def evaluator(seed: int) -> Evaluate:
        rng = np.random.default_rng(seed)

        def evaluate(params: Params) -> tuple[np.ndarray, np.ndarray]:
            cell = grid_cell(space, params)
            return rng.choice(scores[cell], 1), np.array([means[cell]])

        return evaluate

    return Task(file.stem, family, space, direction, *_extremes(means, direction), evaluator)


def grid_cell(space: dict[str, Any], params: Params) -> tuple[int, ...]:
    return tuple(a.index(params[n]) if isinstance(a, list) else params[n] for n, a in space.items())


def branin(u: np.ndarray) -> np.ndarray:
    x, y = 15 * u[..., 0] - 5, 15 * u[..., 1]
    valley = y - 5.1 * x**2 / (4 * np.pi**2) + 5 * x / np.pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(x) + 10


HARTMANN_WIDTHS = np.array(
    [[10, 3, 17, 3.5, 1.7, 8], [0.05, 10, 17, 0.1, 8, 14], [3, 3.5, 1.7, 10, 17, 8], [17, 8, 0.05, 10, 0.1, 14]]
)
HARTMANN_CENTRES = 1e-4 * np.array(
    [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
)


def hartmann6(u: np.ndarray) -> np.ndarray:
    wells = np.exp(-(HARTMANN_WIDTHS * (u[..., None, :] - HARTMANN_CENTRES) ** 2).sum(axis=-1))
    return -wells @ np.array([1.0, 1.2, 3.0, 3.2])


def five_of_twenty(u: np.ndarray) -> np.ndarray:
    """Levy's function on every fourth parameter, shifted so that the centre is no help."""
    w = 1 + 2.5 * (u[..., ::4] - np.array([0.2, 0.75, 0.35, 0.85, 0.3]))
    middle = ((w[..., :-1] - 1) ** 2 * (1 + 10 * np.sin(np.pi * w[..., :-1] + 1) ** 2)).sum(axis=-1)
    last = (w[..., -1] - 1) ** 2 * (1 + np.sin(2 * np.pi * w[..., -1]) ** 2)
    return np.sin(np.pi * w[..., 0]) ** 2 + middle + last


def standard_function(f: Callable[[np.ndarray], np.ndarray], size: int, best: float, noisy: bool) -> Task:
    median = float(np.median(f(np.random.default_rng(0).random((10_000, size)))))
    noise = 0.1 * (median - best) * noisy
    space = {f"x{i}": {"low": 0, "high": 1} for i in range(size)}

    def evaluator(seed: int) -> Evaluate:
        rng = np.random.default_rng(seed)

        def evaluate(params: Params) -> tuple[np.ndarray, np.ndarray]:
            value = f(np.array([[params[name] for name in space]]))
            return value + noise * rng.standard_normal(), value

        return evaluate

    name = f.__name__ + "-noisy" * noisy
    return Task(name, name, space, "minimize", best, median, evaluator)


def suite(name: str, data: Path) -> list[Task]:
    if name == "one-score":
        return [*lcbench(data, per_epoch=False), *map(grid, sorted(data.glob("grids/*.npz")))]
    if name == "per-epoch":
        return [*lcbench(data, per_epoch=True), *map(recorded_curves, sorted(data.glob("curves/*.npz")))]
    functions = [(branin, 2, 0.397887), (hartmann6, 6, -3.32237), (five_of_twenty, 20, 0.0)]
    return [standard_function(*function, noisy) for function in functions for noisy in (False, True)]
