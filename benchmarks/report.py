"""Times the report and the posterior plot, and weighs the report.

    python -m benchmarks.report [MNIST_FOLDER]

"Warm" is a call in a process that has run a search. "Command" is `hpo report`, which first loads torch.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import hpo
from hpo.store import Store

SIZES = [(100, 5), (100, 20), (5000, 20)]  # trials and parameters
EPOCHS = 9


def synthetic(trials: int, size: int, folder: Path) -> hpo.Study:
    """A ninth of the runs go to their end, and one in fifty fails."""
    space = {f"parameter_{i}": hpo.Float(1e-4, 1, log=True) if i % 4 < 3 else ["a", "b", "c"] for i in range(size)}
    study, rng = hpo.Study(space, direction="minimize", epochs=EPOCHS, seed=0), np.random.default_rng(0)
    for point in rng.random((trials, size)):
        trial = study.adopt(study.space.decode(point))
        loss = (point - 0.3) ** 2 @ 0.6 ** np.arange(size)
        length = rng.choice([1, 3, EPOCHS], p=[6 / 9, 2 / 9, 1 / 9])
        for epoch in range(1, length + 1):
            trial.report(loss + 1 / epoch + rng.normal(0, 0.01))
        if rng.random() < 0.02:
            study.fail(trial, f"RuntimeError: out of memory, {rng.integers(100)} MB short")
        else:
            study.engine.end(trial.run, "finished" if length == EPOCHS else "stopped")
    study.engine.best()  # as at the end of a search
    with (store := Store(folder)).transaction():  # one write, where a study on disk would sync each event
        store.append(study.engine.store.read(0))
    return hpo.load(folder)


def seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def main(mnist: str | None = None) -> None:
    with tempfile.TemporaryDirectory() as root:
        if mnist:
            study = hpo.load(mnist)
            study.engine.search.promise()  # the search has loaded torch, but not matplotlib
            plot = seconds(lambda: study.plot_posterior().savefig(f"{root}/posterior.png"))
            print(
                f"MNIST: posterior.png {plot:.2f} s, report.html {seconds(study.write_report, f'{root}/r.html'):.2f} s"
            )
        print("| Trials | Parameters | Warm (s) | Command (s) | Size (MB) |\n|---|---|---|---|---|")
        for trials, size in SIZES:
            study = synthetic(trials, size, folder := Path(root, f"{trials}x{size}"))
            warm = seconds(study.write_report)
            command = seconds(subprocess.check_output, [sys.executable, "-m", "hpo", "report", folder])
            megabytes = (folder / "report.html").stat().st_size / 1e6
            print(f"| {trials:,} | {size} | {warm:.1f} | {command:.1f} | {megabytes:.2f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
