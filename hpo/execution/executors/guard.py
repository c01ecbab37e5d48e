"""Runs a program, and ends all that it started: when it exits, on SIGTERM, or when our own parent dies.

This file is run as a script, between hpo and each process that hpo starts. It passes on its streams, and leaves with
the program's status. Its arguments are its parent's process id, a mark, and the command.

On Linux it adopts every orphan, so none escapes. Other systems have no such thing. There it goes by the program's
session, by the mark in a process's environment, and by the descendants that it has seen.
"""

import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import psutil

GRACE = 2.0  # seconds between asking a process to end and killing it
POLL = 0.25  # seconds between looks at our parent
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
CANNOT_START = 127  # the status that a shell gives


def apart() -> dict[str, Any]:
    """The arguments of Popen that keep a terminal's Ctrl-C from racing our orderly stop."""
    if sys.platform == "win32":
        return {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    return {"start_new_session": True}


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def with_descendants(processes: Iterable[psutil.Process]) -> set[psutil.Process]:
    found: set[psutil.Process] = set()
    for process in processes:
        if process not in found:
            with suppress(psutil.Error):
                found |= {process, *process.children(recursive=True)}
    return found


def bears(process: psutil.Process, mark: str) -> bool:
    with suppress(psutil.Error, OSError):
        return mark in process.environ()
    return False


def family(mark: str, leader: int | None = None) -> set[psutil.Process]:
    """Those that bear the mark or are in the `leader`'s session, and their descendants."""

    def is_in_session(process: psutil.Process) -> bool:
        with suppress(OSError):
            return sys.platform != "win32" and leader in (process.pid, os.getsid(process.pid))
        return False

    return with_descendants(each for each in psutil.process_iter() if is_in_session(each) or bears(each, mark))


def end_all(find: Callable[[], Iterable[psutil.Process]]) -> None:
    for attempt in range(5):  # a dying process may start another
        if not (left := set(filter(is_alive, find()))):
            return
        for last_resort in (attempt > 0, True):
            for process in left:
                with suppress(psutil.Error):
                    process.kill() if last_resort else process.terminate()
                    process.resume()  # a frozen one hears nothing until then
            deadline = time.monotonic() + GRACE
            while (left := set(filter(is_alive, left))) and time.monotonic() < deadline:
                time.sleep(0.005)


def guard(parent: psutil.Process, mark: str, command: list[str]) -> int:
    ourselves, adopts = psutil.Process(), _prctl(PR_SET_CHILD_SUBREAPER, 1)
    over: queue.SimpleQueue[None] = queue.SimpleQueue()  # safe in a signal handler, which an Event is not
    signal.signal(signal.SIGTERM, lambda *_: over.put(None))
    options: dict[str, Any] = apart() | {"env": os.environ | {mark: "1"}, "stdin": 0, "stdout": 1, "stderr": 2}
    if adopts:  # we may be killed along with our parent, as Ray does
        options["preexec_fn"] = lambda: _prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    try:
        program = subprocess.Popen(command, **options)
    except OSError as error:
        print(f"Can't start {command[0]}: {error.strerror}", file=sys.stderr)
        return CANNOT_START
    for stream in (0, 1, 2):  # or they would stay open after the program has closed its own
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)

    def wait() -> None:
        while adopts and program.returncode is None:  # the orphans are ours to reap too
            pid, status = os.wait()
            if pid == program.pid:
                program.returncode = os.waitstatus_to_exitcode(status)
        program.wait()
        over.put(None)

    waiter = threading.Thread(target=wait, daemon=True)
    waiter.start()
    seen: set[psutil.Process] = set()
    while is_alive(parent):
        with suppress(queue.Empty):
            over.get(timeout=POLL)
            break
        if not adopts:
            seen = {*filter(is_alive, seen), *ourselves.children(recursive=True)}
    if adopts:
        end_all(lambda: ourselves.children(recursive=True))
    else:
        end_all(lambda: with_descendants([*ourselves.children(), *seen]) | family(mark, program.pid))
    waiter.join(GRACE)  # one that is stuck in a driver outlasts even a kill
    return -9 if program.returncode is None else program.returncode


def _prctl(option: int, value: int) -> bool:
    """Whether the system took it."""
    if sys.platform != "linux":
        return False
    import ctypes

    return ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))) == 0


def _leave_with(status: int) -> None:
    if sys.platform == "win32":
        os._exit(status - 2**32 if status >= 2**31 else status)  # it takes a signed number
    if status < 0:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # or our core dump would replace the program's
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    os._exit(status)


if __name__ == "__main__":
    with suppress(psutil.NoSuchProcess):  # our parent has died already
        _leave_with(guard(psutil.Process(int(sys.argv[1])), sys.argv[2], sys.argv[3:]))
