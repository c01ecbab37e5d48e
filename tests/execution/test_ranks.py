"""`ranks=N`. Where no collective is needed, the ranks do without torch, and so start quickly."""

import os
import random
import signal
import sys
import time
from pathlib import Path

import pytest

import hpo
from hpo.execution.executors import crew
from hpo.execution.executors.placement import environments
from hpo.training import mnist

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def nothing_is_left(tmp_path, monkeypatch, processes_here):
    monkeypatch.setattr("hpo.execution.checkpoints.saver.NEGLIGIBLE", 60)  # however busy this machine is
    monkeypatch.chdir(tmp_path)
    yield
    assert not processes_here()


def search(objective, values=(1, 2, 3, 4), **settings):
    defaults = {"direction": "maximize", "strategy": "grid", "trials": len(values), "ranks": 2, "repeats": 0, "seed": 0}
    return hpo.tune(objective, {"n": list(values)}, **defaults | settings)


def test_ddp_goes_on_from_each_ranks_own_checkpoint_with_the_curve_of_an_unbroken_run():
    def objective(n, trial):
        import torch
        import torch.distributed as dist

        dist.init_process_group("gloo")  # and it is never destroyed
        rank = dist.get_rank()

        def train(resume):
            torch.manual_seed(trial.seed + rank)
            model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 1))
            optimizer = torch.optim.SGD(model.parameters(), n / 100, momentum=0.9)
            for _ in range(resume(model, optimizer), trial.epochs):
                optimizer.zero_grad()
                loss = (model(torch.randn(8, 3)) - rank).square().mean()
                loss.backward()
                optimizer.step()
                dist.all_reduce(loss := loss.detach())
                yield loss

        unbroken = list(train(lambda *_: 0))
        if n == 5:  # rank 0 then fails too, as its peer has gone, and may be heard from first
            if rank:
                dist.destroy_process_group()
                raise ValueError("the real cause")
            dist.barrier()
        for epoch, loss in enumerate(train(trial.checkpoint)):
            yield {"n": n, "gap": loss - unbroken[trial.start + epoch], "start": trial.start}

    study = search(objective, (1, 2, 3, 4, 5), direction={"n": "maximize"}, epochs=4, min_epochs=1)
    *good, bad = sorted(study.trials, key=lambda trial: trial.params["n"])
    reports = [report for trial in good for report in trial.run.reports]
    assert {report["gap"] for report in reports} == {0} and any(report["start"] for report in reports)
    assert study.epochs_spent == len(reports) and {trial.state for trial in good} == {"stopped", "finished"}
    assert bad.error.startswith("In rank 1:") and bad.error.endswith("ValueError: the real cause")
    assert {"0.pt", "rank1"} <= {file.name for file in (study.best.dir / "hpo-checkpoint/final").iterdir()}


def test_lightning_starts_no_ranks_itself_and_goes_on_from_its_checkpoint(monkeypatch):
    def objective(n, trial):
        import pytorch_lightning as pl
        import torch

        from hpo.integrations.lightning import Report

        class Module(pl.LightningModule):
            def __init__(self):
                super().__init__()
                self.weight = torch.nn.Parameter(torch.zeros(()))

            def training_step(self, batch):
                return -self.weight * batch.mean()

            def validation_step(self, batch):
                self.log("weight", self.weight.detach(), sync_dist=True)

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), n)

        report, loader = Report(trial, "weight"), torch.utils.data.DataLoader(torch.tensor([1.0, 3.0]))
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        trainer = pl.Trainer(max_epochs=3, accelerator="cpu", devices=2, callbacks=[report], **quiet)
        trainer.fit(Module(), loader, loader, ckpt_path=report.checkpoint())

    monkeypatch.setenv("SLURM_NTASKS", "1")  # Lightning would take a job's tasks for its ranks
    study = search(objective, epochs=3, min_epochs=1)
    for trial in study.trials:  # each step follows the mean of the two ranks' gradients
        assert trial.curve == [2 * trial.params["n"] * (i + 1) for i in range(len(trial.curve))], trial.error
    assert study.best.score == 24 and study.epochs_spent == sum(len(trial.curve) for trial in study.trials) < 12


def test_torchrun_starts_the_ranks_and_only_the_first_ones_scores_count():
    Path("train.py").write_text("""if True:
        import os, sys, time
        if os.environ["RANK"] == "1" and sys.argv[1] == "1":
            sys.exit("the real cause")
        for epoch in range(2):
            print(f"score={os.environ['WORLD_SIZE']}{epoch}")
        time.sleep(600 if sys.argv[1] == "1" else 0)
    """)
    command = hpo.Command([sys.executable, "-m", "torch.distributed.run", "train.py", "{n}"], r"score=(\d+)")
    bad, good = sorted(search(command, (1, 2), epochs=2, min_epochs=2).trials, key=lambda trial: trial.params["n"])
    assert good.curve == [20, 21] and bad.error.endswith("Rank 1 ended:\nthe real cause")


