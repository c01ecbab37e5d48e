"""What the callbacks for training frameworks share: picking a trial's score, and reaching its checkpoints."""

from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

from hpo.checks import nearest
from hpo.errors import UsageError
from hpo.execution.checkpoints.saver import Save, Saver
from hpo.storage.records import Remedy

Monitored = str | Sequence[str] | Callable[[dict[str, Any]], Any]


class Monitor:
    def __init__(self, trial: Any, names: Monitored) -> None:
        if not callable(getattr(trial, "report", None)):
            raise UsageError(f"The callback needs the trial (got {trial!r}). Add a `trial` argument to the objective.")
        self._trial, self._bare = trial, isinstance(names, str)
        self._compute = names if callable(names) else None
        self.names = [] if callable(names) else [names] if isinstance(names, str) else list(names)
        self._per_epoch = Fraction(1)  # evaluations
        # A trial from `study.ask` has neither: it always starts again.
        self._saver: Saver | None = getattr(trial, "saver", None)
        self.resumes_itself: bool = getattr(trial, "resumes_itself", False)
        if self._saver:
            self._saver.suggest(Remedy.CALLBACK)

    def attach(self, save: Save) -> Path | None:
        """Has the run saved by `save`. Returns the folder to go on from, if there is one."""
        return self._saver.attach(save) if self._saver else None

    def expect(self, evaluations: int | None, by_steps: bool, may_end_early: bool) -> None:
        """Says how many evaluations a full run has, if the Trainer can tell.

        Without `epochs`, that is the run's length. With fewer `epochs` than evaluations by steps, as when they count
        passes over the data, each epoch is scored by its last evaluation.
        """
        epochs = getattr(self._trial, "epochs", None)
        if epochs and evaluations and by_steps:
            self._per_epoch = max(Fraction(evaluations, epochs), Fraction(1))
        if not epochs and hasattr(self._trial, "reveal"):
            self._trial.reveal(epochs=None if may_end_early else evaluations)

    def is_stored(self, evaluation: int) -> bool:
        """Whether the study had the score that this evaluation brings when the run went on."""
        return evaluation // self._per_epoch <= self._trial.start

    def pick(self, logged: Mapping[str, Any]) -> dict[str, Any]:
        for name in self.names:
            if name not in logged:
                raise UsageError(f"monitor is {name!r}, which validation did not log. {nearest(name, logged)}")
        return dict(logged) if self._compute else {name: logged[name] for name in self.names}

    def report(self, logged: Mapping[str, Any], evaluation: int, is_last: bool) -> None:
        """One name gives a bare score, and a list of them a dict. Raises `hpo.Stop` to end the run."""
        metrics, epoch = self.pick(logged), evaluation // self._per_epoch
        if epoch == (evaluation - 1) // self._per_epoch:  # it completes no epoch
            if not is_last:
                return
            epoch += 1
        score = self._compute(metrics) if self._compute else metrics[self.names[0]] if self._bare else metrics
        # Only a Trainer that resumes itself needs its epochs numbered. Any other may be one of several in its run.
        self._trial.report(score, **{"epoch": epoch} if self.resumes_itself else {})
