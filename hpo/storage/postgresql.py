"""A study on a PostgreSQL server, for hosts that share no file system whose locks can be trusted.

Every write is one statement that commits itself, so a client that freezes or dies holds no lock.
"""

import json
import os
import sys
import threading
import time
import weakref
from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext, suppress
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlencode

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from hpo.errors import StoreError, UsageError
from hpo.storage.backend import FORMAT, parsed
from hpo.storage.events import Body

PATIENCE = 600  # seconds to wait for a server that has gone away, once it has been reached
AWAY = ("08", "57P")  # the SQLSTATEs of a broken connection, and of a server that is stopping or starting
SECRETS = ("password", "sslpassword")
PUBLIC = ("host", "hostaddr", "port", "user", "dbname", "service", "options", "sslmode", "sslrootcert")
# A folder may come from anyone, so the server that it names gets no password, only a proof that we know it.
DISCREET = "none,scram-sha-256,gss,sspi"
# Without these, a server that vanishes from the network is waited for for hours.
DEFAULTS = {"connect_timeout": "10", "keepalives_idle": "30", "keepalives_interval": "10", "tcp_user_timeout": "60000"}

# Several statements in one message are one transaction. Its lock keeps first users from creating the tables twice.
SCHEMA = """
    SELECT pg_advisory_xact_lock(hashtext('hpo_studies'));
    CREATE TABLE IF NOT EXISTS hpo_studies (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name text NOT NULL UNIQUE, format integer NOT NULL);
    CREATE TABLE IF NOT EXISTS hpo_events (
        study bigint REFERENCES hpo_studies ON DELETE CASCADE, id bigint, body text NOT NULL, PRIMARY KEY (study, id));
    CREATE TABLE IF NOT EXISTS hpo_pulses (
        study bigint REFERENCES hpo_studies ON DELETE CASCADE, owner text, pulse bigint NOT NULL,
        PRIMARY KEY (study, owner))
"""
# Whoever inserts the next number has won, and only then are the rest inserted.
APPEND = """
    WITH first AS (
        INSERT INTO hpo_events SELECT %(study)s, %(after)s + 1, (%(bodies)s::text[])[1]
        WHERE %(after)s = 0 OR EXISTS (SELECT FROM hpo_events WHERE study = %(study)s AND id = %(after)s)
        ON CONFLICT DO NOTHING RETURNING id
    ), rest AS (
        INSERT INTO hpo_events SELECT %(study)s, first.id + place, body
        FROM first, unnest((%(bodies)s::text[])[2:]) WITH ORDINALITY AS batch (body, place)
    ) SELECT id FROM first
"""

_secrets: dict[str, dict[str, Any]] = {}  # that this process has been given, by the URL that lacks them


