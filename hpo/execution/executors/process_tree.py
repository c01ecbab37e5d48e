"""A child process and all its descendants, which end together: when it exits, when asked, or when we are killed.

`guard.py` stands between us and that process, and does the ending.
"""

import io
import os
import selectors
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import IO, Any

import psutil

from hpo.execution.executors import guard

KILLED = -9  # the exit status after SIGKILL


def new_mark() -> str:
    return f"HPO_FAMILY_{os.urandom(8).hex().upper()}"


class ProcessTree:
    def __init__(self, command: list[str], env: dict[str, str], **options: Any) -> None:
        self.mark = new_mark()
        guarded = [sys.executable, "-P", guard.__file__, str(os.getpid()), self.mark, *command]
        self._guard: subprocess.Popen[bytes] = subprocess.Popen(
            guarded, env=os.environ | env, **guard.apart(), **options
        )

    @property
    def stdin(self) -> IO[bytes]:
        assert self._guard.stdin
        return self._guard.stdin

    @cached_property
    def stdout(self) -> IO[bytes]:
        assert self._guard.stdout
        return until_ended(self._guard.stdout, lambda: self.has_ended)

    @property
    def has_ended(self) -> bool:
        return self._guard.poll() is not None

    def roots(self) -> list[psutil.Process]:
        """The child, and the orphans that the guard has adopted. All the rest descend from these."""
        with suppress(psutil.Error):
            return [] if self.has_ended else psutil.Process(self._guard.pid).children()
        return []

    def wait(self, patience: float | None = None) -> int:
        """Until all have ended. Returns the child's status."""
        status = self._guard.wait(patience)
        if status == KILLED:  # it may have been the guard itself that was killed
            guard.end_all(lambda: guard.family(self.mark))
        return status

    def dismiss(self) -> None:
        """Begins to end them all."""
        if sys.platform == "win32":  # which has no SIGTERM. The guard sees its child die, and ends the rest.
            while not self.has_ended:
                guard.end_all(lambda: guard.with_descendants(self.roots()))
                with suppress(subprocess.TimeoutExpired):
                    self._guard.wait(guard.POLL)
        else:
            self._guard.terminate()

    def end(self) -> None:
        self.dismiss()
        self.wait()


def until_ended(pipe: IO[bytes], has_ended: Callable[[], bool]) -> IO[bytes]:
    """A pipe that ends with its process, even if one that escaped us holds it open."""
    return pipe if sys.platform == "win32" else io.BufferedReader(_Pipe(pipe, has_ended))


class _Pipe(io.RawIOBase):
    def __init__(self, pipe: IO[bytes], has_ended: Callable[[], bool]) -> None:
        self._pipe, self._has_ended, self._selector = pipe, has_ended, selectors.DefaultSelector()
        self._selector.register(pipe, selectors.EVENT_READ)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._selector.select(guard.POLL):
            if self._has_ended() and not self._selector.select(0):
                return 0
        return os.readv(self._pipe.fileno(), [buffer])

    def close(self) -> None:
        self._selector.close()
        self._pipe.close()
        super().close()


def exit_words(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    hint = ", as the system does when memory runs out" if status == KILLED else ""
    return f"was killed by signal {-status} ({signal.strsignal(-status)}){hint}"
