"""`ranks=N`: a run as N processes that train together.

To its runner, such a run is an objective like any other, whose scores are rank 0's. So one place decides whether it
goes on, waits or is saved, and the ranks can't disagree. `crew.py` talks to them, and `rank.py` is their own end.
"""

import os
import socket
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hpo.execution.checkpoints.saver import SaveLedger
from hpo.execution.executors import placement
from hpo.execution.executors.child import Setup
from hpo.execution.executors.context import TrialContext
from hpo.execution.executors.crew import Crew, Habits
from hpo.execution.executors.protocol import Assignment
from hpo.problem.space import Params

LOOPBACK = "127.0.0.1"
TORCHRUN_LOGS = "torchrun"


class RankedFunction:
    """Its processes serve one run after another. A paused run keeps its own, as each has only one default group."""

    def __init__(self, assignment: Assignment, ledger: SaveLedger) -> None:
        assert assignment.ranks
        self._count, self._ledger, self._habits = assignment.ranks, ledger, Habits()
        self._setup = Setup(assignment, "ranks")
        self._spare: Crew | None = None

    def __call__(self, params: Params, trial: TrialContext) -> Generator[Any, None, Any]:
        crew, self._spare = self._spare, None
        if not (crew and crew.is_sound()):
            crew = Crew(self._setup, _environments(self._count), self._habits, self._ledger)
        cleanup = trial.supervision.cleanup  # the ranks wait beyond their return, to be saved
        port = cleanup.enter_context(_reserved_port())
        cleanup.callback(self._release, crew)
        trial.supervision.may_pause = crew.gather
        return crew.run(trial, {"MASTER_ADDR": LOOPBACK, "MASTER_PORT": port, "WORLD_SIZE": str(self._count)})

    def close(self) -> None:
        if self._spare:
            self._spare.end(orderly=True)

    def _release(self, crew: Crew) -> None:
        if crew.release():
            self.close()
            self._spare = crew


def launch(command: Callable[..., Any], count: int, params: Params, trial: TrialContext) -> Generator[Any, None, Any]:
    """A command starts its own ranks. torchrun takes the default of each of its options from a variable."""
    logs = trial.dir / TORCHRUN_LOGS
    with _reserved_port() as port:
        meeting = {"MASTER_ADDR": LOOPBACK, "MASTER_PORT": port}
        options = meeting | {"NPROC_PER_NODE": str(count), "LOCAL_ADDR": LOOPBACK}
        if count > 1:  # a score that every rank prints would count as several epochs
            options |= {"REDIRECTS": ",".join(f"{rank}:3" for rank in range(1, count)), "LOG_DIR": str(logs)}
        defaults = _shared(count) | meeting | {f"PET_{name}": value for name, value in options.items()}
        trial.supervision.environment |= defaults
        earlier = set(logs.rglob("stderr.log"))
        try:
            return (yield from command(params, trial))
        except ChildProcessError as error:
            raise ChildProcessError(f"{error}{_last_words(set(logs.rglob('stderr.log')) - earlier)}") from None


def _last_words(logs: set[Path]) -> str:
    endings = {log.parent.name: log.read_text("utf-8", "replace").splitlines()[-10:] for log in sorted(logs)}
    return "".join(f"\nRank {rank} ended:\n" + "\n".join(lines) for rank, lines in endings.items() if lines)


def _environments(count: int) -> list[dict[str, str]]:
    """As torchrun sets them. By the run's id, Lightning knows to start no ranks itself, even within a Slurm job."""
    sizes = dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE"], str(count))
    shared = _shared(count) | sizes | {"GROUP_RANK": "0", "GROUP_WORLD_SIZE": "1"}
    shared |= {"TORCHELASTIC_RUN_ID": "hpo", "TORCHELASTIC_USE_AGENT_STORE": "False"}
    return [shared | dict.fromkeys(["RANK", "LOCAL_RANK", "ROLE_RANK", "HPO_RANK"], str(rank)) for rank in range(count)]


def _shared(count: int) -> dict[str, str]:
    """The ranks are on one machine, so gloo need not listen on its network."""
    interface = {"linux": "lo", "darwin": "lo0"}.get(sys.platform)
    on_loopback = {"GLOO_SOCKET_IFNAME": interface} if interface and "GLOO_SOCKET_IFNAME" not in os.environ else {}
    return placement.thread_limits(placement.threads_each(count)) | on_loopback


@contextmanager
def _reserved_port() -> Iterator[str]:
    """We hold it without listening. The system then gives it to no other run, yet rank 0 may listen on it."""
    with socket.socket() as held:
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.bind((LOOPBACK, 0))
        port = str(held.getsockname()[1])
        if sys.platform != "linux":  # elsewhere, a second bind fails or gets no connections
            held.close()
        yield port
