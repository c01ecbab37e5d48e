"""Optuna: its objectives under our whole search, our search as its sampler, and studies carried over either way."""

import math
import threading
import warnings
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from hpo.checks import extra
from hpo.errors import UsageError
from hpo.integrations.mirror import Mirror, Problem, Record, imported
from hpo.integrations.optuna_objective import metric_names, tune
from hpo.integrations.optuna_spaces import distribution_of, first_value, parameter_of, space_of, storable, widened
from hpo.problem.goal import SCORE, Goal, Limit, Metrics
from hpo.problem.space import Params
from hpo.storage.records import State, Trial
from hpo.study import Study, view

__all__ = ["Sampler", "from_optuna", "to_optuna", "tune"]

optuna = extra("optuna", "optuna")
BaseSampler: Any = optuna.samplers.BaseSampler
OptunaState = optuna.trial.TrialState
STATES = {
    State.RUNNING: OptunaState.RUNNING,
    State.FINISHED: OptunaState.COMPLETE,
    State.STOPPED: OptunaState.PRUNED,
    State.FAILED: OptunaState.FAIL,
}
STATES |= {State.PAUSED: OptunaState.PRUNED, State.INTERRUPTED: OptunaState.FAIL}


class Sampler(BaseSampler):
    """For `optuna.create_study(sampler=...)`. `settings` are `strategy`, `initial` and `epsilon`, as in `tune`."""

    def __init__(self, seed: int | None = None, **settings: Any) -> None:
        self._mirror, self._lock = Mirror(seed, settings), threading.Lock()
        self._proposed: dict[int, Params] = {}  # for running trials, which may not have asked for all of it yet

    def infer_relative_search_space(self, study: Any, trial: Any) -> dict[str, Any]:
        return {name: d for each in _described(_whole(study)) for name, d in each.distributions.items()}

    def sample_relative(self, study: Any, trial: Any, search_space: dict[str, Any]) -> Params:
        if not search_space:
            return {}
        study = _whole(study)
        with self._lock:
            problem = _problem(study, space_of(_described(study)))
            others = [each for each in study.get_trials(deepcopy=False) if each.number != trial.number]
            records = [record for each in others if (record := self._record(each, problem)).params]
            proposal = self._proposed[trial.number] = self._mirror.propose(problem, records) or {}
        return {name: value for name, value in proposal.items() if name in search_space}

    def _record(self, trial: Any, problem: Problem) -> Record:
        if not trial.state.is_finished():
            return Record(self._proposed.get(trial.number, {}) | trial.params, State.RUNNING)
        self._proposed.pop(trial.number, None)
        return _ended(trial, problem)

    def sample_independent(self, study: Any, trial: Any, param_name: str, param_distribution: Any) -> Any:
        return first_value(param_name, parameter_of(param_distribution), self._mirror.seed, trial.number)

    def __getstate__(self) -> dict[str, Any]:
        """Users pickle a sampler to resume with it, and a lock can't be pickled."""
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _lock=threading.Lock())


def _whole(study: Any) -> Any:
    """HyperbandPruner shows a sampler one bracket, which hides the other trials and the metrics' names."""
    return getattr(study, "_study", study)


def _described(study: Any) -> list[Any]:
    """The trials that show the space. One that failed or still runs may not have asked for every parameter."""
    whole = study.get_trials(deepcopy=False, states=[OptunaState.COMPLETE, OptunaState.PRUNED])
    return [t for t in whole if t.params] or study.get_trials(deepcopy=False, states=[OptunaState.FAIL])


def _problem(study: Any, space: dict[str, Any]) -> Problem:
    ways = [direction.name.lower() for direction in study.directions]
    names = study.metric_names or metric_names(len(ways))
    constraints = dict.fromkeys(name for trial in _described(study) for name in _constraints(trial, names))
    return Problem(space, dict(zip(names, ways, strict=True)), [f"{name} <= 0" for name in constraints])


def _constraints(trial: Any, metrics: list[str]) -> Metrics:
    """Optuna takes any text as a name. Ours must fit in a limit, and differ from those of the metrics."""

    def fitting(name: str) -> str:
        name = name.replace("<", "‹").replace(">", "›").strip()
        return f"constraint {name}".strip() if not name or name in metrics else name

    return {fitting(name): value for name, value in trial.constraints.items()}


