"""The report and the dashboard beside optuna-dashboard, on the same trials. docs/plots.md has its figures.

python -m benchmarks.report build FOLDER      # stores the trials for both tuners, and runs configs/mnist.yaml
python -m benchmarks.report measure FOLDER [--repeats 3]

It needs the [dev] extra, and chromium on PATH.
"""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import psutil
import typer
from playwright.sync_api import Browser, Page, sync_playwright

import hpo
from benchmarks.results import RESULTS
from benchmarks.scale.problem import curve, space, store

TRIALS, PARAMETERS = 5000, len(space())
ROOT, BIN = Path(__file__).parents[1], Path(sys.executable).parent
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
FLAGS += ["--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
Figures = dict[str, float]

# A page is usable once its table has rows and its first plot is drawn. Of the peer, only a first plot is asked.
OURS_USABLE = "document.querySelector('#table tbody tr') && document.querySelector('#plot-progress canvas')"
PEERS_PLOT = "[...document.querySelectorAll('.js-plotly-plot')].some(plot => plot.data?.length)"
PEERS_DATA = "performance.getEntries().find(entry => entry.name.includes('/api/studies/1?')).responseEnd / 1000"
PAINTED = "await new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
# From the event until the table, and every plot in view, has been painted anew.
TIMED = f"""async action => {{
    const start = performance.now();
    (0, eval)(action);
    do {{ {PAINTED} }} while (document.body.ariaBusy === "true");
    return performance.now() - start;
}}"""
# As the page does, but without a browser, which is usually on another machine than the search.
POLLER = """import json, sys, time, urllib.request
since, fetch = 0, urllib.request.build_opener(urllib.request.ProxyHandler({})).open
while True:
    since = json.load(fetch(f"{sys.argv[1]}/changes?since={since}"))["live"]["revision"]
    time.sleep(0.4)
"""

app = typer.Typer(add_completion=False)


@app.command()
def build(folder: Path) -> None:
    folder.mkdir(parents=True)
    subprocess.run([BIN / "hpo", "run", ROOT / "configs/mnist.yaml", "path=mnist"], cwd=folder, check=True)
    with contextlib.chdir(folder):
        store(TRIALS, PARAMETERS)


@contextlib.contextmanager
def served(*command: str | Path) -> Iterator[tuple[str, float]]:
    """Its address, and the seconds until it listened."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    start, process = time.perf_counter(), psutil.Popen([*command, "--port", str(port)], **quiet)
    try:
        while not any(each.status == psutil.CONN_LISTEN for each in process.net_connections()):
            time.sleep(0.02)
        yield f"http://127.0.0.1:{port}", time.perf_counter() - start
    finally:
        process.kill()
        process.wait()


@contextlib.contextmanager
def visited(browser: Browser, address: str, usable: str) -> Iterator[tuple[Page, float]]:
    """In a new profile, with the seconds until it was usable."""
    with contextlib.closing(browser.new_page(viewport={"width": 1440, "height": 900})) as page:
        page.goto(address, wait_until="commit")
        page.wait_for_function(f"() => Boolean({usable})", timeout=60_000)
        yield page, page.evaluate(f"async () => {{ {PAINTED}; return performance.now() / 1000 }}")


def visit(browser: Browser, address: str, usable: str) -> float:
    with visited(browser, address, usable) as (_, seconds):
        return seconds


def peer(browser: Browser, folder: Path) -> Figures:
    with served(BIN / "optuna-dashboard", f"sqlite:///{folder}/optuna.db", "--host", "127.0.0.1") as (home, start):
        study = f"{home}/dashboard/studies/1"
        figures = {"start": start, "first visit": visit(browser, study, PEERS_PLOT)}
        with visited(browser, study, PEERS_PLOT) as (page, figures["next visit"]):
            return figures | {"next visit, until it has its data": page.evaluate(PEERS_DATA)}


def file(browser: Browser, folder: Path) -> Figures:
    report = folder / "study/report.html"
    with visited(browser, report.as_uri(), OURS_USABLE) as (page, seconds):
        # With the table's end and the slowest plot, the parallel coordinates, both in view.
        page.evaluate(TIMED, "document.querySelector('#plot-parallel').scrollIntoView({block: 'end'})")
        page.wait_for_timeout(500)
        typed = "$('filter').value = '{}'; $('filter').dispatchEvent(new Event('input'))"
        filters = [typed.format(query) for query in ("x0 < 0.1", "x0 < 0.1, x3 = a finished", "")]
        sorts = [f"document.querySelector('[data-sort={name}]').click()" for name in ("score", "x0", "x0", "state")]
        slowest = {
            name: max(page.evaluate(TIMED, action) for action in actions)
            for name, actions in {"filter": filters, "sort": sorts}.items()
        }
    return {"first visit": seconds, "MB": report.stat().st_size / 1e6} | slowest


def dashboard(browser: Browser, folder: Path) -> Figures:
    with TemporaryDirectory() as scratch:
        copy = shutil.copytree(folder / "study", Path(scratch, "study"))
        writer = hpo.Study(space(), direction="minimize", epochs=9, path=copy)
        with served(BIN / "hpo", "dashboard", copy) as (home, start):
            figures = {"start": start, "first visit": visit(browser, home, OURS_USABLE)}
            with visited(browser, home, OURS_USABLE) as (page, figures["next visit"]):
                return figures | {"follow": max(_delay(page, writer) for _ in range(5))}


def _delay(page: Page, writer: hpo.Study) -> float:
    """From storing a trial until the page counts it."""
    trial = writer.add(writer.trials[0].params, 9.0)
    start = time.perf_counter()
    page.wait_for_function(f"() => document.querySelector('#tally').textContent.startsWith('{trial.number + 1} ')")
    return time.perf_counter() - start


def main_job(folder: Path) -> Figures:
    """As at the end of `hpo run`, where the search has loaded torch and the model."""
    code = "import hpo, sys, time; study = hpo.load(sys.argv[1]); study.predict(study.best.params)\n"
    code += "start = time.perf_counter(); study.write_report(); print(time.perf_counter() - start)"
    seconds = float(subprocess.check_output([sys.executable, "-c", code, folder / "mnist"]))
    return {"seconds": seconds, "MB": (folder / "mnist/report.html").stat().st_size / 1e6}


def slowdown() -> Figures:
    """The seconds of a search whose epochs take 5 ms of CPU each, alone and while a page polls its dashboard."""

    def objective(**params: float) -> Iterator[float]:
        for value in curve(**params):
            end = time.thread_time() + 0.005
            while time.thread_time() < end:
                pass
            yield value

    def search(path: Path, trials: int) -> float:
        start = time.perf_counter()
        where = {"path": path, "seed": 0, "progress": False}
        hpo.tune(objective, space(), direction="minimize", strategy="sobol", epochs=9, trials=trials, **where)
        return time.perf_counter() - start

    with TemporaryDirectory() as scratch:
        alone, watched = Path(scratch, "alone"), Path(scratch, "watched")
        search(alone, 5), search(watched, 5)
        figures = {"alone": search(alone, 250)}
        with served(BIN / "hpo", "dashboard", watched) as (home, _):
            reader = subprocess.Popen([sys.executable, "-c", POLLER, home])
            try:
                return figures | {"watched": search(watched, 250)}
            finally:
                reader.kill()
                reader.wait()


def _medians(job: Callable[[], Figures], repeats: int) -> Figures:
    runs = [job() for _ in range(repeats)]
    return {name: round(median(run[name] for run in runs), 3) for name in runs[0]}


@app.command()
def measure(folder: Path, repeats: int = 3, only: list[str] | None = None) -> None:
    folder, stored = folder.absolute(), RESULTS / "report.json"
    results = json.loads(stored.read_text()) if stored.exists() else {}
    os.environ["OMP_NUM_THREADS"] = "1"
    subprocess.run([BIN / "hpo", "report", folder / "study"], check=True, stdout=subprocess.DEVNULL)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        jobs = {
            "report.html": lambda: file(browser, folder),
            "hpo dashboard": lambda: dashboard(browser, folder),
            "optuna-dashboard": lambda: peer(browser, folder),
            "main job": lambda: main_job(folder),
            "slowdown": slowdown,
        }
        for name in only or jobs:
            results[name] = _medians(jobs[name], repeats)
            stored.write_text(json.dumps(results, indent=1) + "\n")
            print(f"{name}: {results[name]}", flush=True)


if __name__ == "__main__":
    app()
