"""Keeps up with the study in a folder, also when it is deleted and begun anew."""

from contextlib import suppress
from pathlib import Path

from hpo.storage.sqlite import FILE
from hpo.study import follow, load


class Follower:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._identity, self.study = self._identify(), load(folder)

    def has_news(self) -> bool:
        """Reads them, if so. Raises `StoreError` while there is no study."""
        if (identity := self._identify()) == self._identity:
            return follow(self.study)
        self.study, self._identity = load(self._folder), identity
        return True

    def _identify(self) -> int | None:
        """The file is held open, so a new one can't have its number."""
        with suppress(OSError):
            return (self._folder / FILE).stat().st_ino
        return None
