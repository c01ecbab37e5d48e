"""TensorBoard: a callback for `hpo.tune` that logs every run's curve, and each finished trial's parameters."""

import os
from collections import Counter
from pathlib import Path
from typing import Any

from hpo.checks import extra
from hpo.integrations.tracking import plain_params
from hpo.problem.goal import numeric
from hpo.storage.records import State, Trial
from hpo.study import Study

hparams = extra("tensorboard.plugins.hparams.summary_v2", "tensorboard")
SummaryWriter: Any = extra("torch.utils.tensorboard", "tensorboard").SummaryWriter


class TensorBoard:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder, self._logged = Path(folder), Counter[int]()

    def __call__(self, study: Study, trial: Trial) -> None:
        run, attempt = trial.runs[-1], len(trial.runs) - 1
        name = f"trial{trial.number}"
        if attempt:
            name += f".{'repeat' if run.repeat else 'rerun'}{attempt}"
        with SummaryWriter(self._folder / name) as writer:
            for epoch in range(self._logged[run.id], len(run.reports)):
                for metric, value in numeric(run.reports[epoch]).items():
                    writer.add_scalar(metric, value, epoch + 1, run.times[epoch])
            if run.state == State.FINISHED and not run.repeat:
                # `add_hparams` would also declare the table's columns, and TensorBoard keeps only one trial's.
                writer.file_writer.add_summary(hparams.hparams_pb(plain_params(trial), trial_id=name))
                for metric, value in numeric(run.metrics).items():
                    writer.add_scalar(f"final/{metric}", value)
        self._logged[run.id] = len(run.reports)
