"""Several studies side by side, from the parts of their own pages."""

from collections import defaultdict

import numpy as np

from hpo.analysis.progress import Cost
from hpo.analysis.scale import ScoreScale
from hpo.report.page import axes
from hpo.report.page.parts import Parts, cost_axis


def comparison(studies: dict[str, Parts]) -> Parts:
    """A row for each study, by its label. Those that optimise the same metric the same way share a plot."""
    rows, alike = [], defaultdict(list)
    for index, (label, parts) in enumerate(studies.items()):
        study, score = parts["study"], parts["study"]["columns"][2]
        row = {"label": label, "tally": study["tally"], "isRunning": study["isRunning"], "best": parts["best"]}
        lines = {cost: parts["progress"][cost]["best"]["line"] for cost in Cost}
        rows.append(row | {"metric": score["name"], "lines": lines})
        if lines[Cost.EPOCHS]:
            alike[score["name"], -score["way"]].append(index)
    return {"rows": rows, "plots": [_plot(*goal, members, rows) for goal, members in alike.items()]}


def _plot(metric: str, sign: int, members: list[int], rows: list[Parts]) -> Parts:
    points = {cost: np.vstack([rows[index]["lines"][cost] for index in members]) for cost in Cost}
    return {
        "members": members,
        "x": {cost: cost_axis(f"{cost} so far", points[cost][:, 0].max()) for cost in Cost},
        "y": axes.scores(ScoreScale(metric, points[Cost.EPOCHS][:, 1], sign)),
    }
