"""A study on disk: one SQLite table of JSON events that only ever grows.

It keeps SQLite's default rollback journal and full syncs, which hold on a network file system. Events that come
faster than the disk can sync wait in the `Tail`.
"""

import json
import math
import sqlite3
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from hpo.errors import StoreError
from hpo.storage.backend import FORMAT, parsed
from hpo.storage.events import Body
from hpo.storage.tail import Tail

FILE, LOCK, OWNERS = "study.sqlite", "search.lock", "owners"
APPLICATION_ID = int.from_bytes(b"hpo.")
SCHEMA = "CREATE TABLE events (id INTEGER PRIMARY KEY, body TEXT NOT NULL)"
PATIENCE = 600  # seconds to wait for another writer, which may be frozen
NAP = 0.1  # seconds of that at a time, since SQLite's own wait is deaf to Ctrl-C
REST = 200  # times as long as a commit takes, between commits that could wait: so they cost 0.5%

DAMAGED = "It is not an hpo study, or is damaged, and was left as it is."
NO_LOCKS = "Its file system may lack locks. Mount it with them (on Lustre, -o flock), or give a path on another."
ADVICE = {
    "SQLITE_NOTADB": DAMAGED,
    "SQLITE_CORRUPT": DAMAGED,
    "SQLITE_BUSY": "Another process is holding it: if that one is suspended, resume or end it. On NFS, a lock "
    "service that is down looks the same.",
    "SQLITE_IOERR_LOCK": NO_LOCKS,
    "SQLITE_IOERR_RDLOCK": NO_LOCKS,
    "SQLITE_READONLY_DBMOVED": "It was moved or deleted while in use. To go on with it, give its new path.",
    "SQLITE_READONLY_ROLLBACK": "A write was cut off, and only a writer can undo that. Copy the whole folder to "
    "a writable place, and open the copy.",
}
USUAL_ADVICE = (
    "Check that the disk has room and that the folder is readable and writable, then run the same command again. "
    "What was stored is intact."
)


