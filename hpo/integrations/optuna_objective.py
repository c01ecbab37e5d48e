"""An Optuna objective under hpo's whole search. It is given a real `optuna.Trial`, so Optuna's callbacks work on it."""

import contextvars
import inspect
import warnings
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from hpo.checks import extra
from hpo.errors import Stop, UsageError
from hpo.execution.executors.protocol import Labelled
from hpo.integrations.optuna_spaces import first_value, folded_into, parameter_of
from hpo.problem.discovery import OpenSpace
from hpo.problem.goal import SCORE, Direction, Goal
from hpo.problem.objective import Objective
from hpo.problem.settings import Settings
from hpo.problem.space import Params, Space
from hpo.problem.values import to_json
from hpo.study import Study
from hpo.tune import tune as native_tune

optuna = extra("optuna", "optuna")
BaseTrial: Any = optuna.Trial
BaseStudy: Any = optuna.Study
TrialState = optuna.trial.TrialState

# Arguments of `create_study` and `optimize`, with what to write instead.
COUNTERPARTS = {
    "space": "The objective's suggest_ calls are its space.",
    "n_trials": "Write trials=.",
    "n_jobs": "Write workers=.",
    "directions": "Give direction= the list.",
    "sampler": "Leave it out: hpo chooses the parameters.",
    "pruner": "Leave it out: hpo answers should_prune.",
    "study_name": "Write path=, the study's folder.",
    "load_if_exists": "Leave it out: a study with a path always resumes.",
    "catch": "Leave it out: an exception fails only its trial.",
    "gc_after_trial": "Leave it out.",
    "show_progress_bar": "Write progress=.",
}


def tune(objective: Callable[..., Any], *, direction: Any, **arguments: Any) -> Study:
    """Runs an unchanged Optuna objective. It takes the arguments of `hpo.tune`, apart from `space`.

    `direction` may also be a list, for an objective that returns several values. `epochs` is the number of reports in
    a full run. Without it, the first run to reach its end shows it.
    """
    for name in arguments.keys() & COUNTERPARTS.keys():
        raise UsageError(f"{name} is not an argument here. {COUNTERPARTS[name]}", name)
    goal = Goal(_direction(direction), arguments.get("limits"))
    # A function of the parameters can be called only once a run has asked for them.
    length = Settings(epochs=arguments.pop("epochs")).length if callable(arguments.get("epochs")) else None
    adapted = OptunaObjective(objective, arguments.pop("options", None), goal, length, bool(arguments.get("pause")))
    return native_tune(adapted, OpenSpace({}), direction=goal.direction, **arguments)


def metric_names(count: int) -> list[str]:
    return [SCORE] if count == 1 else [f"value{i}" for i in range(count)]


def _direction(given: Any) -> Direction:
    """Optuna also takes a list, and members of `StudyDirection`."""
    if isinstance(given, Mapping):
        return given
    ways: list[Any] = [getattr(way, "name", way) for way in (given if isinstance(given, list | tuple) else [given])]
    return dict(zip(metric_names(len(ways)), ways, strict=True))


def _require_trial_first(function: Any) -> None:
    try:
        inspect.signature(function).bind_partial("the trial")
    except TypeError:
        raise UsageError(
            f"objective must be a function that takes the trial (got {function!r}).", "objective"
        ) from None
    if inspect.isgeneratorfunction(function):
        raise UsageError("an Optuna objective returns its score. One that yields is for hpo.tune.", "objective")


class OptunaObjective(Objective):
    def __init__(
        self,
        function: Callable[..., Any],
        options: Mapping[str, Any] | None,
        goal: Goal,
        length: Callable[[Params], int | None] | None,
        pause: bool,
    ) -> None:
        _require_trial_first(function)
        # So the first argument is taken as given, whatever its name. The usual checks go for the rest.
        super().__init__(partial(function, "the trial"), options, OpenSpace({}))
        self._objective = partial(function, **options or {})
        self.goal, self.length, self._pause = goal, length, pause
        self.asks = True  # whether it calls `should_prune`, until a run shows otherwise

    @cached_property
    def study(self) -> Any:
        """What `trial.study` is: this process's own record of the runs that it has made."""
        storage, verbosity = optuna.storages.InMemoryStorage(), optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)  # or it announces a study that the user never made
        try:
            optuna.create_study(storage=storage, study_name="hpo", directions=list(self.goal.directions.values()))
        finally:
            optuna.logging.set_verbosity(verbosity)
        return _LocalStudy("hpo", storage, optuna.samplers.RandomSampler())

    def __call__(self, params: Params, trial: Any) -> Any:
        if self._pause:
            return self._pausable(params, trial)

        def goes_on(given: Labelled) -> bool:
            with suppress(Stop):
                trial.report(given.score, given.label)
                return True
            return False

        return self._run(params, trial, goes_on)

    def _pausable(self, params: Params, context: Any) -> Generator[Any, None, Any]:
        """Yields each report. The objective has a stack of its own, on which it waits within `trial.report`."""
        greenlet = extra("greenlet", "optuna")
        run = greenlet.greenlet(partial(self._run, params, context, greenlet.getcurrent().switch))
        run.gr_context = contextvars.copy_context()
        try:
            given = run.switch()
            while not run.dead:
                yield given
                given = run.switch(True)
            return given
        finally:
            if not run.dead:
                run.switch(False)

    def _run(self, params: Params, context: Any, goes_on: Callable[[Labelled], bool]) -> Any:
        trial, state, values = RunTrial(self, params, context, goes_on), TrialState.FAIL, None
        try:
            returned = self._objective(trial)
            trial.require_no_verdict()
            if returned is None:
                return None
            metrics = trial.metrics(returned, is_final=True)
            checked = self.goal.read(metrics)
            if not self.goal.diverged(checked):
                state, values = TrialState.COMPLETE, [checked[name] for name in self.goal.signs]
            return metrics
        except (optuna.TrialPruned, Stop):
            state = TrialState.PRUNED
            raise Stop from None
        finally:
            trial.end(state, values)


