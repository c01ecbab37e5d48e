"""The race's rule: what a search is charged, its regret, and one tuner's speed-up over another."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.search.tasks import Params, Task

Result = dict[str, Any]  # task, family, seed, budget, and a trace of [cost, regret] at each new best score


class Meter:
    """One search's view of a task. It charges every score that it hands out."""

    def __init__(self, task: Task, seed: int) -> None:
        self.task, self.seed = task, seed
        self.budget = 60 if task.epochs == 1 else 20 * task.epochs
        self.spent = 0
        self.trace: list[tuple[int, float]] = []
        self._evaluate = task.evaluator(seed)
        self._sign = 1 if task.direction == "maximize" else -1
        self._best = -np.inf

    @property
    def exhausted(self) -> bool:
        return self.spent >= self.budget

    def scores(self, params: Params, start: int = 0) -> Iterator[float]:
        shown, true = self._evaluate(params)
        for score, value in zip(shown[start:], true[start:], strict=True):
            self.spent += 1
            if self._sign * score > self._best and self.spent <= self.budget:
                self._best = self._sign * score
                self.trace.append((self.spent, round(self.task.regret(value), 4)))
            yield float(score)

    def score(self, params: Params) -> float:
        return list(self.scores(params))[-1]

    def result(self) -> Result:
        task = self.task
        return {"task": task.name, "family": task.family, "seed": self.seed, "budget": self.budget} | {
            "trace": self.trace
        }


SHARES = np.arange(1, 601) / 600  # of the budget


def levels(results: list[Result]) -> np.ndarray:
    """The geometric mean of regret + 0.01, less 0.01, at each of SHARES. Every task weighs the same."""
    by_task = defaultdict(list)
    for result in results:
        costs, regrets = np.array([(0, 1.0), *result["trace"]]).T
        latest = np.searchsorted(costs, SHARES * result["budget"] + 1e-9, side="right") - 1
        by_task[result["task"]].append(np.log(regrets[latest] + 0.01))
    return np.exp(np.mean([np.mean(logs, axis=0) for logs in by_task.values()], axis=0)) - 0.01


def speed_up(ours: np.ndarray, theirs: np.ndarray) -> float:
    """Their budget over our cost to reach their final level. Below 1: the inverse of theirs over us."""
    if ours.min() <= theirs[-1]:
        return float(1 / SHARES[np.argmax(ours <= theirs[-1])])
    return float(SHARES[np.argmax(theirs <= ours[-1])])
