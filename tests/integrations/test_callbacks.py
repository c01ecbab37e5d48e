import importlib
import json
import sys

import pytest
import torch
import transformers
from tensorboard.backend.event_processing import plugin_event_multiplexer
from tensorboard.backend.event_processing.data_provider import MultiplexerDataProvider
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.hparams.hparams_plugin import HParamsPlugin
from torch.utils.data import DataLoader
from werkzeug.test import Client

import hpo
from hpo.integrations import lightning as for_lightning
from hpo.integrations import transformers as for_transformers
from hpo.integrations.tensorboard import TensorBoard

pytestmark = pytest.mark.filterwarnings("ignore")
ROWS = [{"x": torch.tensor([x]), "labels": torch.tensor([2 * x])} for x in (-1.0, 1.0)]


def search(objective, direction="minimize", trials=5, **settings):
    space = {"lr": hpo.Float(0.01, 0.4)}
    return hpo.tune(objective, space, direction=direction, trials=trials, epochs=3, seed=0, initial=3, **settings)


def assert_true_curves(study):
    """From a weight of 0, a step of descent on these rows scales the error by 1 - 2 lr."""
    for trial in study.trials:
        expected = [4 * (1 - 2 * trial.params["lr"]) ** (2 * epoch) for epoch in (1, 2, 3)]
        assert trial.curve == pytest.approx(expected[: 3 if trial.state == "finished" else 1], rel=1e-3)
    assert {trial.state for trial in study.trials} == {"finished", "stopped"}


class Line(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))

    def forward(self, x, labels):
        return {"loss": (self.weight * x - labels).square().mean()}


def lightning_line(pl, lr):
    class Module(Line, pl.LightningModule):
        def training_step(self, batch):
            return self(**batch)

        def validation_step(self, batch):
            self.log("val_loss", self(**batch)["loss"])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr)

    return Module()


def lightning_objective(package, monitor):
    pl = importlib.import_module(package)

    def objective(lr, trial):
        module, loader = lightning_line(pl, lr), DataLoader(ROWS, 2)
        quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
        trainer = pl.Trainer(max_epochs=3, accelerator="cpu", callbacks=[for_lightning.Report(trial, monitor)], **quiet)
        trainer.fit(module, loader, loader)
        trainer.validate(module, loader, verbose=False)

    return objective


def training_arguments(trial, lr, **more):
    plain = {"optim": "sgd", "lr_scheduler_type": "constant", "max_grad_norm": 0, "use_cpu": True, "disable_tqdm": True}
    defaults = {"num_train_epochs": 3, "eval_strategy": "epoch", "eval_on_start": True, "save_strategy": "no"}
    return transformers.TrainingArguments(trial.dir, learning_rate=lr, **plain | defaults | more)


def trainer_objective(monitor, validation=ROWS, eval_strategy="epoch"):
    def objective(lr, trial):
        arguments = training_arguments(trial, lr, eval_strategy=eval_strategy)
        callbacks = [for_transformers.Report(trial, monitor)]
        trainer = transformers.Trainer(Line(), arguments, None, ROWS, validation, callbacks=callbacks)
        trainer.train()
        trainer.evaluate()

    return objective


@pytest.mark.parametrize("package", ["lightning.pytorch", "pytorch_lightning"])
def test_lightning_reports_each_epoch_but_not_its_sanity_check(package):
    assert_true_curves(search(lightning_objective(package, "val_loss")))


def test_the_hugging_face_trainer_reports_each_epoch():
    assert_true_curves(search(trainer_objective("eval_loss")))


def test_several_evaluation_sets_make_one_report():
    objective = trainer_objective(["eval_a_loss", "eval_b_loss"], {"a": ROWS, "b": ROWS})
    assert_true_curves(search(objective, {"eval_a_loss": "minimize"}, limits="eval_b_loss <= 9"))