class SqliteStore:
    def __init__(self, folder: Path | None, create: bool = True) -> None:
        self.folder = folder
        self.file = folder / FILE if folder else None
        self.name = str(self.file or "The study")
        self._lock, self._is_claiming = threading.RLock(), False
        self._tail = Tail(folder) if folder else None
        self._stored, self._grown = 0, -math.inf  # the table's length, and when it was seen to change
        self._commit_seconds = 0.0
        with self._explained():
            if folder and create:
                folder.mkdir(parents=True, exist_ok=True)
            elif self.file and not self.file.is_file():
                raise StoreError(f"There is no study in {folder}: it has no {FILE}. Give the `path` of a run.")
            file = self.file or ":memory:"
            self._db = sqlite3.connect(file, timeout=NAP, isolation_level=None, check_same_thread=False)
        with self._transaction(writing=create):
            self._check_format(create)
            if create and self._tail:
                self._tail.create()

    def _check_format(self, create: bool) -> None:
        [(application,)], [(version,)] = self._run("PRAGMA application_id"), self._run("PRAGMA user_version")
        schema = self._run("SELECT sql FROM sqlite_master")  # its other name, sqlite_schema, needs SQLite 3.33
        self._was_older = 0 < version < FORMAT
        if not (application or version or schema):
            if not create:
                raise StoreError(f"The study in {self.folder} has not begun. Run it first.")
            if self._tail:
                self._tail.clear()  # of a study that was deleted
            self._run(SCHEMA)
            self._run(f"PRAGMA application_id = {APPLICATION_ID}")
            self._run(f"PRAGMA user_version = {FORMAT}")
        elif application != APPLICATION_ID:
            raise StoreError(f"{self.file} is not an hpo study, and was left as it is. Choose another path.")
        elif version > FORMAT:
            raise StoreError(
                f"{self.file} is from a newer version of hpo (format {version}; this one reads up to "
                f"{FORMAT}), and was left as it is. Upgrade hpo to open it."
            )
        elif schema != [(SCHEMA,)]:  # a view or a trigger is a program, which reading or writing would run
            raise StoreError(
                f"{self.file} must hold hpo's table of events and nothing else, and was left as it is. "
                "Drop any table, view, index or trigger that was added to it."
            )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except StoreError:
            raise
        except (sqlite3.Error, OSError) as error:
            advice = ADVICE.get(getattr(error, "sqlite_errorname", ""), USUAL_ADVICE)
            raise StoreError(f"Can't use {self.file}: {error}. {advice}") from None

    def _run(self, statement: str, *values: object) -> list[Any]:
        deadline = time.monotonic() + PATIENCE
        with self._lock, self._explained():
            while True:
                try:
                    return self._db.execute(statement, values).fetchall()
                except sqlite3.OperationalError as error:
                    if not _busy(error) or time.monotonic() > deadline:
                        raise

    @contextmanager
    def _transaction(self, writing: bool) -> Iterator[None]:
        with self._lock, self._explained():
            try:
                self._run("BEGIN IMMEDIATE" if writing else "BEGIN")
                yield
                self._run("COMMIT")
            finally:
                self._db.rollback()

    def _waiting(self) -> list[str]:
        """Within a transaction: the events in the tail. It also brings the table's length up to date."""
        [(stored,)] = self._run("SELECT coalesce(max(id), 0) FROM events")
        if stored != self._stored:
            self._stored, self._grown = stored, time.monotonic()
        return self._tail.read(stored) if self._tail else []

    def read(self, skip: int) -> list[Body]:
        with self._transaction(writing=False):
            waiting, stored = self._waiting(), self._stored
            rows = self._run("SELECT body FROM events WHERE id > ? ORDER BY id", skip) if skip < stored else []
        if stored + len(waiting) < skip:
            raise StoreError(f"{self.file} has lost events while in use. To go on from what is left, run again.")
        bodies = [body for (body,) in rows] + waiting[max(skip - stored, 0) :]
        return parsed(bodies, stored + len(waiting) - skip, self.name)

    def append(self, events: list[Body], after: int, durable: bool = True) -> bool:
        bodies = [json.dumps(event) for event in events]
        with self._transaction(writing=True):
            waiting, started = self._waiting(), time.monotonic()
            if self._stored + len(waiting) != after:
                return False
            can_wait = not durable and started - self._grown < REST * self._commit_seconds
            if can_wait and self._tail and self._tail.append(bodies):
                return True
            # An older file takes on this format with its first new event, so that an older hpo refuses it clearly.
            if self._was_older and self._run("PRAGMA user_version")[0][0] < FORMAT:
                self._run(f"PRAGMA user_version = {FORMAT}")
            self._db.executemany("INSERT INTO events (body) VALUES (?)", [[body] for body in waiting + bodies])
        self._commit_seconds = min(time.monotonic() - started, 1)  # any longer, and it was waiting for a reader
        if durable and waiting and self._tail:
            with self._transaction(writing=True):
                if not self._waiting():
                    self._tail.clear()
        return True

    def set_pulse(self, owner: str, pulse: int | None) -> None:
        """Each is a file of its own, so that keeping a lease never waits for a lock, nor holds one."""
        assert self.folder
        file = self.folder / OWNERS / owner
        with self._explained():
            if pulse is None:
                return file.unlink(missing_ok=True)
            if pulse == 0:
                file.parent.mkdir(exist_ok=True)
            with open(file, "rb+" if pulse else "wb") as stream:  # in place, which works on a full disk too
                stream.write(b"%20d" % pulse)

    def pulses(self, owners: Collection[str]) -> dict[str, int]:
        found = {}
        for owner in owners if self.folder else ():
            with self._explained(), suppress(FileNotFoundError, ValueError):
                found[owner] = int(Path(str(self.folder), OWNERS, owner).read_bytes())
        return found

    def __reduce__(self) -> tuple[Any, ...]:
        """A study in a folder is opened again. One in memory can only be copied."""
        return (SqliteStore, (self.folder, False)) if self.folder else (_in_memory, (self.read(0),))

    @contextmanager
    def claim(self) -> Iterator[bool]:
        """The lock is SQLite's because it is portable and, unlike flock, is not inherited by forked children."""
        if not self.folder:
            yield True
            return
        with self._locked(self.folder / LOCK, "BEGIN EXCLUSIVE", patience=1) as granted:
            self._is_claiming = granted
            try:
                yield granted
            finally:
                self._is_claiming = False

    def claimed(self) -> bool:
        if not self.folder or self._is_claiming or not (self.folder / LOCK).exists():
            return False
        with self._locked(self.folder / LOCK, "SELECT 1 FROM sqlite_master", patience=0) as granted:
            return not granted

    @contextmanager
    def _locked(self, file: Path, statement: str, patience: float) -> Iterator[bool]:
        with self._explained():
            db = sqlite3.connect(file, timeout=patience, isolation_level=None)
        with closing(db):
            granted = True
            with self._explained():
                try:
                    db.execute("PRAGMA journal_mode = OFF")
                    db.execute(statement)
                except sqlite3.OperationalError as error:
                    if not _busy(error):
                        raise
                    granted = False
            yield granted


def _in_memory(events: list[Body]) -> SqliteStore:
    store = SqliteStore(None)
    store.append(events, after=0)
    return store


def _busy(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY
