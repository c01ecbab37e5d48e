"""The default strategy: a few spread-out trials, then a GP, expected improvement and ε-greedy exploration."""

import numpy as np

from hpo.search.model.evidence import informative, initial_count, is_smooth, solved_rungs
from hpo.search.samplers.baselines import Proposal, random, sobol_point
from hpo.search.view import StudyView
from hpo.storage.records import Origin

# A random trial costs little when it can be stopped after an epoch, and a whole run when it can't.
EPSILON, FULL_RUN_EPSILON = 0.2, 0.02
TOURNAMENT = 24  # random candidates


def bayes(view: StudyView, rng: np.random.Generator) -> Proposal | None:
    space, count = view.space, len(view.trials)
    guess = space.guess()
    start = space.decode(guess)  # the centre, where there is no guess
    if (count == 0 or np.isfinite(guess).any()) and view.untried(start):
        return Proposal(start, Origin.INITIAL)
    if count < initial_count(view) or not informative(view):
        params = space.decode(sobol_point(view, count - 1))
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
    points = acquisition.best_of_random(rng, TOURNAMENT) if rugged else acquisition.best_points(rng)
    ranked = (space.decode(point) for point in points)
    chosen = next((Proposal(p, Origin.MODEL, acquisition.new_fits) for p in ranked if view.untried(p)), None)
    return chosen or random(view, rng)
