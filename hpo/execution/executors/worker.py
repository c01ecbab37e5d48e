"""A worker process. It is sent Jobs, and a Reply to each Score."""

import math
from functools import partial

from hpo.execution.executors.child import Parent, Process
from hpo.execution.executors.program import LOG
from hpo.execution.executors.protocol import Assignment, Reply, Score
from hpo.execution.executors.runner import Runner

start_worker = partial(Process, __name__)


def serve() -> None:
    parent = Parent()

    def scored(score: Score) -> Reply:
        parent.say(score)
        return parent.hear()

    def work(assignment: Assignment) -> None:
        runner = Runner(assignment, scored, lambda run: math.inf)  # the pool keeps the time
        try:
            while True:
                job = parent.hear()
                with parent.printing_to(job.folder / LOG):
                    outcome = runner.run(job)
                parent.say(outcome)
        finally:
            runner.close()

    parent.serve(work)