class Server:
    """One connection for each process, made again whenever it breaks."""

    def __init__(self, options: dict[str, Any]) -> None:
        self.url = _public_url(options)
        self._options = _secrets.get(self.url, {}) | options
        self._connections: dict[int, psycopg.Connection] = {}  # by process, since a forked child needs its own
        self._locks: dict[int, threading.Lock] = {}
        weakref.finalize(self, _close, self._connections).atexit = False

    @classmethod
    def at(cls, url: str, is_trusted: bool = True) -> "Server":
        """libpq's complaints quote the URL, and it takes the rest of a password with a bare @ or / for a host."""
        try:
            options = conninfo_to_dict(url)
        except (psycopg.Error, ValueError):
            options = None
        authority, _, rest = url.partition("://")[2].partition("/")
        is_misread = authority.count("@") > 1 or ("@" in rest and ":" in authority and "@" not in authority)
        if options is None or is_misread or "@" in rest.partition("?")[0]:
            raise UsageError(
                "storage is not a URL that PostgreSQL can read, such as postgresql://user@host:5432/database. In a "
                "password, write @ as %40, / as %2F and % as %25, or give it in PGPASSWORD or ~/.pgpass.",
                "storage",
            )
        if not is_trusted and not _secrets.get(_public_url(options)):
            options["require_auth"] = os.environ.get("PGREQUIREAUTH", DISCREET)
        return cls(options)

    def connect(self, patient: bool = False) -> None:
        """If `patient`, it waits for a server that is down. It never waits for one that is up and refuses."""
        try:
            with self._lock:
                self._connected()
            return
        except psycopg.Error as error:
            advice = "Check the URL and the server. A password may come from PGPASSWORD or ~/.pgpass."
            message = f"Can't connect to {self.url}: {self._said(error)}. {advice}"
        conninfo = make_conninfo("", **DEFAULTS | self._options).encode()
        if not patient or (psycopg.pq.PGconn.ping(conninfo) == psycopg.pq.Ping.OK and not self._is_back()):
            raise StoreError(message)  # out here it carries no trace of psycopg's error, which holds the password
        self.run("SELECT")

    def _is_back(self) -> bool:
        """It may have come up since the attempt that failed."""
        with self._lock, suppress(psycopg.Error):
            return bool(self._connected())
        return False

    def run(self, statement: str, values: Any = None) -> list[Any]:
        """Tries again until the server is back, so a statement must be safe to repeat."""
        deadline, nap = time.monotonic() + PATIENCE, 0.05
        while True:
            with self._lock:
                try:
                    cursor = self._connected().execute(statement, values)
                    return cursor.fetchall() if cursor.description else []
                except psycopg.Error as error:
                    message = f"Can't use {self.url}: {self._said(error)}. What was stored is intact."
                    is_away = isinstance(error, psycopg.OperationalError) and (error.sqlstate or "08").startswith(AWAY)
                    _close(self._connections)  # one that broke in the middle of a statement may still pass for open
            if not is_away or time.monotonic() > deadline:
                raise StoreError(message)
            if nap < 1 <= 2 * nap and threading.current_thread() is threading.main_thread():
                print(f"{message} Waiting up to {PATIENCE // 60} minutes for the server.", file=sys.stderr)
            time.sleep(nap := min(2 * nap, 1))

    @property
    def _lock(self) -> threading.Lock:
        return self._locks.setdefault(os.getpid(), threading.Lock())

    def _connected(self) -> psycopg.Connection:
        connection = self._connections.get(os.getpid())
        if connection is None or connection.closed:
            # Nothing is prepared, so that a pooler such as PgBouncer may stand in between.
            options: dict[str, Any] = DEFAULTS | self._options
            connection = psycopg.connect(autocommit=True, prepare_threshold=None, **options)
            self._connections[os.getpid()] = connection
            _secrets[self.url] = {key: self._options[key] for key in SECRETS if key in self._options}
        return connection

    def _said(self, error: psycopg.Error) -> str:
        text = " ".join(str(error).split()).rstrip(".")
        for secret in filter(None, map(self._options.get, SECRETS)):
            text = text.replace(secret, "***").replace(unquote(secret), "***")
        return text

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle may end up in a file, so it has no password."""
        return Server, ({key: value for key, value in self._options.items() if key not in SECRETS},)


# What multiprocessing sends goes only down a pipe to the caller's own processes.
ForkingPickler.register(Server, lambda server: (Server, (server._options,)))


class PostgresStore:
    def __init__(self, server: Server, study: str, folder: Path | None, create: bool = True) -> None:
        self.folder, self.name = folder, f"{study} on {server.url}"
        self._server, self._run, self._study = server, server.run, study
        [(has_tables,)] = self._run("SELECT to_regclass('hpo_pulses') IS NOT NULL")
        if create and not has_tables:
            self._run(SCHEMA)
        if create:
            self._run("INSERT INTO hpo_studies (name, format) VALUES (%s, %s) ON CONFLICT DO NOTHING", [study, FORMAT])
        found = (create or has_tables) and self._run("SELECT id, format FROM hpo_studies WHERE name = %s", [study])
        if not found:
            raise StoreError(f"There is no study {self.name}. Give the `path` as its search was given it.")
        [(self._id, version)] = found
        if version > FORMAT:
            raise StoreError(
                f"{self.name} is from a newer version of hpo (format {version}; this one reads up to {FORMAT}), "
                "and was left as it is. Upgrade hpo to open it."
            )

    def read(self, skip: int) -> list[Body]:
        rows = self._run("SELECT id, body FROM hpo_events WHERE study = %s AND id > %s ORDER BY id", [self._id, skip])
        return parsed([body for _, body in rows], rows[-1][0] - skip if rows else 0, self.name)

    def append(self, events: list[Body], after: int, durable: bool = True) -> bool:
        bodies = [json.dumps(event) for event in events]
        if self._run(APPEND, {"study": self._id, "after": after, "bodies": bodies}):
            return True
        rows = self._run("SELECT body FROM hpo_events WHERE study = %s AND id = %s", [self._id, after + 1])
        if not rows:
            raise StoreError(f"{self.name} has lost events, or was deleted. To go on from what is left, run again.")
        # The connection may have broken after an earlier try was committed. An event's time tells whose it is.
        return bool(rows[0][0] == bodies[0])

    def set_pulse(self, owner: str, pulse: int | None) -> None:
        if pulse is None:
            self._run("DELETE FROM hpo_pulses WHERE study = %s AND owner = %s", [self._id, owner])
        else:
            self._run(
                "INSERT INTO hpo_pulses VALUES (%s, %s, %s) ON CONFLICT (study, owner) DO UPDATE SET pulse = %s",
                [self._id, owner, pulse, pulse],
            )

    def pulses(self, owners: Collection[str]) -> dict[str, int]:
        rows = self._run("SELECT owner, pulse FROM hpo_pulses WHERE study = %s", [self._id])
        return {owner: pulse for owner, pulse in rows if owner in owners}

    def claim(self) -> AbstractContextManager[bool]:
        """A lock on the server would be lost in a restart, and would outlast a host that loses its power."""
        return nullcontext(True)

    def claimed(self) -> None:
        return None

    def __reduce__(self) -> tuple[Any, ...]:
        return PostgresStore, (self._server, self._study, self.folder, False)


def _public_url(options: dict[str, Any]) -> str:
    public = {key: str(options[key]) for key in PUBLIC if key in options}
    user, database = quote(public.pop("user", ""), safe=""), quote(public.pop("dbname", ""), safe="")
    is_plain = "host" in public and not set(public["host"] + public.get("port", "")) & set("/,:@")
    host = public.pop("host") + (f":{public.pop('port')}" if "port" in public else "") if is_plain else ""
    query = f"?{urlencode(public, quote_via=quote)}" if public else ""
    return f"postgresql://{user}{'@' if user else ''}{host}/{database}{query}"


def _close(connections: dict[int, psycopg.Connection]) -> None:
    if connection := connections.get(os.getpid()):
        connection.close()
