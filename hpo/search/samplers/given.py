"""Settings that come before any strategy's own: the user's, and the best of a warm start."""

import itertools
from collections.abc import Iterator

import numpy as np

from hpo.problem.discovery import OpenSpace
from hpo.problem.space import Params, Space
from hpo.search.model import evidence
from hpo.search.samplers.baselines import Proposal
from hpo.search.view import StudyView
from hpo.storage.records import Origin

CANDIDATES = 200


def enqueued(view: StudyView, rng: np.random.Generator) -> Proposal | None:
    """The first in the queue that can still be run. A later call may have narrowed the space."""
    filled = (next(filter(view.untried, _completions(view, params, rng)), None) for params in view.queue)
    return next((Proposal(params, Origin.ENQUEUED) for params in filled if params), None)


def _completions(view: StudyView, given: Params, rng: np.random.Generator) -> Iterator[Params]:
    """Best first: by the model once there is one, and until then with the guess or the centre for what is missing."""
    space, constraints = view.space, view.settings.constraints
    points = rng.random((CANDIDATES, len(space.axes)))
    points[0] = space.guess()
    is_whole = given.keys() >= set(space.axes)
    if not is_whole and view.settings.strategy == "bayes" and evidence.is_past_initial(view):
        from hpo.search.model.acquisition import Acquisition  # loads torch

        points = space.snap(space.holding(np.where(np.isnan(points), 0.5, points), given))
        points = points[np.argsort(-Acquisition(view)(points), kind="stable")]
    yield from filter(None, (space.filled(given, point) for point in points[: 1 if is_whole else None]))
    yield from filter(None, [constraints.completion(given, space)])


def warm_leaders(view: StudyView, count: int) -> list[Params]:
    """The best so many of each old study, in turns, as near as this space can come to them."""
    turns = itertools.zip_longest(*(lesson.params[:count] for lesson in reversed(view.lessons)))
    return [_nearest(view.space, params) for turn in turns for params in turn if params]


def warm(view: StudyView) -> Proposal | None:
    if view.count - view.given >= (count := evidence.warm_count(view)):
        return None
    return next((Proposal(p, Origin.WARM) for p in warm_leaders(view, 2 * count) if view.untried(p)), None)


def _nearest(space: Space, old: Params) -> Params:
    places = np.array([space[name].closest(old[name]) if name in old else np.nan for name in space.axes])
    params = space.decode(np.where(np.isnan(places), space.guess(), places))
    same = {name: old[name] for name in params if name in old and space.is_exact(name, old[name])}
    return (old if isinstance(space, OpenSpace) else {}) | params | same
