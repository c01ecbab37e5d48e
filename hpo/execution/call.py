"""One call of `tune`, with its arguments checked."""

from dataclasses import dataclass

from hpo.execution.executors.choose import Execution
from hpo.execution.request import Request
from hpo.problem.objective import Objective


@dataclass(frozen=True)
class Call:
    objective: Objective
    request: Request
    timeout: float | None
    execution: Execution
    progress: bool
    notes: str | None
    shared: bool
    lease: float
