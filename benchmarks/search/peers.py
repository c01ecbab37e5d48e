"""The other tuners, each with its documented defaults, as functions that spend a Meter's budget."""

import logging
import math
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.search.scoring import Meter
from benchmarks.search.tasks import Params


def suggest(trial: Any, space: dict[str, Any]) -> Params:
    """One Optuna trial's parameters."""
    params = {}
    for name, axis in space.items():
        if isinstance(axis, list):
            params[name] = trial.suggest_categorical(name, axis)
        else:
            draw = trial.suggest_int if axis.get("type") == "int" else trial.suggest_float
            params[name] = draw(name, axis["low"], axis["high"], log=axis.get("log", False))
    return params


def run_optuna(meter: Meter, sampler: str, pruner: str = "none") -> None:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore")
    pruners = {
        "none": optuna.pruners.NopPruner(),
        "median": optuna.pruners.MedianPruner(),
        "halving": optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=3),
        "hyperband": optuna.pruners.HyperbandPruner(min_resource=1, max_resource=meter.task.epochs),
    }
    study = optuna.create_study(
        study_name=f"seed {meter.seed}",  # Hyperband draws its brackets from the name
        direction=meter.task.direction,
        sampler=getattr(optuna.samplers, sampler)(seed=meter.seed),
        pruner=pruners[pruner],
    )

    def objective(trial: optuna.Trial) -> float:
        for epoch, score in enumerate(meter.scores(suggest(trial, meter.task.space)), 1):
            if pruner != "none" and epoch < meter.task.epochs:
                trial.report(score, epoch)
                if trial.should_prune():
                    raise optuna.TrialPruned
        return score

    while not meter.exhausted:
        study.optimize(objective, n_trials=1)


def ax_client(space: dict[str, Any], direction: str, seed: int) -> Any:
    from ax.api.client import Client
    from ax.api.configs import ChoiceParameterConfig, RangeParameterConfig

    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    client = Client(random_seed=seed)
    client.configure_experiment(
        parameters=[
            ChoiceParameterConfig(name=name, values=axis, parameter_type="str", is_ordered=len(axis) == 2)
            if isinstance(axis, list)
            else RangeParameterConfig(
                name=name,
                bounds=(axis["low"], axis["high"]),
                parameter_type=axis.get("type", "float"),
                scaling="log" if axis.get("log") else "linear",
            )
            for name, axis in space.items()
        ]
    )
    client.configure_optimization(objective="score" if direction == "maximize" else "-score")
    return client


def run_ax(meter: Meter) -> None:
    client = ax_client(meter.task.space, meter.task.direction, meter.seed)
    while not meter.exhausted:
        for index, params in client.get_next_trials(max_trials=1).items():
            client.complete_trial(index, {"score": meter.score(params)})


def run_smac(meter: Meter) -> None:
    """SMAC3's multi-fidelity facade. A promoted run resumes, and pays only for its new epochs."""
    import ConfigSpace
    from smac import MultiFidelityFacade, Scenario
    from smac.runhistory import TrialValue

    warnings.simplefilter("ignore")
    space = ConfigSpace.ConfigurationSpace(seed=meter.seed)
    for name, axis in meter.task.space.items():
        kind = ConfigSpace.Integer if axis.get("type") == "int" else ConfigSpace.Float
        space.add(kind(name, (axis["low"], axis["high"]), log=axis.get("log", False)))
    curves: dict[Any, list[float]] = {}
    sign = -1 if meter.task.direction == "maximize" else 1

    def train(config: Any, seed: int = 0, budget: float = 1) -> float:
        curve = curves.setdefault(config, [])
        scores = meter.scores(dict(config), start=len(curve))
        curve.extend(next(scores) for _ in range(round(budget) - len(curve)))
        cost = sign * curve[round(budget) - 1]
        # Its forest takes only finite costs, so a diverged run is given the worst so far.
        return (
            cost
            if math.isfinite(cost)
            else max((sign * c[0] for c in curves.values() if math.isfinite(c[0])), default=0)
        )

    with tempfile.TemporaryDirectory() as folder:
        scenario = Scenario(
            space,
            output_directory=Path(folder),
            deterministic=True,
            n_trials=meter.budget,
            min_budget=1,
            max_budget=meter.task.epochs,
            seed=meter.seed,
        )
        smac = MultiFidelityFacade(scenario, train, logging_level=logging.ERROR)
        while not meter.exhausted:
            info = smac.ask()
            smac.tell(info, TrialValue(cost=train(info.config, budget=info.budget)), save=False)


PEERS: dict[str, Callable[[Meter], None]] = {
    "random": partial(run_optuna, sampler="RandomSampler"),
    "random-halving": partial(run_optuna, sampler="RandomSampler", pruner="halving"),
    "optuna-tpe": partial(run_optuna, sampler="TPESampler"),
    "optuna-tpe-median": partial(run_optuna, sampler="TPESampler", pruner="median"),
    "optuna-tpe-halving": partial(run_optuna, sampler="TPESampler", pruner="halving"),
    "optuna-tpe-hyperband": partial(run_optuna, sampler="TPESampler", pruner="hyperband"),
    "optuna-gp": partial(run_optuna, sampler="GPSampler"),
    "optuna-gp-median": partial(run_optuna, sampler="GPSampler", pruner="median"),
    "ax": run_ax,
    "smac": run_smac,
}
