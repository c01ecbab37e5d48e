"""Lightning: a callback that reports each validation and lets a run go on from its epoch, and a search that adds it."""

import copy
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hpo.checks import extra
from hpo.errors import Stop, UsageError
from hpo.execution.checkpoints import state
from hpo.execution.checkpoints.saver import NotNow
from hpo.integrations.monitor import Monitor
from hpo.study import Study
from hpo.tune import tune as native_tune

FILE = "lightning.ckpt"

# Lightning comes under two names, and each one's Trainer accepts only callbacks of its own.
_PACKAGES = [name for name in ("lightning.pytorch", "pytorch_lightning") if find_spec(name.partition(".")[0])]
Callback: Any = type("Callback", tuple(extra(n, "lightning").Callback for n in _PACKAGES or ["lightning.pytorch"]), {})


def tune(
    module: Callable[..., Any],
    space: Mapping[str, Any],
    trainer: Any,
    *data: Any,
    monitor: str | Sequence[str] = "val_loss",
    **arguments: Any,
) -> Study:
    """In place of `trainer.fit(module(...), *data)`. Each run has a copy of `trainer`, which is itself left unused.

    `module` is a LightningModule's class, or a function that builds one. Other keywords go to `hpo.tune`.
    """
    if _is_a(module, "LightningModule") or not callable(module):
        raise UsageError("Each run builds its own module, so pass the class itself, without calling it.", "module")
    if not _is_a(trainer, "Trainer") or trainer.state.fn is not None:
        raise UsageError("trainer must be a Trainer that has not run yet, since each run gets a copy.", "trainer")
    if trainer.strategy.launcher is not None:
        raise UsageError("A strategy that starts processes can't reach the trial. Give the Trainer devices=1.")

    def objective(*, trial: Any, **params: Any) -> None:
        own, report = copy.deepcopy(trainer), Report(trial, monitor)
        own.callbacks.insert(0, report)
        for index, keeper in enumerate(own.checkpoint_callbacks):  # or the runs would write over each other's
            keeper.dirpath = str(trial.dir / f"checkpoints{index or ''}")
        own.fit(module(**params), *data, ckpt_path=report.checkpoint())

    # The space is checked against the module's arguments, and an edit to the module is an edit to the objective.
    takes = [*inspect.signature(module).parameters.values(), inspect.signature(objective).parameters["trial"]]
    signature = inspect.Signature(sorted(takes, key=lambda argument: argument.kind))
    vars(objective).update(__wrapped__=module, __signature__=signature)
    limits = ["max_epochs", "max_steps", "val_check_interval", "check_val_every_n_epoch", "accumulate_grad_batches"]
    vars(objective).update(identity={name: str(getattr(trainer, name)) for name in limits} | {"monitor": str(monitor)})
    return native_tune(objective, space, **arguments)


