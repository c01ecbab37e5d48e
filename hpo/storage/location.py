"""Where a study is kept: in memory, in its folder, or on a PostgreSQL server that its folder points to."""

import json
import os
import re
import secrets
from dataclasses import dataclass
from pathlib import Path

from hpo.checks import extra, local_path
from hpo.errors import StoreError, UsageError
from hpo.storage import sqlite
from hpo.storage.backend import Backend

Folder = str | os.PathLike[str]
POINTER = "storage.json"
EXAMPLE = "postgresql://user@host/database"

# A password may hold any character, even where a URL forbids it, so these take too much rather than too little.
_IN_AUTHORITY = re.compile(r"(postgres[\w+]*://[^:/\s]*):[^\n]*@", re.IGNORECASE)
_IN_QUERY = re.compile(r"([?&](?:ssl)?password=)[^&\s]*", re.IGNORECASE)


def without_passwords(text: str) -> str:
    """For text that may quote a server's URL, such as a config."""
    return _IN_QUERY.sub(r"\1***", _IN_AUTHORITY.sub(r"\1:***@", text))


def folder(path: Folder | None) -> Path | None:
    if path is not None and not isinstance(path, str | os.PathLike):
        raise UsageError(f"path must name a folder, such as runs/mnist (got {path!r}).", "path")
    if re.match(r"postgres[\w+]*:", str(path)):
        raise UsageError("path names a folder. Give the server's URL as storage.", "path")
    return None if path is None else local_path("path", path).absolute()


def check_storage(storage: object, path: Folder | None) -> None:
    """What was given is never quoted, since it may hold a password."""
    if storage is None:
        return
    if not isinstance(storage, str) or not storage.startswith(("postgresql://", "postgres://")):
        raise UsageError(f"storage must be a URL such as {EXAMPLE}. For SQLite, give path alone.", "storage")
    if path is None:
        raise UsageError("storage needs a path, which names the study and holds its trials' files.", "storage")


def open_store(path: Folder | None, storage: str | None = None, create: bool = True) -> Backend:
    home = folder(path)
    check_storage(storage, path)
    pointer = home and Pointer.read(home)
    if not home or not (storage or pointer):
        return sqlite.SqliteStore(home, create)
    if (home / sqlite.FILE).exists():
        raise UsageError(f"{home} holds a study in SQLite. For one on a server, give another path.", "storage")
    extra("psycopg", "postgresql")
    from hpo.storage.postgresql import PostgresStore, Server

    server = Server.at(storage or (pointer.server if pointer else ""), is_trusted=bool(storage))
    # A search that joins while its server restarts waits. A URL that has never worked fails at once, and makes nothing.
    server.connect(patient=create and bool(pointer and pointer.server == server.url))
    if not pointer:
        pointer = Pointer(server.url, Path(os.path.normpath(str(path))).as_posix())
        pointer = pointer.write(home) if create else pointer
    return PostgresStore(server, pointer.study, home, create)


@dataclass(frozen=True)
class Pointer:
    """Lets a study on a server be opened by its folder alone, under any of that folder's paths."""

    server: str  # without a password
    study: str  # the path as it was first given

    @classmethod
    def read(cls, home: Path) -> "Pointer | None":
        if not os.path.isfile(file := home / POINTER):
            return None
        try:
            stored = json.loads(file.read_bytes())
            return cls(str(stored["server"]), str(stored["study"]))
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise StoreError(f"Can't read {file}: {error!r}. Delete it, and give storage again.") from None

    def write(self, home: Path) -> "Pointer":
        """Returns the one that stands, which is another's if that came first."""
        partial = home / f"{POINTER}.{secrets.token_hex(4)}.partial"
        try:
            home.mkdir(parents=True, exist_ok=True)
            partial.write_text(json.dumps({"server": self.server, "study": self.study}) + "\n")
            standing = Pointer.read(home)
            partial.unlink() if standing else partial.replace(home / POINTER)
        except OSError as error:
            raise StoreError(f"Can't write in {home}: {error.strerror}. Give a path that is writable.") from None
        return standing or self
