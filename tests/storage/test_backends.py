"""The contract that both backends keep, and what only one of them has to do."""

import json
import math
import multiprocessing
import pickle
import shutil
import socket
import sqlite3
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import psycopg
import pytest
from typer.testing import CliRunner

import hpo
from hpo.cli.commands import app
from hpo.storage import postgresql
from hpo.storage.location import open_store, without_passwords
from hpo.study import follow

LINE = {"x": hpo.Float(0, 1)}
QUICK = {"direction": "minimize", "strategy": "random", "seed": 0, "progress": False}


@pytest.fixture
def connect(storage, tmp_path):
    return partial(open_store, tmp_path / "run", storage)


@pytest.mark.parametrize("durable", [True, False])
def test_events_come_back_in_order_and_as_they_were(connect, durable):
    events = [{"n": n, "text": "é\0\n\t'\"\\{,}%s\ud800", "score": [math.inf, 1e-320]} for n in range(7)]
    writer, reader = connect(), connect()
    for first, last in ((0, 1), (1, 4), (4, 5), (5, 7)):
        assert writer.append(events[first:last], after=first, durable=durable)
        assert [reader.read(skip) for skip in range(last + 1)] == [events[skip:last] for skip in range(last + 1)]


@pytest.mark.parametrize("durable", [True, False])
def test_a_writer_that_is_behind_stores_nothing(connect, durable):
    first, second = connect(), connect()
    assert first.append([{"n": 0}], 0, durable) and first.append([{"n": 1}], 1, durable)
    assert not second.append([{"late": n} for n in range(3)], 1, durable)
    assert second.read(0) == [{"n": 0}, {"n": 1}]


def test_racing_writers_lose_nothing_and_double_nothing(connect):
    def write(name):
        store, length = connect(), 0
        for n in range(25):
            while not store.append([{"by": name, "n": n}] * 2, length, durable=n % 5 == 0):
                length += len(store.read(length))
            length += 2

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(write, range(4)))
    events = connect().read(0)
    assert events[::2] == events[1::2]
    assert all([e["n"] for e in events[::2] if e["by"] == name] == list(range(25)) for name in range(4))


def test_pulses_are_set_read_and_removed(connect):
    store = connect()
    for owner, pulse in (("a", 0), ("b", 0), ("c", 0), ("a", 12), ("b", -1), ("c", None)):
        store.set_pulse(owner, pulse)
    assert connect().pulses(["a", "b", "c", "d"]) == {"a": 12, "b": -1}


def test_studies_are_apart_and_a_missing_one_is_not_made(connect, storage, tmp_path):
    connect().append([{"n": 0}], 0)
    assert open_store(tmp_path / "other", storage).read(0) == []
    with pytest.raises(hpo.StoreError, match="no study"):
        hpo.load(tmp_path / "missing", storage)
    assert not (tmp_path / "missing").exists()


def test_a_follower_reads_only_what_is_new_and_takes_up_new_bounds(storage, tmp_path, monkeypatch):
    writer = hpo.Study(LINE, direction="minimize", path=tmp_path, storage=storage)
    reader = hpo.load(tmp_path)
    store, counts = reader._engine.store, []
    monkeypatch.setattr(store, "read", lambda skip, read=store.read: counts.append(len(new := read(skip))) or new)
    before = follow(reader)
    assert follow(reader) == before
    writer.add({"x": 0.5}, 1)
    assert follow(reader) > before and sum(counts) == 3 and reader.trials[0].score == 1
    hpo.Study({"x": hpo.Float(0, 2)}, direction="minimize", path=tmp_path)
    follow(reader)
    assert reader.space["x"].high == hpo.load(tmp_path).space["x"].high == 2


def test_a_pickled_study_is_the_same_study_with_its_own_choices(storage, tmp_path):
    study = hpo.Study({"kind": [int, str]}, direction="minimize", path=tmp_path, storage=storage)
    twin = pickle.loads(pickle.dumps(study))
    twin.tell(trial := twin.ask(), 3)
    assert trial.params["kind"] in (int, str) and [each.score for each in study.trials] == [3]
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(hpo.Study.tell, (study, study.ask().number, 4))
    assert [each.score for each in study.trials] == [3, 4]


# SQLite


@pytest.fixture
def slow_disk(monkeypatch):
    """Every commit that has changed the table takes 20 ms. Returns the list of them."""
    syncs = []

    class Connection(sqlite3.Connection):
        changes = 0

        def execute(self, statement, *values):
            if statement == "COMMIT" and self.total_changes > self.changes:
                self.changes = self.total_changes
                syncs.append(time.sleep(0.02))
            return super().execute(statement, *values)

    connect = sqlite3.connect  # as from Python 3.15, it takes only the file by position
    monkeypatch.setattr(sqlite3, "connect", lambda file, **options: connect(file, factory=Connection, **options))
    return syncs


