"""Workers on a Ray cluster. Each actor holds Ray's resources and relays for an ordinary worker process."""

import os
import queue
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from hpo.checks import extra, nearest, number
from hpo.errors import UsageError
from hpo.execution.executors import parcel
from hpo.execution.executors.child import Died
from hpo.execution.executors.placement import thread_limits
from hpo.execution.executors.pool import Launch
from hpo.execution.executors.worker import start_worker

ray = extra("ray", "ray")


class _Relay:
    def __init__(self, environment: dict[str, str], directory: str) -> None:
        with suppress(OSError):  # relative paths mean the same wherever the file system is shared
            os.chdir(directory)
        self._outbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._process = start_worker(environment, self._outbox.put)

    def send(self, packed: bytes) -> None:
        """Unopened: a job may hold the user's classes, which only the worker's path can import."""
        self._process.send_packed(packed)

    def is_placed(self) -> bool:
        return True

    def receive(self) -> Any:
        return self._outbox.get()

    def end(self, patience: float) -> None:
        self._process.end(patience)


class _Actor:
    def __init__(self, cpus: float, gpus: float, deliver: Callable[[Any], None]) -> None:
        # One call is always waiting in `receive`.
        relay = ray.remote(num_cpus=cpus, num_gpus=gpus, max_concurrency=3)(_Relay)
        # Ray leaves all of a node's GPUs in view of an actor that has reserved none.
        environment = thread_limits(max(int(cpus), 1)) | ({} if gpus else {"CUDA_VISIBLE_DEVICES": ""})
        self._actor, self._placed = relay.remote(environment, os.getcwd()), False
        self._needs = f"{cpus:g} CPUs and {gpus:g} GPUs"
        self._listening = threading.Thread(target=self._listen, args=[deliver], daemon=True)
        self._listening.start()

    @property
    def obstacle(self) -> str | None:
        return None if self._placed else f"a Ray node with {self._needs} free. `ray status` shows what is in use"

    def send(self, message: Any) -> None:
        self._actor.send.remote(parcel.pack(message))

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
                self._placed = self._placed or ray.get(self._actor.is_placed.remote())
                message = ray.get(self._actor.receive.remote())
            except ray.exceptions.OutOfMemoryError as error:
                message = Died(f"Ray killed it when memory ran out: {error}", out_of_memory=True)
            except ray.exceptions.RayError as error:
                message = Died(f"Ray lost its worker: {error}", lost=True)
            deliver(message)


@contextmanager
def connected(given: str | Mapping[str, Any], workers: int | None, ranks: int | None = None) -> Iterator[list[Launch]]:
    """Joins the cluster, unless the caller has, and gives a launcher for each worker."""
    address, needs = _read(given)
    if ranks and needs["GPU"] and needs["GPU"] != ranks:
        raise UsageError(
            f"a worker holds all {ranks} ranks of a trial, so write ray: {{gpus: {ranks}}}.", "ray", "gpus"
        )
    ours = not ray.is_initialized()
    if ours:
        try:
            with _keeping_sigterm():
                ray.init(address=address, logging_level="error", log_to_driver=False)
        except (ConnectionError, ValueError) as error:
            raise UsageError(f"can't reach Ray: {error} Start it with `ray start --head`.", "ray") from None
    try:
        yield [partial(_Actor, needs["CPU"], needs["GPU"])] * (workers or _room(needs))
    finally:
        if ours:
            with _keeping_sigterm():
                ray.shutdown()


def _room(needs: dict[str, float]) -> int:
    """The workers that fit now. A cluster with no node of the kind may start one when it is asked, so that is one."""
    wanted = {kind: need for kind, need in needs.items() if need}
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and all(map(node["Resources"].get, wanted))]
    room = sum(min(int(node[kind] / need) for kind, need in wanted.items()) for node in nodes)
    if nodes and not room:
        raise UsageError(
            f"no Ray node has room for a worker's {needs}. Ask for less, or set workers to wait for larger nodes.",
            "ray",
        )
    return room or 1


def _read(given: str | Mapping[str, Any]) -> tuple[str, dict[str, float]]:
    """The cluster's address, and each worker's resources."""
    options = {"address": "auto", "cpus": 1, "gpus": 0}
    for key, value in given.items() if isinstance(given, Mapping) else [("address", given)]:
        if key not in options:
            raise UsageError(f"ray.{key} is unknown. {nearest(key, options)}", "ray", key)
        options[key] = value
    if not isinstance(address := options["address"], str):
        raise UsageError(f"ray takes an address, such as auto or head:6379 (got {address!r}).", "ray")
    cpus, gpus = number("cpus", options["cpus"], 0.01), number("gpus", options["gpus"], 0)
    if not (gpus.is_integer() or 0.01 <= gpus < 1):
        raise UsageError(f"ray.gpus must be a whole number, or a share from 0.01 to 1 (got {gpus:g}).", "ray", "gpus")
    return address, {"CPU": cpus, "GPU": gpus}


@contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """Ray replaces the handler with one that prints a stack trace and exits, with no orderly stop."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
