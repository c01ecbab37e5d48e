"""Fits the model in a process of its own, so that neither a fit nor loading torch holds up the page."""

import multiprocessing
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from hpo.cli.dashboard.follower import Follower
from hpo.report.page.parts import Parts, model_parts
from hpo.study import findings

REST = 3  # times as long as a fit took, which leaves most of a core to the search
Receiver = Callable[[Parts | str], None]  # of the model's parts, or of what went wrong


class Modeller:
    """One fit at a time, of each study as it stands when its turn comes."""

    def __init__(self) -> None:
        self._waiting: dict[Path, Receiver] = {}
        self._news, self._closed = threading.Condition(), threading.Event()
        self._process: multiprocessing.process.BaseProcess | None = None

    def request(self, folder: Path, receiver: Receiver) -> None:
        with self._news:
            self._waiting[folder] = receiver
            self._news.notify()

    def start(self) -> None:
        self._spawn()
        threading.Thread(target=self._relay, daemon=True).start()

    def close(self) -> None:
        with self._news:
            self._closed.set()
            self._news.notify()
            if self._process:
                self._process.kill()
                self._process.join()

    def _spawn(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_work, args=(theirs,), daemon=True)
        self._process.start()
        theirs.close()

    def _relay(self) -> None:
        while True:
            with self._news:
                self._news.wait_for(lambda: self._waiting or self._closed.is_set())
                if self._closed.is_set():
                    return
                if self._pipe.closed:
                    self._spawn()
                receiver = self._waiting.pop(folder := next(iter(self._waiting)))
            try:
                self._pipe.send(folder)
                result, seconds = self._pipe.recv()
            except (EOFError, OSError):
                self._pipe.close()
                result, seconds = "The process that fits the model ended. It starts again with the next score.", 1
            receiver(result)
            self._closed.wait(REST * seconds)


def _work(pipe: Connection) -> None:
    """It ends when the pipe does, so it can't outlive a dashboard that is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    import torch
    from threadpoolctl import threadpool_limits

    import hpo.analysis.importance  # noqa: F401 (loaded now, so that it doesn't count as a fit's time)

    torch.set_num_threads(1)
    threadpool_limits(1)
    followers: dict[Path, Follower] = {}
    with suppress(EOFError, OSError):
        while True:
            folder, started = pipe.recv(), time.process_time()
            result: Parts | str
            try:
                follower = followers[folder] = followers.get(folder) or Follower(folder)
                follower.has_news()
                result = model_parts(findings(follower.study))
            except Exception as error:  # the trials can still be shown
                result = f"The model can't be shown: {error}"
            pipe.send((result, time.process_time() - started))
