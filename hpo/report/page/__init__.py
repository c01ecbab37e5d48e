"""The explorable page, which report.html, the dashboard and the notebook view all show.

Python gives it `parts`: named pieces of JSON and HTML, which the dashboard sends again as they change. The scripts
filter, sort and select, and hand the values to ECharts. They compute no figure of their own.
"""

import base64
import gzip
import hashlib
import json
import time
from functools import cache
from importlib import resources
from typing import Any

from hpo.analysis.findings import Findings
from hpo.analysis.snapshot import Snapshot
from hpo.report.page.details import all_details
from hpo.report.page.parts import Parts, model_parts, quick_parts
from hpo.report.page.sections import TEMPLATES

SCRIPTS = ("dom", "state", "filter", "table", "chart", "plots", "trial", "main")


def render(snapshot: Snapshot) -> str:
    """One file, with no outside references."""
    found = Findings(snapshot)
    parts = quick_parts(found) | model_parts(found) | {"details": all_details(found)}
    return document(parts, made=time.strftime("%Y-%m-%d %H:%M %Z"))


def document(parts: Parts, made: str | None = None) -> str:
    """Without the time that it was `made`, it is live: it asks its server for what has changed."""
    hashes = " ".join(f"'sha256-{base64.b64encode(hashlib.sha256(s.encode()).digest()).decode()}'" for s in _scripts())
    data = {name: part for name, part in parts.items() if not name.startswith("html:")}
    return TEMPLATES.get_template("page.html").render(
        parts=parts,
        made=made,
        hashes=hashes,
        scripts=_scripts(),
        styles=_asset("templates/page.css"),
        data=base64.b64encode(gzip.compress(encoded(data), compresslevel=2, mtime=0)).decode(),
    )


def encoded(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":"), allow_nan=False).encode()


@cache
def _scripts() -> tuple[str, str]:
    """The page's policy lets these two run, by their hashes, and nothing else."""
    ours = "\n".join(_asset(f"scripts/{name}.js") for name in SCRIPTS)
    return _asset("vendor/echarts/echarts.min.js"), f'"use strict";\n{ours}'


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")
