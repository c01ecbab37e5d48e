import glob
import math
import os
import textwrap

import pytest

import hpo
from hpo.execution.executors.metric_files import FileScores, MetricFile

CSV = "epoch,train,val/loss\n0,9,\n0,,0.5\n1,8,\n1,,1234.5\n2,,7.5e-05\n"
JSONL = '{"train": 9}\n{"val/loss": 0.5}\n{"val/loss": null}\n{"val/loss": 1234.5}\n{"val/loss": 7.5e-05}\n'
SCORES = [0.5, 1234.5, 7.5e-05]


def follow(folder, file, name="val/loss", **more):
    metric = MetricFile.read({"file": file, "name": name, **more})
    return FileScores(metric, os.path.join(glob.escape(str(folder)), file), resumes_itself=False)


def poll(reader, is_complete=False):
    return [each.score for each in reader.poll(is_complete, by_epoch=True)]


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        CSV.rstrip(),
        CSV.replace("\n", "\r"),
        "\ufeff" + CSV.replace("\n", "\r\n"),
        CSV.replace(",", "\t"),
        CSV.replace(",", ",   "),
        CSV.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
        CSV.replace("1234.5", '"1,234.5"').replace("9,\n", "9,NA\n").replace("0.5", ".5"),
        "Run of val/loss\n\n# " + CSV.replace("1,8,\n", "# warm-up over\nepoch,train,val/loss\n,,\n"),
        JSONL,
        JSONL.rstrip(),
        "\ufeff" + JSONL.replace("\n", "\r\n\r\n"),
        JSONL.replace("0.5", '"0.5"').replace('{"train": 9}', 'Starting…\n{"val/loss": 0.'),
        JSONL.replace('{"val/loss": 0.5}', '{"val": {"loss": 0.5}}'),
    ],
)
def test_text_gives_the_same_scores_however_it_is_spelt_and_wherever_it_is_cut(tmp_path, text):
    reader, scores = follow(tmp_path, "m"), []
    with open(tmp_path / "m", "wb", buffering=0) as file:
        for byte in text.encode():
            file.write(bytes([byte]))
            scores += poll(reader)
    assert scores + poll(reader, is_complete=True) == SCORES


@pytest.mark.parametrize("text", ["val/loss\nnan\n", '{"val/loss": NaN}\n', '{"val/loss": nan}\n'])
def test_nan_is_a_score_and_no_gap(tmp_path, text):
    reader = follow(tmp_path, "m")
    (tmp_path / "m").write_text(text)
    assert list(map(math.isnan, poll(reader))) == [True]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("epoch,val/loss\n1,0,5\n", "3 cells, and the header 2"),
        ("epoch,val/loss,ms\n1,0.\n", "may be cut short"),
        ('epoch,val/loss\n1,"1,234"\n', "may be 1.234 or 1234"),
        ("acc;val/loss\n0,5;1.250\n", "may be 1.25 or 1250"),
        ("val/loss\ntensor(0.5)\n", r"'tensor\(0.5\)', which is not a number"),
        ("{'val/loss': 0.5}\n", "not JSON.*json.dumps"),
        ('{"val/loss": [1, 2]}\n', "not a number"),
        ("epoch,val_loss\n1,0.5\n", "no val/loss.*Did you mean val_loss"),
        ("val/loss\n0.5\n".encode("utf-16"), "UTF-8"),
        (None, "there is no file"),
    ],
)
def test_what_cannot_be_read_for_sure_is_named(tmp_path, text, words):
    reader = follow(tmp_path, "m")
    if text:
        (tmp_path / "m").write_bytes(text if isinstance(text, bytes) else text.encode())
    with pytest.raises(hpo.UsageError, match=words):
        poll(reader, is_complete=True)
        reader.last("")


def test_lightnings_csv_is_followed_through_its_rewritten_headers(tmp_path):
    from lightning.pytorch.loggers import CSVLogger

    def log(logger, **metrics):
        logger.log_metrics(metrics, step=0)
        logger.save()

    log(CSVLogger(tmp_path), val_loss=99)  # an earlier run's version_0
    reader, logger = follow(tmp_path, "lightning_logs/version_*/metrics.csv", "val_loss"), CSVLogger(tmp_path)
    seen = [poll(reader)]
    for metrics in ({"train": 1}, {"val_loss": 3}, {"val_loss": 3, "acc": 1}, {"zeta": 1}, {"val_loss": 2}):
        log(logger, **metrics)
        seen.append(poll(reader))
    assert seen == [[], [], [3], [3], [], [2]]

    whole = (file := tmp_path / "lightning_logs/version_1/metrics.csv").read_bytes()
    for length in range(len(whole) + 1):  # each moment of a rewrite
        file.write_bytes(whole[:length])
        assert poll(reader) == []


@pytest.mark.parametrize(("mode", "text"), [("a", "1\n2\n"), ("w", "val/loss\n1\n2\n"), ("w", "val/loss\n1\n7\n2\n")])
def test_what_an_earlier_run_wrote_is_not_this_runs(tmp_path, mode, text):
    (file := tmp_path / "m").write_text("val/loss\n1\n2\n")
    os.utime(file, (0, 0))
    reader = follow(tmp_path, "m")
    assert poll(reader, is_complete=True) == []
    with open(file, mode) as stream:
        stream.write(text)
    assert poll(reader) == [float(line) for line in text.split() if line.isdigit()]


