"""Lightning and the Hugging Face Trainer go on from their own checkpoints. The reference is a plain, unbroken fit."""

import importlib
import signal
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import transformers
from torch import nn
from torch.utils.data import DataLoader

import hpo
from hpo.execution.loop import Loop
from hpo.integrations import lightning as for_lightning
from hpo.integrations import transformers as for_transformers
from hpo.report import terminal
from hpo.study import snapshot

pytestmark = pytest.mark.filterwarnings("ignore")
ROWS = [{"x": x, "labels": x.prod(0, keepdim=True)} for x in torch.linspace(-1, 1, 16).reshape(8, 2)]


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(2, 8), nn.Dropout(0.3), nn.Linear(8, 1))

    def forward(self, x, labels):
        return {"loss": (self.layers(x) - labels).square().mean()}


def search(objective, **settings):
    """One trial, which is set aside after each of three epochs, and taken up by a later call."""
    breaks, scored = [4, 2, 1], Loop.scored

    def interrupting(loop, score):
        if breaks and score.epoch == breaks[-1]:
            breaks.pop()
            loop._signals.append(signal.SIGINT)
        return scored(loop, score)

    settings |= {"direction": "minimize", "epochs": 6, "min_epochs": 6, "trials": 1, "repeats": 0, "seed": 0}
    settings["version"] = "1"  # so that no call starts with a check
    study = None
    with mock.patch.object(Loop, "scored", interrupting):
        for _ in range(4):
            assert study is None or study.interrupted
            study = hpo.tune(objective, {"lr": [0.1]}, strategy="grid", progress=False, study=study, **settings)
    return study


def assert_unbroken(study, objective, folder):
    best, curve = study.trials[study.best.number], []
    torch.manual_seed(best.seed)
    objective(**best.params, trial=SimpleNamespace(report=curve.append, dir=folder, seed=best.seed, start=0))
    assert best.curve == curve
    assert [trial.error for trial in study.trials] == [None] * len(study.trials)


def retrained(study):
    return study.epochs_spent - sum(len(trial.curve) for trial in study.trials)


def with_lightning(resume, package="lightning.pytorch", keeps_best=False, log=None, **arguments):
    pl = importlib.import_module(package)

    class Module(Network, pl.LightningModule):
        def training_step(self, batch):
            return self(**batch)

        def validation_step(self, batch):
            self.log("val_loss", self(**batch)["loss"], batch_size=8)

    def objective(lr, trial):
        module, report = Module(), for_lightning.Report(trial, "val_loss")
        optimizer = torch.optim.Adam(module.parameters(), lr)
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0, threshold=0.99, factor=0.8)
        cosine = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 20)
        schedulers = [{"scheduler": plateau, "monitor": "val_loss"}, {"scheduler": cosine, "interval": "step"}]
        module.configure_optimizers = lambda: ([optimizer], schedulers)
        keeper = pl.callbacks.ModelCheckpoint(monitor="val_loss", mode="max") if keeps_best else None
        if resume == "own":
            keeper = pl.callbacks.ModelCheckpoint(trial.dir, save_last=True)
        trainer = pl.Trainer(
            callbacks=[report, keeper] if keeper else [report],
            logger=keeps_best and pl.loggers.CSVLogger(trial.dir),
            enable_checkpointing=bool(keeper),
            enable_progress_bar=False,
            enable_model_summary=False,
            **{"max_epochs": 6} | arguments,
        )
        path = {"hpo": report.checkpoint, "own": lambda: "last", None: lambda: None}[resume]()
        if log is not None:
            module.on_train_batch_end = lambda *_: log.append((trial.seed, trainer.global_step))
        trainer.fit(module, DataLoader(ROWS, 4, shuffle=True), DataLoader(ROWS, 8), ckpt_path=path)
        if keeps_best:
            assert len(list(trial.dir.glob("lightning_logs/*/checkpoints/*"))) == 1

    return objective


def with_transformers(resume, **more):
    def objective(lr, trial):
        defaults = {"num_train_epochs": 6, "eval_strategy": "epoch", "save_strategy": "no", "eval_on_start": True}
        fixed = {"per_device_train_batch_size": 2, "use_cpu": True, "disable_tqdm": True, "seed": trial.seed}
        arguments = transformers.TrainingArguments(trial.dir, learning_rate=lr, **fixed | defaults | more)
        report = for_transformers.Report(trial)
        trainer = transformers.Trainer(Network(), arguments, None, ROWS, ROWS, callbacks=[report])
        trainer.train(report.checkpoint(trainer) if resume == "hpo" else any(trial.dir.glob("checkpoint-*")))
        assert resume == "own" or "hpo-checkpoint" not in str(trainer.state.best_model_checkpoint)

    return objective


@pytest.mark.parametrize(
    "more", [{}, {"package": "pytorch_lightning", "keeps_best": True}, {"max_epochs": -1, "max_steps": 12}]
)
def test_lightning_goes_on_exactly(more, tmp_path):
    study = search(with_lightning("hpo", log=(steps := []), **more))
    assert retrained(study) == 0 and len(steps) == len(set(steps))
    assert_unbroken(study, with_lightning(None, **more), tmp_path)


def test_lightning_starts_again_from_the_middle_of_an_epoch(tmp_path):
    objective = with_lightning("hpo", max_epochs=3, val_check_interval=0.5)
    assert_unbroken(study := search(objective), objective, tmp_path)
    assert retrained(study) == 1  # only the first break is within an epoch


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"save_strategy": "epoch", "save_total_limit": 1, "load_best_model_at_end": True},
        {"eval_strategy": "steps", "eval_steps": 3, "max_steps": 18},
    ],
)
def test_the_hugging_face_trainer_goes_on_exactly(more, tmp_path):
    assert retrained(study := search(with_transformers("hpo", **more))) == 0
    assert_unbroken(study, with_transformers(None, **more), tmp_path)


def test_a_hugging_face_trainer_that_resumes_itself_keeps_its_scores_at_their_epochs(tmp_path):
    objective = with_transformers("own", save_strategy="epoch")
    assert retrained(study := search(objective, checkpoints=True)) == 0
    assert_unbroken(study, objective, tmp_path)


def test_a_lightning_trainer_that_resumes_itself_trains_and_scores_each_epoch_once():
    study = search(with_lightning("own", log=(steps := [])), checkpoints=True)
    assert 2 * study.epochs_spent == len(steps) == len(set(steps))
    assert retrained(study) == 0 and len(study.trials[study.best.number].curve) == 6


def test_the_summary_names_the_callbacks_checkpoint():
    def objective(lr, trial):
        for_lightning.Report(trial, "val_loss")
        yield from (lr + 1 / epoch for epoch in range(1, 10))

    study = hpo.tune(
        objective, {"lr": hpo.Float(0, 1)}, direction="minimize", epochs=9, trials=12, strategy="sobol", seed=0
    )
    assert "Report's checkpoint()" in dict(terminal.summary_lines(snapshot(study)))["Reruns"]