def _ended(trial: Any, problem: Problem) -> Record:
    state = next(ours for ours, theirs in STATES.items() if theirs == trial.state)
    error = trial.user_attrs.get("error", "It failed in Optuna.") if state == State.FAILED else None
    return Record(trial.params, state, _scores(trial, problem), error and str(error))


def _scores(trial: Any, problem: Problem) -> list[Metrics]:
    """Its intermediate values, the last of them amended by the result. To Optuna, an unset constraint is met."""
    names = list(problem.direction)
    values = [[value] for _, value in sorted(trial.intermediate_values.items())] if len(names) == 1 else []
    if trial.values:
        values[-1:] = [trial.values]
    constraints = {limit.removesuffix(" <= 0"): 0.0 for limit in problem.limits} | _constraints(trial, names)
    return [constraints | dict(zip(names, each, strict=True)) for each in values]


def from_optuna(study: Any, space: dict[str, Any] | None = None, **settings: Any) -> Study:
    """The trials that have ended, as a study to plot or to continue. `settings` are those of `hpo.Study`."""
    if not isinstance(study, optuna.Study):
        raise UsageError(f"from_optuna takes an optuna.Study (got {study!r}). Open one with optuna.load_study.")
    trials = study.get_trials(deepcopy=False)
    if space is None:
        space = {name: widened(p, _values(trials, name)) for name, p in space_of(_described(study)).items()}
    if not space:
        raise UsageError("No trial of this Optuna study has ended, so its space is unknown. Pass space=.", "space")
    problem = _problem(study, space)
    return imported(problem, [_ended(t, problem) for t in trials if t.state.is_finished()], **settings)


def _values(trials: Sequence[Any], name: str) -> list[Any]:
    return [trial.params[name] for trial in trials if name in trial.params]


def to_optuna(study: Study, storage: Any = None, name: str | None = None) -> Any:
    """A new Optuna study with these trials. optuna-dashboard opens a `storage` such as sqlite:///hpo.db."""
    goal, trials = view(study).goal, study.trials
    known = {key: distribution_of(widened(p, _values(trials, key))) for key, p in study.space.items()}
    name = name or (study.path.name if study.path else "hpo")
    try:
        exported = optuna.create_study(storage=storage, study_name=name, directions=list(goal.directions.values()))
    except optuna.exceptions.DuplicatedStudyError:
        raise UsageError(f"{storage} already has a study called {name!r}. Pass another name=.", "name") from None
    if list(goal.directions) != [SCORE]:
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            exported.set_metric_names(list(goal.directions))
    exported.add_trials(_frozen(trial, goal, known) for trial in trials)
    return exported


def _frozen(trial: Trial, goal: Goal, known: dict[str, Any]) -> Any:
    # Optuna has no other state that keeps a trial's score from counting.
    state, metrics = STATES[trial.run.state] if trial.counts else OptunaState.FAIL, trial.metrics
    notes = {name: value for name in ("error", "old", "discarded") if (value := getattr(trial, name))}
    params = {name: storable(value) for name, value in trial.params.items() if name in known}
    frozen = optuna.trial.create_trial(
        state=state,
        values=[metrics[name] for name in goal.signs]
        if metrics and state in (OptunaState.COMPLETE, OptunaState.PRUNED)
        else None,
        params=params,
        distributions={name: known[name] for name in params},
        intermediate_values=dict(enumerate(trial.curve, 1)) if trial.epochs or len(trial.curve) > 1 else None,
        user_attrs={"seed": trial.run.seed, "origin": trial.origin} | notes,
        constraints=dict(_constraint(limit, metrics) for limit in goal.limits)
        if state == OptunaState.COMPLETE
        else None,
    )
    if (run := trial.record).times and state != OptunaState.RUNNING:
        frozen.datetime_start = datetime.fromtimestamp(run.times[-1] - run.seconds)
        frozen.datetime_complete = datetime.fromtimestamp(run.times[-1])
    return frozen


def _constraint(limit: Limit, metrics: Metrics) -> tuple[str, float]:
    """A name, and a value that is at most 0 where the limit holds."""
    name = f"{limit.metric} {'under' if limit.sign > 0 else 'over'} {limit.bound:g}"
    return name, limit.sign * (limit.bound - metrics[limit.metric]) if limit.metric in metrics else math.inf
