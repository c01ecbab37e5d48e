"""A study in a notebook: its summary table, the explorable page, and a posterior that redraws during the search."""

import time
from collections.abc import Sequence
from html import escape
from typing import Any, Protocol

from hpo.analysis.snapshot import Snapshot
from hpo.checks import extra, number
from hpo.report.terminal import summary_lines
from hpo.report.words import short
from hpo.storage.records import Trial

LEADERS = 5
NO_MATH = "tex2jax_ignore mathjax_ignore"  # or a notebook would typeset what lies between dollar signs


def summary(snapshot: Snapshot) -> str:
    """The closing summary, over the best few finished trials."""
    facts = "".join(_row([text], label) for label, text in summary_lines(snapshot))
    view = snapshot.view
    leaders = [view.trials[number] for number in view.order(view.finalists(), -1)[:LEADERS]]
    head = "".join(f"<th>{escape(short(name))}</th>" for name in ["trial", view.goal.metric, *view.space])
    rows = "".join(_row([t.score, *(t.params.get(name, "") for name in view.space)], t.number) for t in leaders)
    ranking = f"<table><tr>{head}</tr>{rows}</table>" if leaders else ""
    hint = "<div>study.show() gives the plots and every trial.</div>" if view.trials else ""
    return f'<div class="{NO_MATH}"><table>{facts}</table>{ranking}{hint}</div>'


class Frame:
    """The report's page as a cell's output. Its sandbox lets the page run, but not reach the notebook."""

    def __init__(self, page: str, height: int) -> None:
        self._page, self._height = page, height

    def _repr_html_(self) -> str:
        page = escape(self._page.encode(errors="backslashreplace").decode())
        style = f"width: 100%; height: {self._height}px; border: 1px solid #8884; border-radius: 6px"
        rights = 'sandbox="allow-scripts" allow="clipboard-write *"'
        return f'<iframe title="hpo report" {rights} style="{style}" srcdoc="{page}"></iframe>'

    def __repr__(self) -> str:
        return "<The report, which shows in a notebook. Elsewhere, use study.write_report() or hpo dashboard.>"


def _row(cells: list[Any], label: object) -> str:
    texts = "".join(f'<td style="text-align: left">{escape(short(cell))}</td>' for cell in cells)
    return f"<tr><th>{label}</th>{texts}</tr>"


class Plottable(Protocol):
    """What a callback needs of the study that it is given."""

    def plot_posterior(self, params: str | Sequence[str] | None = None) -> Any: ...


class LivePosterior:
    """A callback for `hpo.tune` that redraws the posterior in place, at most once in `every` seconds."""

    def __init__(self, params: str | Sequence[str] | None = None, every: float = 1.0) -> None:
        self._ipython = extra("IPython", "notebook")
        self._params, self._every = params, number("every", every, 0)
        self._due = 0.0
        self._output: Any = None
        self._skipped: Plottable | None = None

    def __call__(self, study: Plottable, trial: Trial) -> None:
        if not (shell := self._ipython.get_ipython()):
            return  # the same code may run as a script, with nowhere to draw
        if time.monotonic() >= self._due:
            self._draw(study)
        elif not self._skipped:
            shell.events.register("post_run_cell", self._catch_up)
            self._skipped = study

    def _draw(self, study: Plottable) -> None:
        figure = study.plot_posterior(self._params)
        if self._output:
            self._output.update(figure)
        else:
            self._output = self._ipython.display.display(figure, display_id=True)
        self._due = time.monotonic() + self._every

    def _catch_up(self, _result: object) -> None:
        """Once the cell has run, so that the picture that stays shows every trial."""
        self._ipython.get_ipython().events.unregister("post_run_cell", self._catch_up)
        study, self._skipped = self._skipped, None
        if study:
            self._draw(study)
