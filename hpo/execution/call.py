"""One call of `tune`, with its arguments checked."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hpo.execution.executors.choose import Execution
from hpo.problem.goal import Goal
from hpo.problem.objective import Objective
from hpo.problem.space import Space


@dataclass(frozen=True)
class Call:
    objective: Objective
    space: Space
    goal: Goal
    settings: Mapping[str, Any]  # as given: a seed that is left out is the stored one
    timeout: float | None
    execution: Execution
    same_problem: bool
    progress: bool
    notes: str | None
    shared: bool
    lease: float
