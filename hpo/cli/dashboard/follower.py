"""Keeps up with the study in a folder, also when it is deleted and begun anew."""

from contextlib import suppress
from pathlib import Path

from hpo.storage.location import POINTER
from hpo.storage.sqlite import FILE
from hpo.study import follow, load


class Follower:
    def __init__(self, folder: Path) -> None:
        self._folder, self._seen = folder, 0
        self._open()

    def has_news(self) -> bool:
        """Reads them, if so. Raises `StoreError` while there is no study."""
        if self._identify() != self._identity:
            self._open()
            return True
        seen, self._seen = self._seen, follow(self.study)
        return seen != self._seen

    def _open(self) -> None:
        self._identity, self.study = self._identify(), load(self._folder)
        self._seen = follow(self.study)

    def _identify(self) -> int | None:
        with suppress(OSError):
            return (self._folder / FILE).stat().st_ino  # it is held open, so a new file can't have its number
        with suppress(OSError):
            return (self._folder / POINTER).stat().st_mtime_ns
        return None
