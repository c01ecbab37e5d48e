"""The script's logging, in another process.

Levels are copied. A handler for the terminal is made again there, and so writes to the trial's log. Any other, such as
one for a file, stays in the search's process and is sent the records.
"""

import logging
import pickle
import sys
import sysconfig
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hpo.execution.executors import parcel
from hpo.execution.executors.imports import once_imported

Say = Callable[[Any], None]


@dataclass(frozen=True)
class ForwardedRecord:
    """A record, on its way to the handlers of `logger`."""

    logger: str
    fields: dict[str, Any]

    def handle(self) -> None:
        record = logging.makeLogRecord(self.fields)
        for handler in _scripts_handlers(logging.getLogger(self.logger)):
            if not _is_console(handler) and record.levelno >= handler.level:
                handler.handle(record)


class LoggingSetup:
    """A snapshot of this process's."""

    def __init__(self) -> None:
        loggers = [logging.root, *logging.root.manager.loggerDict.copy().values()]
        self._loggers = [_Copy(logger) for logger in loggers if isinstance(logger, logging.Logger) and _is_set(logger)]
        self._disabled = logging.root.manager.disable

    def apply(self, say: Say) -> None:
        logging.disable(self._disabled)
        for logger in self._loggers:
            logger.apply(say)


class _Copy:
    def __init__(self, logger: logging.Logger) -> None:
        handlers = _scripts_handlers(logger)
        self._name, self._level, self._library = logger.name, logger.level, _library(logger)
        self._switches = {"propagate": logger.propagate, "disabled": logger.disabled}
        self._consoles = [(each.level, _packed(each.formatter)) for each in handlers if _is_console(each)]
        self._forwarded_level = min((each.level for each in handlers if not _is_console(each)), default=None)

    def apply(self, say: Say) -> None:
        """After the library has set its logger up, since that would undo what the script has changed."""
        once_imported(self._library or "logging", lambda _: self._configure(say))

    def _configure(self, say: Say) -> None:
        logger = logging.getLogger(self._name)
        logger.setLevel(self._level)
        vars(logger).update(self._switches)
        for handler in _scripts_handlers(logger):  # a module of the user's may have added them again as it was imported
            logger.removeHandler(handler)
        for level, formatter in self._consoles:
            logger.addHandler(console := logging.StreamHandler())
            console.setLevel(level)
            console.setFormatter(parcel.unpack(formatter))
        if self._forwarded_level is not None:
            logger.addHandler(_Forwarder(self._name, self._forwarded_level, say))


class _Forwarder(logging.Handler):
    def __init__(self, logger: str, level: int, say: Say) -> None:
        super().__init__(level)
        self._logger, self._say = logger, say

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self.format(record)  # this leaves the text of its exception in the record
            fields = vars(record) | {"msg": record.getMessage(), "args": None, "exc_info": None}
            plain = {k: v if type(v) in (str, int, float, bool, type(None)) else str(v) for k, v in fields.items()}
            self._say(ForwardedRecord(self._logger, plain))
        except Exception:
            self.handleError(record)


def _is_set(logger: logging.Logger) -> bool:
    return bool(logger.level or logger.handlers or logger.disabled or not logger.propagate or logger is logging.root)


def _is_console(handler: logging.Handler) -> bool:
    terminal = (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)
    return isinstance(handler, logging.StreamHandler) and handler.stream is not None and handler.stream in terminal


def _scripts_handlers(logger: logging.Logger) -> list[logging.Handler]:
    """A library adds its own in each process: those for the terminal, and those of its own classes."""
    handlers = [handler for handler in logger.handlers if not isinstance(handler, logging.NullHandler)]
    if library := _library(logger):
        return [each for each in handlers if not _is_console(each) and _package(type(each).__module__) != library]
    return handlers


def _library(logger: logging.Logger) -> str | None:
    """The installed package that a logger is named after."""
    file = getattr(sys.modules.get(name := _package(logger.name)), "__file__", None) or ""
    is_installed = {"site-packages", "dist-packages"} & set(Path(file).parts) or file.startswith(_STANDARD_LIBRARY)
    return name if is_installed and name != "__main__" else None


def _package(name: str) -> str:
    return name.partition(".")[0]


def _packed(formatter: logging.Formatter | None) -> bytes:
    with suppress(TypeError, pickle.PicklingError):
        return parcel.pack(formatter)
    return parcel.pack(None)


_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
