"""Any program as an objective: parameters go in as arguments, and scores are read from what it prints or writes."""

import copy
import functools
import glob
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from hpo.errors import UsageError
from hpo.execution.executors import preload
from hpo.execution.executors.command_line import CommandLine
from hpo.execution.executors.context import TrialContext
from hpo.execution.executors.feed import Feed
from hpo.execution.executors.metric_files import FileScores, MetricFile
from hpo.execution.executors.placeholders import BUNDLES, PLACE, filled
from hpo.execution.executors.printed import EPOCH, ScoreReader, compiled
from hpo.execution.executors.process_tree import ProcessTree
from hpo.execution.executors.program import LOG, Program, Started, as_text
from hpo.execution.executors.protocol import Labelled
from hpo.problem import nesting
from hpo.problem.identity import script_digests
from hpo.problem.space import Space

CLOCK_SLACK = 0.02  # seconds: a file's time is coarse, and we read a line a little after it is printed


class Command:
    """`Command(["python", "train.py", "--lr", "{lr}"], metric=r"val_acc=(\\S+)")`, run in `folder`.

    `metric` may name a file in place of a pattern: `{"file": "{trial_dir}/metrics.csv", "name": "val_acc"}`.
    `env` adds to the program's environment, and may hold placeholders too.
    """

    takes_dotted_names = True

    def __init__(
        self,
        arguments: Sequence[Any],
        metric: str | Mapping[str, Any],
        folder: str | Path = ".",
        env: Mapping[str, Any] | None = None,
    ) -> None:
        self._line = CommandLine(arguments, {} if env is None else env)
        self._metric = MetricFile.read(metric) if isinstance(metric, Mapping) else compiled(metric)
        self._arguments, self._folder = self._line.arguments, Path(folder).absolute()
        self._saves_late = False  # whether the program has been seen to save an epoch after printing its score
        self._bars_are_epochs = False  # whether it has been seen to show its scores only in a bar for each epoch
        self._may_score_once = True  # until a run has been given the time to show otherwise
        self.identity = {"command": self._arguments, "metric": metric if isinstance(metric, str) else str(self._metric)}
        self.identity |= {"env": [f"{name}={value}" for name, value in self._line.env.items()]} if env else {}

    def prepare(self, space: Space) -> None:
        """Checks the command against the names in the space."""
        self._line.take_parameters(space.nesting)
        if not shutil.which(self._program()):
            hint = " Set variables under env." if "=" in self._arguments[0] else ""
            raise UsageError(f"command starts with {self._arguments[0]}, which is not a program here.{hint}", "command")

    def check(self, /, **options: Any) -> None:
        """Checks it against the options too."""
        self._line.take_options(options, self._file)

    def scripts(self) -> dict[str, str]:
        """Digests of the scripts that it names, and of the user's modules that those import."""
        modules = [name.replace(".", "/") for flag, name in pairwise(self._arguments) if flag == "-m"]
        names = [*self._arguments, *(module + end for module in modules for end in (".py", "/__main__.py"))]
        files = [self._folder / name for name in names if name.endswith((".py", ".sh", ".R", ".jl", ".js"))]
        files = [file for file in files if os.path.isfile(file)]
        return script_digests(map(str, files), [str(self._folder), *(str(file.parent) for file in files)])

    def check_execution(self, resumes_itself: bool, preloads: bool, side_by_side: bool) -> None:
        """Checks it against the arguments of `tune` that ask something of the program."""
        if self._file and (resumes_itself or side_by_side) and "trial_dir" not in PLACE.findall(self._file):
            raise UsageError(
                "with workers, shared, pause or checkpoints, runs would read each other's scores in one file. Let the "
                'program write to "{trial_dir}", and begin metric\'s file with that.',
                "metric",
            )
        if resumes_itself and isinstance(self._metric, re.Pattern) and EPOCH not in self._metric.groupindex:
            raise UsageError(
                "with checkpoints, metric must say which epoch each score is for, in a group named epoch, as in "
                r"'epoch (?P<epoch>\d+).*val_acc=(\S+)'.",
                "metric",
            )
        if not resumes_itself and self._line.needs_start:
            raise UsageError("command has {start}, which needs checkpoints: true.", "command")
        if preloads:
            interpreter, script = preload.split(self._arguments)
            if fixed := next(filter(PLACE.search, [*self._line.env.values(), *interpreter, script[0]]), None):
                message = f"with preload, every run starts from one process, so {fixed} can't differ between them."
                raise UsageError(f"{message} Pass it to the script as an argument, or drop preload.", "preload")

    def __call__(self, /, trial: TrialContext, **params: Any) -> Generator[Any, None, Any]:
        values = {"trial_dir": trial.dir, "seed": trial.seed} | ({"epochs": trial.epochs} if trial.epochs else {})
        values |= self._line.values(params, trial.dir)
        reader = self._reader(trial, values)
        start = trial.start
        if trial.resumes_itself:
            for score in self._unread(trial, reader):
                start += 1
                yield score
            values = {"start": start} | values
        program = trial.supervision.program = self._launch(values, trial)
        # What a program that resumes itself has trained past its stop is not lost, but read when it goes on.
        reads_log = trial.resumes_itself and isinstance(reader, ScoreReader)
        try:
            scores = self._scores(reader, program, trial)
            yield from self._saving(scores, program, trial, start) if trial.resumes_itself else scores
        finally:
            program.end(drain=reads_log)
        self._bars_are_epochs = isinstance(reader, ScoreReader) and reader.bars_are_epochs
        return None if reader.epochs or start else reader.last(program.tail)

    @staticmethod
    def as_typed(arguments: Sequence[str], space: Space, values: dict[str, Any]) -> list[str]:
        """What a person would type to run a stored command with these values. Nothing is run or written."""
        line = CommandLine(arguments, {}, space.nesting)
        if BUNDLES.keys() & {name for argument in arguments for name in PLACE.findall(argument)} - values.keys():
            raise UsageError("the command takes its parameters all at once, which only a run can give it.")
        return line.filled_arguments(values | nesting.groups(space.nested(values), space.nesting))

    @property
    def _file(self) -> str:
        return self._metric.file if isinstance(self._metric, MetricFile) else ""

    def _reader(self, trial: TrialContext, values: dict[str, Any]) -> ScoreReader | FileScores:
        if isinstance(self._metric, re.Pattern):
            return ScoreReader(self._metric, self._bars_are_epochs)
        literal = {name: glob.escape(str(value)) for name, value in values.items()}
        file = os.path.expanduser(filled(self._metric.file, literal))
        return FileScores(self._metric, os.path.join(glob.escape(str(self._folder)), file), trial.resumes_itself)

    def _scores(self, reader: ScoreReader | FileScores, program: Program, trial: TrialContext) -> Iterator[Labelled]:
        epochs = trial.epochs
        if isinstance(reader, FileScores):
            unread: Iterator[Any] = filter(lambda line: False, program.lines())  # its output only goes to the log
            feed = Feed(program, unread, functools.partial(reader.poll, by_epoch=bool(epochs)))
        elif trial.resumes_itself:
            return reader.read(program.lines(), epochs)
        else:
            feed = Feed(program, reader.read(program.lines(), epochs))

        def has_run_on() -> bool:
            may_be_ending, self._may_score_once = self._may_score_once and feed.count == 1, False
            return feed.has_run_on(epochs or 0, may_be_ending)

        if epochs and not trial.resumes_itself:
            trial.supervision.has_run_on = has_run_on
        return iter(feed)

    def _launch(self, values: dict[str, Any], trial: TrialContext) -> Program:
        arguments = [self._program(), *self._line.filled_arguments(values)[1:]]
        environment = {"PYTHONUNBUFFERED": "1"} | self._line.filled_env(values)
        started: Started
        if server := trial.supervision.fork_server:
            started = server.fork(arguments, self._folder, environment)
        else:
            pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            started = ProcessTree(arguments, environment, cwd=self._folder, **pipes)
        return Program(started, trial.dir, trial.supervision.seconds_left)

    def _unread(self, trial: TrialContext, reader: ScoreReader | FileScores) -> Iterator[Labelled]:
        """What the program scored after we had decided to stop it. Its checkpoint may be that far ahead."""
        if not (trial.job.resumed and trial.epochs and trial.job.first is not None and (trial.dir / LOG).exists()):
            return
        if isinstance(reader, FileScores):
            logged = {score.label: score for score in reader.earlier}
        else:
            with open(trial.dir / LOG, "rb") as file, as_text(file) as log:
                whole = (line for line in log if line.endswith("\n"))  # a kill may have cut the last one short
                logged = {score.label: score for score in copy.deepcopy(reader).read(whole, trial.epochs)}
        label = trial.job.first + trial.start
        while label in logged:
            yield logged[label]._replace(is_recovered=True)
            label += 1

    def _saving(
        self, scores: Iterator[Labelled], program: Program, trial: TrialContext, start: int
    ) -> Generator[Labelled, None, None]:
        """A program that saves after it prints is given time to, or it would lose the epoch that it is stopped at."""
        previous = time.time()
        for count, score in enumerate(scores):
            now = time.time()
            if not count:
                is_behind = trial.job.first is not None and score.label < trial.job.first + start
                self._saves_late |= is_behind or not program.last_write()
            try:
                yield score
            except GeneratorExit:
                if self._saves_late:  # but for no longer than training the epoch again would take
                    program.let_it_save(since=now - CLOCK_SLACK, patience=max(now - previous, 4 * CLOCK_SLACK))
                raise
            previous = time.time()

    def _program(self) -> str:
        """`python` is the one that runs hpo, also where its environment is not activated."""
        program = self._arguments[0]
        if program in ("python", "python3"):
            return sys.executable
        return str(self._folder / program) if os.sep in program else program