@pytest.mark.parametrize(
    ("objective", "message"),
    [
        (lightning_objective("lightning.pytorch", "val_los"), "Did you mean val_loss"),
        (trainer_objective("loss"), "Did you mean eval_loss"),
        (trainer_objective("eval_loss", eval_strategy="no"), "Set eval_strategy"),
        (lambda lr: for_lightning.Report(None, "val_loss"), "Add a `trial` argument"),
    ],
)
def test_a_misused_callback_stops_the_search_with_its_fix(objective, message):
    with pytest.raises(hpo.UsageError, match=message):
        search(objective)


HALF = [row | {"labels": row["labels"] / 2} for row in ROWS]  # training passes their best weight, 1, on its way to 2


def overshooting(objective):
    space = {"lr": [0.02, 0.15]}
    return hpo.tune(
        objective, space, direction="minimize", trials=2, epochs=6, min_epochs=6, repeats=0, strategy="grid"
    )


@pytest.mark.parametrize("keeper", [{}, {"every_n_epochs": 3}, {"filename": "best"}])
def test_a_lightning_trial_is_worth_the_checkpoint_that_it_keeps(keeper):
    pl, kept = importlib.import_module("lightning.pytorch"), {}

    def objective(lr, trial):
        best = pl.callbacks.ModelCheckpoint(trial.dir, monitor="val_loss", **keeper)
        callbacks = [best, for_lightning.Report(trial, "val_loss"), pl.callbacks.EarlyStopping("val_loss")]
        trainer = pl.Trainer(max_epochs=6, logger=False, enable_progress_bar=False, callbacks=callbacks)
        trainer.fit(lightning_line(pl, lr), DataLoader(ROWS, 2), DataLoader(HALF, 2))
        kept[lr] = (torch.load(best.best_model_path)["state_dict"]["weight"].item() - 1) ** 2

    study = overshooting(objective)
    assert {trial.params["lr"]: trial.score for trial in study.trials} == pytest.approx(kept, rel=1e-3)
    assert study.best.params == {"lr": 0.15}


@pytest.mark.parametrize("keeps_best", [True, False])
def test_a_hugging_face_trial_is_worth_the_model_that_it_ends_with(keeps_best):
    kept = {}

    def objective(lr, trial):
        more = {"num_train_epochs": 6, "save_strategy": "epoch", "load_best_model_at_end": keeps_best}
        arguments = training_arguments(trial, lr, **more)
        trainer = transformers.Trainer(Line(), arguments, None, ROWS, HALF, callbacks=[for_transformers.Report(trial)])
        trainer.train()
        kept[lr] = (trainer.model.weight.item() - 1) ** 2

    study = overshooting(objective)
    assert {trial.params["lr"]: trial.score for trial in study.trials} == pytest.approx(kept, rel=1e-3)
    assert study.best.params == {"lr": 0.15 if keeps_best else 0.02}


# The length of a run


def fit_quietly(callbacks, loader, **arguments):
    pl = importlib.import_module("lightning.pytorch")
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    trainer = pl.Trainer(accelerator="cpu", callbacks=callbacks, num_sanity_val_steps=0, **quiet | arguments)
    trainer.fit(lightning_line(pl, 0.1), loader, DataLoader(ROWS, 2))


class Recorder:
    """A trial that keeps what it is told."""

    def __init__(self, folder=None, epochs=None):
        self.dir, self.epochs, self.scores, self.found = folder, epochs, [], {}
        self.report, self.reveal = self.scores.append, self.found.update


