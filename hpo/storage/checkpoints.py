"""A run's checkpoints on disk, in `hpo-checkpoint/` within its folder. Nothing outside that is ever deleted.

A checkpoint is a folder of files and a manifest of their checksums. It is written under a name of its own and then
renamed, so a kill leaves either the old one or the new one, and two writers never mix their files.
"""

import json
import os
import secrets
import shutil
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

FOLDER, PARTIAL, FINAL, MANIFEST = "hpo-checkpoint", "partial", "final", "manifest.json"


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    epoch: int
    size: int  # in bytes
    checksums: dict[str, int]

    def is_whole(self) -> bool:
        """torch.load reads a file with changed bytes without complaint."""
        with suppress(OSError):
            return _checksums(self.folder) == self.checksums
        return False


class RunCheckpoints:
    def __init__(self, run_folder: Path, run: int, seed: int) -> None:
        self._root, self._owner = run_folder / FOLDER, [run, seed]

    def latest(self, scored: int) -> Checkpoint | None:
        """To go on from. One that is ahead of the `scored` epochs would leave a hole in the curve."""
        found = filter(None, map(self._read, self._root.glob("epoch*")))
        return max((each for each in found if each.epoch <= scored), key=lambda each: each.epoch, default=None)

    def final(self) -> Checkpoint | None:
        """Of a run that finished. No run goes on from it, since the code after its loop has already run."""
        return self._read(self._root / FINAL)

    def write(self, epoch: int, save: Callable[[Path], None], final: bool, sync: bool) -> Checkpoint:
        """`save` fills an empty folder. With `sync`, the files also outlast a power cut."""
        partial = self._root / f"{PARTIAL}-{secrets.token_hex(4)}"
        folder = self._root / (FINAL if final else f"epoch{epoch}")
        try:
            partial.mkdir(parents=True)
            save(partial)
            size, checksums = sum(file.stat().st_size for file in _files(partial)), _checksums(partial)
            manifest = {"owner": self._owner, "epoch": epoch, "size": size, "checksums": checksums}
            (partial / MANIFEST).write_text(json.dumps(manifest))
            for file in _files(partial) if sync else []:
                with open(file, "rb+") as stream:
                    os.fsync(stream.fileno())
            _remove(folder)
            partial.rename(folder)
        finally:
            _remove(partial)
        return Checkpoint(folder, epoch, size, checksums)

    def keep_only(self, kept: Checkpoint | None) -> None:
        for folder in self._root.glob("*") if kept else [self._root]:
            if not kept or folder != kept.folder:
                _remove(folder)

    def drop_before(self, kept: Checkpoint) -> None:
        """Never a later one, which is another process's if this one has lost the run without knowing."""
        for each in filter(None, map(self._read, self._root.glob("epoch*"))):
            if each.epoch < kept.epoch:
                _remove(each.folder)

    def _read(self, folder: Path) -> Checkpoint | None:
        with suppress(OSError, ValueError, LookupError, TypeError):
            manifest = json.loads((folder / MANIFEST).read_bytes())
            if manifest["owner"] == self._owner:
                return Checkpoint(folder, int(manifest["epoch"]), int(manifest["size"]), manifest["checksums"])
        return None


def _files(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file()]


def _checksums(folder: Path) -> dict[str, int]:
    files = [file for file in _files(folder) if file != folder / MANIFEST]
    return {file.relative_to(folder).as_posix(): _checksum(file) for file in files}


def _checksum(file: Path) -> int:
    checksum = 0
    with open(file, "rb") as stream:
        while block := stream.read(2**18):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
