"""The `hpo` command."""

import gc
import io
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from importlib import resources
from pathlib import Path
from typing import Annotated

import typer

from hpo.checks import one_of
from hpo.errors import NoResult, StoreError, UsageError
from hpo.report import export as exports
from hpo.report import files, terminal
from hpo.storage.location import without_passwords
from hpo.study import Study, load, snapshot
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
        print(without_passwords(str(error)), file=sys.stderr)  # it may quote an override
        raise typer.Exit(1 if isinstance(error, NoResult) else 2) from None
    except KeyboardInterrupt:
        raise typer.Exit(130) from None


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """For work that loads torch or matplotlib: scanning their objects, then and at exit, takes about a second.

    Never for the user's code. Its cycles would not be finalised at exit, so an open file in one would lose its end.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@app.command()
def run(file: Annotated[Path, typer.Argument(help="A YAML config.")], overrides: Overrides = None) -> None:
    """Run the search that a config describes, or resume it."""
    from hpo.cli.config import Config

    with _exit_statuses():
        config = Config(file, overrides or [])
        collection = nullcontext if config.has_users_code else _without_garbage_collection
        with config.located():
            with collection():
                arguments = config.arguments()
            try:
                study = tune(**arguments)
            except NoResult:  # the report has the tracebacks
                _draw(load(arguments["path"]))
                raise
        if study.interrupted:
            raise KeyboardInterrupt
        if not arguments.get("progress", True):
            terminal.summarise(snapshot(study))
        with collection():
            _draw(study)
        _ = study.best  # fails if no trial succeeded


def _draw(study: Study) -> None:
    assert study.path
    study.plot_posterior().savefig(png := io.BytesIO(), format="png")
    plot = files.write(study.path / "posterior.png", png.getvalue(), study.path)
    print(f"{'Plot':<12}{plot}")
    print(f"{'Report':<12}{study.write_report()}")


@app.command()
def init() -> None:
    """Write mnist.yaml, a config to run or to start from, into this folder."""
    with _exit_statuses():
        try:
            with open("mnist.yaml", "xb") as file:
                file.write(resources.files("hpo.cli").joinpath("mnist.yaml").read_bytes())
        except OSError as error:
            raise UsageError(f"Can't write mnist.yaml: {error.strerror}. Nothing was changed.") from None
    print("Wrote mnist.yaml. Next: hpo run mnist.yaml")


@app.command("import")
def import_sweep(file: Annotated[Path, typer.Argument(help="A sweep file of Weights & Biases.")]) -> None:
    """Print the config for a Weights & Biases sweep."""
    from hpo.cli.sweep import imported

    with _exit_statuses():
        sys.stdout.buffer.write(imported(file).encode())


@app.command()
def show(folder: Folder, top: Annotated[int, typer.Option(min=0, help="How many trials to list.")] = 30) -> None:
    """Print a study's state, also while it runs."""
    with _exit_statuses():
        terminal.show(snapshot(load(folder)), top)


@app.command()
def discard(folder: Folder, trials: Annotated[list[int], typer.Argument(help="Their numbers.")]) -> None:
    """Let trials no longer count. Their records stay."""
    with _exit_statuses():
        study = load(folder)
        for number in trials:
            study.discard(number)
        terminal.summarise(snapshot(study, with_model=True))


@app.command()
def report(
    folder: Folder,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="By default, report.html in FOLDER.")] = None,
) -> None:
    """Write a study's HTML report, also while it runs."""
    with _exit_statuses(), _without_garbage_collection():
        print(load(folder).write_report(output))


@app.command()
def dashboard(
    folders: Annotated[list[Path], typer.Argument(help="The folder of each study to show.")],
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="By default 8765, or any that is free.")] = None,
) -> None:
    """Serve the report on this machine, live, for one study or several side by side."""
    import psutil

    from hpo.cli.dashboard.server import HOST, DashboardServer

    with _exit_statuses(), DashboardServer(folders, port) as server:
        for process in (psutil.Process(), *psutil.Process().children()):  # they yield to a search on the same cores
            process.nice(psutil.BELOW_NORMAL_PRIORITY_CLASS if psutil.WINDOWS else max(process.nice(), 5))
        print(f"{'Dashboard':<12}http://{HOST}:{server.port}/")
        print(f"{'From afar':<12}ssh -N -L {server.port}:{HOST}:{server.port} {platform.node()}")
        print("Ctrl-C stops it.", flush=True)
        with suppress(KeyboardInterrupt):
            server.serve_forever()


@app.command()
def export(
    folder: Folder,
    format: Annotated[str | None, typer.Option(help="csv or json. By default, the output's ending, or csv.")] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="A file, in place of the terminal.")] = None,
) -> None:
    """Write every trial as CSV or JSON."""
    with _exit_statuses():
        kind = one_of("format", format or ("json" if output and output.suffix == ".json" else "csv"), ["csv", "json"])
        text = (exports.as_json if kind == "json" else exports.as_csv)(now := snapshot(load(folder)))
        if output:
            files.write(output.expanduser(), text, now.path)
        else:
            sys.stdout.write(text)
