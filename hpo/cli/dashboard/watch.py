"""Studies under watch: the parts of each one's page, and which of them a browser has yet to see."""

import os
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hpo.analysis.decisions import Rankings
from hpo.analysis.findings import Findings
from hpo.cli.dashboard.follower import Follower
from hpo.cli.dashboard.modelling import Modeller
from hpo.errors import StoreError, UsageError
from hpo.report.page.details import details
from hpo.report.page.parts import Parts, model_parts, quick_parts
from hpo.report.page.studies import comparison
from hpo.study import snapshot


class Board:
    """Parts, each with the revision at which it last changed.

    A revision is a time in microseconds, so a browser that outlives one dashboard is sent everything by the next.
    """

    def __init__(self) -> None:
        self.parts: Parts = {}
        self._revisions: dict[str, int] = {}
        self.revision = 0

    def post(self, parts: Parts) -> None:
        changed = [name for name, part in parts.items() if name not in self.parts or self.parts[name] != part]
        if changed:
            self.revision = max(self.revision + 1, time.time_ns() // 1000)
            self._revisions |= dict.fromkeys(changed, self.revision)
            self.parts = self.parts | parts

    def since(self, revision: int) -> Parts:
        seen = revision if revision <= self.revision else 0
        return {name: part for name, part in self.parts.items() if self._revisions[name] > seen}


class Watch:
    def __init__(self, folder: Path, modeller: Modeller) -> None:
        self._follower, self._modeller = Follower(folder), modeller
        self.folder, self.board, self.lock = folder, Board(), threading.RLock()
        self.trouble: str | None = None
        self._model_trouble: str | None = None
        self._has_model = False
        self._rested = 0.0
        self._rebuild()

    def refresh(self) -> None:
        """After a rebuild it rests for as long again, so a large study that keeps changing can't take a whole core."""
        with self.lock:
            if time.monotonic() < self._rested:
                return
            try:
                if self._follower.has_news():
                    self._rebuild()
                self.trouble = self._model_trouble
            except (StoreError, UsageError) as error:
                self.trouble = f"{error} This page shows what was last read."

    def _rebuild(self) -> None:
        started = time.thread_time()
        self._found = found = Findings(snapshot(self._follower.study), with_model=False)
        self._rankings: Rankings | None = None
        parts = quick_parts(found)
        # The model's parts point into the columns and the trials, so they are of no use once those are others.
        self._has_model = self._has_model and self._fits(self.board.parts, parts)
        self.board.post(parts if self._has_model else parts | model_parts(found))
        self._modeller.request(self.folder, self._modelled)
        self._rested = time.monotonic() + time.thread_time() - started

    def _modelled(self, result: Parts | str) -> None:
        with self.lock:
            self._model_trouble = result if isinstance(result, str) else None
            if isinstance(result, str):
                self._has_model = False
            elif self._fits(result, self.board.parts):
                self._has_model = True
                self.board.post(result)

    @staticmethod
    def _fits(modelled: Parts, quick: Parts) -> bool:
        return bool(modelled["model"]["layout"] == quick["study"]["layout"])

    def details(self, number: int) -> dict[str, Any]:
        with self.lock:
            self._rankings = self._rankings or Rankings(self._found.view)
            return details(self._found, self._rankings, number)


class Dashboard:
    def __init__(self, folders: Sequence[Path]) -> None:
        self._modeller = Modeller()
        distinct = list(dict.fromkeys(Path(os.path.abspath(folder.expanduser())) for folder in folders))
        self.watches = [Watch(folder, self._modeller) for folder in distinct]
        self._labels = _labels(distinct)

    def changes(self, study: int, since: int = 0) -> Parts:
        """The parts of that study's page that have changed since a revision."""
        for each in self.watches:
            each.refresh()
        watch = self.watches[study]
        with watch.lock:
            if len(self.watches) > 1:
                studies = {label: each.board.parts for label, each in zip(self._labels, self.watches, strict=True)}
                watch.board.post({"studies": comparison(studies)})
            live = {"study": study, "revision": watch.board.revision, "trouble": watch.trouble}
            return watch.board.since(since) | {"live": live}

    def start(self) -> None:
        self._modeller.start()

    def close(self) -> None:
        self._modeller.close()


def _labels(folders: list[Path]) -> list[str]:
    """As much of the end of each path as tells them all apart."""
    for depth in range(1, max(len(folder.parts) for folder in folders) + 1):
        labels = [str(Path(*folder.parts[-depth:])) for folder in folders]
        if len(set(labels)) == len(labels):
            break
    return labels
