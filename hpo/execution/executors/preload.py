"""`preload`: our end of the process that a Python command's runs are forked from. `fork_server.py` is its own."""

import json
import os
import re
import socket
import subprocess
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from hpo.errors import UsageError
from hpo.execution.executors import fork_server, guard
from hpo.execution.executors.process_tree import KILLED, ProcessTree, new_mark, until_ended
from hpo.execution.executors.program import as_text

_PYTHON = re.compile(r"python[\d.]*")
_FLAGS = re.compile(r"-[bBEIOPsSu]+|-[WX].+")  # the interpreter's own
_VARIABLE = re.compile(r"\w+=.*")


def split(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Into what starts the interpreter, and what that runs: a script or `-m` and a module, with its arguments."""
    start: list[str] = []
    rest = list(arguments)
    if Path(rest[0]).name == "env":
        while rest and (not start or _VARIABLE.fullmatch(rest[0])):
            start.append(rest.pop(0))
    if rest and _PYTHON.fullmatch(Path(rest[0]).name):
        start.append(rest.pop(0))
        while rest and (_FLAGS.fullmatch(rest[0]) or "-W" in (rest[0], start[-1]) or "-X" in (rest[0], start[-1])):
            start.append(rest.pop(0))
        if rest and (not rest[0].startswith("-") or (rest[0] == "-m" and len(rest) > 1)):
            return start, rest
    raise UsageError(
        "preload needs a command such as [python, train.py, ...] or [python, -m, train, ...]. Drop preload, or start "
        "the interpreter directly.",
        "preload",
    )


class ForkServer:
    """It starts with the first run, and again if it has died."""

    def __init__(self, modules: Sequence[str]) -> None:
        self._modules = modules
        self._tree: ProcessTree | None = None

    def fork(self, arguments: Sequence[str], folder: Path, environment: dict[str, str]) -> "Forked":
        interpreter, script = split(arguments)
        if not self._tree or self._has_died():
            self.close()
            home = folder if script[0] == "-m" else (folder / script[0]).resolve().parent
            self._start([*interpreter, fork_server.__file__, str(home), *self._modules], folder, environment)
        assert self._tree
        return Forked(self._tree, self._control, script, environment)

    def close(self) -> None:
        if tree := self._tree:
            self._tree = None
            with self._control, suppress(OSError):
                self._control.shutdown(socket.SHUT_RDWR)  # a process that we forked may hold it open too
            with suppress(subprocess.TimeoutExpired):
                tree.wait(1)
            tree.end()

    def _has_died(self) -> bool:
        """Its socket shows that at once, while its guard may still be ending what it left."""
        with suppress(BlockingIOError):
            return not self._control.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        return False

    def _start(self, command: list[str], folder: Path, environment: dict[str, str]) -> None:
        self._control, theirs = socket.socketpair()
        with theirs:
            pipes = {"stdin": theirs, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            self._tree = ProcessTree(command, environment, cwd=folder, **pipes)
        said = []
        with as_text(self._tree.stdout) as output:
            for line in output:
                if line.strip() == fork_server.READY:
                    return
                said.append(line)
        self.close()
        raise UsageError(f"preload failed. Name only modules that the program can import:\n{''.join(said[-1:])}")


class Forked:
    """One run. If we are killed, the server's guard ends it."""

    def __init__(self, server: ProcessTree, control: socket.socket, arguments: list[str], env: dict[str, str]) -> None:
        self._server, self._mark, self._status = server, new_mark(), KILLED
        self._waiting, self._ending, self._dismissed = threading.Lock(), threading.Lock(), False
        ours, theirs = socket.socketpair()
        reading, writing = os.pipe()
        self.stdout = until_ended(open(reading, "rb"), lambda: self._dismissed)  # noqa: SIM115 (its reader closes it)
        with ours, theirs, open(writing, "wb"):
            socket.send_fds(control, [b"."], [theirs.fileno(), writing])
            ours.sendall(json.dumps([arguments, env | {self._mark: "1"}]).encode() + b"\n")
            self._channel = ours.makefile("rb")
        self._pid = int(self._channel.readline())

    def roots(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            return [] if self._channel.closed else [psutil.Process(self._pid)]
        return []

    def wait(self) -> int:
        with self._waiting:
            if not self._channel.closed:
                with self._channel, suppress(OSError, ValueError):  # no answer: the server itself was killed
                    self._status = int(self._channel.readline())
        return self._status

    def dismiss(self) -> None:
        with self._ending:
            if not self._dismissed:  # only once, since its process id may later be another's
                guard.end_all(self._family)
                self._dismissed = True

    def end(self) -> None:
        self.dismiss()
        self.wait()

    def _family(self) -> set[psutil.Process]:
        """An orphan that has cleared its environment and left its session shows only as the guard's new child."""
        roots = sorted(self._server.roots(), key=lambda process: (process.create_time(), process.pid))
        strays = [orphan for orphan in roots[1:] if not guard.bears(orphan, self._server.mark)]
        return guard.family(self._mark, leader=self._pid) | guard.with_descendants(strays)