@pytest.mark.parametrize("settings", [{}, {"pause": True}, {"workers": 2}], ids=str)
def test_a_stop_reaches_every_rank_at_the_same_epoch(settings):
    def objective(n, trial):
        try:
            for epoch in range(4):
                yield None if int(os.environ["RANK"]) else n + epoch + random.random() / 2
        finally:
            (trial.dir / os.environ["RANK"]).write_text(str(epoch + 1))

    study = search(objective, (1, 2, 3), epochs=4, min_epochs=1, **settings)
    for trial in study.trials:
        random.seed(trial.seed)
        assert trial.curve == [trial.params["n"] + i + random.random() / 2 for i in range(len(trial.curve))]
        assert [(trial.dir / rank).read_text() for rank in "01"] == [str(len(trial.curve))] * 2
    assert len(study.trials[study.best.number].curve) == 4 > min(len(trial.curve) for trial in study.trials)
    assert all(len(trial.runs) == 1 for trial in study.trials) == ("pause" in settings)


def test_a_stop_ends_ranks_that_never_score_and_they_are_not_paused(monkeypatch, capsys):
    def objective(n, trial):
        if int(os.environ["RANK"]):
            while not (trial.dir / "done").exists():  # as in a collective that rank 0 never joins
                time.sleep(0.01)
            return
        yield from (n, n + 1)
        (trial.dir / "done").touch()

    monkeypatch.setattr(crew, "LAG", 0.1)
    monkeypatch.setattr(crew, "STRAGGLING", 0.1)
    study = search(objective, (1, 2), epochs=2, min_epochs=1, pause=True)
    assert study.best.score == 3 and "stopped" in [run.state for trial in study.trials for run in trial.runs]
    assert "Only rank 0 gives scores" in capsys.readouterr().err


def test_one_ranks_failure_ends_the_rest_and_only_that_trial():
    def objective(n):
        print("I am", os.environ["RANK"], "of", os.environ["WORLD_SIZE"])
        if n < 3 and os.environ["RANK"] == "2":
            os.kill(os.getpid(), signal.SIGSEGV) if n == 1 else 1 / 0
        time.sleep(600 if n < 3 else 0)
        return n

    killed, raised, good = sorted(search(objective, (1, 2, 3), ranks=3).trials, key=lambda trial: trial.params["n"])
    assert "In rank 2" in killed.error and "signal 11" in killed.error and "ZeroDivisionError" in raised.error
    assert good.score == 3 and (good.dir / "output.rank2.log").read_text() == "I am 2 of 3\n"


def test_a_lone_score_is_final_as_it_is_without_ranks():
    def objective(n, trial):
        trial.report(n)

    alone, ranked = (search(objective, epochs=4, min_epochs=1, ranks=ranks) for ranks in (None, 2))
    assert [(t.state, t.curve) for t in ranked.trials] == [(t.state, t.curve) for t in alone.trials]


def test_ranks_that_stall_are_ended_with_the_timeout():
    def objective(n):
        time.sleep(600)
        yield n

    study = search(objective, epochs=2, timeout=1)
    assert {trial.state for trial in study.trials} == {"interrupted"}


def test_the_ranks_end_with_a_search_that_is_killed(script, tmp_path, eventually, processes_here):
    process = script("""
        import os, pathlib, time, hpo
        def objective(n):
            pathlib.Path("rank" + os.environ["RANK"]).touch()
            time.sleep(600)
        hpo.tune(objective, {"n": [1]}, direction="minimize", trials=1, strategy="grid", ranks=2, path="run")
    """)
    eventually(lambda: len(list(tmp_path.glob("rank?"))) == 2)
    process.kill()
    assert eventually(lambda: not processes_here())


@pytest.mark.parametrize(
    ("workers", "devices", "expected"),
    [(None, "all", ["4,5", "6,7"]), (3, 4, ["4,5", "6,7", "4,5"]), (None, [3, 1], ["7,5"]), (2, "cpu", ["", ""])],
)
def test_each_trial_takes_as_many_devices_as_it_has_ranks(workers, devices, expected, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7,8")
    assert [each["CUDA_VISIBLE_DEVICES"] for each in environments(workers, devices, ranks=2)] == expected


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"devices": [0]}, "2 different GPUs"),
        ({"devices": 3}, "2 different GPUs"),
        ({"devices": [1, 1]}, "2 different GPUs"),
        ({"devices": [0, "cpu"]}, "2 different GPUs"),
        ({"ranks": 0}, "ranks must"),
        ({"ranks": 1.5}, "ranks must"),
        ({"ranks": 10**6}, "ranks must"),
    ],
)
def test_ranks_that_cannot_be_placed_are_refused(settings, words, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1,2")
    with pytest.raises(hpo.UsageError, match=words):
        search(lambda n: n, **settings)


def test_a_ready_made_objective_is_not_trained_twice_over():
    with pytest.raises(hpo.UsageError, match="joins a process group"):
        hpo.tune(mnist.objective, {"lr": [0.1]}, options={"fraction": 0.01}, direction="maximize", trials=1, ranks=2)
