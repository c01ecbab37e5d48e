"""The tutorial's recipe: a GP on raw values, expected improvement over random candidates, a decaying ε."""

import numpy as np

from hpo.search.baselines import Proposal, random, untried
from hpo.search.table import Table
from hpo.settings import Classic, Settings
from hpo.space import Params, Space


def classic(table: Table, settings: Settings, rng: np.random.Generator) -> Proposal | None:
    space, constants, initial = table.space, settings.classic, settings.initial or 2
    rows = table.rows()
    seen = np.flatnonzero(rows["placed"] & np.isin(rows["state"], ["finished", "failed"]))
    scores = rows["merit"][seen, -1, 0]
    if len(rows) < initial or not np.isfinite(scores).any() or not space.axes:
        proposal = random(table, settings, rng)
        return proposal and Proposal(proposal.params, "initial")
    iterations = max((settings.trials or initial + 10) - initial, 1)
    epsilon = constants.final_epsilon ** (len(seen) / iterations) if settings.epsilon is None else settings.epsilon
    if rng.random() < epsilon:
        return random(table, settings, rng)

    candidates = [space.decode(point) for point in rng.random((constants.candidates, len(space.axes)))]
    gains = ClassicModel(table, seen, constants).improvement(candidates)
    ranked = (candidates[i] for i in np.argsort(-gains, kind="stable"))
    return next((Proposal(p, "model") for p in ranked if untried(table, p)), None) or random(table, settings, rng)


class ClassicModel:
    """The GP on the `seen` trials. The recipe has no word on failures, so they get the worst score."""

    def __init__(self, table: Table, seen: np.ndarray, constants: Classic) -> None:
        from hpo.surrogate.classic import ClassicGP  # loads torch

        self._space, merits = table.space, table.rows()["merit"][seen, -1, 0]
        x = _raw(table.space, [table.history.trials[number].params for number in seen])
        self._gp = ClassicGP(x, np.nan_to_num(merits, nan=np.nanmin(merits)), constants.steps, constants.rate)
        self._bar = self._gp.predict(x)[0].max() + constants.xi

    def predict(self, configurations: list[Params]) -> tuple[np.ndarray, np.ndarray]:
        return self._gp.predict(_raw(self._space, configurations))

    def improvement(self, configurations: list[Params]) -> np.ndarray:
        from hpo.surrogate.acquisition import expected_improvement

        return expected_improvement(*self.predict(configurations), self._bar)


def _raw(space: Space, configurations: list[Params]) -> np.ndarray:
    """Numbers as they are, other choices by their place in the list, and 0 for what doesn't apply."""

    def value(name: str, params: Params) -> float:
        if name not in params:
            return 0
        return (space[name].encode(params[name]) or 0) * space[name].size if space[name].unordered else params[name]

    return np.array([[value(name, params) for name in space.axes] for params in configurations], float)
