"""A trial's training: what to train (`Recipe`), and the training in progress (`TrainingRun`)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import nn

from hpo.checks import nonfatal, one_of
from hpo.training.data import Examples, Splits
from hpo.training.devices import RandomStream
from hpo.training.losses import LOSSES, Loss, accuracy, classifies, may_ignore_labels
from hpo.training.settings import TrainingSettings
from hpo.training.trainer import Trainer

WEIGHTS = "model.pt"


class TrialLike(Protocol):
    """What a run reads from the tuner's trial."""

    @property
    def seed(self) -> int: ...
    @property
    def epochs(self) -> int | None: ...
    @property
    def dir(self) -> Path: ...


@dataclass(frozen=True)
class Recipe:
    """`settings` are keywords of `TrainingSettings`. Where `seed` or `epochs` is not among them, the trial gives it."""

    build: Callable[[], nn.Module]
    splits: Splits
    settings: dict[str, Any]
    loss: str | Loss | None = None
    metric: str | Loss | None = None

    def __post_init__(self) -> None:
        self.settings_for(None)
        with nonfatal():
            if isinstance(self.loss, str):
                one_of("loss", self.loss, LOSSES, exact=True)
            if isinstance(self.metric, str):
                one_of("metric", self.metric, ["accuracy", "loss"], exact=True)

    def settings_for(self, trial: TrialLike | None) -> TrainingSettings:
        values = dict(self.settings)
        for name in ("seed", "epochs"):
            value = values.pop(name, None)
            if value is None:
                value = getattr(trial, name, None)
            if value is not None:
                values[name] = value
        return TrainingSettings.of(**values)


class TrainingRun:
    def __init__(self, recipe: Recipe, trial: TrialLike | None = None) -> None:
        self.recipe, self.trial = recipe, trial
        settings = recipe.settings_for(trial)
        with RandomStream(settings.seed, recipe.splits.train.device).active():
            model = recipe.build()
        if not isinstance(model, nn.Module):
            raise ValueError(f"The model factory must return an nn.Module (got {type(model).__name__}).")
        self.trainer = Trainer(model, recipe.splits, recipe.loss, settings)
        # `score` makes its own pass over the validation data, so the trainer makes one only for a stopping rule.
        self.trainer.validates = settings.stop.needs_validation
        self.metric = _find_metric(recipe.metric, self.trainer.loss)
        self.scoring_split = self.trainer.splits.validation or self.trainer.train
        self._needs_all_outputs = callable(recipe.metric)  # as a metric of the user's may
        # Whether the score is a plain mean over the examples, in which each batch weighs as much as its length.
        self.metric_is_mean = not self._needs_all_outputs and not may_ignore_labels(self.scoring_split)

    @property
    def done(self) -> bool:
        return self.trainer.loop.reason is not None

    @property
    def diverged(self) -> bool:
        return self.trainer.loop.reason == "diverged"

    def score(self, examples: Examples | None = None) -> float:
        """The metric on `examples`, by default the validation split. NaN once the run has diverged."""
        if self.diverged:
            return math.nan
        return self.trainer.evaluate(examples or self.scoring_split, self.metric, whole=self._needs_all_outputs)

    def save(self) -> None:
        if self.trial is not None and not self.diverged:
            weights = {name: tensor.cpu() for name, tensor in self.trainer.model.state_dict().items()}
            torch.save(weights, self.trial.dir / WEIGHTS)

    def restore(self, folder: str | Path) -> None:
        """Load the weights that `save` left in a trial's folder."""
        path = Path(folder) / WEIGHTS
        if not path.is_file():
            raise FileNotFoundError(f"There is no {path}. Only a trial that finished saves its model.")
        self.trainer.model.load_state_dict(torch.load(path, map_location="cpu", weights_only=True))


def _find_metric(metric: str | Loss | None, loss: Loss) -> Loss:
    """By default, accuracy for a classifier and the loss for anything else."""
    if callable(metric):
        return metric
    if metric == "accuracy" or (metric is None and classifies(loss)):
        return accuracy
    return loss
