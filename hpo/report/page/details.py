"""What the page shows of one trial when it is opened."""

from typing import Any

import numpy as np

from hpo.analysis.decisions import Rankings
from hpo.analysis.findings import Findings
from hpo.analysis.logs import log_tail
from hpo.analysis.marks import Mark
from hpo.report.snippets import snippets
from hpo.report.stories import story
from hpo.storage.records import State

TAIL = 6000  # bytes of a trial's log, and characters of its error
# A file of thousands of trials stays small: past the leaders and the failures, trials share a fixed room.
LEADERS, SHARED_TAILS = 150, 1_500_000
SHARED_SETTINGS = 10_000  # values, in all the snippets together


def details(
    found: Findings, rankings: Rankings, number: int, tail: int = TAIL, with_snippets: bool = True
) -> dict[str, Any]:
    trial = found.trials[number]
    return {
        "story": list(story(found, rankings, trial)),
        "log": log_tail(trial, found.snapshot.path, tail),
        "error": ending(trial.error, tail) if trial.state == State.FAILED else None,
        "snippets": snippets(found.snapshot, trial) if with_snippets else None,
    }


def all_details(found: Findings) -> list[dict[str, Any]]:
    rankings, total = Rankings(found.view), len(found.trials)
    groups = [found.winner], np.flatnonzero(found.marks[Mark.FRONT]), found.ranked, np.flatnonzero(found.failed)
    leaders = {number for group in groups for number in group[: LEADERS // 3]}
    tail, are_few = min(TAIL, SHARED_TAILS // max(total, 1)), total * len(found.space) <= SHARED_SETTINGS
    return [
        details(found, rankings, number) if number in leaders else details(found, rankings, number, tail, are_few)
        for number in range(total)
    ]


def ending(text: str | None, size: int = TAIL) -> str | None:
    return text and (text if len(text) <= size else "…" + text[-size:])
