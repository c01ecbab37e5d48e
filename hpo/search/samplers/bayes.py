"""The default strategy: a few spread-out trials, then a GP, expected improvement and ε-greedy exploration."""

import numpy as np

from hpo.search.model.evidence import is_past_initial, is_smooth, solved_rungs
from hpo.search.samplers.baselines import Proposal, random, sobol_point
from hpo.search.samplers.given import warm, warm_leaders
from hpo.search.view import StudyView
from hpo.storage.records import Origin

# A random trial costs little when it can be stopped after an epoch, and a whole run when it can't.
EPSILON, FULL_RUN_EPSILON = 0.2, 0.02
TOURNAMENT = 24  # random candidates
WARM_CANDIDATES = 12  # of each old study's best, which join the random ones


def bayes(view: StudyView, rng: np.random.Generator) -> Proposal | None:
    space, guess = view.space, view.space.guess()
    start = space.decode(guess)  # the centre, where there is no guess
    if proposal := warm(view):
        return proposal
    if (view.count == view.given or np.isfinite(guess).any()) and view.untried(start):
        return Proposal(start, Origin.INITIAL)
    if not is_past_initial(view):
        params = space.decode(sobol_point(view, max(len(view.trials) - 1, 0)))
        return Proposal(params, Origin.INITIAL) if view.untried(params) else random(view, rng)

    solved, epsilon = solved_rungs(view), view.settings.epsilon
    if epsilon is None:
        epsilon = EPSILON / 2**solved if solved < view.rungs.top else FULL_RUN_EPSILON
    if rng.random() < epsilon:
        return random(view, rng)

    from hpo.search.model.acquisition import Acquisition  # loads torch, which the first trials needn't wait for

    acquisition = Acquisition(view)
    # On a rugged problem, the highest peak of the early scores is no better than the high ground around it.
    cheap = view.rungs.top and not view.settings.trials_are_scarce
    rugged = cheap and view.goal.metric in view.fits and not is_smooth(view)
    old = [space.encode(params) for params in warm_leaders(view, WARM_CANDIDATES)]
    more = np.array([point for point in old if point is not None]).reshape(-1, len(space.axes))
    points = acquisition.best_of_random(rng, TOURNAMENT, more) if rugged else acquisition.best_points(rng, more)
    ranked = (space.decode(point) for point in points)
    chosen = next((Proposal(p, Origin.MODEL, acquisition.new_fits) for p in ranked if view.untried(p)), None)
    return chosen or random(view, rng)
