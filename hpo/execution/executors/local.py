"""One run at a time, in the caller's process."""

from hpo.execution.executors import symptoms
from hpo.execution.executors.protocol import Assignment, Job, Listener
from hpo.execution.executors.runner import Runner


class Local:
    slots, has_room, busy = 1, True, False

    def __init__(self, assignment: Assignment, listener: Listener) -> None:
        self._runner, self._listener = Runner(assignment, listener.scored, listener.seconds_left), listener

    @property
    def resumable(self) -> set[int]:
        return set(self._runner.paused)

    def submit(self, job: Job) -> None:
        outcome = self._runner.run(job)
        if outcome.is_poisoned and symptoms.has_lost_its_gpu():
            outcome.notices.append(
                "A CUDA error has left this process unable to use its GPU. Start Python again, and set workers=1: "
                "a worker is replaced after such an error."
            )
        self._listener.ended(outcome)

    def wait(self) -> None:
        """A job is over by the time that `submit` returns."""

    def close(self) -> None:
        self._runner.close()
