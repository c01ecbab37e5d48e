"""What a study hands on to a warm start: its trials' settings, and how each stood among the others.

Standings have no units and no direction, so no old score can pass for a new one.
"""

import numpy as np

from hpo.search.model import collapse, evidence, ranking
from hpo.search.view import StudyView
from hpo.storage.events import WarmStarted

MAX_TRIALS = 300  # the best half of these, and an even spread of the rest


def lesson_of(view: StudyView) -> WarmStarted | None:
    """None if its scores don't differ, so that it has nothing to teach."""
    if not evidence.informative(view):
        return None
    from hpo.search.model.standings import Standings  # loads SciPy

    rows, standings, lost = view.rows, Standings(view), collapse.lost_on_a_seed(view)
    curves: dict[int, list[list[float]]] = {}
    for number, rung, value in zip(standings.trials, standings.rungs, standings.values, strict=True):
        curves.setdefault(number, []).append([view.rungs.times[rung].item(), round(value.item(), 3)])
    for number in np.flatnonzero(collapse.collapsed(view) & rows["placed"]).tolist():
        fall = [view.rungs.times[rows["level"][number]].item(), round(standings.values.min(initial=0).item(), 3)]
        curves.setdefault(number, []).append(fall)

    best, is_over = ranking.best_finalist(view, None), view.violation(rows["utility"][:, -1]) > 0

    def merit(number: int) -> tuple[float, ...]:
        is_sound = not (lost[number] or is_over[number] or rows["bound_for"][number] > rows["level"][number])
        return number == best, is_sound, *curves[number][-1]

    ranked = sorted(sorted(curves), key=merit, reverse=True)
    half = MAX_TRIALS // 2
    kept = ranked[:half] + ranked[half :: max(len(ranked) // half, 1)]
    params = [view.space.stored(view.trials[number].params) for number in kept]
    source = f"{view.calls[0].time}/{view.edition}"
    return WarmStarted(source, view.space.to_json(), params, [curves[number] for number in kept])