class Report(Callback):
    """`monitor` is a name given to `self.log`, or a list of them for a search over several metrics."""

    def __init__(self, trial: Any, monitor: str | Sequence[str]) -> None:
        self._monitor = Monitor(trial, monitor)
        self._pending: dict[str, Any] = {}  # a validation that is yet to be reported
        self._kept: dict[str, Any] = {}  # the validation of the model that a ModelCheckpoint keeps
        self._kept_as: list[Any] = []  # that model's file, and the score that it was kept for
        self._validations, self._was_reported = 0, False
        self._has_state = self._monitor.resumes_itself  # whether the above belong in a checkpoint
        self._resumed_from: Path | None = None
        self._between_epochs: Any = None  # the Trainer, while it stands where a run can go on exactly

    def checkpoint(self) -> Path | None:
        """For `trainer.fit(..., ckpt_path=report.checkpoint())`. The run is then saved when it is set aside."""
        self._has_state, self._resumed_from = True, self._monitor.attach(self._save)
        if not self._resumed_from:
            return None
        state.require_plain_data(self._resumed_from / FILE, "the Trainer")  # Lightning 2.5 would load anything
        return self._resumed_from / FILE

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        by_steps = trainer.val_check_batch != trainer.num_training_batches
        may_end_early = trainer.early_stopping_callbacks or any(_is_a(c, "Timer") for c in trainer.callbacks)
        self._monitor.expect(_validations(trainer), by_steps, bool(may_end_early))

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        """Lightning is about to tell its loggers that the run failed, so they are closed first and taken from it."""
        if isinstance(exception, Stop):
            for logger in trainer.loggers:
                # MLflow's logger hands its store any status that it doesn't know.
                logger.finalize("KILLED" if _is_a(logger, "MLFlowLogger") else "aborted")
            trainer.loggers = []

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._pending = {name: float(v) for name, v in self._monitor.pick(trainer.callback_metrics).items()}
            self._validations, self._was_reported = self._validations + 1, False

    # A ModelCheckpoint acts after every other callback, so the report waits until training goes on or ends.

    def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        if self._resumed_from:
            state.restore_generators(self._resumed_from)
            self._resumed_from = None
            # This is now an epoch like any other. In a first one, Lightning would keep the order of the data that it
            # drew before the generators were restored, and might skip a scheduler's step.
            trainer.fit_loop.on_iteration_done()
            trainer.fit_loop.epoch_loop.on_iteration_done()
        self._between_epochs = trainer
        try:
            self._report(trainer)
        finally:
            self._between_epochs = None

    def on_train_batch_start(self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int) -> None:
        self._report(trainer)

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        self._report(trainer, is_last=True)

    def _report(self, trainer: Any, is_last: bool = False) -> None:
        latest, self._pending = self._pending, {}
        if not latest:
            return
        best = self._best_checkpoint(trainer)
        if not best or best != self._kept_as:
            self._kept, self._kept_as = latest, best
        if not self._was_reported:
            self._monitor.report(self._kept, self._validations, is_last)

    def _best_checkpoint(self, trainer: Any) -> list[Any]:
        """Of several ModelCheckpoints, the one that monitors what the search does counts, and else the first."""
        keepers = [callback for callback in trainer.checkpoint_callbacks if getattr(callback, "monitor", None)]
        keeper = min(keepers, key=lambda callback: callback.monitor != self._monitor.names[0], default=None)
        if keeper is None or keeper.best_model_score is None:
            return []
        return [keeper.best_model_path, float(keeper.best_model_score)]

    def _save(self, folder: Path) -> None:
        if not self._between_epochs:
            raise NotNow  # within an epoch, Lightning would go on from the start of its data
        self._between_epochs.save_checkpoint(folder / FILE, weights_only=False)
        state.require_plain_data(folder / FILE, "the Trainer")

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        """The next epoch has been announced, but not begun. Lightning's own saves are earlier, and so lose the step
        that a ReduceLROnPlateau takes after them."""
        if self._between_epochs:
            for progress in checkpoint["loops"]["fit_loop"]["epoch_progress"].values():
                progress["ready"] = progress["completed"]

    def on_load_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        """A logger's new version would move a ModelCheckpoint's folder, and it would forget its best model."""
        for callback in trainer.checkpoint_callbacks if self._resumed_from else []:
            if folder := checkpoint["callbacks"].get(callback.state_key, {}).get("dirpath"):
                callback.dirpath = folder

    def state_dict(self) -> dict[str, Any]:
        values = [self._pending, self._kept, self._kept_as, self._validations]
        return {"values": values} if self._has_state else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self._has_state:
            self._pending, self._kept, self._kept_as, self._validations = state_dict["values"]
            self._was_reported = self._monitor.is_stored(self._validations)


def _is_a(thing: Any, name: str) -> bool:
    """Of a class under either of Lightning's names."""
    return any(kind.__name__ == name for kind in type(thing).__mro__)


def _validations(trainer: Any) -> int | None:
    """Of a full run. None if they go by the clock, or the data or the run has no known end."""
    batches, interval = trainer.num_training_batches, trainer.val_check_batch
    if not interval or not batches:
        return None
    epochs = math.inf if trainer.max_epochs in (None, -1) else trainer.max_epochs
    if interval == math.inf:  # after each pass over data that has no length
        is_known = trainer.max_steps == -1 and epochs < math.inf
        return int(epochs) // (trainer.check_val_every_n_epoch or 1) if is_known else None
    total = min(epochs * batches, _batches_in(trainer.max_steps, batches, trainer.accumulate_grad_batches))
    if total == math.inf:
        return None
    if trainer.check_val_every_n_epoch is None or batches == math.inf:
        return int(total // interval)
    whole, rest = divmod(int(total), batches)
    in_last_epoch = 0 if (whole + 1) % trainer.check_val_every_n_epoch else rest // interval
    return whole // trainer.check_val_every_n_epoch * (batches // interval) + in_last_epoch


def _batches_in(steps: int, batches: float, accumulated: int) -> float:
    """An epoch's last step may take fewer batches than the others."""
    if steps == -1:
        return math.inf
    if batches == math.inf:
        return steps * accumulated
    whole, rest = divmod(steps, math.ceil(batches / accumulated))
    return whole * batches + rest * accumulated
