"""A process's hold on its runs, which a thread keeps up by counting its pulse in the store."""

import atexit
import os
import queue
import secrets
import sys
import threading
from contextlib import suppress

from hpo.errors import StoreError
from hpo.storage import processes
from hpo.storage.backend import Backend
from hpo.storage.events import OwnerJoined
from hpo.storage.records import Role

LEASE = 30.0  # seconds without a pulse, after which an owner's runs are taken from it
BEATS = 15  # in that time
PARTED = -1  # the pulse of an asker that has ended in good order. Its trials wait to be told.


class LeaseLost(StoreError):
    """This process was taken for dead, so nothing more that it has to say of its runs is stored."""


class Lease:
    def __init__(self, store: Backend, role: Role, seconds: float = LEASE) -> None:
        self.owner = OwnerJoined(secrets.token_hex(8), role, seconds, processes.describe(store.folder))
        self.id, self._store, self._pulse = self.owner.owner, store, 0
        self._last_pulse: queue.SimpleQueue[int | None] = queue.SimpleQueue()  # safe to fill from a finaliser
        self._thread = threading.Thread(target=self._beat, name="hpo-lease", daemon=True)
        if store.folder:
            store.set_pulse(self.id, 0)
            self._thread.start()
            atexit.register(self._at_exit)

    @property
    def clock(self) -> float:
        """Seconds, counted in this lease's own beats, by which it times the silence of others.

        So no two hosts' clocks are compared, and it stands still while this process is frozen or the store is down.
        """
        return self._pulse * self.owner.lease / BEATS

    @property
    def is_inherited(self) -> bool:
        """By a forked child, which has no thread to keep it up."""
        return self.owner.process["pid"] != os.getpid()

    def part(self) -> None:
        self._last_pulse.put(PARTED)

    def close(self, last_pulse: int | None = None) -> None:
        self._last_pulse.put(last_pulse)
        if self._thread.is_alive():
            self._thread.join(5)  # a store that is down must not keep the process from ending

    def _at_exit(self) -> None:
        crashed = hasattr(sys, "last_value") and not hasattr(sys, "ps1")  # an uncaught exception, not at a prompt
        self.close(None if crashed else PARTED)

    def _beat(self) -> None:
        while True:
            try:
                last_pulse = self._last_pulse.get(timeout=self.owner.lease / BEATS)
                break
            except queue.Empty:
                with suppress(StoreError):
                    self._store.set_pulse(self.id, self._pulse + 1)
                    self._pulse += 1
        with suppress(StoreError):
            self._store.set_pulse(self.id, last_pulse)
        atexit.unregister(self._at_exit)
