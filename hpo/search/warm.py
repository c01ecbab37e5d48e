"""A warm start's lesson, read from its stored form."""

from functools import cached_property

import numpy as np

from hpo.problem.discovery import OpenSpace
from hpo.problem.space import Params, Space
from hpo.storage.events import WarmStarted


class Lesson:
    """The trials of an old study, best first, with how each stood at each rung that it reached."""

    def __init__(self, event: WarmStarted) -> None:
        self.event, self.standings = event, event.standings

    @cached_property
    def space(self) -> Space:
        return Space.from_json(self.event.space)

    @cached_property
    def params(self) -> list[Params]:
        return [self.space.restore(params) for params in self.event.params]

    @cached_property
    def points(self) -> np.ndarray:
        """In its own space."""
        return np.array([self.space.encode(params) for params in self.params])

    def bears_on(self, space: Space) -> bool:
        return isinstance(space, OpenSpace) or not set(self.space.axes).isdisjoint(space.axes)
