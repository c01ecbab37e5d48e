import os
import random
import shutil
import signal
import sqlite3
import tempfile
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest

import hpo
from hpo.storage.events import encode

LINE = {"x": hpo.Float(0, 1)}
SEARCH = """
    import sys, time, hpo

    def objective(x, trial):
        for epoch in range(9):
            time.sleep(0.01)
            yield x + epoch
            with open("acknowledged", "a") as file:  # going on means that the score was taken
                print(trial.number, x + epoch, file=file)

    hpo.tune(objective, {"x": hpo.Float(0, 1)}, direction="maximize", strategy="random", epochs=9,
             total_epochs=150, path="run", workers=int(sys.argv[1]) or None, pause=True, seed=0)
"""


def distance(x, target=0.3):
    return abs(x - target)


def search(path, objective=distance, space=LINE, **settings):
    return hpo.tune(objective, space, path=path, **{"direction": "minimize", "trials": 6, "seed": 0} | settings)


def spent(path):
    with suppress(hpo.StoreError):
        return hpo.load(path).epochs_spent
    return 0


@pytest.mark.parametrize("workers", [0, 2])
def test_signals_at_any_moment_lose_no_score_and_leave_no_process(
    workers, script, tmp_path, eventually, processes_here
):
    rng, path = random.Random(workers), tmp_path / "run"
    for number in (signal.SIGKILL, signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
        process, target = script(SEARCH, workers), spent(path) + rng.randint(3, 20)
        eventually(lambda target=target: spent(path) >= target)
        process.send_signal(number)
        assert process.wait(60) == {signal.SIGKILL: -9, signal.SIGINT: 0, signal.SIGTERM: 143}[number]
        eventually(lambda: not processes_here())
        assert not {"running", "paused"} & {trial.state for trial in hpo.load(path).trials}
    assert script(SEARCH, workers).wait() == 0
    study = hpo.load(path)
    stored = {f"{trial.number} {score}" for trial in study.trials for run in trial.runs for score in run.curve}
    assert set((tmp_path / "acknowledged").read_text().splitlines()) <= stored
    assert 150 - 9 < study.epochs_spent <= 150 and len(study.trials[study.best.number].curve) == 9


def test_a_folder_in_use_is_refused_but_can_be_read(script, tmp_path, eventually):
    process = script("""
        import time, hpo
        hang = lambda x: open("started", "w") and time.sleep(600)
        hpo.tune(hang, {"x": [1]}, direction="minimize", trials=1, path="run")
    """)
    eventually((tmp_path / "started").exists)
    with pytest.raises(hpo.UsageError, match=f"in use by process {process.pid}"):
        search(tmp_path / "run")
    assert hpo.load(tmp_path / "run").trials[0].state == "running"
    process.kill()
    process.wait()
    assert hpo.load(tmp_path / "run").trials[0].state == "interrupted"


def test_eight_processes_ask_and_tell_on_one_path(script, tmp_path):
    source = """
        import hpo
        study = hpo.Study({"n": hpo.Int(1, 200)}, direction="minimize", strategy="random", path="run")
        for _ in range(20):
            trial = study.ask()
            study.tell(trial, trial.params["n"])
    """
    processes = [script(source, name=f"{i}.py") for i in range(8)]
    assert [process.communicate()[1] for process in processes] == [""] * 8
    trials = hpo.load(tmp_path / "run").trials
    assert [t.number for t in trials] == list(range(160))
    assert len({t.score for t in trials}) == 160 and all(t.score == t.params["n"] for t in trials)


def test_budgets_are_totals(tmp_path):
    assert [len(search(tmp_path, trials=trials).trials) for trials in (4, 4, 7, 2)] == [4, 4, 7, 7]


def test_after_a_change_of_bounds_old_trials_guide_but_are_not_recommended(tmp_path):
    def objective(x, kind):
        return distance(x) + (kind == "a")

    search(tmp_path, objective, LINE | {"kind": ["a", "b"]}, trials=12)
    study = search(tmp_path, objective, {"x": hpo.Float(0.6, 2), "kind": ["b", "c"]}, trials=17, epsilon=0)
    assert all(t.params["x"] >= 0.6 and t.params["kind"] != "a" and t.origin == "model" for t in study.trials[12:])
    assert study.best.params["x"] == pytest.approx(0.6, abs=0.05)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"direction": "maximize"}, "direction was minimize"),
        ({"objective": lambda x: x}, "objective was .*distance"),
        ({"options": {"target": 0.5}}, "options.target was not set and is now 0.5"),
        ({"space": LINE | {"target": [0.1, 0.2]}}, "parameters were"),
    ],
)
def test_another_problem_is_refused_unless_it_is_declared_the_same(change, words, tmp_path):
    search(tmp_path)
    before = (tmp_path / "study.sqlite").read_bytes()
    with pytest.raises(hpo.UsageError, match=f"{words}.*another path.*same_problem"):
        search(tmp_path, **change)
    assert (tmp_path / "study.sqlite").read_bytes() == before
    assert len(search(tmp_path, trials=8, same_problem=True, **change).trials) == 8


