"""Weights & Biases: a callback for `hpo.tune` that logs each trial, and an `init` that knows a stop from a failure."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hpo.checks import extra
from hpo.integrations.tracking import STOPS, Logged, Tracker, epochs_after, plain_params
from hpo.problem.goal import numeric
from hpo.storage.records import State, Trial
from hpo.study import Study

wandb = extra("wandb", "wandb")

# These would describe the search's process as if it were the trial's, and take over its output.
SETTINGS = {"console": "off", "silent": True, "x_disable_stats": True, "x_disable_meta": True, "disable_git": True}


class WandB(Tracker):
    """`group` is by default the name of the study's folder. Other keywords go to `wandb.init`."""

    def __init__(self, project: str | None = None, *, group: str | None = None, **keywords: Any) -> None:
        project, entity = project or os.environ.get("WANDB_PROJECT", "hpo"), keywords.get("entity")
        mode = keywords.get("mode") or os.environ.get("WANDB_MODE")
        super().__init__(f"wandb {entity} {project} {mode == 'disabled'}", group)
        self._keywords: dict[str, Any] = {"project": project, "settings": wandb.Settings(**SETTINGS)} | keywords

    def __call__(self, study: Study, trial: Trial) -> None:
        """A run is slow to open again, and offline it can't be. So a trial that may go on is left for the end."""
        if trial.state in (State.FINISHED, State.FAILED):
            super().__call__(study, trial)

    def write(self, group: str, trial: Trial, earlier: Logged | None, start: int) -> str:
        keywords: dict[str, Any] = dict(self._keywords, group=group, name=f"trial {trial.number}", reinit="create_new")
        keywords["config"] = {**keywords.get("config", {}), **plain_params(trial)}
        keywords |= {"id": earlier.id, "resume": "allow"} if earlier else {"id": secrets.token_hex(8)}
        run = wandb.init(**keywords)
        try:
            run.define_metric("*", step_metric="epoch")
            for epoch, metrics, _ in epochs_after(trial, start):
                # W&B drops a step that is not past a run's last, and offline it can't know the last itself.
                run.log(metrics | {"epoch": epoch}, step=max(epoch, run.step), commit=True)
            facts = {"hpo_state": trial.state, "hpo_trial": trial.number, "hpo_error": trial.error}
            run.summary.update(numeric(trial.metrics) | facts)
        finally:
            run.finish(exit_code=int(trial.state == State.FAILED))
        return keywords["id"]


@contextmanager
def init(*arguments: Any, **keywords: Any) -> Iterator[Any]:
    """`wandb.init`, for a `with` within an objective. A run that hpo stops ends as finished, and not as failed."""
    run = wandb.init(*arguments, **keywords)
    try:
        yield run
    except STOPS:
        run.summary["hpo_state"] = State.STOPPED.value
        run.finish()
        raise
    except BaseException:
        run.finish(exit_code=1)
        raise
    run.finish()
