"""What hpo asks of a database: a log that only grows, and a counter for each process that holds runs.

There are no transactions here. A writer reads, decides at its leisure, and appends on condition that nobody else
has meanwhile, so no lock is ever held while a model is fitted.
"""

import json
from collections.abc import Collection
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from hpo.errors import StoreError
from hpo.storage.events import Body

FORMAT = 2


class Backend(Protocol):
    folder: Path | None  # for the trials' files; None for a study in memory
    name: str  # for messages

    def read(self, skip: int) -> list[Body]:
        """The events after the first `skip`."""

    def append(self, events: list[Body], after: int, durable: bool = True) -> bool:
        """Keeps them all if the log has exactly `after` events, and else none.

        Once kept, they outlast this process. Unless `durable`, a power cut may still take the last few seconds.
        """

    def set_pulse(self, owner: str, pulse: int | None) -> None:
        """None removes it."""

    def pulses(self, owners: Collection[str]) -> dict[str, int]:
        """Of those that have one."""

    def claim(self) -> AbstractContextManager[bool]:
        """Tries to take the lock of a search that works alone. The system lets go of it if this process dies."""

    def claimed(self) -> bool | None:
        """Whether another search has that lock. None where there is no such lock."""


def parsed(bodies: list[str], expected: int, name: str) -> list[Body]:
    """`expected` is how many there should be, by their numbers."""
    try:
        events = json.loads(f"[{','.join(bodies)}]")
        if len(events) != expected:
            raise ValueError("an event is missing")
    except (ValueError, TypeError, RecursionError) as error:
        raise StoreError(f"{name} is damaged ({error}), and was left as it is.") from None
    return events
