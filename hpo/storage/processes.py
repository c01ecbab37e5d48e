"""Whether a process still runs, where this one can see it."""

import hashlib
import os
import platform
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil


def describe(folder: Path | None) -> dict[str, Any]:
    return {"host": platform.node(), "pid": os.getpid(), "place": _place(folder), "started": _started(psutil.Process())}


def is_running(process: dict[str, Any], folder: Path | None) -> bool | None:
    """None where that can't be told from here."""
    if process["place"] != _place(folder):
        return None
    if not psutil.pid_exists(process["pid"]):
        return False
    with suppress(psutil.Error):
        found = psutil.Process(process["pid"])
        if found.status() == psutil.STATUS_ZOMBIE:
            return False
        if abs(_started(found) - process["started"]) < 2:  # else its number has been given out again, it seems
            return True
    return None


def _place(folder: Path | None) -> str:
    """Process numbers mean the same within one boot of one container. A copy of the folder is another place."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text() + os.readlink("/proc/self/ns/pid")
    except OSError:
        boot = str(round(psutil.boot_time()))
    return hashlib.sha256(ascii([platform.node(), boot, folder and os.path.realpath(folder)]).encode()).hexdigest()[:16]


def _started(process: psutil.Process) -> float:
    return round(process.create_time() - psutil.boot_time(), 2)