def test_a_study_without_scores_is_never_refused_and_its_failures_are_retried(tmp_path):
    with pytest.raises(hpo.NoResult):
        search(tmp_path, lambda x: x.typo, direction="maximize")
    assert [trial.state for trial in search(tmp_path).trials] == ["finished"] * 6


def test_an_edit_is_announced_and_a_spent_budget_counts_anew(tmp_path, capsys):
    def version(helper, comment=""):
        scope = {"__name__": "train"}
        exec(f"def helper(x): return {helper}\n{comment}\ndef objective(x): return helper(x)", scope)
        return scope["objective"]

    search(tmp_path, version("x"))
    assert search(tmp_path, version("x", "# a comment\n")).epochs_spent == 6
    assert "edited" not in capsys.readouterr().err
    study = search(tmp_path, version("x + 10"))
    assert "edited" in capsys.readouterr().err and study.epochs_spent == 12
    assert study.best.score == study.best.params["x"] + 10
    assert search(tmp_path, version("x + 10")).epochs_spent == 12


def test_a_study_records_how_it_was_made(tmp_path):
    search(tmp_path, seed=None, options={"target": 0.5})
    first, again = map(encode, search(tmp_path, seed=None, options={"target": 0.5})._engine.history.calls)
    assert first["settings"]["seed"] == again["settings"]["seed"] and first["objective"]["options"] == {"target": 0.5}
    assert first["environment"]["pid"] == os.getpid() and {"torch", "python"} <= first["environment"]["versions"].keys()


def test_a_full_disk_is_a_clear_error_and_the_study_is_whole(script, tmp_path):
    errors = script("""
        import resource, hpo
        resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))
        hpo.tune(lambda x: x, {"x": hpo.Float(0, 1)}, direction="minimize", trials=9999, strategy="random", path="run")
    """).communicate()[1]
    assert "StoreError" in errors and "disk has room" in errors
    trials = hpo.load(tmp_path / "run").trials
    assert len(trials) > 20 and all(trial.score == trial.params["x"] for trial in trials[:-1])


def test_a_folder_that_cannot_be_made_is_a_clear_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(hpo.StoreError, match="writable"):
        search(tmp_path / "file" / "run")


@pytest.mark.parametrize("kind", ["newer", "foreign", "text"])
def test_a_file_that_is_not_ours_to_read_is_left_untouched(kind, tmp_path):
    file = tmp_path / "study.sqlite"
    if kind == "text":
        file.write_text("not a database, but long enough to look like one" * 9)
    else:
        if kind == "newer":
            search(tmp_path, trials=1)
        with closing(sqlite3.connect(file)) as db:
            db.execute("PRAGMA user_version = 99" if kind == "newer" else "CREATE TABLE accounts (id)")
    before = file.read_bytes()
    for attempt in (hpo.load, search):
        with pytest.raises(hpo.StoreError, match="newer version" if kind == "newer" else "not an hpo study"):
            attempt(tmp_path)
    assert file.read_bytes() == before


