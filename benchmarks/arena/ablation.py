"""What each rule of the search earns.

    python -m benchmarks.arena.ablation DATA --seeds 1000:1040 --jobs 2

Each search runs with every rule switched off by a separate draw, and one regression gives all of their effects. For the
same number of searches, that is several times more exact than a race for each rule.
"""

import pkgutil
import random
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any
from unittest import mock

import numpy as np
import typer

from benchmarks.arena import runner
from benchmarks.arena.meter import Meter
from benchmarks.arena.ours import PAUSE, Entry
from benchmarks.arena.tasks import REAL
from benchmarks.results import RESULTS, Result, stored

FOLDER = RESULTS / "ablation"
OFF = 0.3  # the chance that a search runs without a rule


def _one_finalist(bracket: Any) -> np.ndarray:
    return np.eye(bracket.rungs.top)[-1]


def _last_scores(scores: np.ndarray) -> np.ndarray:
    filled = scores.copy()
    for rung in range(1, scores.shape[1]):
        filled[:, rung] = np.where(np.isnan(scores[:, rung]), filled[:, rung - 1], scores[:, rung])
    return filled


def _never(before: Any, after: Any, *_: Any) -> np.ndarray:
    return np.zeros_like(np.subtract(before, after), bool)


# What to patch under hpo.search, to switch each rule off.
RULES: dict[str, tuple[str, Any]] = {
    "Looking ahead by the slope": ("table.LOOK_AHEAD", 0),
    "The quota of promotions on rugged problems": ("scheduler.promotion.QUOTA", 1),
    "The reserve for lower rungs": ("scheduler.closing._owed", _one_finalist),
    "Tournaments on rugged problems": (
        "model.acquisition.Acquisition.best_of_random",
        lambda acquisition, rng, count, more: acquisition.best_points(rng, more),
    ),
    "Rising rungs on smooth problems": ("model.evidence.RISE", (9, 10)),
    "Ranking by the model on smooth problems": (
        "scheduler.bracket.Bracket.ranked",
        lambda bracket, rung: bracket.view.order(bracket.reached(rung), rung),
    ),
    "A larger quota on smooth problems": ("scheduler.promotion.SMOOTH_QUOTA", 0.3),
    "Extrapolation": ("model.standings.extrapolated", _last_scores),
    "Seeing collapses": ("model.collapse._fell", _never),
    "Full runs where finalists collapse": ("model.collapse.MOSTLY", 2),
    "Caution about runs with further to go": ("model.ranking.CAUTION", 0),
    "Skipping a tied warm-up": ("table.WITNESSES", 10**6),
    "Sixteen initial trials, not eight": ("model.evidence.INITIAL", 8),
    "An ε of 0.2, not 0.05": ("samplers.bayes.EPSILON", 0.05),
}


def _split(target: str) -> tuple[Any, str]:
    """A sampler's module goes by the same name as its function, so the module is looked up first."""
    owner, _, name = target.rpartition(".")
    return sys.modules.get(owner) or pkgutil.resolve_name(owner), name


@dataclass(frozen=True)
class Ablated(Entry):
    def search(self, meter: Meter) -> Result:
        rng = random.Random(meter.seed)
        off = [index for index in range(len(RULES)) if rng.random() < OFF]
        with ExitStack() as stack:
            for index in off:
                target, value = list(RULES.values())[index]
                module, name = _split(f"hpo.search.{target}")
                stack.enter_context(mock.patch.object(module, name, value))
            return {"off": off, "regret": super().search(meter)["regret"]}


def effects(results: list[Result]) -> tuple[np.ndarray, np.ndarray]:
    """For each rule: how much log(regret + 0.01) rises without it, and the standard error of that."""
    tasks = sorted({result["task"] for result in results})
    design = np.array(
        [[*(i in r["off"] for i in range(len(RULES))), *(r["task"] == t for t in tasks)] for r in results]
    )
    design, logs = design.astype(float), np.log([result["regret"] + 0.01 for result in results])
    weights = np.linalg.lstsq(design, logs)[0]
    variance = np.sum((logs - design @ weights) ** 2) / (len(logs) - design.shape[1])
    errors = np.sqrt(variance * np.linalg.pinv(design.T @ design).diagonal())
    return weights[: len(RULES)], errors[: len(RULES)]


def table(results: list[Result]) -> str:
    def among(*families: str) -> tuple[np.ndarray, np.ndarray]:
        return effects([result for result in results if result["family"] in families])

    columns = [among(*REAL), among("lcbench"), among("hard")]
    held_out = np.min([among(*set(REAL) - {family})[0] for family in REAL], axis=0)
    lines = ["| Without | real | real, at least | lcbench | hard |", "|---" * 5 + "|"]
    for i, rule in enumerate(RULES):
        real, *others = (f"{effect[i]:+.0%} ± {100 * error[i]:.0f}" for effect, error in columns)
        lines.append(f"| {rule} | {real} | {held_out[i]:+.0%} | {' | '.join(others)} |")
    return "\n".join([*lines, f"\n{len(results)} searches"])


def main(
    data: Annotated[Path, typer.Argument(help="The folder of recorded tasks.")],
    seeds: Annotated[str, typer.Option(help="A range to run first, such as 1000:1040.")] = "0",
    jobs: int = 1,
) -> None:
    repeats = range(*map(int, seeds.split(":")))
    runner.run("hpo-pause", data, seeds=repeats, folder=FOLDER, jobs=jobs, tuner=Ablated("epochs", PAUSE))
    print(table(stored(FOLDER / "hpo-pause.jsonl")))


if __name__ == "__main__":
    typer.run(main)
