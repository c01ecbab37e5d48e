"""Hugging Face Transformers: a callback that reports each evaluation to the trial, and the Trainer's own search."""

import math
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from hpo.checks import extra
from hpo.errors import Stop, UsageError
from hpo.execution.checkpoints.saver import NotNow
from hpo.integrations.monitor import Monitor, Monitored

transformers = extra("transformers", "transformers")
TrainerCallback: Any = transformers.TrainerCallback


def hyperparameter_search(
    trainer: Any,
    hp_space: Callable[[Any], dict[str, Any]] | None = None,
    compute_objective: Callable[[dict[str, float]], Any] | None = None,
    n_trials: int | None = None,
    direction: str | list[str] = "minimize",
    backend: str | None = None,
    hp_name: Callable[[Any], str] | None = None,
    **arguments: Any,
) -> Any:
    """In place of `trainer.hyperparameter_search(...)`, with an `hp_space` written for Optuna.

    Other keywords go to `hpo.tune`. The `run_summary` of the `BestRun` that it returns is the `hpo.Study`.
    """
    from hpo.integrations.trainer_search import search  # needs Optuna, which `Report` does without

    if backend not in (None, "optuna"):
        raise UsageError(f"hp_space must be written for Optuna, with trial.suggest_ calls (got backend={backend!r}).")
    has_budget = any(arguments.get(name) for name in ("trials", "total_epochs", "timeout"))
    trials = 20 if n_trials is None and not has_budget else n_trials  # the Trainer's own default
    return search(trainer, hp_space, compute_objective, hp_name, {"direction": direction, "trials": trials} | arguments)


class Report(TrainerCallback):
    """`monitor` is a key of the evaluation's metrics, a list of them, or a function of them that gives the score."""

    def __init__(self, trial: Any, monitor: Monitored = "eval_loss") -> None:
        self._monitor, self._training = Monitor(trial, monitor), False
        self._evaluations: dict[int, dict[str, float]] = {}  # by step
        self._first_step, self._pending = 0, False
        self._trainer: Any = None  # known only to a run that saves

    @property
    def has_evaluated(self) -> bool:
        return bool(self._evaluations)

    def checkpoint(self, trainer: Any) -> str | None:
        """For `trainer.train(report.checkpoint(trainer))`. The run is then saved when it is set aside."""
        trainer.args.restore_callback_states_from_checkpoint = True  # or early stopping would forget its count
        self._trainer = trainer
        folder = self._monitor.attach(partial(self._save, trainer))
        return str(next(folder.glob("checkpoint-*"))) if folder else None

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if args.eval_strategy == "no":
            raise UsageError("The Trainer never evaluates, so it has no scores to report. Set eval_strategy='epoch'.")
        self._training, self._first_step, self._evaluations = True, state.global_step, {}
        stops_early = transformers.EarlyStoppingCallback.__name__ in state.stateful_callbacks
        self._monitor.expect(_evaluations(args, state), args.eval_strategy == "steps", stops_early)
        for logged in state.log_history:  # of a run that goes on
            if logged["step"] and any(name.startswith("eval_") for name in logged):
                self._evaluations.setdefault(logged["step"], {}).update(logged)
                del self._evaluations[logged["step"]]["step"]  # the history's own addition to the metrics
        if state.best_model_checkpoint and state.best_global_step is None:  # `_save` left it out
            state.best_global_step = _step(state.best_model_checkpoint)
        # Its own checkpoint is written before the report, so a kill may have come between the two.
        has_unreported = self._monitor.resumes_itself and not self._monitor.is_stored(len(self._evaluations))
        self._pending = has_unreported and state.global_step in self._evaluations

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: dict[str, float], **_: Any) -> None:
        if self._training and state.global_step > self._first_step:  # not eval_on_start, nor one after training
            self._evaluations.setdefault(state.global_step, {}).update(metrics)
            self._pending = True

    # Several evaluation sets come in a call each, so the report waits until training goes on. These are also the two
    # places at which a resumed Trainer restores its generators.

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._report(args, state)

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._report(args, state)

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._training = False
        self._report(args, state)

    def _report(self, args: Any, state: Any) -> None:
        if not self._pending:
            return
        self._pending, kept = False, self._evaluations[max(self._evaluations)]
        if args.load_best_model_at_end and state.best_model_checkpoint:
            kept = self._evaluations.get(_step(state.best_model_checkpoint), kept)
        try:
            self._monitor.report(kept, len(self._evaluations), is_last=not self._training)
        except Stop:
            if self._trainer and self._training:  # so that its loggers and its progress bar are closed
                self._trainer.callback_handler.on_train_end(args, state, self._trainer.control)
            raise

    def _save(self, trainer: Any, folder: Path) -> None:
        """The Trainer's own checkpoint, but in our folder, where it can't rotate away any of the user's."""
        if not self._training:
            raise NotNow
        arguments, ours = trainer.args, {"output_dir": str(folder), "push_to_hub": False, "save_only_model": False}
        theirs, best = {name: getattr(arguments, name) for name in ours}, trainer.state.best_global_step
        vars(arguments).update(ours)
        trainer.state.best_global_step = None  # or it would take ours for its best checkpoint
        try:
            trainer._save_checkpoint(trainer.model_wrapped, None)  # noqa: SLF001
        finally:
            vars(arguments).update(theirs)
            trainer.state.best_global_step = best


def _evaluations(args: Any, state: Any) -> int | None:
    """Of a full run. One by steps also evaluates after its last step."""
    if args.eval_strategy == "steps":
        steps = {*range(state.eval_steps, state.max_steps, state.eval_steps), state.max_steps}
        return sum(step >= args.eval_delay for step in steps)
    if state.num_train_epochs == sys.maxsize:  # its data has no length
        return None
    return max(state.num_train_epochs - max(math.ceil(args.eval_delay) - 1, 0), 0)


def _step(checkpoint: str) -> int:
    """Of a folder named checkpoint-STEP."""
    return int(checkpoint.rpartition("-")[2])