class _LocalStudy(BaseStudy):
    def stop(self) -> None:
        warnings.warn("study.stop() does nothing under hpo. Give a timeout or min_gain, or press Ctrl-C.", stacklevel=2)


class RunTrial(BaseTrial):
    """One run. Optuna does its own checks and bookkeeping, and we give the values and the verdicts."""

    def __init__(
        self, objective: OptunaObjective, proposed: Params, context: Any, goes_on: Callable[[Labelled], bool]
    ) -> None:
        study = objective.study
        super().__init__(study, study._storage.create_new_trial(study._study_id))  # noqa: SLF001
        self.context, self._objective, self._proposed, self._goes_on = context, objective, proposed, goes_on
        self._ranges: dict[str, Any] = {}
        self._steps: set[int] = set()
        self._must_stop = self._was_told = False
        context.reveal(params={}, ranges={})

    @property
    def number(self) -> int:
        return self.context.number

    @property
    def seed(self) -> int:
        """Optuna's trials have neither this nor `dir`. hpo's advice and its results refer to both."""
        return self.context.seed

    @property
    def dir(self) -> Path:
        return self.context.dir

    def _suggest(self, name: str, distribution: Any) -> Any:
        """Every `suggest_` method comes here. Optuna takes a value that is fixed for the trial before any other."""
        if name in self._ranges:
            return super()._suggest(name, distribution)
        asked = Space({name: parameter_of(distribution)})
        parameter, proposed = asked[name], self._proposed.get(name)
        if name in self._proposed and (unit := parameter.encode(proposed)) is not None:
            value = folded_into(parameter, proposed, unit)
        else:
            value = first_value(name, parameter, self.context.seed, self.number)
        self._fixed_params = {name: value}
        value = super()._suggest(name, distribution)
        self._ranges = self._ranges | asked.to_json()
        params = self._cached_frozen_trial.params
        self.context.reveal(params={each: to_json(params[each]) for each in self._ranges}, ranges=self._ranges)
        return value

    def report(self, value: float, step: int) -> None:
        """Each new step is the next epoch, wherever steps start and whatever they skip."""
        self.require_no_verdict()
        super().report(value, step)
        if int(step) in self._steps:  # Optuna has warned that it keeps the first
            return
        if not self._steps and self._objective.length:
            self.context.reveal(epochs=self._objective.length(self.params))
        self._steps.add(int(step))
        self._must_stop = not self._goes_on(Labelled(self.metrics(value, is_final=False), int(step)))
        if self._must_stop and not self._objective.asks:
            raise Stop

    def should_prune(self) -> bool:
        self._was_told = self._must_stop
        return self._must_stop

    def require_no_verdict(self) -> None:
        """A run that was to stop has gone on. If it never asked, later runs are stopped at their reports."""
        if self._must_stop:
            self._objective.asks = self._objective.asks and self._was_told
            raise Stop

    def set_constraint(self, key: str, value: float) -> None:
        if key not in (limit.metric for limit in self._objective.goal.limits):
            raise UsageError(f"the objective sets the constraint {key!r}. Declare it: limits=['{key} <= 0'].")
        super().set_constraint(key, value)

    def metrics(self, values: Any, is_final: bool) -> dict[str, Any]:
        """The values by name, with the attributes and constraints that have been set so far."""
        goal = self._objective.goal
        several = isinstance(values, Sequence) and not isinstance(values, str)
        values = list(values) if several else [values]
        if len(values) != len(goal.signs):
            raise UsageError(
                f"the objective gave {len(values)} values, and direction has {len(goal.signs)}. Give one for each, "
                "as in direction=['minimize', 'maximize']."
            )
        not_yet_set = {} if is_final else {limit.metric: limit.bound for limit in goal.limits}
        scores = dict(zip(goal.signs, values, strict=True))
        return scores | not_yet_set | self._cached_frozen_trial.user_attrs | self.constraints | scores

    def end(self, state: Any, values: list[float] | None) -> None:
        self.storage.set_trial_state_values(self._trial_id, state, values)

    def __deepcopy__(self, memo: dict[int, Any]) -> "RunTrial":
        """A copied callback must still report to this run."""
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """A model that holds its trial can be saved, and then keeps the trial's parameters."""
        return optuna.trial.FixedTrial, (self.params, self.number)
