"""A command's running program: what it prints, and freezing, thawing and ending it with all its children."""

import io
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Protocol

import psutil

from hpo.execution.executors import guard
from hpo.execution.executors.process_tree import exit_words
from hpo.execution.executors.protocol import OUT_OF_TIME, CutOff

LOG = "output.log"
MAX_LINE = 65_536  # characters; a longer line is read in pieces


class Started(Protocol):
    """A process and its descendants: a `ProcessTree`, or a `Forked` run."""

    @property
    def stdout(self) -> IO[bytes]: ...

    def roots(self) -> list[psutil.Process]: ...

    def wait(self) -> int: ...

    def dismiss(self) -> None: ...

    def end(self) -> None: ...


class Program:
    def __init__(self, started: Started, folder: Path, seconds_left: Callable[[], float]) -> None:
        self._started, self._folder = started, folder
        self._output = as_text(started.stdout)
        self._tail: deque[str] = deque(maxlen=20)
        self._frozen: list[psutil.Process] = []
        self._exited, self._overdue = threading.Event(), False
        threading.Thread(target=self._dismiss_on_exit, daemon=True).start()
        threading.Thread(target=self._dismiss_when_overdue, args=[seconds_left], daemon=True).start()

    @property
    def tail(self) -> str:
        return "".join(self._tail)

    def lines(self) -> Iterator[str]:
        """Each line or redraw that it prints, on either stream. Raises at the end unless it succeeded."""
        yield from self._logged()
        status = self._started.wait()
        if self._overdue:
            raise CutOff(OUT_OF_TIME)
        if status:
            raise ChildProcessError(f"The command {exit_words(status)}. It ended:\n{self.tail}")

    def freeze(self) -> None:
        """Until no more are found, since one may start another meanwhile."""
        while fresh := guard.with_descendants(self._started.roots()).difference(self._frozen):
            for process in fresh:
                with suppress(psutil.Error):
                    process.suspend()
                self._frozen.append(process)

    def thaw(self) -> None:
        while self._frozen:
            with suppress(psutil.Error):
                self._frozen.pop().resume()

    def last_write(self) -> float:
        """When it last wrote in its trial's folder, in Unix seconds. 0 if it never has."""
        times = [0.0]
        for path in self._folder.rglob("*"):
            with suppress(OSError):  # it may be renaming a file just now
                if path.is_file() and path.suffix != ".log":
                    times.append(path.stat().st_mtime)
        return max(times)

    def let_it_save(self, since: float, patience: float) -> None:
        """Waits until it has written to its folder after `since` and fallen quiet, but for `patience` at most."""
        self.thaw()
        deadline, quiet = time.monotonic() + patience, min(patience / 4, 1)
        while time.monotonic() < deadline and not since <= self.last_write() < time.time() - quiet:
            if self._exited.wait(quiet / 4):
                return

    def end(self, drain: bool) -> None:
        """With `drain`, the log also gets whatever it printed that has not been read."""
        self._started.end()
        with self._output:
            deque(self._logged() if drain else (), maxlen=0)
        if drain and not self.tail.endswith("\n"):  # a line that was cut short must not join the next run's first
            with open(self._folder / LOG, "ab") as log:
                log.write(b"\r")

    def _logged(self) -> Iterator[str]:
        with open(self._folder / LOG, "a", buffering=1, encoding="utf-8", newline="") as log:
            while line := self._output.readline(MAX_LINE):
                log.write(line)
                self._tail.append(line[-500:])
                yield line

    def _dismiss_on_exit(self) -> None:
        """What it leaves behind would hold the pipe open for ever."""
        self._started.wait()
        self._exited.set()
        self._started.dismiss()

    def _dismiss_when_overdue(self, seconds_left: Callable[[], float]) -> None:
        while (seconds := seconds_left()) > 0:
            if self._exited.wait(min(seconds, 3600)):
                return
        self._overdue = True
        self._started.dismiss()


def as_text(stream: IO[bytes]) -> io.TextIOWrapper:
    return io.TextIOWrapper(stream, "utf-8", errors="replace", newline="")
