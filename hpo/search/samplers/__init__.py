"""What to try. A sampler is a function of a view and a random generator, listed here by its strategy's name."""

from collections.abc import Callable

import numpy as np

from hpo.search.samplers import baselines
from hpo.search.samplers.baselines import Proposal
from hpo.search.samplers.bayes import bayes
from hpo.search.samplers.classic import classic
from hpo.search.samplers.given import enqueued
from hpo.search.view import StudyView

__all__ = ["Proposal", "propose"]

SAMPLERS: dict[str, Callable[[StudyView, np.random.Generator], Proposal | None]] = {
    "bayes": bayes,
    "classic": classic,
    "random": baselines.random,
    "sobol": baselines.sobol,
    "grid": baselines.grid,
}


def propose(view: StudyView) -> Proposal | None:
    """A configuration that has not been tried, or None if the space is used up."""
    # Seeding by the trial's number makes a resumed search equal an unbroken one.
    rng = np.random.default_rng([view.settings.seed, len(view.trials)])
    return enqueued(view, rng) or SAMPLERS[view.settings.strategy](view, rng)
