"""Tables for regression: the diabetes set, or a CSV file of numbers as spreadsheets and data frames save one."""

import csv
import itertools
import re
from functools import lru_cache
from pathlib import Path

import numpy as np

from hpo.training.data import Splits

DELIMITERS = "\t;,"  # in order of preference: beside a tab or a semicolon, a comma is part of a number


def load_table(name: str) -> Splits:
    """`diabetes` or a CSV file with the target last, normalised, with a fifth held out for validation."""
    file = Path(name).expanduser()
    modified = file.stat().st_mtime if file.is_file() else 0
    return _cached_table(name, modified)


@lru_cache(maxsize=1)
def _cached_table(name: str, modified: float) -> Splits:
    """`modified` is part of the cache's key, so that a notebook reads the file again after an edit."""
    if name == "diabetes":
        try:
            from sklearn.datasets import load_diabetes
        except ImportError as error:
            raise ValueError("The diabetes data comes with scikit-learn: pip install scikit-learn") from error
        data = load_diabetes(return_X_y=True, scaled=False)
    else:
        table = read_table(Path(name))
        data = table[:, :-1], table[:, -1]
    return Splits.of(data, 0.2, device="cpu").normalized()


def read_table(file: Path) -> np.ndarray:
    """The rows below the header."""
    try:
        # Only the numbers are used, so a column's name in another encoding does no harm.
        text = file.expanduser().read_text("utf-8-sig", errors="replace")
    except OSError as error:
        raise ValueError(f"data must be 'diabetes' or a CSV file of numbers with a header: {error}") from error
    # Spreadsheets save an empty row as its delimiters, and may end every other row with spare ones.
    filled = {number: line for number, line in enumerate(text.splitlines(), 1) if line.strip(' \t,;"')}
    if len(filled) < 2:
        raise ValueError(f"{file} needs a header and rows of numbers. Save it as 'CSV UTF-8'.")
    line_numbers, lines = list(filled), list(filled.values())

    sniffer = csv.Sniffer()
    sniffer.preferred = list(DELIMITERS)
    try:
        # The first row of numbers is a surer guide than the header, whose names may hold any punctuation.
        delimiter = sniffer.sniff(lines[1], DELIMITERS).delimiter
    except csv.Error:
        delimiter = ","  # a row of one cell, which is refused below with its line
    header, *rows = csv.reader((line.rstrip(delimiter) for line in lines), delimiter=delimiter, skipinitialspace=True)
    if not _is_header(header):
        raise ValueError(
            f"{file}, line {line_numbers[0]}: the header must name two or more columns, the target last. Remove any "
            "title above it, and any column without a name, such as row numbers. Save the file as 'CSV UTF-8'."
        )

    table = np.empty((len(rows), len(header)))
    for i, row in enumerate(rows):
        try:
            if len(row) != len(header):
                raise ValueError(f"it has {len(row)} cells, and the header {len(header)}")
            table[i] = row
        except ValueError as error:
            raise ValueError(
                f"{file}, line {line_numbers[i + 1]}: {error}. "
                "Write each cell as 1234.5, and save the file as 'CSV UTF-8'."
            ) from error
    if delimiter != "," and (doubt := _doubtful_cell(rows)):
        row_number, cell = doubt
        raise ValueError(
            f"{file}, line {line_numbers[row_number + 1]}: {cell} may be {float(cell):g} or {cell.replace('.', '')}, "
            "since a file that is not separated by commas may mark thousands with a dot. Remove such marks, or if "
            "these are decimal points, separate the cells with commas."
        )
    return table


def _doubtful_cell(rows: list[list[str]]) -> tuple[int, str] | None:
    """The first cell with a dot, and its row, if every dot in the table could mark thousands."""
    dotted = ((i, cell.strip()) for i, row in enumerate(rows) for cell in row if "." in cell)
    first = next(dotted, None)
    cells = itertools.chain([first], dotted) if first else []
    return first if all(re.fullmatch(r"[-+]?[1-9]\d{0,2}\.\d{3}", cell) for _, cell in cells) else None


def _is_header(cells: list[str]) -> bool:
    all_named = all(cell.strip() for cell in cells)
    all_numbers = all(re.fullmatch(r"[-+.\deE ]*\d", cell) for cell in cells)
    return len(cells) >= 2 and all_named and not all_numbers
