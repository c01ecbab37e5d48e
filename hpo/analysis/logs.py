"""The end of what a trial printed."""

import os
import re
from pathlib import Path

from hpo.storage.records import Trial

LOG = "output.log"
_ESCAPE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")


def log_tail(trial: Trial, study_folder: Path | None, size: int) -> str | None:
    """Of about `size` bytes, as a terminal would have left it. None if there is no log.

    A study may come from someone else, so a link that leads out of its folder is not followed.
    """
    folder = trial.own_dir
    file = folder / LOG
    try:
        if not file.is_file() or not file.resolve().is_relative_to((study_folder or folder).resolve()):
            return None
        with open(file, "rb") as log:
            start = log.seek(max(log.seek(0, os.SEEK_END) - size, 0))
            text = log.read(size).decode(errors="replace")
    except OSError:  # a promotion may be moving its folder aside just now
        return None
    lines = [line.rstrip("\r").rpartition("\r")[2] for line in _ESCAPE.sub("", text).rstrip().split("\n")]
    return "\n".join(["…", *(lines[1:] or lines)] if start else lines)
