"""Reads a run's scores from the files that its program writes, as they appear, grow and are rewritten."""

import glob
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hpo.checks import local_path, nearest
from hpo.errors import NoScore, UsageError
from hpo.execution.executors.metric_formats import STEP, EventRows, Row, TextRows, UnreadableRow
from hpo.execution.executors.protocol import Labelled

EVENTS = "tfevents"  # in the name of each of TensorBoard's files
LANDMARK = 4096  # bytes at each end of what has been read, which show whether the file has since been rewritten
MAX_HEADER = 65_536  # bytes, of a file that an earlier run began
EXAMPLE = '{file: "{trial_dir}/metrics.jsonl", name: val/loss}'


@dataclass(frozen=True)
class MetricFile:
    """`metric`, where it is a mapping."""

    file: str  # with placeholders and wildcards
    names: tuple[str, ...]
    epoch: str | None  # the column that says which epoch a score is for

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> "MetricFile":
        for key in given:
            if key not in (known := ["file", "name", "epoch"]):
                raise UsageError(f"metric has the unknown key {key}. {nearest(key, known)}", "metric", key)
        file, name, epoch = given.get("file"), given.get("name"), given.get("epoch")
        names = tuple(name) if isinstance(name, list | tuple) else (name,)
        is_text = all(isinstance(each, str) and each for each in names) and isinstance(epoch, str | None)
        if not (file and isinstance(file, str | Path) and names and is_text):
            raise UsageError(f"metric must name a file and a score in it, both as text, as in {EXAMPLE}.", "metric")
        local_path("metric", file)
        return cls(str(file), names, epoch)

    def __str__(self) -> str:
        """As a study stores it, to tell one problem from another."""
        return f"{', '.join(self.names)} in {self.file}"


class FileScores:
    """The scores of one run. Make it before the program starts, so that what earlier runs wrote is told apart."""

    def __init__(self, metric: MetricFile, pattern: str, resumes_itself: bool) -> None:
        """`pattern` is the metric's file, absolute and with its placeholders filled."""
        self._pattern, self._names = pattern, metric.names
        self._epoch = metric.epoch or ("epoch" if resumes_itself else None)
        self._wanted = [*self._names, *([self._epoch] if self._epoch else [])]
        self._seen: set[str] = set()
        self._sources: dict[str, Path] = {}  # the file, or TensorBoard's folder, that each name has come from
        self._pending: Row = {}  # an epoch's metrics may come a row at a time
        self._last: Row = {}
        self.epochs = 0  # read so far
        self._files = {path: self._follow(path) for path in self._paths()}
        # Only a program that resumes itself has any use for what is there already.
        rows = [row for file in self._files.values() for row in file.inherit(read=resumes_itself)]
        self.earlier = list(self._scores(rows))
        self._earlier_keys = set(map(repr, self.earlier))
        self._pending, self._last = {}, {}

    def poll(self, is_complete: bool, by_epoch: bool) -> list[Labelled]:
        """The scores since the last call, if `by_epoch`. The files are complete once the program has ended well."""
        scores: list[Labelled] = []
        for path in self._paths():
            file = self._files[path] = self._files.get(path) or self._follow(path)
            rows = file.new_rows(is_complete)
            scores += self._scores(rows) if self._is_the_source(file, rows) else []
        new = [score for score in scores if by_epoch and repr(score) not in self._earlier_keys]
        self.epochs += len(new)
        return new

    def last(self, tail: str) -> Any:
        """The score from the last value of each name. `tail` is how the program's output ended."""
        if missing := [name for name in self._wanted if name not in self._last]:
            raise NoScore(f"the command gave no score: {self._why_not(missing[0])} It ended:\n{tail}")
        return self._labelled(self._last).score

    def _paths(self) -> list[Path]:
        matches = [Path(match) for match in glob.glob(self._pattern, recursive=True)]
        inside = [path for match in matches if match.is_dir() for path in match.rglob(f"*{EVENTS}*")]
        return sorted(filter(Path.is_file, {*matches, *inside}), key=lambda path: (path.parent, path.name))

    def _follow(self, path: Path) -> "_GrowingFile":
        return _GrowingFile(path, self._wanted, self._seen)

    def _is_the_source(self, file: "_GrowingFile", rows: list[Row]) -> bool:
        source = file.path.parent if EVENTS in file.path.name else file.path
        for name in {name for row in rows for name in row}.intersection(self._names):
            if (first := self._sources.setdefault(name, source)) != source:
                if file.is_summary and first in source.parents:
                    return False
                raise UsageError(f"both {first} and {source} give {name} in one run. Make metric's file fit only one.")
        return True

    def _scores(self, rows: list[Row]) -> Iterator[Labelled]:
        for row in rows:
            if row.get(STEP) != self._pending.get(STEP):  # TensorBoard has the epoch in a row of its own
                self._pending.pop(self._epoch or "", None)
            self._pending |= row
            self._last |= row
            if all(name in self._pending for name in self._wanted):
                yield self._labelled(self._pending)
                self._pending = {}

    def _labelled(self, row: Row) -> Labelled:
        metrics = {name: row[name] for name in self._names}
        return Labelled(metrics if len(metrics) > 1 else metrics[self._names[0]], row.get(self._epoch or ""))

    def _why_not(self, name: str) -> str:
        if not (paths := self._paths()):
            is_folder = any(Path(match).is_dir() for match in glob.glob(self._pattern, recursive=True))
            return f"there is no {'file of TensorBoard in' if is_folder else 'file'} {self._pattern}."
        if self._seen - {name} and name not in self._seen:
            return f"it wrote no {name} to {paths[-1]}. {nearest(name, sorted(self._seen)[:200])}"
        formats = "JSON Lines, CSV under a header, or TensorBoard's events"
        return f"it wrote no value of {name} to {paths[-1]}, which must hold {formats}. Text must be UTF-8."


