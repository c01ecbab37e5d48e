"""The real MLflow on a local store, and the real W&B offline, read back from what they stored."""

import json
import math
import random
import re
import shutil
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import lightning
import mlflow
import pytest
import torch
import wandb
from lightning.pytorch.loggers import MLFlowLogger
from wandb.proto.wandb_internal_pb2 import Record

import hpo
from hpo.integrations.lightning import Report
from hpo.integrations.mlflow import MLflow, start_run
from hpo.integrations.wandb import WandB, init

pytestmark = pytest.mark.filterwarnings("ignore")
STATUSES = {"finished": "FINISHED", "failed": "FAILED", "stopped": "KILLED", "interrupted": "KILLED"}


def curve(x, trial):
    if trial.number == 1:
        raise MemoryError("too large")
    for epoch in range(1, 10):
        yield {"loss": x + 1 / epoch, "top-1 (%)": epoch}


def search(objective=curve, trials=8, **arguments):
    fixed = {"direction": {"loss": "minimize"}, "epochs": 9, "strategy": "sobol", "seed": 0, "progress": False}
    return hpo.tune(objective, {"x": hpo.Float(0, 1)}, trials=trials, **fixed | arguments)


@pytest.fixture(scope="module")
def empty_store(tmp_path_factory):
    """Making MLflow's tables takes a second."""
    file = tmp_path_factory.mktemp("mlflow") / "empty.db"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(file.parent)
        mlflow.MlflowClient(f"sqlite:///{file}").search_experiments()
    return file


