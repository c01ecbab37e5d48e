"""MLflow: a callback for `hpo.tune` that logs each trial, and a `start_run` that knows a stop from a failure."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hpo.checks import extra
from hpo.errors import UsageError
from hpo.integrations.tracking import STOPS, Logged, Tracker, epochs_after, plain_params
from hpo.storage.records import State, Trial

mlflow = extra("mlflow", "mlflow")
STOPPED = "KILLED"  # the nearest of MLflow's statuses to a run that was ended on purpose
STATUSES = {State.FINISHED: "FINISHED", State.FAILED: "FAILED", State.RUNNING: "RUNNING"}
MAX_TEXT = 5000  # characters, which every store takes as a parameter or a tag


class MLflow(Tracker):
    """Logs to `experiment`, which is made if need be. By default that and `tracking_uri` are MLflow's current ones."""

    def __init__(
        self, experiment: str | None = None, tracking_uri: str | None = None, *, name: str | None = None
    ) -> None:
        self._client = mlflow.MlflowClient(tracking_uri)
        if not experiment and (current := os.environ.get("MLFLOW_EXPERIMENT_ID")):  # as `set_experiment` leaves it
            experiment = self._client.get_experiment(current).name
        experiment = experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME", "hpo")
        found = self._client.get_experiment_by_name(experiment)
        if found and found.lifecycle_stage != "active":
            raise UsageError(f"MLflow's experiment {experiment!r} is deleted. Restore it, or give another name.")
        self._experiment = found.experiment_id if found else self._client.create_experiment(experiment)
        created = self._client.get_experiment(self._experiment).creation_time  # a new store counts its ids anew
        super().__init__(f"mlflow {self._experiment} {created}", name)

    def write(self, group: str, trial: Trial, earlier: Logged | None, start: int) -> str:
        client, entities = self._client, mlflow.entities
        is_there = earlier and client.get_run(earlier.id).info.lifecycle_stage == "active"
        if earlier and is_there and start:
            run_id = earlier.id
        else:
            if earlier and is_there:  # MLflow can't take a score or a parameter back
                client.delete_run(earlier.id)
            began, start = trial.runs[0].resumed - trial.runs[0].seconds, 0
            tags = {"hpo.study": group, "hpo.trial": trial.number, "hpo.seed": trial.run.seed}
            run_id = client.create_run(self._experiment, int(1000 * began), tags, f"trial {trial.number}").info.run_id
        params = [entities.Param(_key(name), str(value)[:MAX_TEXT]) for name, value in plain_params(trial).items()]
        metrics = [
            entities.Metric(_key(name), value, int(1000 * time), epoch)
            for epoch, scores, time in epochs_after(trial, start)
            for name, value in scores.items()
        ]
        facts = {"hpo.state": trial.state, "hpo.error": (trial.error or "")[-MAX_TEXT:]}
        client.log_batch(run_id, metrics, params, [entities.RunTag(*fact) for fact in facts.items()], synchronous=True)
        client.set_terminated(run_id, STATUSES.get(trial.run.state, STOPPED), int(1000 * trial.record.resumed))
        return run_id


def _key(name: str) -> str:
    """MLflow takes few characters in a name, and only names that could be relative paths."""
    parts = re.sub(r"[^/\w.\- ]", "_", name).split("/")
    return "/".join(part if part.strip(".") else "_" for part in parts)[:250]


@contextmanager
def start_run(*arguments: Any, **keywords: Any) -> Iterator[Any]:
    """`mlflow.start_run`, for use within an objective. A run that hpo stops ends as KILLED, and not as FAILED."""
    with mlflow.start_run(*arguments, **keywords) as run:
        try:
            yield run
        except STOPS:
            mlflow.set_tag("hpo.state", State.STOPPED.value)
            mlflow.end_run(STOPPED)
            raise
