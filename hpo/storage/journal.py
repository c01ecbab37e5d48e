"""Keeps a study's history in step with its store. Memory only ever follows what is committed."""

import json
import threading
import time
from collections.abc import Callable, Iterable
from typing import TypeVar

from hpo.errors import StoreError
from hpo.storage.backend import Backend
from hpo.storage.events import Body, Event, decode, encode
from hpo.storage.history import History
from hpo.storage.migrations import upgraded

E = TypeVar("E", bound=Event)


class Journal:
    def __init__(self, store: Backend, history: History) -> None:
        self.store, self.history = store, history
        self.lock = threading.RLock()  # for threads that share this history; other processes never wait for it
        self.length = 0  # the events applied
        self._is_alone = False  # whether the last read found nothing new
        self.sync()

    def sync(self) -> None:
        """Applies whatever has been committed since the last time, by this process or another."""
        with self.lock:
            self._apply(bodies := self.store.read(self.length))
            self._is_alone = not bodies

    def commit(self, build: Callable[[], Iterable[E]], durable: bool = True) -> list[E]:
        """Stores the events that `build` makes of the up-to-date history, and returns them.

        If another process gets in first, `build` is called again. So it must be quick, and change nothing.
        """
        with self.lock:
            if durable or not self._is_alone:  # a lone search's stream of scores need not read before each write
                self.sync()
            while True:
                if not (events := list(build())):
                    return events
                for event in events:
                    event.time = time.time()
                bodies = [encode(event) for event in events]
                if self.store.append(bodies, self.length, durable):
                    self._apply(json.loads(json.dumps(bodies)))  # as any other process will read them
                    return events
                self.sync()

    def _apply(self, bodies: list[Body]) -> None:
        for body in bodies:
            try:
                self.history.apply(decode(upgraded(body)))
            except (LookupError, AttributeError, TypeError, ValueError) as error:
                raise StoreError(f"{self.store.name} has a damaged event, {self.length + 1}: {error!r}") from None
            self.length += 1
