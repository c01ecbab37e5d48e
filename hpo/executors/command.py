"""Any program as an objective: parameters go in as arguments, and scores are read from what it prints."""

import hashlib
import io
import os
import re
import shutil
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from hpo.errors import UsageError
from hpo.executors.family import Family
from hpo.executors.protocol import TrialContext
from hpo.executors.worker import exit_words

MAX_LINE = 65_536  # characters; a longer line is read in pieces
_PLACE = re.compile(r"(?<!\$)\{([^{}]+)\}")  # Hydra's ${...} is not ours
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_BAR = re.compile(r"^.*\[\d+:\d\d[^\]]*(?:/s|s/\w+)[^\]]*\]")  # tqdm's, up to the end of its statistics


class Command:
    """`Command(["python", "train.py", "--lr", "{lr}"], metric=r"val_acc=(\\S+)")`, run in `folder`."""

    def __init__(self, arguments: Sequence[Any], metric: str, folder: str | Path = ".") -> None:
        listed = isinstance(arguments, list | tuple) and arguments
        if not listed or any(isinstance(argument, dict | list) for argument in arguments):
            raise UsageError(
                'command must be a list with each placeholder in quotes: [python, train.py, --lr, "{lr}"].',
                "command",
            )
        try:
            self._pattern = re.compile(metric)
        except (re.error, TypeError) as error:
            raise UsageError(f"metric must be a regular expression: {error}.", "metric") from None
        if self._pattern.groups != 1 and not self._pattern.groupindex:
            raise UsageError(r"metric needs one group around the number, as in 'val_acc=(\S+)'.", "metric")
        self._arguments, self._folder = [str(argument) for argument in arguments], Path(folder).absolute()
        self._names: set[str] = set()
        self.identity = {"command": self._arguments, "metric": metric}

    def prepare(self, names: Iterable[str]) -> None:
        """Checks the command against the names in the space."""
        self._names = set(names)
        used = {name for argument in self._arguments for name in _PLACE.findall(argument)}
        for name in sorted(self._names - used):
            raise UsageError(f'command never uses {name}. Add an argument such as "{{{name}}}".', "command")
        if not shutil.which(self._program()):
            raise UsageError(f"command starts with {self._arguments[0]}, which is not a program here.", "command")

    def code(self) -> str:
        """A digest of the scripts that it names."""
        files = [self._folder / a for a in self._arguments if a.endswith((".py", ".sh", ".R", ".jl", ".js"))]
        return hashlib.sha256(b"".join(f.read_bytes() for f in files if os.path.isfile(f))).hexdigest()[:16]

    def __call__(self, trial: TrialContext, **params: Any) -> Generator[Any, None, Any]:
        values = {"trial_dir": trial.dir, "seed": trial.seed} | params
        last, counted = None, False
        tail: deque[str] = deque(maxlen=20)
        with closing(self._lines(self._fill(values), trial.dir / "output.log", tail)) as lines:
            for line in lines:
                last = self._score(line, last)
                if trial.epochs and line.endswith("\n") and (score := self._score(_BAR.sub("", line))) is not None:
                    counted = True
                    yield score
        if last is None:
            raise UsageError(f"nothing that the command printed matches metric. It ended:\n{''.join(tail)}")
        return None if counted else last

    def _program(self) -> str:
        """`python` is the one that runs hpo, also where its environment is not activated."""
        program = self._arguments[0]
        if program in ("python", "python3"):
            return sys.executable
        return str(self._folder / program) if os.sep in program else program

    def _fill(self, values: dict[str, Any]) -> list[str]:
        filled = [self._program()]
        for before, argument in zip(self._arguments, self._arguments[1:], strict=False):
            if not (self._names - values.keys()).intersection(_PLACE.findall(argument)):
                filled.append(_PLACE.sub(lambda place: str(values.get(place[1], place[0])), argument))
            elif _PLACE.fullmatch(argument) and re.fullmatch(r"--?[\w.-]+", before):
                filled.pop()  # the option that this inactive parameter was the value of
        return filled

    def _lines(self, arguments: list[str], log_file: Path, tail: deque[str]) -> Generator[str, None, None]:
        """Each line or redraw that it prints, on either stream. A redraw doesn't end in a newline."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        family = Family(arguments, {"PYTHONUNBUFFERED": "1"}, cwd=self._folder, **pipes)

        def dismiss_on_exit() -> None:  # what it leaves behind would hold the pipe open for ever
            family.child.wait()
            family.dismiss()

        try:
            threading.Thread(target=dismiss_on_exit, daemon=True).start()
            assert family.child.stdout
            output = io.TextIOWrapper(family.child.stdout, "utf-8", errors="replace", newline="")
            with output, open(log_file, "a", buffering=1, encoding="utf-8", newline="") as log:
                while line := output.readline(MAX_LINE):
                    log.write(line)
                    tail.append(line[-500:])
                    unterminated = len(line) < MAX_LINE and not line.endswith(("\r", "\n"))
                    yield _COLOUR.sub("", line).replace("\r\n", "\n") + "\n" * unterminated
            status = family.child.wait()
        finally:
            family.end()
        if status:
            raise ChildProcessError(f"The command {exit_words(status)}. It ended:\n{''.join(tail)}")

    def _score(self, line: str, otherwise: Any = None) -> Any:
        if not (matches := list(self._pattern.finditer(line))):
            return otherwise
        named = {name: _number(text) for name, text in matches[-1].groupdict().items()}
        return named or _number(matches[-1][1])


def _number(text: str | None) -> float:
    try:
        return float((text or "").rstrip(".,;%"))
    except ValueError:
        raise UsageError(f"metric captured {text!r}, which is not a number. Narrow its group.") from None
