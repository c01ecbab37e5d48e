"""What the callbacks for experiment trackers share: each trial is one run there, however often it was trained here."""

import hashlib
import json
import secrets
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from hpo.errors import Stop
from hpo.problem.goal import Metrics, numeric
from hpo.report.words import short
from hpo.storage.records import State, Trial
from hpo.study import Study

STOPS = (Stop, GeneratorExit)  # what ends a run that has not earned another epoch, as it reports or yields


@dataclass(frozen=True)
class Logged:
    """What a tracker holds of one trial."""

    id: str  # of its run there
    state: str
    epochs: int
    digest: str  # of its parameters and those epochs' scores


class Tracker(ABC):
    """`destination` tells one place that a study is logged to from another. `name` is the study's there."""

    def __init__(self, destination: str, name: str | None) -> None:
        self._destination, self._name = hashlib.sha256(destination.encode()).hexdigest()[:12], name
        self._logged: WeakKeyDictionary[Study, dict[int, Logged]] = WeakKeyDictionary()
        self._unnamed: WeakKeyDictionary[Study, str] = WeakKeyDictionary()

    @abstractmethod
    def write(self, group: str, trial: Trial, earlier: Logged | None, start: int) -> str:
        """Logs the trial, which is already there up to epoch `start`. Returns its run's id.

        `start` is 0, despite an `earlier` record, where a rerun has given other scores.
        """

    def __call__(self, study: Study, trial: Trial) -> None:
        self._update(study, trial)

    def on_search_end(self, study: Study) -> None:
        """Runs that were waiting or under way have changed their state, with no call for each."""
        for trial in study.trials:
            if trial.state != State.RUNNING and not self._update(study, trial):
                return

    def _update(self, study: Study, trial: Trial) -> bool:
        """False if the tracker failed. That is no reason to end a search, and the next update tries again."""
        earlier, epochs = self._recall(study, trial), len(trial.curve)
        start = earlier.epochs if earlier and earlier.digest == _digest(trial, earlier.epochs) else 0
        if earlier and (earlier.state, earlier.digest) == (trial.state, _digest(trial, epochs)):
            return True
        try:
            run_id = self.write(self._group(study), trial, earlier, start)
        except Exception as error:
            warnings.warn(f"{type(self).__name__} could not log a trial: {error}", stacklevel=2)
            return False
        self._remember(study, trial, Logged(run_id, trial.state, epochs, _digest(trial, epochs)))
        return True

    def _group(self, study: Study) -> str:
        unnamed = self._unnamed.setdefault(study, f"hpo-{secrets.token_hex(3)}")
        return self._name or (study.path.name if study.path else unnamed)

    # What has been logged is kept in the study's folder, so that a later call or another process adds to it.

    def _file(self, study: Study, trial: Trial) -> Path | None:
        return study.path and study.path / "logged" / self._destination / f"{trial.number}.json"

    def _recall(self, study: Study, trial: Trial) -> Logged | None:
        if not (file := self._file(study, trial)):
            return self._logged.get(study, {}).get(trial.number)
        return Logged(**json.loads(file.read_text())) if file.exists() else None

    def _remember(self, study: Study, trial: Trial, logged: Logged) -> None:
        if not (file := self._file(study, trial)):
            self._logged.setdefault(study, {})[trial.number] = logged
            return
        file.parent.mkdir(parents=True, exist_ok=True)
        draft = file.with_suffix(f".{secrets.token_hex(4)}")
        draft.write_text(json.dumps(asdict(logged)))
        draft.replace(file)


def _digest(trial: Trial, epochs: int) -> str:
    return hashlib.sha256(json.dumps([plain_params(trial), trial.curve[:epochs]]).encode()).hexdigest()[:16]


def plain_params(trial: Trial) -> dict[str, Any]:
    """Numbers as they are, and anything else as text."""
    return {name: value if isinstance(value, int | float) else short(value) for name, value in trial.params.items()}


def epochs_after(trial: Trial, start: int) -> Iterator[tuple[int, Metrics, float]]:
    """Each later epoch's number, metrics and time. One whose score never came is left out."""
    run = trial.record
    for epoch in range(start + 1, len(run.reports) + 1):
        score = run.curve[epoch - 1]
        if score == score or epoch == len(run.reports):
            yield epoch, numeric(run.reports[epoch - 1]), run.times[epoch - 1]
