"""A study on disk: one SQLite table of JSON events that only ever grows.

It keeps SQLite's default rollback journal and full syncs. A write-ahead log would be faster, but needs
shared memory, which processes on different machines of a network file system don't have.
"""

import json
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from hpo.errors import StoreError
from hpo.history import Event

FILE = "study.sqlite"
FORMAT = 1
APPLICATION_ID = int.from_bytes(b"hpo.")
PATIENCE = 600  # seconds to wait for another writer, which may be fitting a GP


class Store:
    def __init__(self, folder: Path | None, create: bool = True) -> None:
        self.folder = folder
        self.file = folder / FILE if folder else None
        self.lock = threading.RLock()
        if self.file and not create and not self.file.is_file():
            raise StoreError(f"There is no study in {folder}: it has no {FILE}. Give the `path` of a run.")
        with self._explained():
            if folder and create:
                folder.mkdir(parents=True, exist_ok=True)
            self._db = sqlite3.connect(self.file or ":memory:", PATIENCE, isolation_level=None, check_same_thread=False)
            self._db.execute("PRAGMA trusted_schema = OFF")
        with self.transaction() if create else self._explained():
            self._check_format(create)

    def _check_format(self, create: bool) -> None:
        application, version, pages = self._db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if not (application or version or pages):
            if not create:
                raise StoreError(f"The study in {self.folder} has not begun. Run it first.")
            self._db.execute("CREATE TABLE events (id INTEGER PRIMARY KEY, body TEXT NOT NULL)")
            self._db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            self._db.execute(f"PRAGMA user_version = {FORMAT}")
        elif application != APPLICATION_ID:
            raise StoreError(f"{self.file} is not an hpo study, and was left as it is. Choose another path.")
        elif version > FORMAT:
            raise StoreError(
                f"{self.file} is from a newer version of hpo (format {version}; this one reads up to "
                f"{FORMAT}), and was left as it is. Upgrade hpo to open it."
            )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            if isinstance(error, StoreError):
                raise
            if getattr(error, "sqlite_errorcode", 0) in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
                raise StoreError(
                    f"{self.file} is not an hpo study, or is damaged ({error}). It was left as it is."
                ) from None
            raise StoreError(
                f"Can't use {self.file}: {error}. Check that the disk has room and that the folder is "
                "writable, then run the same command again. What was stored is intact."
            ) from None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Shuts out every other writer, and keeps all that is appended within, or none of it."""
        with self.lock:
            try:
                with self._explained():
                    self._db.execute("BEGIN IMMEDIATE")
                yield
                with self._explained():
                    self._db.commit()
            finally:
                self._db.rollback()

    def append(self, events: list[Event]) -> None:
        with self._explained():
            self._db.executemany("INSERT INTO events (body) VALUES (?)", [[json.dumps(e)] for e in events])

    def read(self, skip: int) -> list[Event]:
        with self.lock, self._explained():
            rows = self._db.execute("SELECT body FROM events WHERE id > ? ORDER BY id", [skip]).fetchall()
        try:
            return json.loads(f"[{','.join(row[0] for row in rows)}]") if rows else []
        except (ValueError, TypeError, RecursionError) as error:
            raise StoreError(f"{self.file} is damaged ({error}), and was left as it is.") from None

    @contextmanager
    def claim(self) -> Iterator[bool]:
        """Tries to become the folder's one search. The system lets go of the claim if this process dies.

        The lock is SQLite's because it is portable and, unlike flock, is not inherited by forked children.
        """
        if not self.folder:
            yield True
            return
        with self._explained():
            db = sqlite3.connect(self.folder / "search.lock", timeout=1, isolation_level=None)
        with closing(db):
            yield self._granted(db, "BEGIN EXCLUSIVE")

    def claimed(self) -> bool:
        """Whether a search is using the folder now."""
        if not self.folder or not (file := self.folder / "search.lock").exists():
            return False
        with closing(sqlite3.connect(file, timeout=0)) as db:
            return not self._granted(db, "SELECT 1 FROM sqlite_schema")

    def _granted(self, db: sqlite3.Connection, statement: str) -> bool:
        with self._explained():
            try:
                db.execute("PRAGMA journal_mode = OFF")
                db.execute(statement)
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                    raise
                return False
        return True
