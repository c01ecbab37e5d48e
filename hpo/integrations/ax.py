"""Ax: our search as a generation node for its `Client`, and its experiments as studies."""

import math
from collections import defaultdict
from dataclasses import replace
from itertools import accumulate
from typing import Any

from hpo.checks import extra
from hpo.errors import UsageError
from hpo.integrations.mirror import Mirror, Problem, Record, imported
from hpo.problem.goal import Goal, Metrics
from hpo.problem.parameters import Choice, Float, Int, Parameter
from hpo.problem.space import Params
from hpo.storage.records import State
from hpo.study import Study

core = extra("ax.core", "ax")
ExternalGenerationNode: Any = extra("ax.generation_strategy.external_generation_node", "ax").ExternalGenerationNode
STATES = {"COMPLETED": State.FINISHED, "EARLY_STOPPED": State.STOPPED}
STATES |= dict.fromkeys(["FAILED", "ABANDONED", "STALE"], State.FAILED)


class Node(ExternalGenerationNode):
    """`settings` are `strategy`, `initial` and `epsilon`, as in `tune`. It needs no Sobol node before it."""

    def __init__(self, seed: int | None = None, **settings: Any) -> None:
        super().__init__(name="hpo", should_deduplicate=False)  # the search never repeats a point
        self._mirror = Mirror(seed, settings)
        self._fixed: Params = {}
        self.arguments = {"seed": self._mirror.seed, **settings}

    def update_generator_state(self, experiment: Any, data: Any) -> None:
        if experiment.search_space.parameter_constraints:
            raise UsageError("hpo can't keep to Ax's parameter_constraints. Remove them, or use Ax's own strategy.")
        self._problem, self._parameters = _problem(experiment), experiment.search_space.parameters
        self._records = _records(experiment, data, self._problem)

    def gen(self, *, fixed_features: Any = None, **arguments: Any) -> Any:
        """Ax hands `fixed_parameters` to a node here, and not on to `get_next_candidate`."""
        self._fixed = dict(fixed_features.parameters) if fixed_features else {}
        return super().gen(fixed_features=fixed_features, **arguments)

    def get_next_candidate(self, pending_parameters: list[Params]) -> Params:
        pending = [_searched(params, self._problem) for params in pending_parameters]
        known = [record.params for record in self._records]
        records = self._records + [Record(params, State.RUNNING) for params in pending if params not in known]
        if (params := self._mirror.propose_with(self._fixed, self._problem, records)) is None:
            raise extra("ax.exceptions.core", "ax").SearchSpaceExhausted("Every configuration has been tried.")
        return params | {name: p.compute(params) for name, p in self._parameters.items() if _derived(p)}


# So that a Client with this node can be saved as JSON, and loaded once this module is imported.
_registry = extra("ax.storage.json_store.registry", "ax")
_registry.CORE_ENCODER_REGISTRY[Node] = lambda node: {"__type": "HpoNode", **node.arguments}
_registry.CORE_DECODER_REGISTRY["HpoNode"] = lambda **arguments: Node(**arguments)  # Ax can't decode a ** itself


def generation_strategy(seed: int | None = None, **settings: Any) -> Any:
    """For `client.set_generation_strategy(...)`: a strategy with our node alone."""
    strategies = extra("ax.generation_strategy.generation_strategy", "ax")
    return strategies.GenerationStrategy(name="hpo", nodes=[Node(seed, **settings)])


def from_ax(source: Any, **settings: Any) -> Study:
    """The ended trials of an Ax `Client` or `Experiment`, as a study. `settings` are those of `hpo.Study`."""
    experiment = getattr(source, "_maybe_experiment", source)  # a Client has no public way to it
    if not isinstance(experiment, core.Experiment) or not experiment.optimization_config:
        raise UsageError(f"from_ax takes an Ax Client or Experiment that has an objective (got {source!r}).")
    problem = _problem(experiment)
    return imported(problem, _records(experiment, experiment.lookup_data(), problem), **settings)


def _problem(experiment: Any) -> Problem:
    objective = experiment.optimization_config.objective
    if objective.is_scalarized_objective:
        raise UsageError(f"hpo can't optimise the sum {objective.expression!r}. Report it as a metric of its own.")
    weights = zip(objective.metric_names, objective.metric_weights, strict=True)
    direction = {name: "maximize" if weight > 0 else "minimize" for name, (_, weight) in weights}
    limits = list(map(_limit, experiment.optimization_config.outcome_constraints))
    return Problem(_space(experiment.search_space.parameters), direction, limits)


def _limit(constraint: Any) -> str:
    if constraint.relative or len(constraint.metric_names) > 1:
        raise UsageError(f"hpo can't keep to {constraint.expression!r}. Bound one metric by a number.")
    weight = constraint.metric_weights[0][1]
    at_least = (constraint.op.name == "GEQ") == (weight > 0)
    return f"{constraint.metric_names[0]} {'>=' if at_least else '<='} {constraint.bound / weight}"


def _space(parameters: dict[str, Any]) -> dict[str, Parameter]:
    conditions: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for name, parameter in parameters.items():
        for value, dependents in parameter.dependents.items() if parameter.is_hierarchical else ():
            for dependent in dependents:
                conditions[dependent][name].append(value)
    return {n: replace(_parameter(p), when=conditions.get(n)) for n, p in parameters.items() if not _derived(p)}


def _parameter(parameter: Any) -> Parameter:
    if isinstance(parameter, core.RangeParameter):
        kind = Int if parameter.python_type is int else Float
        step = None if kind is Int or parameter.digits is None else 10.0**-parameter.digits
        return kind(parameter.lower, parameter.upper, log=parameter.log_scale, step=step)
    return Choice([parameter.value] if isinstance(parameter, core.FixedParameter) else parameter.values)


def _derived(parameter: Any) -> bool:
    return isinstance(parameter, core.parameter.DerivedParameter)


def _searched(params: Params, problem: Problem) -> Params:
    return {name: value for name, value in params.items() if name in problem.space and value is not None}


def _records(experiment: Any, data: Any, problem: Problem) -> list[Record]:
    curves, records = _curves(data, Goal(problem.direction, problem.limits).needed), []
    for index, trial in sorted(experiment.trials.items()):
        for arm in trial.arms:
            status = "ABANDONED" if arm in trial.abandoned_arms else trial.status.name
            state, scores = STATES.get(status, State.RUNNING), curves.get((index, arm.name), [])
            if state == State.FINISHED and not scores:
                state = State.RUNNING  # its data may yet be attached
            error = f"It was marked {status.lower()} in Ax." if state == State.FAILED else None
            records.append(Record(_searched(arm.parameters, problem), state, scores, error))
    return records


def _curves(data: Any, needed: list[str]) -> dict[tuple[int, str], list[Metrics]]:
    """By trial and arm. Data without a step comes last."""
    steps: dict[tuple[int, str], dict[float, Metrics]] = defaultdict(lambda: defaultdict(dict))
    for row in data.full_df.to_dict("records"):
        step = math.inf if math.isnan(row.get("step", math.nan)) else row["step"]
        steps[row["trial_index"], row["arm_name"]][step][row["metric_name"]] = row["mean"]
    return {arm: _curve(by_step, set(needed)) for arm, by_step in steps.items()}


def _curve(by_step: dict[float, Metrics], needed: set[str]) -> list[Metrics]:
    """Metrics may come at different steps, so each keeps its value until the next."""
    so_far = accumulate((by_step[step] for step in sorted(by_step)), lambda old, new: old | new)
    return [metrics for metrics in so_far if metrics.keys() >= needed]
