"""Where each run keeps its own files."""

import atexit
import os
import secrets
import shutil
import tempfile
from contextlib import nullcontext, suppress
from functools import cached_property
from pathlib import Path

from hpo.storage.checkpoints import RunCheckpoints
from hpo.storage.records import Run

LOG = "output.log"


class RunFolders:
    def __init__(self, study_folder: Path | None) -> None:
        self._study_folder = study_folder

    @cached_property
    def root(self) -> Path:
        """A study in memory gets a temporary folder, which the process that made it deletes on exit."""
        if self._study_folder:
            return self._study_folder
        root, owner = Path(tempfile.gettempdir()) / f"hpo-{secrets.token_hex(8)}", os.getpid()
        atexit.register(lambda: shutil.rmtree(root, ignore_errors=True) if os.getpid() == owner else None)
        return root

    def of(self, run: Run) -> Path:
        return self.root / "trials" / (f"{run.trial}.repeat{run.id}" if run.repeat else str(run.trial))

    def move_aside(self, run: Run) -> None:
        """A rerun starts in an empty folder, or a script that looks there for a checkpoint would resume."""
        folder = self.of(run)
        RunCheckpoints(folder, run.id, run.seed).keep_only(None)
        if not folder.exists():
            return
        aside = folder.with_name(f"{folder.name}.run{run.id}")
        try:
            folder.rename(aside)
        except PermissionError:  # Windows renames no folder while a file in it is open, as a worker's log may be
            aside.mkdir(exist_ok=True)
            for entry in list(folder.iterdir()):
                with suppress(PermissionError) if entry.name == LOG else nullcontext():
                    entry.rename(aside / entry.name)
