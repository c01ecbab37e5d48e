import csv
import io
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from typer.testing import CliRunner

import hpo
from hpo.cli.commands import app

ROOT = Path(__file__).parents[2]


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def test_the_main_job_trains_the_real_network(tmp_path):
    script = [sys.executable, ROOT / "scripts/tune_lr.py", "--config", ROOT / "configs/mnist.yaml"]
    result = subprocess.run([*script, "trials=10", "epochs=3"], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    best = hpo.load(tmp_path / "runs/mnist").best
    assert best.score > 0.9 and best.test_score > 0.9 and f"lr = {best.params['lr']}" in result.stdout
    assert sum(weights.numel() for weights in torch.load(best.dir / "model.pt").values()) == 83_154
    assert {"posterior.png", "report.html", "result.json"} <= {
        file.name for file in (tmp_path / "runs/mnist").iterdir()
    }
    assert "\r" not in result.stderr and "left" in result.stderr


def test_the_worked_example_tunes_an_argparse_script(tmp_path):
    assert command("run", ROOT / "examples/digits.yaml", f"path={tmp_path}", "trials=3").exit_code == 0
    assert hpo.load(tmp_path).best.score > 0.9


def test_init_writes_the_main_config_and_never_overwrites(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert command("init").exit_code == 0
    assert Path("mnist.yaml").read_text() == (ROOT / "configs/mnist.yaml").read_text()
    Path("mnist.yaml").write_text("mine")
    assert command("init").exit_code == 2 and Path("mnist.yaml").read_text() == "mine"


def test_ctrl_c_exits_with_130_even_if_the_objective_swallows_it(script, tmp_path, eventually):
    (tmp_path / "slow.py").write_text(
        "import time\ndef f(x):\n  try: open('started', 'w'); time.sleep(600)\n  except KeyboardInterrupt: return 0"
    )
    (tmp_path / "c.yaml").write_text("{objective: 'slow.py:f', direction: minimize, space: {x: [1, 2]}, trials: 2}")
    process = script("from hpo.cli.commands import app; app()", "run", "c.yaml")
    eventually((tmp_path / "started").exists)
    assert "running" in command("show", tmp_path / "runs/c").stdout
    assert "running" in command("export", tmp_path / "runs/c").stdout
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    assert [(t.state, t.score) for t in hpo.load(tmp_path / "runs/c").trials] == [("interrupted", None)]


@pytest.fixture
def awkward(tmp_path):
    study = hpo.Study({"state": ["=1+1", "[bold]x", "a,\n\x1b[2J"], "n": [-1]}, direction="minimize", path=tmp_path)
    for score, choice in zip((-2.0, float("nan"), 1.0), study.space["state"].values, strict=True):
        study.add({"state": choice}, score)
    return tmp_path


def test_text_stays_text_in_csv_and_numbers_stay_numbers(awkward):
    rows = list(csv.DictReader(io.StringIO(command("export", awkward).stdout)))
    assert [row["params.state"] for row in rows] == ["'=1+1", "[bold]x", "a,\n\x1b[2J"]
    assert (rows[0]["score"], rows[0]["n"], rows[0]["state"]) == ("-2.0", "-1", "finished")


def test_text_stays_text_in_the_terminal(awkward):
    shown = command("show", awkward).stdout
    assert "[bold]x" in shown and "\x1b[2J" not in shown and "2 finished, 1 failed" in shown


def test_json_export_is_strict_and_complete(awkward):
    assert command("export", awkward, "-o", awkward / "all.json").exit_code == 0
    exported = json.loads((awkward / "all.json").read_text(), parse_constant=pytest.fail)
    assert [trial["score"] for trial in exported["trials"]] == [-2, None, 1] and exported["best"]["number"] == 0


@pytest.mark.parametrize("verb", ["export", "report"])
def test_output_follows_links_and_pipes_but_never_overwrites_the_study(tmp_path, verb):
    hpo.Study({"x": [1]}, direction="minimize", path=tmp_path)
    (tmp_path / "link").symlink_to("real")
    (tmp_path / "trap").symlink_to("study.sqlite")
    os.mkfifo(tmp_path / "pipe")
    with ThreadPoolExecutor() as reader:
        piped = reader.submit((tmp_path / "pipe").read_bytes)
        statuses = {"link": 0, "pipe": 0, "trap": 2, "study.sqlite": 2, "no/folder": 2, ".": 2}
        assert {name: command(verb, tmp_path, "-o", tmp_path / name).exit_code for name in statuses} == statuses
        assert piped.result()[:15] == (tmp_path / "real").read_bytes()[:15] != b""
    assert hpo.load(tmp_path).trials == [] and not list(tmp_path.glob("*.partial"))


def test_a_file_that_the_objective_leaves_open_is_flushed_at_exit(script, tmp_path):
    (tmp_path / "untidy.py").write_text(
        "loop = [open('log', 'w')]\nloop += [loop]\ndef f(x): return loop[0].write('kept')"
    )
    (tmp_path / "c.yaml").write_text("{objective: 'untidy.py:f', direction: minimize, space: {x: [1]}, trials: 1}")
    assert script("from hpo.cli.commands import app; app()", "run", "c.yaml").wait(60) == 0
    assert (tmp_path / "log").read_text() == "kept"


def test_a_terminal_gets_a_bar_with_trial_epoch_best_and_time_left(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    hpo.tune(lambda x: iter([x] * 3), {"x": [0.5]}, direction="maximize", epochs=3, min_epochs=3, trials=1)
    last = terminal.getvalue().split("\r")[-1]
    assert "100%|" in last and "trial 0, epoch 3/3, best 0.5, 00:00 left" in last
