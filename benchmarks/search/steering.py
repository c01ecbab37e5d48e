"""How often steering's claims are false, and what constraints cost.

python -m benchmarks.search.steering
"""

import contextlib
import io
import random
import time
from typing import Any

import numpy as np

import hpo
from hpo.study import view

LINE = {"x": hpo.Float(0, 1)}
SETTINGS: dict[str, Any] = {"direction": "minimize", "progress": False, "strategy": "sobol"}


def false_gains(searches: int, confirm: int) -> float:
    """Every setting is as good as the baseline."""
    settings = SETTINGS | {"trials": 8, "baseline": {"x": 0.5}, "confirm": confirm}
    studies = (hpo.tune(lambda x: random.gauss(0, 1), LINE, seed=seed, **settings) for seed in range(searches))
    return float(np.mean([study.best.baseline.outcome == "better" for study in studies]))


def edits_found(searches: int, noise: float, shift: float) -> tuple[float, float]:
    """The share of resumed searches that find an edit where scores have moved by `shift` noises, and their reruns."""
    rng, offset, found, reruns = np.random.default_rng(0), np.zeros(2000), [], []

    def objective(x: float) -> float:
        return x + offset[0] + rng.normal(0, noise)  # no seed controls it, and nothing but a rerun shows the offset

    for seed in range(searches):
        offset[0] = 0
        study = hpo.tune(objective, LINE, trials=12, seed=seed, **SETTINGS)
        offset[0] = shift * noise
        with contextlib.redirect_stderr(io.StringIO()):
            now = view(hpo.tune(objective, LINE, trials=13, study=study, **SETTINGS))
        found.append(now.edition)
        reruns.append(sum(run.check for run in now.runs))
    return float(np.mean(found)), float(np.mean(reruns))


def proposal_milliseconds(constraints: list[str]) -> float:
    space = {"width": hpo.Int(16, 1024), "heads": hpo.Int(8, 32)} | {name: hpo.Float(0, 1) for name in "abcde"}
    study, taken = hpo.Study(space, direction="minimize", seed=0, constraints=constraints), []
    for _ in range(60):
        start = time.process_time()
        trial = study.ask()
        taken.append(time.process_time() - start)
        study.tell(trial, abs(trial.params["width"] - 512) / 512 + sum((trial.params[n] - 0.1) ** 2 for n in "abc"))
    return 1000 * float(np.median(taken[20:]))


def main() -> None:
    for confirm in (2, 3, 5):
        print(f"confirm={confirm}: {false_gains(600, confirm):.1%} of 600 searches claim a gain where there is none")
    for noise in (0.02, 1):
        for shift, searches in [(0, 600), (3, 100), (10, 100), (30, 100)]:
            share, reruns = edits_found(searches, noise, shift)
            print(f"noise {noise}, shift of {shift} noises: an edit in {share:.1%} of {searches}, {reruns:.1f} reruns")
    free, tight = (proposal_milliseconds(rules) for rules in ([], ["width % heads == 0", "a < 0.18"]))
    print(f"A proposal takes {tight:.0f} ms where 1% of the space is allowed, and {free:.0f} ms with no constraints")


if __name__ == "__main__":
    main()
