"""hpo's entries, through its public interface as a user calls it."""

import contextlib
import io
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import hpo
from benchmarks.arena.meter import Meter
from benchmarks.arena.problem import Task
from benchmarks.arena.scoring import TRIALS
from benchmarks.results import Result

SECONDS = 3600.0  # of a mean full run, on the simulated clock


@dataclass(frozen=True)
class Entry:
    race: str  # epochs, time or trials
    settings: dict[str, Any] = field(default_factory=dict)  # more arguments of `hpo.tune`
    multiple: float = 1  # of the budget
    workers: int = 1
    checkpoint: bool = False  # whether the objective calls `trial.checkpoint`

    def enters(self, task: Task) -> bool:
        return task.timed or self.race != "time"

    def search(self, meter: Meter) -> Result:
        task, runs = meter.task, self.multiple * meter.task.budget
        settings = {"direction": task.direction, "epochs": task.epochs, "seed": meter.seed} | self.settings
        settings |= {
            "epochs": {"total_epochs": round(runs * task.epochs)},
            "time": {"timeout": runs * SECONDS},
            "trials": {"trials": round(self.multiple * TRIALS)},
        }[self.race]
        clock = _simulated_clock(meter) if self.race == "time" else contextlib.nullcontext()
        started = time.process_time()
        try:
            with clock, contextlib.redirect_stderr(io.StringIO()):
                tune = _tune_with_checkpoints if self.checkpoint else _tune
                best = (tune(meter, settings) if self.workers == 1 else _lockstep(meter, settings, self.workers)).best
        except hpo.NoResult:
            best = None
        spent = {"epochs": meter.epochs, "runs": round(meter.runs, 3), "clock": round(meter.clock, 3)}
        spent["cpu"] = round(time.process_time() - started, 2)
        return {"race": self.race, "multiple": self.multiple} | spent | _judge(meter, best)


@contextlib.contextmanager
def _simulated_clock(meter: Meter) -> Iterator[None]:
    """Time passes only in the objective."""

    def now() -> float:
        return 1e6 + meter.clock * SECONDS

    with mock.patch.multiple(time, monotonic=now, time=now, perf_counter=now):
        yield


def _tune(meter: Meter, settings: dict[str, Any]) -> hpo.Study:
    def objective(trial: hpo.Trial, **params: Any) -> Iterator[float]:
        yield from meter.scores(params, trial.seed)

    return hpo.tune(objective, meter.task.space, progress=False, **settings)


def _tune_with_checkpoints(meter: Meter, settings: dict[str, Any]) -> hpo.Study:
    alive: set[int] = set()

    def objective(trial: hpo.Trial, **params: Any) -> Iterator[float]:
        assert not alive, "only one run may be alive at a time"
        alive.add(trial.number)
        try:
            yield from meter.scores(params, trial.seed, start=trial.checkpoint())
        finally:
            alive.clear()

    study = hpo.tune(objective, meter.task.space, progress=False, **settings)
    assert not any("only one run" in (trial.error or "") for trial in study.trials)
    return study


def _lockstep(meter: Meter, settings: dict[str, Any], workers: int) -> hpo.Study:
    """Workers take an epoch each in turn, so that the result doesn't hang on this machine's timing."""
    study = hpo.Study(meter.task.space, **settings)
    running: dict[hpo.Trial, Iterator[float]] = {}
    while True:
        while len(running) < workers and (trial := study.ask()):
            running[trial] = meter.scores(trial.params, trial.seed)
        if not running:
            return study
        for trial, scores in list(running.items()):
            try:
                trial.report(next(scores))
                continue
            except StopIteration:
                study.tell(trial)
            except hpo.Stop:
                pass
            del running[trial]


def _judge(meter: Meter, best: Any) -> Result:
    """The recommendation's worth beside what was claimed of it. No recommendation is worth the median."""

    def short(number: float | None) -> float | None:
        return None if number is None else float(f"{number:.6g}")

    problem = meter.problem
    run = best and problem.run(best.params, 0)
    value, typical = (run.value, run.typical) if run else (problem.median, problem.median)
    return {
        "regret": round(problem.regret(value), 4),
        "value": short(value),
        "typical": short(typical),
        "scale": short(problem.best - problem.median),  # negative where lower is better
        "prediction": best and short(best.prediction),
        "interval": best and best.interval and [short(end) for end in best.interval],
        "gain": best and short(best.gain),
    }


PAUSE = {"pause": True}
OURS = {
    "hpo": Entry("epochs"),
    "hpo-pause": Entry("epochs", PAUSE),
    "hpo-checkpoint": Entry("epochs", checkpoint=True),
    "hpo-4-workers": Entry("epochs", workers=4),
    "hpo-2x": Entry("epochs", multiple=2),  # NAME-2x shows what doubling NAME's budget really gains
    "hpo-pause-2x": Entry("epochs", PAUSE, multiple=2),
    "hpo-3x": Entry("epochs", multiple=3),
    "hpo-pause-3x": Entry("epochs", PAUSE, multiple=3),
    "hpo-confirm": Entry("epochs", PAUSE | {"confirm": 3}),
    "hpo-confirm-3x": Entry("epochs", PAUSE | {"confirm": 3}, multiple=3),
    "hpo-time": Entry("time"),
    "hpo-time-pause": Entry("time", PAUSE),
    "hpo-trials": Entry("trials"),
}
