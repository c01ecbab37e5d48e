"""The dashboard's HTTP server. It has three addresses, none of which names a file or changes anything."""

import errno
import gzip
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import parse_qsl

from hpo.cli.dashboard.watch import Dashboard
from hpo.errors import UsageError
from hpo.report import page

HOST, USUAL_PORT = "127.0.0.1", 8765
# Another site can point a name of its own at this machine, but can't have one of these. A tunnel may use any port.
LOCAL = re.compile(r"(localhost\.?|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)
HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}


class DashboardServer(ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = os.name != "nt"  # on Windows it would share a port that is in use
    request_queue_size = 64

    def __init__(self, folders: Sequence[Path], port: int | None = None) -> None:
        """Without a `port`, it takes the usual one, or any if that is in use."""
        self.dashboard = Dashboard(folders)
        super().__init__((HOST, USUAL_PORT if port is None else port), _Handler, bind_and_activate=False)
        try:
            self.server_bind()
        except OSError as error:
            if port is not None or error.errno != errno.EADDRINUSE:
                self.server_close()
                raise UsageError(
                    f"Can't listen on port {port or USUAL_PORT}: {error.strerror}. Give another --port."
                ) from None
            self.server_address = (HOST, 0)
            self.server_bind()
        self.server_activate()
        self.port = self.server_address[1]
        self.dashboard.start()

    def server_close(self) -> None:
        self.dashboard.close()
        super().server_close()


class _Refusal(Exception):
    """With an HTTP status and a message."""


class _Handler(BaseHTTPRequestHandler):
    server: DashboardServer
    protocol_version = "HTTP/1.1"
    timeout = 60  # seconds that a silent connection may hold its thread
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):  # a tab was closed
            super().handle()

    def do_GET(self) -> None:
        try:
            kind, body = self._answer()
        except _Refusal as refusal:
            status, message = refusal.args
            self._send(status, "text/plain", message.encode())
        else:
            self._send(HTTPStatus.OK, kind, body)

    do_HEAD = do_GET

    def do_POST(self) -> None:
        self._send(HTTPStatus.METHOD_NOT_ALLOWED, "text/plain", b"The dashboard is read-only.", Allow="GET, HEAD")

    do_PUT = do_PATCH = do_DELETE = do_POST

    def _answer(self) -> tuple[str, bytes]:
        hosts = self.headers.get_all("Host") or []
        if len(hosts) != 1 or not LOCAL.fullmatch(hosts[0].strip()):
            raise _Refusal(HTTPStatus.FORBIDDEN, "Open the dashboard as localhost. From another machine, use ssh -L.")
        path, _, query = self.path.partition("?")
        dashboard, values = self.server.dashboard, dict(parse_qsl(query))
        study = _index(values.get("study", "0"), len(dashboard.watches), "study")
        match path:
            case "/":
                return "text/html", page.document(dashboard.changes(study)).encode(errors="backslashreplace")
            case "/changes":
                since = _index(values.get("since", "0"), 2**63, "revision")
                return "application/json", page.encoded(dashboard.changes(study, since))
            case "/trial":
                watch = dashboard.watches[study]
                with watch.lock:
                    number = _index(values.get("number", ""), watch.board.parts["study"]["count"], "trial")
                    return "application/json", page.encoded(watch.details(number))
        raise _Refusal(HTTPStatus.NOT_FOUND, "There is no such page.")

    def _send(self, status: HTTPStatus, kind: str, body: bytes, **headers: str) -> None:
        if len(body) > 2000 and "gzip" in self.headers.get("Accept-Encoding", ""):  # a tunnel may be slow
            body, headers["Content-Encoding"] = gzip.compress(body, compresslevel=1), "gzip"
        if status != HTTPStatus.OK:  # whatever else the request held is left unread
            headers["Connection"] = "close"
        self.send_response(status)
        for name, value in (HEADERS | headers | {"Content-Type": f"{kind}; charset=utf-8"}).items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """A line for every poll would bury the address."""


def _index(text: str, count: int, noun: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text) or int(text) >= count:
        raise _Refusal(HTTPStatus.NOT_FOUND, f"There is no such {noun}.")
    return int(text)
