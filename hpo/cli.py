"""The `hpo` command."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import resources
from pathlib import Path
from typing import Annotated

import typer

from hpo.errors import NoResult, StoreError, UsageError, one_of
from hpo.report import export as exports
from hpo.report import terminal
from hpo.study import Study, load
from hpo.tune import tune

app = typer.Typer(
    help="Bayesian hyperparameter tuning for PyTorch.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
Folder = Annotated[Path, typer.Argument(help="A study's folder: the `path` of its config.")]
Overrides = Annotated[list[str] | None, typer.Argument(help="Such as seed=3 space.lr.high=0.1.")]


@contextmanager
def _exit_statuses() -> Iterator[None]:
    try:
        yield
    except (UsageError, StoreError, NoResult, ImportError) as error:
        print(error, file=sys.stderr)
        raise typer.Exit(1 if isinstance(error, NoResult) else 2) from None
    except KeyboardInterrupt:
        raise typer.Exit(130) from None


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """For a short command. Scanning torch's objects, as they load and again at exit, would double its time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@app.command()
def run(file: Annotated[Path, typer.Argument(help="A YAML config.")], overrides: Overrides = None) -> None:
    """Run the search that a config describes, or resume it."""
    from hpo.config import Config

    with _exit_statuses():
        config = Config(file, overrides or [])
        with config.located():
            arguments = config.arguments()
            try:
                study = tune(**arguments)
            except NoResult:  # the report has the tracebacks
                _draw(load(arguments["path"]))
                raise
        if study.interrupted:
            raise KeyboardInterrupt
        if not arguments.get("progress", True):
            terminal.summarise(study)
        _draw(study)
        study.engine.best()  # fails if no trial succeeded


def _draw(study: Study) -> None:
    assert study.path
    try:
        study.plot_posterior().savefig(plot := study.path / "posterior.png")
    except OSError as error:
        raise StoreError(f"Can't write the plot: {error}. The study itself is intact.") from None
    print(f"{'Plot':<12}{plot}")
    print(f"{'Report':<12}{study.write_report()}")


@app.command()
def init() -> None:
    """Write mnist.yaml, a config to run or to start from, into this folder."""
    with _exit_statuses():
        try:
            with open("mnist.yaml", "xb") as file:
                file.write(resources.files("hpo").joinpath("mnist.yaml").read_bytes())
        except OSError as error:
            raise UsageError(f"Can't write mnist.yaml: {error.strerror}. Nothing was changed.") from None
    print("Wrote mnist.yaml. Next: hpo run mnist.yaml")


@app.command()
def show(folder: Folder, top: Annotated[int, typer.Option(min=0, help="How many trials to list.")] = 30) -> None:
    """Print a study's state, also while it runs."""
    with _exit_statuses():
        terminal.show(load(folder), top)


@app.command()
def report(
    folder: Folder,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="By default, report.html in FOLDER.")] = None,
) -> None:
    """Write a study's HTML report, also while it runs."""
    with _exit_statuses(), _without_garbage_collection():
        print(load(folder).write_report(output))


@app.command()
def export(
    folder: Folder,
    format: Annotated[str | None, typer.Option(help="csv or json. By default, the output's ending, or csv.")] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="A file, in place of the terminal.")] = None,
) -> None:
    """Write every trial as CSV or JSON."""
    with _exit_statuses():
        kind = one_of("format", format or ("json" if output and output.suffix == ".json" else "csv"), ["csv", "json"])
        text = (exports.as_json if kind == "json" else exports.as_csv)(load(folder))
        if not output:
            sys.stdout.write(text)
            return
        if output.resolve() == (folder / "study.sqlite").resolve():
            raise UsageError(f"{output} is the study itself. Choose another file.")
        try:
            output.write_text(text, encoding="utf-8", newline="")
        except OSError as error:
            raise UsageError(f"Can't write {output}: {error.strerror}.") from None