def test_on_a_slow_disk_few_scores_wait_for_it_and_all_can_be_read_at_once(slow_disk, tmp_path):
    def objective(x):
        for step in range(300):
            yield x + step
            assert step % 50 or hpo.load(tmp_path).trials[-1].score == x + step

    study = hpo.tune(objective, LINE, trials=2, path=tmp_path, **QUICK)
    assert study.epochs_spent == 600 and len(slow_disk) < 60
    (tmp_path / "alone").mkdir()
    shutil.copy(tmp_path / "study.sqlite", tmp_path / "alone")
    assert hpo.load(tmp_path / "alone").epochs_spent == 600 and not (tmp_path / "study.tail").read_bytes()


@pytest.mark.parametrize("scrap", [b'{"after": 2, "events": [{"n": 9}]}', b'{"aft', b"\0" * 99 + b"\n", b"[]\n"])
def test_what_a_crash_leaves_of_the_tails_last_line_is_passed_over(scrap, slow_disk, tmp_path):
    store = open_store(tmp_path)
    assert store.append([{"n": 0}], 0) and store.append([{"n": 1}], 1, durable=False)
    with open(tmp_path / "study.tail", "ab") as tail:
        assert tail.tell()
        tail.write(scrap)
    assert open_store(tmp_path).read(0) == [{"n": 0}, {"n": 1}]
    assert store.append([{"n": 2}], 2, durable=False)
    assert open_store(tmp_path).read(0) == [{"n": 0}, {"n": 1}, {"n": 2}]


def test_a_rerun_gets_an_empty_folder_where_an_open_log_cannot_be_moved(tmp_path, monkeypatch):
    def rename(path, target, rename=Path.rename):
        if path.name == "output.log" or (path / "output.log").exists():
            raise PermissionError("The file is being used by another process")  # as on Windows
        return rename(path, target)

    def objective(x, trial):
        assert [file.name for file in trial.dir.iterdir()] in ([], ["output.log"])
        for name in ("output.log", "model.pt"):
            (trial.dir / name).touch()
        yield from [x] * 9

    monkeypatch.setattr(Path, "rename", rename)
    study = hpo.tune(objective, LINE, epochs=9, trials=9, path=tmp_path, **QUICK)
    assert list(tmp_path.glob("trials/*.run*/model.pt")) and not any(trial.error for trial in study.trials)


# PostgreSQL


def test_every_command_works_on_a_server_and_none_shows_the_password(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = "command: [echo, '{x}']\nmetric: '(.+)'\nspace: {x: [1, 2]}\ndirection: minimize\ntrials: 2\n"
    Path("c.yaml").write_text(f"{config}strategy: random\npath: {tmp_path}/run\nstorage: {server.url}\n")
    lines = ["run c.yaml", "show run", "report run", "export run", "export run --format json"]
    results = [CliRunner().invoke(app, line) for line in lines]
    assert [result.exit_code for result in results] == [0] * 5
    assert json.loads(results[-1].output)["best"]["params"] == {"x": 1} and not Path("run/study.sqlite").exists()
    with psycopg.connect(server.url) as connection:
        stored = str(connection.execute("SELECT * FROM hpo_events, hpo_studies").fetchall())
    files = [file.read_text("latin-1") for file in Path("run").rglob("*") if file.is_file()]
    texts = [stored, *files, *(result.output for result in results), str(pickle.dumps(hpo.load("run")))]
    assert "storage: postgresql://hpo:***@" in stored and not any("s3cret" in text for text in texts)

    refused = CliRunner().invoke(app, ["run", "c.yaml", f"storage={server.url}?nonsense"])
    assert refused.exit_code == 2 and "s3cret" not in refused.output

    monkeypatch.setattr(postgresql, "_secrets", {})  # as in another process
    with pytest.raises(hpo.StoreError, match="PGPASSWORD"):
        hpo.load("run")
    monkeypatch.setenv("PGPASSWORD", psycopg.conninfo.conninfo_to_dict(server.url)["password"])
    assert hpo.load("run").best.score == 1
    shutil.rmtree("run")
    assert hpo.load(tmp_path / "run", server.url).best.score == 1


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://hpo:s3cret@{address}/postgres",
        "postgresql://hpo@{address}/postgres?password=s3cret",
        "postgresql://hpo:a@s3cret@{address}/postgres",
        "postgresql://hpo:a/s3cret@{address}/postgres",
        "postgresql://hpo:s3cret%zz@{address}/postgres",
        "postgresql://hpo:s3cret@{address}/postgres?nonsense=1",
        "postgresql+psycopg://hpo:s3cret@{address}/postgres",
    ],
)
def test_no_error_holds_the_password(url, server, tmp_path):
    url = url.format(address=f"127.0.0.1:{server.port}")
    with pytest.raises((hpo.UsageError, hpo.StoreError)) as raised:
        hpo.tune(lambda x: x, LINE, trials=1, path=tmp_path / "run", storage=url, **QUICK)
    assert "s3cret" not in "".join(traceback.format_exception(raised.value)) + without_passwords(f"storage: {url}")
    assert not raised.value.__context__ and not (tmp_path / "run").exists()


