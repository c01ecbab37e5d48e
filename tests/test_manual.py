"""docs/reference.md, storage.md and plots.md, held against the code."""

import dataclasses
import inspect
import re
import shlex
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from typer.testing import CliRunner

import hpo
from hpo.cli import syntax
from hpo.cli.commands import app
from hpo.execution.executors.program import MAX_LINE
from hpo.problem import constraints
from hpo.problem.space import MAX_PARAMETERS, Space
from hpo.problem.steering import MAX_ENQUEUED
from hpo.storage.events import Event
from hpo.storage.steering import MAX_LESSONS

DOCS = Path(__file__).parents[1] / "docs"
OBJECTIVE = """
def objective(lr, trial):
    (trial.dir / "weights").touch()
    yield from (-abs(lr - 0.01) - 1 / epoch for epoch in range(1, 4))

objective.test = lambda folder, lr: 1.0
"""
CONFIG = """
objective: manual_objective.py:objective
direction: maximize
space: {lr: {low: 1e-4, high: 1, log: true}}
trials: 12
epochs: 3
seed: 0
path: runs/mnist
"""


def text(page):
    return (DOCS / page).read_text(encoding="utf-8")


def table(page, heading):
    """The cells of the table that has this first heading."""
    rows = re.search(rf"^\| {re.escape(heading)} \|.*\n\|-.*\n((?:\|.*\n)+)", text(page), re.MULTILINE)[1]
    return [re.split(r"(?<!\\)\|", row)[1:-1] for row in rows.splitlines()]


def code(cell):
    return re.findall("`(.*?)`", cell)


def command(line):
    return CliRunner().invoke(app, shlex.split(line, comments=True)[1:])


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Made by `hpo run`, in the working directory."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("manual"))
        patch.setattr(sys, "path", list(sys.path))
        Path("manual_objective.py").write_text(OBJECTIVE)
        Path("c.yaml").write_text(CONFIG)
        assert command("hpo run c.yaml").exit_code == 0
        yield hpo.load("runs/mnist")


def test_parameters_are_written_alike_in_python_and_in_a_config():
    for python, config in table("reference.md", "Python"):
        kind = getattr(hpo, re.search(r"hpo\.(\w+)", python)[1])
        assert set(re.findall(r"(?:\(|, )(\w+)", python)) == inspect.signature(kind).parameters.keys() - {
            "guess",
            "when",
        }
        assert {type(Space({"x": syntax.parse(each.encode(), "")})["x"]) for each in code(config)} == {kind}


def test_the_table_of_what_is_typed_holds():
    numbers, nulls, texts, refused = (code(typed) for typed, _ in table("reference.md", "Typed without quotes"))
    read = [[syntax.parse(each.encode(), "") for each in row] for row in (numbers, nulls, texts)]
    assert read == [[1e-6] * len(numbers), [None] * len(nulls), texts]
    for each in refused:
        assert syntax.parse(f"'{each}'".encode(), "") == each
        with pytest.raises(hpo.UsageError, match="line 1"):
            syntax.parse(each.encode(), "")


def test_the_stated_limits_are_the_real_ones():
    stated = [int(re.sub("[ ,]", "", row[1].replace("kB", "000"))) for row in table("reference.md", "Limit")]
    steering = [constraints.MAX_LENGTH, constraints.MAX_NESTING, MAX_ENQUEUED, MAX_LESSONS]
    assert stated == [syntax.MAX_BYTES, syntax.MAX_VALUES, syntax.MAX_DEPTH, *steering, MAX_PARAMETERS, MAX_LINE]


def test_the_members_and_exceptions_are_as_listed(study):
    members = dict(table("reference.md", "Member"))
    listed = {name.partition("(")[0] for cell in members for name in code(cell)}
    public = {name for name in dir(hpo.Study) if not name.startswith(("_", "plot_"))}
    assert listed == public | {"plot_posterior"}
    assert all(hasattr(study.trials[0], name.partition("(")[0]) for name in code(members[" `trials` "]))
    for exception, base in (code(row[0]) for row in table("reference.md", "Exception")):
        assert eval(exception).__bases__ == (eval(base),)


def test_each_command_runs_with_all_its_options(study):
    values = {"FOLDER": "runs/mnist", "-o FILE": "-o out", "FILE": "c.yaml", " N": " 3", r"csv\|json": "json"}
    Path("sweep.yaml").write_text("parameters: {lr: {min: 0.1, max: 0.2}}")
    values |= {"SWEEP": "sweep.yaml", "key=value ...": "seed=0 space.lr.high=1", "[": "", "]": ""}
    lines = [line for row in table("reference.md", "Command") if (line := code(row[0])[0]).startswith("hpo ")]
    assert {line.split()[1] for line in lines} == {
        each.name or each.callback.__name__ for each in app.registered_commands
    }
    for line in [*lines, *re.findall(r"```sh\n(hpo .*)", text("plots.md"))]:
        for name, value in values.items():
            line = line.replace(name, value)
        if not line.startswith("hpo dashboard"):  # it serves until it is stopped, and has tests of its own
            assert command(line).exit_code == 0, line


def test_the_folder_and_the_events_are_as_listed(study):
    listed = {re.sub(r"\d+", "N", name) for row in table("storage.md", "In the folder") for name in code(row[0])}
    files = [*study.path.glob("*.*"), *study.path.glob("trials/*")]
    assert {re.sub(r"\d+", "N", str(f.relative_to(study.path))) + "/" * f.is_dir() for f in files} == listed - {
        "trials/N/hpo-checkpoint/"
    }
    fields = {kind: code(row[1]) for row in table("storage.md", "`event`") for kind in code(row[0])}
    events = study._engine.store.read(0) + hpo.load(Path(__file__).parent / "fixtures/format-2")._engine.store.read(0)
    assert {event["event"] for event in events} <= fields.keys()
    stored = {kind.kind: {field.name for field in dataclasses.fields(kind)} for kind in Event.__subclasses__()}
    assert stored.keys() == fields.keys()
    assert [(kind, name) for kind in stored for name in stored[kind] - {"time", *fields[kind]}] == []


def test_each_plot_takes_the_listed_arguments(study):
    calls = [code(row[0])[0] for row in table("plots.md", "Method")]
    assert {call.partition("(")[0] for call in calls} == {name for name in dir(study) if name.startswith("plot_")}
    assert all(eval(f"study.{call}", {"study": study}).axes for call in calls)


@pytest.mark.filterwarnings("ignore:.*non-interactive")
def test_the_examples_of_plots_run(study):
    plt.switch_backend("agg")
    scope = {"hpo": hpo, "study": study, "objective": lambda lr: lr, "space": dict(study.space)}
    for block in re.findall(r"```python\n(.*?)```", text("plots.md"), re.DOTALL):
        exec(block, scope)
    plt.close(scope["figure"])
    assert scope["left"].lines and scope["right"].collections and len(scope["study"].trials) == 30