class _GrowingFile:
    def __init__(self, path: Path, wanted: Collection[str], seen: set[str]) -> None:
        self.path, self._wanted, self._seen = path, wanted, seen
        self._version: tuple[int, int] | None = None  # its size and time when it was last read
        self._is_inherited = False  # whether it is as an earlier run left it
        self._given: list[str] = []  # the rows that have been handed on
        self._rewind()

    @property
    def is_summary(self) -> bool:
        return self._format.is_summary

    def inherit(self, read: bool) -> list[Row]:
        """Takes what it holds now for an earlier run's. Unless it is to be `read`, only its header matters."""
        self._version, self._is_inherited = self._current_version(), True
        self._offset = self._version[0]
        with open(self.path, "rb") as file:
            start = file.read(self._offset if read else min(self._offset, MAX_HEADER))
            file.seek(max(self._offset - LANDMARK, 0))
            self._head, self._tail = start[:LANDMARK], file.read(min(self._offset, LANDMARK))
        if read:
            return self._rows(start, is_complete=False)[0]
        with suppress(UnreadableRow):
            self._format.read(start, is_complete=False)
        return []

    def new_rows(self, is_complete: bool) -> list[Row]:
        try:
            if (version := self._current_version()) == self._version and not is_complete:
                return []
            # A run on the same seed may write the very same bytes again, and then only the file's time tells.
            is_overwritten = self._is_inherited and version != self._version and version[0] == self._offset
            if is_overwritten or (data := self._unread()) is None:
                self._rewind()
                data = self.path.read_bytes()
        except (FileNotFoundError, PermissionError):  # it is being replaced just now
            return []
        self._version, self._is_inherited = version, self._is_inherited and version == self._version
        rows, used = self._rows(data, is_complete)
        self._advance(data[:used])
        return [row for row in rows if row and self._is_new(row)]

    def _current_version(self) -> tuple[int, int]:
        status = self.path.stat()
        return status.st_size, status.st_mtime_ns

    def _rewind(self) -> None:
        self._format = (EventRows if EVENTS in self.path.name else TextRows)(self._wanted, self._seen)
        self._offset, self._head, self._tail, self._count = 0, b"", b"", 0

    def _advance(self, data: bytes) -> None:
        self._offset += len(data)
        self._head, self._tail = (self._head + data[:LANDMARK])[:LANDMARK], (self._tail + data[-LANDMARK:])[-LANDMARK:]

    def _unread(self) -> bytes | None:
        """What has been added, or None if the file has been rewritten."""
        with open(self.path, "rb", buffering=0) as file:
            file.seek(self._offset - len(self._tail))
            data = file.read()
            file.seek(0)
            is_intact = data.startswith(self._tail) and file.read(len(self._head)) == self._head
        return data[len(self._tail) :] if is_intact else None

    def _rows(self, data: bytes, is_complete: bool) -> tuple[list[Row], int]:
        try:
            return self._format.read(data, is_complete)
        except UnreadableRow as error:
            raise UsageError(f"in {self.path}, {error}") from None

    def _is_new(self, row: Row) -> bool:
        """A file that is rewritten, as Lightning's is for each new column, repeats the rows that it had."""
        key = " ".join(f"{name}={value:.12g}" for name, value in row.items())  # pandas may change the last digit
        self._count += 1
        if is_new := self._given[self._count - 1 : self._count] != [key]:
            self._given[self._count - 1 :] = [key]
        return is_new
