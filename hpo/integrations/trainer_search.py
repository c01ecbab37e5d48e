"""Hugging Face's `Trainer.hyperparameter_search`, under hpo's whole search."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hpo.checks import extra
from hpo.errors import UsageError
from hpo.integrations.optuna_objective import RunTrial, tune
from hpo.integrations.transformers import Report

utils = extra("transformers.trainer_utils", "transformers")

# The arguments that decide what a run learns. A stored study's scores are of no use if these change.
DECISIVE = (
    "learning_rate weight_decay num_train_epochs max_steps per_device_train_batch_size gradient_accumulation_steps "
    "lr_scheduler_type warmup_steps optim max_grad_norm label_smoothing_factor seed eval_strategy eval_steps "
    "load_best_model_at_end metric_for_best_model"
)


@dataclass
class TrainerObjective:
    """One `train` of the user's Trainer, set up as its own Optuna backend would. Only the reporting is ours."""

    trainer: Any
    hp_space: Callable[[Any], dict[str, Any]]
    compute_objective: Callable[[dict[str, float]], Any]
    hp_name: Callable[[Any], str] | None

    @property
    def identity(self) -> dict[str, str]:
        return {name: str(getattr(self.trainer.args, name, None)) for name in DECISIVE.split()}

    def __call__(self, trial: RunTrial) -> Any:
        trainer, context = self.trainer, trial.context
        arguments = dict(vars(trainer.args))
        # The Trainer would report its latest evaluation. `Report` gives that of the model that it keeps.
        trial.report = lambda value, step: None  # type: ignore[method-assign]
        report = Report(context, lambda metrics: trial.metrics(self.compute_objective(metrics), is_final=False))
        trainer.hp_search_backend, trainer.objective = utils.HPSearchBackend.OPTUNA, None
        trainer.hp_space, trainer.compute_objective = self.hp_space, self.compute_objective
        trainer.hp_name = self.hp_name
        if context.job.repeat:  # it must neither copy the trial's own run, nor touch that one's checkpoints
            trainer.args.seed, trainer.args.output_dir = context.seed, str(context.dir)
        evaluates = trainer.args.eval_strategy != "no"
        try:
            if evaluates:
                trainer.add_callback(report)
            trainer.train(report.checkpoint(trainer) if evaluates else None, trial=trial)
            return None if report.has_evaluated else self.compute_objective(trainer.evaluate())
        finally:
            if evaluates:
                trainer.remove_callback(report)
            trainer.hp_search_backend, trainer.hp_name, trainer.is_in_train = None, None, False
            vars(trainer.args).update(arguments)  # or one trial's values would stay for those that don't set them
            trainer._train_batch_size = trainer.args.train_batch_size  # noqa: SLF001
            trainer.model = trainer.model_wrapped = trainer.optimizer = None  # before the next run builds its own
            trainer.accelerator.clear()


def search(
    trainer: Any,
    hp_space: Callable[[Any], dict[str, Any]] | None,
    compute_objective: Callable[[dict[str, float]], Any] | None,
    hp_name: Callable[[Any], str] | None,
    arguments: dict[str, Any],
) -> Any:
    if getattr(trainer, "model_init", None) is None:
        raise UsageError("The search needs a Trainer that builds a model for each run. Give it model_init=.")
    if trainer.args.world_size > 1:
        raise UsageError("The search runs in one process. Start it without torchrun, and give workers= or devices=.")
    hp_space = hp_space or utils.default_hp_space_optuna
    compute_objective = compute_objective or utils.default_compute_objective
    study = tune(TrainerObjective(trainer, hp_space, compute_objective, hp_name), **arguments)
    if isinstance(study.direction, dict) and len(study.direction) > 1:
        return [
            utils.BestRun(str(trial.number), [trial.metrics[name] for name in study.direction], trial.params, study)
            for trial in study.pareto_front
        ]
    return utils.BestRun(str(study.best.number), study.best.score, study.best.params, study)
