"""A Python process that runs the user's code for us, as a worker or a rank. `Process` is our end, and `Parent` its own.

It is a fresh interpreter that never imports the user's script, so that needs no `__main__` guard. Messages are parcels
on its standard streams. It is sent a `Setup`, and answers `Ready`.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from hpo.errors import UsageError
from hpo.execution.executors import parcel
from hpo.execution.executors.inherited import Inherited
from hpo.execution.executors.logs import LoggingSetup
from hpo.execution.executors.process_tree import KILLED, ProcessTree, exit_words
from hpo.execution.executors.symptoms import describe


class Setup:
    """The work, and all that it needs of this process. `argument` is the one of `tune` that called for another."""

    def __init__(self, work: Any, argument: str) -> None:
        self._path, self._inherited, self._logging = [os.path.abspath(p) for p in sys.path], Inherited(), LoggingSetup()
        try:
            self._work = parcel.pack(work)  # to unpack once the path is set
        except Exception as error:
            raise UsageError(
                f"the objective can't be sent to a worker: {error}. Create such things (open files, locks, "
                "connections) inside the objective.",
                argument,
            ) from None

    def install(self, say: Callable[[Any], None]) -> Any:
        sys.path[:0] = self._path
        self._inherited.apply()  # the user's modules may read these as they are imported
        work = parcel.unpack(self._work)
        self._inherited.apply()  # and may set them, where the script has since set others
        self._logging.apply(say)
        return work


@dataclass(frozen=True)
class Ready:
    error: str | None = None


@dataclass(frozen=True)
class Died:
    reason: str
    out_of_memory: bool = False  # it may have been: a kill is how the system answers a lack of memory
    lost: bool = False  # with its machine, so most likely through no fault of the trial


class Process:
    """It runs the function `serve` of `module`."""

    obstacle = None  # nothing keeps it from starting

    def __init__(self, module: str, env: dict[str, str], deliver: Callable[[Any], None]) -> None:
        home = str(Path(__file__).parents[3])  # for an hpo that was found through sys.path, and is not installed
        start = f"__import__('sys').path.append({home!r}); __import__({module!r}, fromlist=['serve']).serve()"
        flags = ["-P", "-u", "-X", "faulthandler", "-X", f"utf8={sys.flags.utf8_mode}", *["-O"] * sys.flags.optimize]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._tree = ProcessTree([sys.executable, *flags, "-c", start], env, **pipes)
        reader = threading.Thread(target=self._read, args=[deliver], daemon=True)
        reader.start()
        threading.Thread(target=self._watch, args=[reader, deliver], daemon=True).start()

    def send(self, message: Any) -> None:
        self.send_packed(parcel.pack(message))

    def send_packed(self, packed: bytes | None) -> None:
        with suppress(OSError, ValueError):  # its death is on the way to us as a message
            pickle.dump(packed, self._tree.stdin)
            self._tree.stdin.flush()

    def dismiss(self) -> None:
        self._tree.dismiss()

    def end(self, patience: float = 0) -> None:
        """Gives it `patience` seconds to close its runs and leave."""
        if patience:
            self.send_packed(None)  # closing the pipe says nothing while a process that we forked holds it too
            with suppress(subprocess.TimeoutExpired):
                self._tree.wait(patience)
        self._tree.end()
        with suppress(OSError):
            self._tree.stdin.close()

    def _read(self, deliver: Callable[[Any], None]) -> None:
        with self._tree.stdout as pipe, suppress(EOFError, pickle.UnpicklingError):
            while True:
                deliver(pickle.load(pipe))

    def _watch(self, reader: threading.Thread, deliver: Callable[[Any], None]) -> None:
        status = self._tree.wait()
        reader.join(10)
        deliver(Died(f"Its process {exit_words(status)}.", out_of_memory=status == KILLED))


class Parent:
    """Making it takes the standard streams for messages, out of the way of what the user's code prints."""

    def __init__(self) -> None:
        self._inbox, self._outbox = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        self._nowhere, self._pid, self._speaking = os.open(os.devnull, os.O_RDWR), os.getpid(), threading.RLock()
        os.dup2(self._nowhere, 0)
        os.dup2(2, 1)

    def hear(self) -> Any:
        if (packed := pickle.load(self._inbox)) is None:
            raise EOFError
        return parcel.unpack(packed)

    def say(self, message: Any) -> None:
        if os.getpid() == self._pid:  # a forked child, such as a data loader's, would garble our messages
            pickled = pickle.dumps(message)
            with self._speaking:
                self._outbox.write(pickled)
                self._outbox.flush()

    def serve(self, do: Callable[[Any], None]) -> None:
        """Calls `do` with the setup's work, until the parent ends that."""
        signal.signal(signal.SIGTERM, self._leave)
        with suppress(EOFError, BrokenPipeError, KeyboardInterrupt):
            setup = self.hear()
            try:
                work = setup.install(self.say)
            except Exception as error:
                return self.say(Ready(describe(error)))
            self.say(Ready())
            do(work)

    @contextmanager
    def printing_to(self, file: Path) -> Iterator[None]:
        """It lets go of the file afterwards, since Windows can't rename a folder in which one is open."""
        file.parent.mkdir(parents=True, exist_ok=True)
        with open(file, "ab") as log:
            _print_to(log.fileno())
        try:
            yield
        except (EOFError, BrokenPipeError):
            raise
        except Exception:
            traceback.print_exc()
            raise
        finally:
            _print_to(self._nowhere)

    def _leave(self, *_: object) -> NoReturn:
        if os.getpid() != self._pid:
            os._exit(1)
        raise KeyboardInterrupt  # so that the run's `finally` blocks get their turn


def _print_to(descriptor: int) -> None:
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