@pytest.fixture
def store(empty_store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mlflow.set_tracking_uri(f"sqlite:///{shutil.copy(empty_store, tmp_path / 'mlflow.db')}")
    yield mlflow.MlflowClient()
    mlflow.set_tracking_uri(None)


def mlflow_runs(store):
    return store.search_runs([each.experiment_id for each in store.search_experiments()], order_by=["start_time"])


def assert_in_mlflow(store, study):
    runs = sorted(mlflow_runs(store), key=lambda run: int(run.data.tags["hpo.trial"]))
    for trial, run in zip(study.trials, runs, strict=True):
        assert (run.info.status, run.data.tags["hpo.state"]) == (STATUSES[trial.state], trial.state)
        assert float(run.data.params["x"]) == trial.params["x"]
        history = store.get_metric_history(run.info.run_id, "loss")
        assert sorted((each.step, each.value) for each in history) == list(enumerate(trial.curve, 1))
        assert ("too large" in run.data.tags["hpo.error"]) == (trial.state == "failed")


def test_mlflow_has_each_trial_once_over_two_calls(store, tmp_path):
    first = search(trials=4, path=tmp_path / "study", pause=True, callbacks=[MLflow()])
    assert_in_mlflow(store, first)
    study = search(trials=9, path=tmp_path / "study", callbacks=[MLflow()])
    assert_in_mlflow(store, study)
    assert {trial.state for trial in study.trials} == {"finished", "stopped", "failed"}


def test_mlflow_has_the_curve_of_a_rerun_that_differs(store):
    noise = random.Random(0)

    def noisy(x):
        yield from ({"loss": x + 1 / epoch + noise.random() / 100} for epoch in range(1, 10))

    assert_in_mlflow(store, search(noisy, trials=5, checkpoints=False, callbacks=[MLflow()]))


def test_mlflow_hears_of_an_interrupted_and_a_diverged_trial(store):
    def objective(x, trial):
        if trial.number == 2:
            raise KeyboardInterrupt
        yield {"loss": math.nan if trial.number else x}

    search(objective, callbacks=[MLflow()])
    assert [run.data.tags["hpo.state"] for run in mlflow_runs(store)] == ["finished", "failed", "interrupted"]


def test_a_tracker_that_fails_for_a_while_ends_no_search_and_catches_up(store, monkeypatch):
    create, outages = mlflow.MlflowClient.create_run, [ConnectionError("it is down")] * 3

    def unreliable(*arguments):
        if outages:
            raise outages.pop()
        return create(*arguments)

    monkeypatch.setattr(mlflow.MlflowClient, "create_run", unreliable)
    with pytest.warns(UserWarning, match="MLflow could not log a trial: it is down"):
        study = search(trials=5, callbacks=[MLflow()])
    assert_in_mlflow(store, study)


def run_states(study):
    runs = sorted((run for trial in study.trials for run in trial.runs), key=lambda run: run.id)
    return [run.state for run in runs]


@pytest.mark.parametrize("yields", [True, False])
def test_mlflows_run_around_the_loop_knows_a_stop_from_a_failure(store, yields):
    def yielding(x, trial):
        with start_run():
            yield from curve(x, trial)

    def reporting(x, trial):
        with start_run():
            for score in curve(x, trial):
                trial.report(score)

    states = run_states(search(yielding if yields else reporting, trials=5, repeats=0))
    assert [run.info.status for run in mlflow_runs(store)] == [STATUSES[state] for state in states]
    assert set(states) == {"finished", "stopped", "failed"}


def test_lightnings_logger_knows_a_stop_from_a_failure(store, tmp_path):
    class Constant(lightning.LightningModule):
        def training_step(self, batch):
            if self.fails:
                raise MemoryError

        def validation_step(self, batch):
            self.log("loss", self.x)

        def configure_optimizers(self):
            return None

    def objective(x, trial):
        module, logger = Constant(), MLFlowLogger(tracking_uri=store.tracking_uri)
        module.x, module.fails = x, trial.number == 1
        loader, quiet = torch.utils.data.DataLoader([0.0]), {"enable_progress_bar": False}
        callbacks = [Report(trial, ["loss"])]
        trainer = lightning.Trainer(
            max_epochs=3, logger=logger, callbacks=callbacks, enable_checkpointing=False, **quiet
        )
        trainer.fit(module, loader, loader)

    states = run_states(search(objective, trials=4, epochs=3, repeats=0))
    assert [run.info.status for run in mlflow_runs(store)] == [STATUSES[state] for state in states]
    assert set(states) == {"finished", "stopped", "failed"}


@pytest.fixture
def offline(tmp_path, monkeypatch):
    """Reads the runs that W&B has left for `wandb sync`, in the order in which they began."""
    for name in ("DIR", "CACHE_DIR", "CONFIG_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path))

    def read():
        wandb.teardown()
        return sorted(map(wandb_run, tmp_path.glob("wandb/offline-run-*/*.wandb")), key=lambda run: run.began)

    yield read
    wandb.teardown()


def wandb_run(file):
    """The file is a header and then records, each after its checksum, length and type. These fit in its first block."""
    data, at, records = file.read_bytes(), 7, defaultdict(list)
    assert len(data) < 2**15
    while at < len(data):
        end = at + 7 + int.from_bytes(data[at + 4 : at + 6], "little")
        record, at = Record.FromString(data[at + 7 : end]), end
        records[kind := record.WhichOneof("record_type")].append(getattr(record, kind))

    def values(items):
        return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}

    return SimpleNamespace(
        id=(run := records["run"][0]).run_id,
        began=run.start_time.ToNanoseconds(),
        group=run.run_group,
        config=values(run.config.update),
        history=[values(row.item) for row in records["history"]],
        summary=values(item for summary in records["summary"] for item in summary.update),
        exit_code=records["exit"][-1].exit_code,
    )


def test_wandb_has_each_trial_once_and_adds_to_one_that_a_later_call_promotes(offline, tmp_path):
    search(trials=4, path=tmp_path / "study", pause=True, callbacks=[WandB("tests")])
    assert sorted(run.summary["hpo_trial"] for run in offline()) == [0, 1, 2, 3]
    study = search(trials=4, min_epochs=9, path=tmp_path / "study", callbacks=[WandB("tests")])
    runs = offline()
    assert len(runs) > 4 and {trial.state for trial in study.trials} == {"finished", "failed"}
    for trial in study.trials:
        parts = [run for run in runs if run.summary["hpo_trial"] == trial.number]
        assert {(run.id, run.group, run.config["x"]) for run in parts} == {(parts[0].id, "study", trial.params["x"])}
        assert [(row["epoch"], row["loss"]) for run in parts for row in run.history] == list(enumerate(trial.curve, 1))
        assert (parts[-1].summary["hpo_state"], parts[-1].exit_code) == (trial.state, trial.state == "failed")
    assert {run.summary["hpo_state"] for run in runs} == {"finished", "failed", "stopped"}


def test_wandbs_run_around_the_loop_knows_a_stop_from_a_failure(offline):
    def objective(x, trial):
        with init(settings=wandb.Settings(console="off", x_disable_stats=True, x_disable_meta=True)):
            yield from curve(x, trial)

    states = run_states(search(objective, trials=4, min_epochs=3, repeats=0))
    assert set(states) == {"finished", "stopped", "failed"}
    expected = [(state == "failed", "stopped" if state == "stopped" else None) for state in states]
    assert [(run.exit_code, run.summary.get("hpo_state")) for run in offline()] == expected


def test_the_example_in_the_docs_logs_to_both(store, offline):
    page = (Path(__file__).parents[2] / "docs/integrations.md").read_text(encoding="utf-8")
    exec(re.search(r"## MLflow and .*?```python\n(.*?)```", page, re.DOTALL)[1], {})
    assert len(mlflow_runs(store)) == len(offline()) == 3