class Unsized(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(ROWS * 2)


@pytest.mark.parametrize(
    "arguments",
    [
        {"max_epochs": 5, "check_val_every_n_epoch": 2},
        {"max_epochs": 2, "val_check_interval": 4},
        {"max_epochs": 2, "val_check_interval": 0.34, "limit_train_batches": 9},
        {"max_steps": 13, "val_check_interval": 3, "check_val_every_n_epoch": None},
        {"max_steps": 6, "val_check_interval": 3, "accumulate_grad_batches": 3},
        {"max_steps": 25},
        {"max_epochs": 3, "loader": DataLoader(Unsized())},
        {"max_steps": 9, "val_check_interval": 3, "check_val_every_n_epoch": None, "loader": DataLoader(Unsized())},
    ],
)
def test_lightning_validates_as_often_as_the_callback_works_out(arguments):
    fit_quietly([for_lightning.Report(trial := Recorder(), "val_loss")], **{"loader": DataLoader(ROWS * 5)} | arguments)
    assert trial.found == {"epochs": len(trial.scores)}


@pytest.mark.parametrize(
    "arguments",
    [
        {"eval_strategy": "steps", "eval_steps": 4},
        {"eval_strategy": "steps", "eval_steps": 0.25, "gradient_accumulation_steps": 2},
        {"eval_strategy": "steps", "eval_steps": 2, "max_steps": 9, "eval_delay": 3},
        {"num_train_epochs": 2.5, "eval_delay": 2},
    ],
)
def test_the_hugging_face_trainer_evaluates_as_often_as_the_callback_works_out(arguments, tmp_path):
    arguments = training_arguments(trial := Recorder(tmp_path), 0.1, per_device_train_batch_size=2, **arguments)
    transformers.Trainer(Line(), arguments, None, ROWS * 5, ROWS, callbacks=[for_transformers.Report(trial)]).train()
    assert trial.found == {"epochs": len(trial.scores)}


def by_steps(framework):
    """Each step is a full batch. `epochs`, if there are any, count passes of four steps."""

    def objective(lr, trial):
        passes = trial.epochs or 3
        if framework == "lightning":
            pl, report = importlib.import_module("lightning.pytorch"), for_lightning.Report(trial, "val_loss")
            quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
            trainer = pl.Trainer(max_epochs=passes, val_check_interval=2, callbacks=[report], **quiet)
            trainer.fit(lightning_line(pl, lr / 4), DataLoader(ROWS * 4, 2), DataLoader(ROWS, 2))
        else:
            steps = {"eval_strategy": "steps", "eval_steps": 2, "per_device_train_batch_size": 2}
            arguments = training_arguments(trial, lr / 4, num_train_epochs=passes, **steps)
            report = for_transformers.Report(trial)
            trainer = transformers.Trainer(Line(), arguments, None, ROWS * 4, ROWS, callbacks=[report])
            trainer.train(report.checkpoint(trainer))

    return objective


@pytest.mark.parametrize("framework", ["lightning", "transformers"])
@pytest.mark.parametrize(("epochs", "length"), [(None, 6), (3, 3)])
def test_evaluation_by_steps_stops_early_with_or_without_epochs(framework, epochs, length):
    arguments = {"direction": "minimize", "trials": 4, "strategy": "sobol", "repeats": 0, "seed": 0}
    study = hpo.tune(by_steps(framework), {"lr": hpo.Float(0.01, 0.4)}, epochs=epochs, **arguments)
    assert [trial.state for trial in study.trials].count("stopped") == 3
    assert len(study.trials[study.best.number].curve) == length
    for trial in study.trials:
        steps = range(12 // length, 13, 12 // length)
        expected = [4 * (1 - trial.params["lr"] / 2) ** (2 * step) for step in steps]
        assert trial.curve == pytest.approx(expected[: len(trial.curve)], rel=1e-3)


def test_a_trainer_that_stops_early_by_itself_plans_no_length():
    pl, trial = importlib.import_module("lightning.pytorch"), Recorder()
    stopping = pl.callbacks.EarlyStopping("val_loss", min_delta=100, patience=1)
    fit_quietly([for_lightning.Report(trial, "val_loss"), stopping], DataLoader(ROWS), max_epochs=1000)
    assert trial.found == {"epochs": None} and len(trial.scores) == 2


def test_several_trainers_in_one_run_show_its_true_length():
    def objective(lr, trial):
        for _ in range(2):
            fit_quietly([for_lightning.Report(trial, "val_loss")], DataLoader(ROWS), max_epochs=2)

    study = hpo.tune(objective, {"lr": [1, 2]}, direction="minimize", trials=2, repeats=0, strategy="grid")
    assert study.trials[study.best.number].epochs == len(study.trials[study.best.number].curve) == 4


# The frameworks' own habits


def test_lightnings_tune_leaves_the_winners_checkpoint_in_its_folder(tmp_path):
    pl = importlib.import_module("lightning.pytorch")
    keeper = pl.callbacks.ModelCheckpoint(tmp_path / "shared", monitor="val_loss")
    trainer = pl.Trainer(max_epochs=3, logger=False, enable_progress_bar=False, callbacks=[keeper])
    data, arguments = [DataLoader(ROWS, 2)] * 2, {"direction": "minimize", "trials": 5, "seed": 0, "strategy": "sobol"}

    def module(lr):
        return lightning_line(pl, lr)

    study = for_lightning.tune(module, {"lr": hpo.Float(0.01, 0.4)}, trainer, *data, **arguments)
    assert_true_curves(study)
    [file] = (study.best.dir / "checkpoints").iterdir()
    assert (torch.load(file)["state_dict"]["weight"].item() - 2) ** 2 == pytest.approx(study.best.score, rel=1e-3)
    with pytest.raises(hpo.UsageError, match="Did you mean lr"):
        for_lightning.tune(module, {"lrr": [1]}, trainer, *data, **arguments)
    with pytest.raises(hpo.UsageError, match="pass the class itself"):
        for_lightning.tune(module(1), {"lr": [1]}, trainer, *data, **arguments)


def searching_trainer(folder, validation=ROWS, **more):
    arguments = training_arguments(Recorder(folder), 0.123, **more)
    return transformers.Trainer(None, arguments, None, ROWS, validation, model_init=lambda: Line())


def rate_and_length(trial):
    rate = trial.suggest_float("learning_rate", 0.01, 0.4)
    return {"learning_rate": rate, "num_train_epochs": trial.suggest_int("num_train_epochs", 3, 6)}


def test_hyperparameter_search_stops_runs_of_any_length_and_trains_no_epoch_twice(tmp_path):
    trainer = searching_trainer(tmp_path, save_strategy="epoch", save_total_limit=1)
    best = for_transformers.hyperparameter_search(trainer, rate_and_length, n_trials=7, strategy="sobol", seed=0)
    study = best.run_summary
    assert {trial.state for trial in study.trials} == {"finished", "stopped"}
    assert not any(trial.retrained for trial in study.trials)
    for trial in study.trials:
        epochs = range(1, trial.params["num_train_epochs"] + 1)
        expected = [4 * (1 - 2 * trial.params["learning_rate"]) ** (2 * epoch) for epoch in epochs]
        assert trial.curve == pytest.approx(expected[: None if trial.state == "finished" else len(trial.curve)], 1e-2)
    assert (best.objective, best.hyperparameters) == (study.best.score, study.best.params)
    kept = [folder.name for folder in (tmp_path / f"run-{best.run_id}").iterdir()]
    assert kept == [f"checkpoint-{best.hyperparameters['num_train_epochs']}"]
    assert trainer.args.learning_rate == 0.123 and trainer.train().global_step == 3  # it is as it was


def test_hyperparameter_search_scores_the_model_that_is_kept_and_resumes(tmp_path):
    def run(trainer):
        def hp_space(trial):
            return {"learning_rate": trial.suggest_categorical("learning_rate", [0.02, 0.15])}

        arguments = {"epochs": 6, "min_epochs": 6, "repeats": 0, "strategy": "grid", "path": tmp_path / "study"}
        return for_transformers.hyperparameter_search(
            trainer, hp_space, lambda metrics: -metrics["eval_loss"], 2, "maximize", **arguments
        )

    more = {"num_train_epochs": 6, "save_strategy": "epoch", "load_best_model_at_end": True}
    best = run(trainer := searching_trainer(tmp_path, HALF, **more))
    assert best.hyperparameters == {"learning_rate": 0.15}
    assert best.objective == pytest.approx(-((2 * (1 - 0.7**2) - 1) ** 2), rel=1e-3)
    assert run(trainer).run_summary.epochs_spent == best.run_summary.epochs_spent == 12
    with pytest.raises(hpo.UsageError, match="weight_decay was 0.0 and is now 0.1"):
        run(searching_trainer(tmp_path, HALF, weight_decay=0.1, **more))


def test_hyperparameter_search_takes_two_objectives_and_a_trainer_that_never_evaluates(tmp_path):
    front = for_transformers.hyperparameter_search(
        searching_trainer(tmp_path, eval_strategy="no", eval_on_start=False),
        rate_and_length,
        lambda metrics: [metrics["eval_loss"], -metrics["eval_loss"]],
        n_trials=3,
        direction=["minimize", "minimize"],
    )
    assert len(front) == 3
    for best in front:
        rate, epochs = best.hyperparameters.values()
        assert best.objective[0] == -best.objective[1] == pytest.approx(4 * (1 - 2 * rate) ** (2 * epochs), abs=1e-5)


def test_tensorboard_reads_each_curve_once(tmp_path):
    def objective(lr):
        yield from (lr / epoch for epoch in (1, 2, 3))

    study = search(objective, pause=True, callbacks=[TensorBoard(tmp_path)])
    for trial in study.trials:
        events = EventAccumulator(str(tmp_path / f"trial{trial.number}")).Reload()
        assert [event.value for event in events.Scalars("score")] == pytest.approx(trial.curve)
        assert ("final/score" in events.Tags()["scalars"]) == (trial.state == "finished")


def test_tensorboards_table_has_the_parameters_of_every_branch(tmp_path):
    space = {
        "optimizer": ["sgd", "adam"],
        "momentum": hpo.Float(0, 1, when={"optimizer": "sgd"}),
        "beta": hpo.Float(0, 1, when={"optimizer": "adam"}),
    }
    arguments = {"direction": "minimize", "trials": 4, "strategy": "sobol", "seed": 0}
    study = hpo.tune(lambda **params: len(params), space, callbacks=[TensorBoard(tmp_path)], **arguments)

    events = plugin_event_multiplexer.EventMultiplexer().AddRunsFromDirectory(str(tmp_path)).Reload()
    plugin = HParamsPlugin(TBContext(data_provider=MultiplexerDataProvider(events, str(tmp_path))))

    def ask(route, **request):
        return Client(plugin.get_plugin_apps()[route]).post(data=json.dumps(request)).json

    assert {column["name"] for column in ask("/experiment")["hparamInfos"]} == set(space)
    rows = ask("/session_groups", sliceSize=9, allowedStatuses=["STATUS_UNKNOWN"])["sessionGroups"]
    assert [row["hparams"] for row in rows] == [trial.params for trial in study.trials]
    assert all("final/score" in str(row["metricValues"]) for row in rows)


@pytest.mark.parametrize(
    "name", ["ax", "optuna", "sklearn", "lightning", "transformers", "tensorboard", "mlflow", "wandb"]
)
def test_a_missing_extra_names_the_command_that_installs_it(name, monkeypatch):
    for module in list(sys.modules):
        if module.startswith((f"{name}.", f"hpo.integrations.{name}")):
            monkeypatch.delitem(sys.modules, module)
    for package in [name, "pytorch_lightning"]:
        monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ImportError, match=rf"pip install .*\[{name}\]"):
        importlib.import_module(f"hpo.integrations.{name}")
