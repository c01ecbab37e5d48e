"""What a call of `tune` or `Study` asks for, checked before anything is stored, and as the event that stores it."""

import secrets
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from hpo.errors import UsageError
from hpo.problem import steering
from hpo.problem.goal import Goal
from hpo.problem.objective import with_nested_params
from hpo.problem.settings import Settings
from hpo.problem.space import Space
from hpo.search.model.lessons import lesson_of
from hpo.search.rungs import typical_length
from hpo.search.view import StudyView
from hpo.search.warm import Lesson
from hpo.storage import environment
from hpo.storage.events import CallBegan, WarmStarted
from hpo.storage.steering import MAX_LESSONS


@dataclass(frozen=True)
class SearchCall:
    """What only a call of `tune` has, as it is stored."""

    objective: dict[str, Any]
    execution: dict[str, str]
    notes: str | None


class Request:
    def __init__(
        self,
        space: Space,
        goal: Goal,
        settings: Mapping[str, Any],
        same_problem: bool = False,
        enqueue: Any = None,
        baseline: Any = None,
        teachers: Sequence[tuple[str, StudyView]] = (),
    ) -> None:
        """`teachers` are the studies of a warm start, each with what to call it in a message."""
        self.space, self.goal, self.same_problem = space, goal, same_problem
        self.settings = Settings.read({**settings, "epochs": with_nested_params(settings.get("epochs"), space)})
        self.settings.check(space, has_baseline=baseline is not None)
        self._has_seed = settings.get("seed") is not None
        if len(teachers) > MAX_LESSONS:
            raise UsageError(f"warm_start may have {MAX_LESSONS} studies. Keep those most like this one.", "warm_start")
        self.steering = (
            steering.enqueued(enqueue, space, self.settings.constraints),
            steering.baseline(baseline, space, self.settings.constraints),
            [_lesson(name, view, space) for name, view in teachers],
        )

    def event(self, stored: CallBegan | None, search: SearchCall | None) -> CallBegan:
        """A seed or a version that is left out is the `stored` one."""
        earlier: dict[str, Any] = stored.settings if stored else {"seed": secrets.randbits(31)}
        seed = self.settings.seed if self._has_seed else earlier["seed"]
        settings = replace(self.settings, seed=seed, version=self.settings.version or earlier.get("version"))
        functions: dict[str, Any] = {"constraints": True} if settings.constraints.has_functions else {}
        if callable(settings.epochs):
            functions |= {"epochs": typical_length(settings, self.space), "min_epochs": settings.min_epochs}
        return CallBegan(
            space=self.space.to_json(),
            direction=self.goal.direction,
            limits=[str(limit) for limit in self.goal.limits],
            settings=settings.to_json(),
            objective=search.objective if search else stored.objective if stored else None,
            environment=environment.describe(),
            execution=search.execution if search else None,
            notes=search.notes if search else None,
            functions=functions,
        )


def _lesson(name: str, view: StudyView, space: Space) -> WarmStarted:
    if not (lesson := lesson_of(view)):
        message = f"warm_start: {name} has nothing to teach, since it has no two trials whose scores differ."
        raise UsageError(message, "warm_start")
    if not Lesson(lesson).bears_on(space):
        message = f"warm_start: {name} tuned {view.space.axes}, and this study tunes none of those. Names must match."
        raise UsageError(message, "warm_start")
    return lesson


def with_stored_length(settings: Settings, call: CallBegan, lengths: list[int]) -> tuple[Settings, int | None]:
    """For a study that was stored with a function for `epochs`: what its rungs were laid out from.

    0.1.0 stored nothing of that, so there the `lengths` of its trials serve.
    """
    if settings.epochs:
        return settings, None
    typical = call.functions.get("epochs") or (statistics.median_high(lengths) if lengths else None)
    return replace(settings, min_epochs=call.functions.get("min_epochs")), typical
