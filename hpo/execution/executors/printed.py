"""Reads scores from what a program prints, by the regular expression `metric`.

The pattern only says where a number is. The number itself is read whole, however little of it the pattern captures,
and one that the pattern was not written for, such as nan or 7.5e-05, counts wherever an ordinary one would.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from hpo.errors import NoScore, UsageError
from hpo.execution.executors.program import MAX_LINE
from hpo.execution.executors.protocol import Labelled
from hpo.problem.numerals import DoubtfulNumber, read_number

EPOCH = "epoch"  # the group that says which epoch a score is for
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# tqdm's, up to the end of its statistics, which hold the time that is left or follow a count such as 12it.
_BAR = re.compile(r"^.*(?:\[[\d:]+<|\d[A-Za-z]+ \[[\d:]+,)[^\]]*(?:/s|s/\w+)[^\]]*\]")

_NUMBER = re.compile(r"(?:(?<![\w-])[-−])?(?:\d+(?:\.\d+)?|(?<![\w.])\.\d+)(?:\.?[eE][-+]?\d+)?")
_NOT_FINITE = re.compile(r"(?<![\w-])[-+]?(?:nan(?:\(ind\))?|inf|infinity)(?![\w/])", re.IGNORECASE)
_UNUSUAL = re.compile(rf"{_NOT_FINITE.pattern}|(?<![\w.-])(?=[-−]|[\d.]+e[-+]?\d){_NUMBER.pattern}", re.IGNORECASE)
# What may carry a number on: a decimal comma, a thousands separator, or a k for thousands.
_MORE_OF_AN_INTEGER = re.compile(r",\d+(?!\d|\.\d)|[,_'’\xa0\u202f\u2009]\d{3}(?!\d)| \d{3}(?=[.,]\d|\s*$)|[kK]\b")
_MORE_OF_A_DECIMAL = re.compile(r"(?<=[1-9]\.\d{3}),\d+(?!\d|\.\d)|\.\d{3}(?!\d)|[kK]\b")

Numbers = dict[str | int, float]  # by group


def compiled(metric: str) -> re.Pattern[str]:
    try:
        pattern = re.compile(metric)
    except (re.error, TypeError) as error:
        raise UsageError(f"metric must be a regular expression, or name a file: {error}.", "metric") from None
    if len(_unnamed(pattern)) != 1 and not pattern.groupindex.keys() - {EPOCH}:
        raise UsageError(r"metric needs one group around the number, as in 'val_acc=(\S+)'.", "metric")
    return pattern


class ScoreReader:
    def __init__(self, pattern: re.Pattern[str], bars_are_epochs: bool = False) -> None:
        self._pattern, self.bars_are_epochs = pattern, bars_are_epochs
        self._is_bare = not pattern.groupindex.keys() - {EPOCH}
        self._groups: list[str | int] = [*pattern.groupindex, *(_unnamed(pattern) if self._is_bare else [])]
        self._last: Numbers = {}
        self._latest_text = "0"  # that a metric's group has captured, which is sure to fit the pattern
        self.epochs = 0  # read so far

    def read(self, lines: Iterable[str], epochs: int | None) -> Iterator[Labelled]:
        """Each epoch's score, if a run has `epochs`.

        A progress bar's scores are passed over, unless no line gives any and one bar has closed for each epoch.
        """
        epoch: Numbers = {}  # its metrics may come a line at a time
        in_bars: list[Labelled] = []
        for line in map(_plain, lines):
            self._last |= (numbers := self._captured(line))
            if not (epochs and line.endswith("\n")):
                continue
            if not self.bars_are_epochs and (bar := _BAR.match(line)):
                in_bars += [self._labelled(numbers)] if len(numbers) == len(self._groups) else []
                numbers = self._captured(line[bar.end() :])
            epoch |= numbers
            if len(epoch) == len(self._groups):
                self.epochs += 1
                yield self._labelled(epoch)
                epoch = {}
        if not self.epochs and len(in_bars) == epochs:
            self.epochs, self.bars_are_epochs = len(in_bars), True
            yield from in_bars

    def last(self, tail: str) -> Any:
        """The score from the last match of each group. `tail` is how the output ended."""
        if missing := [group for group in self._groups if group not in self._last]:
            what = f"the group {missing[0]} of metric" if self._last else "metric"
            raise NoScore(f"nothing that the command printed matches {what}. It ended:\n{tail}")
        return self._labelled(self._last).score

    def _labelled(self, numbers: Numbers) -> Labelled:
        metrics = {group: number for group, number in numbers.items() if group != EPOCH}
        return Labelled(metrics[self._groups[-1]] if self._is_bare else metrics, numbers.get(EPOCH))

    def _captured(self, line: str) -> Numbers:
        """The last number in `line` for each group that has one."""
        matches = self._matches(line)
        # A loose pattern, such as loss.*?([\d.]+), passes over a nan and takes the next metric's number.
        skips_nan = any(_NOT_FINITE.search(line, match.start(), match.start(g)) for g, match in matches.items())
        may_miss = len(matches) < len(self._groups) and len(line) < MAX_LINE  # a longer line is slow to search
        if (may_miss or skips_nan) and _UNUSUAL.search(line):
            for ordinary in (self._latest_text, "0.0000", "0.00"):
                if len(numbers := self._with_stand_ins(line, ordinary)) >= max(len(matches), 1):
                    return numbers
        if match := matches.get(group := self._groups[-1]):
            self._latest_text = match[group] if match[group].replace(".", "").isdigit() else self._latest_text
        return {group: _whole_number(match, group) for group, match in matches.items()}

    def _with_stand_ins(self, line: str, ordinary: str) -> Numbers:
        """Matches the line with an `ordinary` number in the place of each unusual one, and reads the true ones."""
        places, shift = [], 0
        for unusual in _UNUSUAL.finditer(line):
            places.append((unusual.start() + shift, unusual[0]))
            shift += len(ordinary) - len(unusual[0])
        numbers: Numbers = {}
        for group, match in self._matches(_UNUSUAL.sub(ordinary, line)).items():
            true = [text for start, text in places if start <= match.start(group) < start + len(ordinary)]
            numbers[group] = read_number(true[0]) if true else _whole_number(match, group)
        return numbers

    def _matches(self, line: str) -> dict[str | int, re.Match[str]]:
        matches = self._pattern.finditer(line)
        return {group: match for match in matches for group in self._groups if match[group] is not None}


def _unnamed(pattern: re.Pattern[str]) -> list[int]:
    return [group for group in range(1, pattern.groups + 1) if group not in pattern.groupindex.values()]


def _plain(line: str) -> str:
    """Without colours. A progress bar's redraw doesn't end in a newline, and every other line does."""
    unterminated = len(line) < MAX_LINE and not line.endswith(("\r", "\n"))
    return _COLOUR.sub("", line).replace("\r\n", "\n") + ("\n" if unterminated else "")


def _whole_number(match: re.Match[str], group: str | int) -> float:
    """The number that a group has captured all or part of."""
    line, (start, end) = match.string, match.span(group)
    for number in _NUMBER.finditer(line, max(start - 50, 0), end + 50) if group != EPOCH else ():
        if number.start() < end and start < number.end():
            start, end = min(start, number.start()), max(end, number.end())
    text, advice = line[start:end], f"Make it fit this line:\n{line[-500:]}"
    # A pattern that goes on past the number has said what follows it.
    if group != EPOCH and match.end() <= end:
        more = (_MORE_OF_A_DECIMAL if "." in text else _MORE_OF_AN_INTEGER).match(line, end)
        if more and text[-1:].isdigit():
            raise UsageError(
                f"metric captured {text!r}, which may be only the start of {text + more[0]!r}. Capture the whole "
                f"number, or end the pattern with the {more[0][0]!r} that follows it. The line was:\n{line[-500:]}"
            )
    try:
        return read_number(text)
    except DoubtfulNumber as doubt:
        raise UsageError(f"metric captured {text!r}, which {doubt}. {advice}") from None
