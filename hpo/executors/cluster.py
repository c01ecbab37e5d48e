"""Workers on a Ray cluster. Each actor holds Ray's resources and relays for an ordinary worker process."""

import os
import queue
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from hpo.errors import UsageError, extra, nearest, number
from hpo.executors.placement import thread_limits
from hpo.executors.pool import Launch
from hpo.executors.worker import Died, Process

ray = extra("ray", "ray")


class _Relay:
    def __init__(self, threads: int, directory: str) -> None:
        with suppress(OSError):  # relative paths mean the same wherever the file system is shared
            os.chdir(directory)
        self._outbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._process = Process(thread_limits(threads), self._outbox.put)

    def send(self, message: Any) -> None:
        self._process.send(message)

    def receive(self) -> Any:
        return self._outbox.get()

    def end(self, patience: float) -> None:
        self._process.end(patience)


class _Actor:
    def __init__(self, cpus: float, gpus: float, deliver: Callable[[Any], None]) -> None:
        # One call is always waiting in `receive`.
        relay = ray.remote(num_cpus=cpus, num_gpus=gpus, max_concurrency=3)(_Relay)
        self._actor, self._placed = relay.remote(max(int(cpus), 1), os.getcwd()), False
        self._listening = threading.Thread(target=self._listen, args=[deliver], daemon=True)
        self._listening.start()

    def send(self, message: Any) -> None:
        self._actor.send.remote(message)

    def end(self, patience: float = 0) -> None:
        if self._placed:
            with suppress(ray.exceptions.RayError):
                ray.get(self._actor.end.remote(patience), timeout=patience + 15)
        ray.kill(self._actor)
        self._listening.join(10)

    def _listen(self, deliver: Callable[[Any], None]) -> None:
        message = None
        while not isinstance(message, Died):
            try:
                message = ray.get(self._actor.receive.remote())
                self._placed = True
            except ray.exceptions.RayError as error:
                message = Died(f"Ray lost its worker: {error}", lost=True)
            deliver(message)


@contextmanager
def connected(given: str | Mapping[str, Any], workers: int | None) -> Iterator[list[Launch]]:
    """Joins the cluster, unless the caller has, and gives a launcher for each worker."""
    known = ["address", "cpus", "gpus"]
    options = dict(given) if isinstance(given, Mapping) else {"address": given}
    for key in options.keys() - known:
        raise UsageError(f"ray.{key} is unknown. {nearest(key, known)}", "ray", key)
    needs = {"CPU": number("cpus", options.get("cpus", 1), 0.01), "GPU": number("gpus", options.get("gpus", 0), 0)}
    ours = not ray.is_initialized()
    if ours:
        try:
            ray.init(address=str(options.get("address", "auto")), logging_level="error", log_to_driver=False)
        except (ConnectionError, ValueError) as error:
            raise UsageError(f"can't reach Ray: {error} Start it with `ray start --head`.", "ray") from None
    try:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        room = sum(min(int(node.get(kind, 0) / need) for kind, need in needs.items() if need) for node in nodes)
        if not room:
            raise UsageError(f"no Ray node has room for a worker's {needs}. Ask for less.", "ray")
        yield [partial(_Actor, needs["CPU"], needs["GPU"])] * (workers or room)
    finally:
        if ours:
            ray.shutdown()