def test_a_server_that_crashes_and_comes_back_costs_nothing(server, tmp_path):
    def objective(x, trial):
        for epoch in range(3):
            if (trial.number, epoch) == (2, 1):
                server.crash()
                threading.Timer(0.3, server.start).start()
            yield x + epoch

    hpo.tune(objective, LINE, trials=4, path=tmp_path, storage=server.url, shared=True, lease=0.2, **QUICK)
    trials = hpo.load(tmp_path).trials
    assert [[run.curve for run in t.runs] for t in trials] == [[[t.params["x"] + e for e in range(3)]] for t in trials]


def test_a_search_that_joins_during_a_restart_waits_but_a_reader_or_a_wrong_password_does_not(server, tmp_path):
    hpo.tune(lambda x: x, LINE, trials=1, path=tmp_path, storage=server.url, **QUICK)
    with pytest.raises(hpo.StoreError, match="authentication failed"):
        hpo.tune(lambda x: x, LINE, trials=2, path=tmp_path, storage=server.url.replace("s3cret", "wrong"), **QUICK)
    server.crash()
    try:
        with pytest.raises(hpo.StoreError, match="Can't connect"):
            hpo.load(tmp_path)
    finally:
        threading.Timer(0.3, server.start).start()
    assert len(hpo.tune(lambda x: x, LINE, trials=2, path=tmp_path, **QUICK).trials) == 2


def test_an_append_whose_answer_is_lost_is_stored_once(server, tmp_path, monkeypatch):
    def execute(connection, *arguments):
        monkeypatch.undo()
        connection.execute(*arguments)
        connection.close()
        raise psycopg.OperationalError("the connection is lost")

    store = open_store(tmp_path, server.url)
    monkeypatch.setattr(psycopg.Connection, "execute", execute)
    assert store.append([{"n": 0}, {"n": 1}], 0) and store.read(0) == [{"n": 0}, {"n": 1}]


def test_a_connection_that_was_cut_off_in_the_middle_of_a_statement_is_replaced(server, tmp_path):
    store = open_store(tmp_path, server.url)
    store._server._connected().pgconn.send_query(b"SELECT 1")
    assert store.append([{"n": 0}], 0) and store.read(0) == [{"n": 0}]


def test_a_study_in_sqlite_is_not_hidden_by_one_on_a_server(server, tmp_path):
    hpo.Study(LINE, direction="minimize", path=tmp_path)
    with pytest.raises(hpo.UsageError, match="another path"):
        hpo.Study(LINE, direction="minimize", path=tmp_path, storage=server.url)
    with closing(sqlite3.connect(tmp_path / "study.sqlite")) as db:
        assert db.execute("SELECT count(*) FROM events").fetchone() == (1,)


def test_the_server_that_a_folder_names_is_never_sent_the_password(tmp_path, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "s3cret")
    monkeypatch.setenv("PGSSLMODE", "disable")
    monkeypatch.setenv("PGGSSENCMODE", "disable")
    heard = []

    def ask_in_clear(listener):
        with listener.accept()[0] as client:
            client.recv(1000)
            client.sendall(b"R" + (8).to_bytes(4) + (3).to_bytes(4))  # AuthenticationCleartextPassword
            heard.append(client.recv(1000))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"postgresql://me@127.0.0.1:{listener.getsockname()[1]}/lab"
        (tmp_path / "storage.json").write_text(json.dumps({"server": url, "study": "theirs"}))
        for storage in (None, url):
            (thread := threading.Thread(target=ask_in_clear, args=[listener])).start()
            with pytest.raises(hpo.StoreError):
                hpo.load(tmp_path, storage)
            thread.join()
    assert [b"s3cret" in each for each in heard] == [False, True]