def test_tensorboards_events_are_read_wherever_they_are_cut(tmp_path):
    import torch
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(tmp_path / "source") as writer:
        for step, score in enumerate(SCORES):
            writer.add_histogram("weights", torch.ones(3), step)
            writer.add_scalar("val/loss", score, step, new_style=step == 1)
    (source,) = (tmp_path / "source").iterdir()
    reader, scores = follow(tmp_path, "logs", epoch="step"), []
    (tmp_path / "logs/late").mkdir(parents=True)
    with open(tmp_path / "logs/late" / source.name, "wb", buffering=0) as file:
        for byte in source.read_bytes():
            file.write(bytes([byte]))
            scores += reader.poll(False, by_epoch=True)
    assert [each[:2] for each in scores] == [(score, step) for step, score in enumerate(SCORES)]


def test_two_folders_with_one_tag_are_refused_but_for_the_copy_beside_the_hyperparameters(tmp_path):
    from torch.utils.tensorboard import SummaryWriter

    reader = follow(tmp_path, ".")
    with SummaryWriter(tmp_path) as writer:
        writer.add_scalar("val/loss", 0.5, 0)
        writer.add_hparams({"lr": 1}, {"val/loss": 0.25})
    assert poll(reader) == [0.5]
    with SummaryWriter(tmp_path / "train") as writer:
        writer.add_scalar("val/loss", 0.1, 0)
    with pytest.raises(hpo.UsageError, match="both .* and .*train give val/loss"):
        poll(reader)


def test_a_lightning_trainers_own_logs_give_its_validation_scores(tmp_path):
    import lightning
    import torch
    from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(()))

        def training_step(self, batch):
            self.log("train_loss", self.weight**2, on_epoch=True, batch_size=1)
            return self.weight**2

        def validation_step(self, batch):
            self.log("val_loss", self.weight, batch_size=1)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.25)

    readers = [follow(tmp_path, file, "val_loss", epoch="epoch") for file in ("csv/**/metrics.csv", "board")]
    loggers = [CSVLogger(tmp_path / "csv"), TensorBoardLogger(tmp_path / "board")]
    quiet = {"enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(max_epochs=3, logger=loggers, log_every_n_steps=1, accelerator="cpu", **quiet)
    trainer.fit(Model(), [torch.ones(1)], [torch.ones(1)])
    for reader in readers:
        assert [each[:2] for each in reader.poll(True, by_epoch=True)] == [(0.5, 0), (0.25, 1), (0.125, 2)]


@pytest.fixture
def search(tmp_path):
    def run(source, metric=None, **settings):
        start = "import json, os, sys, time\nx, folder = float(sys.argv[1]), sys.argv[2]\n"
        (tmp_path / "train.py").write_text(start + textwrap.dedent(source))
        metric = {"file": "{trial_dir}/m.jsonl", "name": "acc"} | (metric or {})
        command = hpo.Command(["python", "-S", "train.py", "{x}", "{trial_dir}"], metric, tmp_path)
        defaults = {"direction": "maximize", "trials": 4, "seed": 0, "strategy": "sobol", "repeats": 0}
        return hpo.tune(command, {"x": hpo.Float(0, 1)}, path=tmp_path / "study [1]", **defaults | settings)

    return run


@pytest.mark.parametrize("pause", [False, True])
def test_losers_are_stopped_as_their_files_grow(search, processes_here, pause):
    source = """
        for epoch in range(3):
            print("." * 100_000)
            print(json.dumps({"acc": x + epoch}), file=open(folder + "/m.jsonl", "a"), flush=True)
            time.sleep(600 if x < 0.5 else 0)
    """
    study = search(source, epochs=3, pause=pause)
    assert study.trials[study.best.number].curve == [study.best.params["x"] + epoch for epoch in range(3)]
    assert {(t.state, len(t.curve)) for t in study.trials if t.params["x"] < 0.5} == {("stopped", 1)}
    assert not processes_here()


def test_without_epochs_the_last_values_are_the_score_even_in_a_shared_file(search):
    source = (
        'print(json.dumps({"acc": 0}), json.dumps({"ms": 5}), json.dumps({"acc": x}), sep="\\n", file=open("m", "a"))'
    )
    study = search(source, {"file": "m", "name": ["acc", "ms"]}, direction={"acc": "maximize"})
    assert [t.metrics for t in study.trials] == [{"acc": t.params["x"], "ms": 5} for t in study.trials]


def test_a_program_that_resumes_itself_has_each_score_at_its_epoch(search):
    source = """
        file = folder + "/m.jsonl"
        for epoch in range(len(open(file).readlines()) if os.path.exists(file) else 0, 9):
            print(json.dumps({"epoch": epoch, "acc": x + epoch}), file=open(file, "a"), flush=True)
            time.sleep(0.02)
    """
    study = search(source, epochs=9, checkpoints=True)
    assert all(t.curve == [t.params["x"] + e for e in range(len(t.curve))] for t in study.trials)
    assert len(study.trials[study.best.number].curve) == 9 and {len(t.runs) for t in study.trials} == {1}


@pytest.mark.parametrize(
    ("metric", "settings", "words"),
    [
        ({"file": "m.csv"}, {"workers": 2}, "read each other's scores"),
        ({"file": "m.csv"}, {"pause": True}, "read each other's scores"),
        ({"file": "{trail_dir}/m.csv"}, {}, "Did you mean trial_dir"),
        ({"file": "s3://bucket/m.csv"}, {}, "is an address"),
        ({"nmae": "acc"}, {}, "Did you mean name"),
        ({"name": None}, {}, "must name a file and a score"),
        ({}, {}, "there is no file .*m.jsonl"),
    ],
)
def test_mistakes_are_named(search, metric, settings, words):
    with pytest.raises(hpo.UsageError, match=words):
        search("", metric, trials=1, **settings)