def test_loading_nothing_creates_nothing(tmp_path):
    with pytest.raises(hpo.StoreError, match="no study"):
        hpo.load(tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_stored_choice_is_never_run(tmp_path):
    hpo.Study({"shape": [(1,), (2,)]}, direction="minimize", path=tmp_path)
    with closing(sqlite3.connect(tmp_path / "study.sqlite")) as db, db:
        db.execute("UPDATE events SET body = replace(body, '(1,)', ?)", [f"open('{tmp_path}/ran', 'w')"])
    with pytest.raises(hpo.StoreError, match="damaged"):
        hpo.load(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_study_in_format_1_opens_whole_and_goes_on(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "fixtures" / "format-1", tmp_path / "run")
    study = hpo.load(tmp_path / "run")
    assert len(study.trials) == 12 and {t.state for t in study.trials} == {"finished", "stopped", "failed"}
    for trial in study.trials:  # the objective that made it yielded these
        assert trial.curve == [trial.params["lr"] * (epoch + 1) for epoch in range(len(trial.curve))]
        assert ("momentum" in trial.params) == (trial.params["optimizer"] == "sgd")
        assert trial.params["shape"] in [(8,), (8, 8)]
    assert study.best.score == max(t.score for t in study.trials if t.state == "finished") and study.best.repeats
    assert hpo.Study(study.space, direction="maximize", epochs=9, path=study.path).ask().state == "running"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("ALTER TABLE events RENAME TO old; CREATE VIEW events AS SELECT * FROM old", "nothing else"),
        ("CREATE TRIGGER forget AFTER INSERT ON events BEGIN DELETE FROM events; END", "nothing else"),
        ('DELETE FROM events WHERE body LIKE \'%"score", "run": 0%\'', "an event is missing"),
    ],
)
def test_a_study_that_was_altered_is_refused(change, words, tmp_path):
    search(tmp_path, trials=2)
    with closing(sqlite3.connect(tmp_path / "study.sqlite")) as db:
        db.executescript(change)
    for attempt in (hpo.load, search):
        with pytest.raises(hpo.StoreError, match=words):
            attempt(tmp_path)


def test_a_wait_for_another_writer_ends_with_it_or_with_ctrl_c_or_with_patience(tmp_path, script, monkeypatch):
    search(tmp_path, trials=1)
    with closing(sqlite3.connect(tmp_path / "study.sqlite", check_same_thread=False)) as db:
        db.execute("BEGIN EXCLUSIVE")
        process = script("from hpo import load; print(flush=True); load('.')")
        process.stdout.readline()
        time.sleep(0.5)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == -signal.SIGINT
        with monkeypatch.context() as patch, pytest.raises(hpo.StoreError, match="Another process is holding it"):
            patch.setattr("hpo.storage.sqlite.PATIENCE", 0.2)
            hpo.load(tmp_path)
        threading.Timer(0.5, db.rollback).start()
        assert len(hpo.load(tmp_path).trials) == 1


def test_a_study_that_is_moved_while_it_runs_says_so(tmp_path):
    with pytest.raises(hpo.StoreError, match="moved or deleted"):
        search(tmp_path / "run", callbacks=[lambda study, trial: study.path.rename(tmp_path / "moved")])
    assert hpo.load(tmp_path / "moved").trials[0].state == "finished"


def test_a_study_in_a_read_only_folder_can_be_read_and_says_why_it_cannot_go_on(script):
    with tempfile.TemporaryDirectory() as name:  # unlike tmp_path, other users can get to it
        root = Path(name)
        best = search(root / "whole", strategy="random").best
        for copy in ("cut", "shut", "shut lock"):
            shutil.copytree(root / "whole", root / copy)
        study = hpo.Study(LINE, direction="minimize", path=root / "shut lock", strategy="random")
        study.adopt({"x": 0.5})
        with closing(sqlite3.connect(study.path / "study.sqlite")) as db, db:  # as a killed search of 0.1.0 leaves it
            db.execute("""UPDATE events SET body = replace(body, '"managed": false', '"managed": true')""")
        shutil.copytree(root / "shut lock", root / "killed")
        source = """
            import os, sqlite3, sys
            db = sqlite3.connect(sys.argv[1])
            db.execute("PRAGMA cache_size = 1")
            db.execute("INSERT INTO events (body) VALUES (zeroblob(999999))")
            os._exit(0)
        """
        assert script(source, root / "cut" / "study.sqlite").wait() == 0
        for path in [root, *root.rglob("*")]:
            path.chmod(0 if path in (root / "shut", root / "shut lock" / "search.lock") else 0o555)
        source = """
            import os, sys, hpo
            os.chdir(sys.argv[1])
            hpo.load("whole").best  # loads modules that the next user may not be able to read
            if os.geteuid() == 0:
                os.setuid(65534)
            print(hpo.load("whole").best.number, hpo.load("killed").trials[-1].state)
            for name in ("whole", "cut", "shut", "shut lock"):
                try:
                    hpo.load(name).add({"x": 0}, 1)
                except hpo.StoreError as error:
                    print(error)
        """
        output, errors = script(source, root).communicate()
    expected = [f"{best.number} interrupted", "writable", "Copy the whole folder", "readable", "readable"]
    assert not errors and all(words in line for words, line in zip(expected, output.splitlines(), strict=True))
