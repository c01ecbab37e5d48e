"""The rows of a metric file, from its bytes as they come: JSON Lines, CSV, or TensorBoard's events."""

import csv
import json
import re
import struct
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from hpo.checks import extra
from hpo.problem.numerals import DoubtfulNumber, read_number

Row = dict[str, float]  # the wanted names that have a value in it
STEP = "step"  # in TensorBoard's rows, the event's own step
DELIMITERS = ",;\t|"
_GAPS = {"", "na", "n/a", "none", "null", "-"}
_BARE_NOT_FINITE = re.compile(r"(?<=:)\s*(-?)(nan|inf)(?=\s*[,}])")  # as Python prints them, and JSON doesn't


class UnreadableRow(ValueError):
    """A row that has a wanted value, which can't be read with certainty."""


class TextRows:
    """A line that opens with a brace is JSON. Any other is CSV, under the latest line that names a wanted column."""

    is_summary = False

    def __init__(self, wanted: Collection[str], seen: set[str]) -> None:
        """The names that it meets are added to `seen`."""
        self._wanted, self._seen = wanted, seen
        self._header: list[str] = []
        self._delimiter = ","
        self._has_decimal_commas = False

    def read(self, data: bytes, is_complete: bool) -> tuple[list[Row], int]:
        """The rows in `data`, and the bytes that they took. Until it `is_complete`, a last line may be half written."""
        end = len(data) if is_complete else max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        rows = []
        for line in re.split("[\r\n]+", data[:end].decode("utf-8-sig", errors="replace")):
            try:
                cells = self._json(line.strip()) if line.lstrip().startswith("{") else self._csv(line)
                self._seen.update(cells)
                rows.append({n: self._number(n, cells[n]) for n in self._wanted if not _is_gap(cells.get(n))})
            except (UnreadableRow, csv.Error) as error:
                raise UnreadableRow(f"{error}. The line was:\n{line[:500]}") from None
        return rows, end

    def _json(self, line: str) -> dict[str, Any]:
        spelt = _BARE_NOT_FINITE.sub(lambda m: "NaN" if m[2] == "nan" else f"{m[1]}Infinity", line.rstrip(","))
        try:
            return dict(_flattened(json.loads(spelt)))
        except (ValueError, RecursionError) as error:
            if line.endswith("}") and any(name in line for name in self._wanted):
                raise UnreadableRow(f"a line is not JSON ({error}). Write each with json.dumps") from None
            return {}  # cut short, by a program that then went on

    def _csv(self, line: str) -> dict[str, Any]:
        if not line.strip(f' "{DELIMITERS}') or self._takes_as_header(line):
            return {}
        if not self._header:  # a title, or a header that has yet to gain the column
            self._seen.update(cell for cell in re.split(f'[{DELIMITERS}"]', line[:2000]) if cell[:1].isalpha())
            return {}
        if line.startswith("#"):
            return {}
        cells, header = _cells(line, self._delimiter), self._header
        if any(cells[len(header) :]):
            raise UnreadableRow(f"a row has {len(cells)} cells, and the header {len(header)}. Write numbers as 1234.5")
        if len(cells) < len(header) and header[len(cells) - 1] in self._wanted and cells[-1]:
            raise UnreadableRow(f"a row ends after {len(cells)} of {len(header)} cells, so its score may be cut short")
        self._has_decimal_commas |= self._delimiter != "," and any(re.fullmatch(r"-?\d+,\d+", c) for c in cells)
        return dict(zip(header, cells, strict=False))

    def _takes_as_header(self, line: str) -> bool:
        for delimiter in DELIMITERS if any(name in line for name in self._wanted) else "":
            cells = _cells(line.lstrip("# "), delimiter)
            is_a_row = self._header and any(re.fullmatch(r"[-+.,\de]*\d", cell) for cell in cells)
            if not is_a_row and any(name in cells for name in self._wanted):
                while not cells[-1]:
                    cells.pop()
                self._header, self._delimiter = cells, delimiter
                return True
        return False

    def _number(self, name: str, value: Any) -> float:
        if isinstance(value, int | float):
            return float(value)
        has_commas = self._has_decimal_commas and (self._delimiter == ";" or "," not in str(value))
        try:
            return read_number(str(value), "," if has_commas else None)
        except DoubtfulNumber as doubt:
            raise UnreadableRow(f"{name} is {str(value)[:50]!r}, which {doubt}. Write it as 1234.5") from None


def _cells(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [""])] or [""]


def _is_gap(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value.strip().lower() in _GAPS)


def _flattened(row: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """{"val": {"loss": 1}} has both val/loss and val.loss."""
    for key, value in row.items():
        if isinstance(value, dict):
            yield from ((f"{key}{joint}{inner}", item) for inner, item in _flattened(value) for joint in "/.")
        else:
            yield key, value


class EventRows:
    """A file of records: 8 bytes of length, 4 of checksum, an `Event`, and 4 of checksum.

    TensorBoard's own reader checks those sums in Python, byte by byte, which is slow on a run that logs images.
    """

    def __init__(self, wanted: Collection[str], seen: set[str]) -> None:
        self._wanted, self._seen = wanted, seen
        self._events = extra("tensorboard.compat.proto.event_pb2", "tensorboard")
        self.is_summary = False  # whether it has hyperparameters, beside which `add_hparams` repeats a final score

    def read(self, data: bytes, is_complete: bool) -> tuple[list[Row], int]:
        from google.protobuf.message import DecodeError

        rows, start = [], 0
        while len(data) >= start + 12 and len(data) >= (end := start + 16 + struct.unpack_from("<Q", data, start)[0]):
            try:
                rows.append(self._row(self._events.Event.FromString(data[start + 12 : end - 4])))
            except DecodeError:
                raise UnreadableRow("an event is damaged. Give each writer a file of its own.") from None
            start = end
        return rows, start

    def _row(self, event: Any) -> Row:
        row = {STEP: float(event.step)}
        for value in event.summary.value:
            self._seen.add(value.tag)
            self.is_summary |= value.tag.startswith("_hparams_/")
            if value.tag in self._wanted:
                row[value.tag] = _scalar(value)
        return row


def _scalar(value: Any) -> float:
    """By its shortest spelling, so that a float32's 0.1 is not 0.10000000149."""
    if value.HasField("simple_value"):
        return float(str(np.float32(value.simple_value)))
    if value.HasField("tensor"):
        with suppress(ValueError):
            return float(str(extra("tensorboard.util.tensor_util", "tensorboard").make_ndarray(value.tensor).squeeze()))
    raise UnreadableRow(f"{value.tag} is not a scalar. Log it with add_scalar.")
