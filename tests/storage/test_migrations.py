import math
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import hpo
from hpo.storage.records import Remedy, Topic
from hpo.study import snapshot
from hpo.training import mnist

FIXTURES = Path(__file__).parents[1] / "fixtures"
ECHO = hpo.Command(["python", "-c", "import sys; print('score', sys.argv[1])", "{lr}"], metric=r"score (\S+)")
SPACE = {"lr": hpo.Float(0.001, 0.01)}


@pytest.mark.parametrize(
    ("name", "objective", "more"), [("command", ECHO, {}), ("mnist", mnist.objective, {"epochs": 1})]
)
def test_upgrading_hpo_is_no_edit_of_its_own_objectives(name, objective, more, tmp_path):
    path = shutil.copytree(FIXTURES / f"format-1-{name}", tmp_path / "run")
    before = hpo.load(path)
    count, spent = len(before.trials), before.epochs_spent
    study = hpo.tune(objective, SPACE, direction="maximize", trials=count + 1, path=path, **more)
    assert study.epochs_spent == spent + 1 and not any(call.edits for call in snapshot(study).view.calls)


def test_stored_advice_gets_its_topic():
    advice = snapshot(hpo.load(FIXTURES / "format-1-command")).advice(Topic.BOUNDS)
    assert advice == ["The best lr is at its upper bound, 0.01. If it can go higher, widen that bound."]


def test_a_format_1_study_is_read_as_it_is_and_becomes_format_2_with_its_first_new_event(tmp_path):
    def stored():
        with closing(sqlite3.connect(path / "study.sqlite")) as db:
            return db.execute("PRAGMA user_version").fetchone()[0], db.execute("SELECT * FROM events").fetchall()

    path = shutil.copytree(FIXTURES / "format-1", tmp_path / "run")
    before, (version, events) = (path / "study.sqlite").read_bytes(), stored()
    (path / "study.sqlite").chmod(0o444)
    path.chmod(0o555)
    study = hpo.load(path)
    assert study.best.score and version == 1
    assert [file.read_bytes() for file in path.iterdir()] == [before]
    path.chmod(0o755)
    (path / "study.sqlite").chmod(0o644)
    hpo.Study(study.space, direction="maximize", epochs=9, path=path)
    assert stored()[0] == 2 and stored()[1][: len(events)] == events


def test_a_study_in_format_2_opens_whole():
    """Its objective scored x + 1 / epoch and counted from 0. It saved after each score, and lost one to Ctrl-C."""
    study = hpo.load(FIXTURES / "format-2")
    scores = [(score, t.params["x"] + 1 / epoch) for t in study.trials for epoch, score in enumerate(t.curve, 1)]
    assert [math.isnan(score) for score, true in scores if score != true] == [True]
    retrained = sum(trial.retrained[Remedy.SAVE_FIRST] for trial in study.trials)
    assert retrained > 0 and study.epochs_spent == len(scores) + retrained
    assert {run.first for trial in study.trials for run in trial.runs} == {0}


def test_a_steered_study_of_format_2_opens_whole():
    study = hpo.load(Path(__file__).parents[1] / "fixtures/format-2-steered")
    assert [trial.origin for trial in study.trials[6:9]] == ["baseline", "enqueued", "warm"]
    assert sum(trial.old for trial in study.trials) == 6 and study.trials[7].discarded
    assert study.best.baseline.outcome == "better" and study.predict({"x": 0.5}).score > 1
