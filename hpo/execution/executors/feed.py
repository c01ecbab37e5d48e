"""A running program's scores, in a queue. The program waits for no verdict, so it may be past the one being judged."""

import math
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator

from hpo.execution.executors.program import Program
from hpo.execution.executors.protocol import Labelled

BRIEF, LONG = 0.02, 1.0  # seconds between looks at a file: more often where epochs are short


class Feed:
    def __init__(
        self,
        program: Program,
        printed: Iterable[Labelled],
        written: Callable[[bool], list[Labelled]] = lambda is_complete: [],
    ) -> None:
        """`printed` reads the program's output to its end. `written` gives the new scores in its files."""
        self._program, self._written = program, written
        self._arrivals: queue.SimpleQueue[Labelled | BaseException] = queue.SimpleQueue()
        self._ready: deque[Labelled] = deque()
        self._end: BaseException | None = None
        self._started = self._latest = time.monotonic()
        self._is_catching_up = False
        self.count = 0  # of the scores that have been taken
        threading.Thread(target=self._collect, args=[printed], daemon=True).start()

    def __iter__(self) -> Iterator[Labelled]:
        while self._has_news(math.inf) and self._ready:
            self.count += 1
            self._latest = time.monotonic()
            yield self._ready.popleft()
        if self._end and not isinstance(self._end, StopIteration):
            raise self._end

    def has_run_on(self, epochs: int, may_be_ending: bool) -> bool:
        """For a run that is to stop: whether it has already given another score, or ended. It is frozen meanwhile.

        One that `may_be_ending` gets half as long again as it has taken, to show that its score was a final one.
        """
        if self.count >= epochs:
            self._program.thaw()
            return True
        if may_be_ending:
            self._has_news((self._latest - self._started) / 2 + BRIEF)
        if not self._is_catching_up:  # frozen first, or a quick program would stay ahead to its end
            self._program.freeze()
        self._is_catching_up = self._has_news(BRIEF)
        return self._is_catching_up

    def _collect(self, printed: Iterable[Labelled]) -> None:
        try:
            for score in printed:
                self._arrivals.put(score)
            self._arrivals.put(StopIteration())
        except BaseException as error:
            self._arrivals.put(error)

    def _has_news(self, patience: float) -> bool:
        deadline = time.monotonic() + patience
        while not (self._ready or self._end):
            now = time.monotonic()
            pause = min(max((now - self._latest) / 50, BRIEF), LONG, max(deadline - now, 0))
            try:
                arrival = self._arrivals.get(timeout=pause)
            except queue.Empty:
                pass
            else:
                if isinstance(arrival, Labelled):
                    self._ready.append(arrival)
                else:
                    self._end = arrival
            self._ready += self._written(isinstance(self._end, StopIteration))
            if time.monotonic() >= deadline:
                break
        return bool(self._ready or self._end)
