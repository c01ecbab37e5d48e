"""Failed trials, grouped by cause, with the settings that each group shares."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from hpo.analysis.findings import Findings
from hpo.storage.records import Trial

CHANCE = 0.1  # the most that all the conditions tried may together owe to chance
MAX_CONDITIONS = 3
_EXCEPTION = re.compile(r"^(?:\w+\.)*[A-Z]\w*(?:Error|Exception|Exit|Interrupt|Warning)\b(?::.*)?$", re.MULTILINE)
_FIGURE = re.compile(r"0x[0-9a-f]+|-?\d[\d.,]*(?:e[-+]?\d+)?(?: ?[KMGT]i?B| bytes)?|-?\binf\b|\bnan\b")


@dataclass(frozen=True)
class Condition:
    name: str
    relation: Literal["=", "≤", "≥"]
    value: Any


@dataclass(frozen=True)
class FailureGroup:
    cause: str  # in its first trial's words
    trials: list[Trial]
    shared: list[Condition]  # true of them all, and rarer among the others than chance explains
    others: int  # the trials that have a score, or failed for another cause
    others_alike: int  # of those, the ones that meet `shared` too


def cause(error: str | None) -> str:
    """The line that names the exception, wherever the message or the program's output ends."""
    text = (error or "").strip() or "No reason was given."
    if named := _EXCEPTION.findall(text):
        return str(named[-1]).strip()
    frames = text.rpartition("Traceback (most recent call last):")[2].strip("\n").splitlines()
    return next((line for line in frames if line.strip() and not line[0].isspace()), text.splitlines()[-1])


def failure_groups(found: Findings) -> list[FailureGroup]:
    """The commonest first. Causes that differ only in their figures, such as the memory asked for, are one."""
    alike = defaultdict(list)
    for number in np.flatnonzero(found.failed):
        trial = found.trials[number]
        alike[_FIGURE.sub("#", cause(trial.error))].append(trial)
    return [_group(found, trials) for trials in sorted(alike.values(), key=len, reverse=True)]


def _group(found: Findings, trials: list[Trial]) -> FailureGroup:
    others = (found.failed | np.isfinite(found.scores)) & found.rows["placed"]
    others[[trial.number for trial in trials]] = False
    candidates = list(_common_conditions(found, trials)) if len(trials) > 1 else []
    shared: list[Condition] = []
    left = others
    while candidates and len(shared) < MAX_CONDITIONS:
        condition, meets = min(candidates, key=lambda candidate: np.count_nonzero(left & candidate[1]))
        # The chance that so few would meet it, were the failures dealt at random among the trials left.
        chance = math.prod(((left & meets).sum() + i) / (left.sum() + i) for i in range(1, len(trials) + 1))
        if chance * len(candidates) > CHANCE:
            break
        shared.append(condition)
        left = left & meets
    return FailureGroup(cause(trials[0].error), trials, shared, int(others.sum()), int(left.sum()))


def _common_conditions(found: Findings, trials: list[Trial]) -> Iterator[tuple[Condition, np.ndarray]]:
    """Each tightest condition on one parameter that all these trials meet, with which of all trials meet it."""
    numbers = [trial.number for trial in trials]
    for name, units in zip(found.space.axes, found.rows["point"].T, strict=True):
        own = units[numbers]
        if np.isnan(own).any():
            continue
        least, most = (trials[i].params[name] for i in (own.argmin(), own.argmax()))
        if not np.ptp(own):
            yield Condition(name, "=", least), units == own[0]
        elif not found.space[name].unordered:
            yield Condition(name, "≥", least), units >= own.min()
            yield Condition(name, "≤", most), units <= own.max()
