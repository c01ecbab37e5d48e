"""`hpo dashboard`, as a process and as a server on a free port of this machine."""

import http.client
import json
import os
import shutil
import signal
import socket
import threading
from contextlib import closing, contextmanager

import psutil
import pytest
from typer.testing import CliRunner

import hpo
from benchmarks.cluster import server as postgresql
from hpo.cli.commands import app
from hpo.cli.dashboard import modelling, server

SPACE = {"x": hpo.Float(0, 1), "y": hpo.Float(0, 1)}


def begun(folder, trials, shift=0.0, **settings):
    study = hpo.Study(SPACE, direction="maximize", path=folder, strategy="sobol", seed=0, **settings)
    for _ in range(trials):
        study.tell(trial := study.ask(), trial.params["x"] + shift)
    return study


@pytest.fixture
def serve(monkeypatch):
    """Without the model's process, which takes seconds to load torch. One test runs the whole command."""
    monkeypatch.setattr(modelling.Modeller, "start", lambda self: None)

    @contextmanager
    def serving(*folders, port=0):
        with server.DashboardServer(folders, port) as running:
            threading.Thread(target=running.serve_forever, args=(0.02,), daemon=True).start()
            try:
                yield running.port
            finally:
                running.shutdown()

    return serving


def request(port, path, method="GET", host=None):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request(method, path, headers={"Host": host or f"127.0.0.1:{port}"})
        response = connection.getresponse()
        return response.status, response.read().decode()


def changes(port, since=0):
    return json.loads(request(port, f"/changes?since={since}")[1])


def test_the_command_fits_the_model_in_a_process_that_ends_with_it(script, chromium_tab, tmp_path, eventually):
    study = begun(tmp_path / "run", 12)
    source = "from hpo.cli.commands import app\nif __name__ == '__main__':\n    app()"
    process = script(source, "dashboard", "run", "--port", 0)
    tab = chromium_tab.visit(process.stdout.readline().split()[-1])
    tab.until("document.querySelector('#questions').textContent.includes('x (100%)')", patience=240)
    study.add({"x": 1.0, "y": 0.5}, 1.0)
    tab.until("document.querySelector('#questions dd').textContent.startsWith('Trial 12,')")
    tab.settle()
    assert "expected" in tab.series("slice-3")

    own = psutil.Process(process.pid)
    assert [each.laddr.ip for each in own.net_connections() if each.status == psutil.CONN_LISTEN] == ["127.0.0.1"]
    children = own.children()
    tab.goto("about:blank")
    process.send_signal(signal.SIGKILL)
    eventually(lambda: all(not child.is_running() or child.status() == psutil.STATUS_ZOMBIE for child in children))


def test_it_follows_a_search_and_keeps_the_readers_place(serve, tab, tmp_path, nasty):
    study = begun(tmp_path, 30)
    study.fail(study.ask(), "ValueError: no")
    with serve(tmp_path) as port:
        tab.visit(f"http://127.0.0.1:{port}/")
        tab.click(".failure summary")
        tab.click("[data-sort=y]")
        tab.click("#table tbody input")
        tab.click("#table tbody tr:nth-child(2) button")
        tab.filter("x > 0.1")
        tab.js("document.querySelector('#table').scrollTop = 150")
        place = """[document.activeElement.id, document.querySelector('#filter').value,
            document.querySelector('.failure details').open,
            document.querySelector('#panel h2').textContent, document.querySelector('[aria-sort]').textContent]"""
        tab.settle()
        top = f"document.querySelector('#table [data-key=\"{tab.numbers()[8]}\"]').getBoundingClientRect().top"
        before, height, selected = tab.js(place), tab.js(top), tab.selected()

        study.ask(), study.ask()  # which gives the timeline above the table more lanes
        study.add({"x": 0.999, "y": 0.9999}, 0.999)
        study.fail(study.ask(), nasty[2])
        tab.until("document.querySelector('#tally').textContent.startsWith('35 (31 finished, 2 failed')")
        tab.settle()
        assert tab.js(place) == before and tab.selected() == selected and tab.numbers()[-1] == 33
        assert tab.js(top) == pytest.approx(height, abs=2)
        assert tab.text("#best .link") == "Trial 33" and tab.series("progress")["best"][0][0] == 31
        assert nasty[2] in tab.texts(".failure h3") and not tab.texts("img")
        assert tab.texts("#panel li")[-1] == "Finished."
        tab.goto("about:blank")


def test_it_compares_studies(serve, chromium_tab, tmp_path):
    first, second = begun(tmp_path / "a/run", 4), begun(tmp_path / "b/run", 6, shift=1)
    with serve(first.path, second.path, first.path) as port:
        tab = chromium_tab.visit(f"http://127.0.0.1:{port}/")
        assert tab.texts("#study-table a") == ["a/run", "b/run"]
        assert tab.texts("#study-table .strong") == [f"{study.best.score:.5g}" for study in (first, second)]
        assert [tab.series("studies-0")[name][-1][0] for name in ("a/run", "b/run")] == [4, 6]
        second.add({"x": 0.5, "y": 0.5}, 7.0)
        tab.until("document.querySelector('#study-table tr:last-child .strong').textContent === '7'")
        with tab.page.expect_navigation():
            tab.click("#study-table tr:last-child a")
        tab.until("document.querySelectorAll('#table tbody tr').length === 7")
        tab.goto("about:blank")


def test_it_follows_a_study_on_postgresql_that_two_hosts_share(serve, chromium_tab, tmp_path, monkeypatch):
    if not postgresql.programs() and not os.environ.get("CI"):
        pytest.skip("PostgreSQL is not installed")
    with postgresql.running() as database:

        def search(host, trials):
            monkeypatch.setattr("platform.node", lambda: host)
            where = {"path": tmp_path, "storage": database.url, "shared": True}
            hpo.tune(lambda x, y: x, SPACE, direction="maximize", trials=trials, strategy="sobol", seed=0, **where)

        search("north", 3)
        with serve(tmp_path) as port:
            tab = chromium_tab.visit(f"http://127.0.0.1:{port}/")
            assert len(tab.numbers()) == 3
            search("south", 5)
            tab.until("document.querySelector('#tally').textContent === '5 (5 finished)'")
            tab.settle()
            label = f"{tab.chart('timeline')}.getOption().yAxis[0].axisLabel.formatter"
            assert tab.js(f"[0, 1].map(lane => {label}(lane))") == ["north · 1", "south · 1"]
            tab.goto("about:blank")


def test_it_shows_a_killed_search_as_cut_off(serve, script, tmp_path, eventually):
    source = """
        import time, hpo
        hpo.tune(lambda x: print(flush=True) or time.sleep(600), {"x": [1]}, direction="maximize", trials=1, path="run")
    """
    (search := script(source)).stdout.readline()
    with serve(tmp_path / "run") as port:
        assert changes(port)["study"]["tally"] == "1 (1 running)"
        search.kill(), search.wait()
        eventually(lambda: changes(port)["study"]["tally"] == "1 (1 interrupted)")


def test_it_sends_only_what_has_changed_and_writes_nothing(serve, tmp_path, eventually):
    study = begun(tmp_path, 0)
    with serve(tmp_path) as port:
        for i in range(201):
            study.add({"x": i / 201, "y": 0.5}, 1.0)
        revision = eventually(lambda: (now := changes(port))["study"]["count"] == 201 and now)["live"]["revision"]
        stored = {file: file.read_bytes() for file in tmp_path.iterdir()}
        assert list(changes(port, revision)) == ["live"] and request(port, "/")[0] == 200
        assert {file: file.read_bytes() for file in tmp_path.iterdir()} == stored
        study.ask()
        news = eventually(lambda: "study" in (now := changes(port, revision)) and now)
        assert "trials:1" in news and "trials:0" not in news and "html:setup" not in news


def test_it_says_when_a_study_is_gone_and_takes_up_its_successor(serve, tmp_path, eventually):
    begun(tmp_path / "run", 3)
    with serve(tmp_path / "run") as port:
        shutil.rmtree(tmp_path / "run")
        assert "There is no study" in eventually(lambda: changes(port)["live"]["trouble"])
        begun(tmp_path / "run", 1)
        now = eventually(lambda: (now := changes(port))["study"]["count"] == 1 and now)
        assert not now["live"]["trouble"] and now["best"]["number"] == 0


def test_it_answers_only_to_local_names_changes_nothing_and_serves_no_file(serve, tmp_path):
    study = begun(tmp_path / "run", 2)
    (tmp_path / "private.txt").write_text("private words")
    for trial in study.trials:
        trial.dir.mkdir(parents=True)
    (study.trials[0].dir / "output.log").write_text("its own words")
    (study.trials[1].dir / "output.log").symlink_to(tmp_path / "private.txt")
    with serve(study.path) as port:
        for host in ("localhost", "localhost:9000", "127.0.0.1:1", "[::1]:8765"):  # as through a tunnel
            assert request(port, "/", host=host)[0] == 200
        for host in ("example.test", f"localhost.example.test:{port}", "127.0.0.1.example.test", "localhost@x.test"):
            assert {request(port, path, host=host)[0] for path in ("/", "/changes", "/trial?number=0")} == {403}
        assert {request(port, "/", method)[0] for method in ("POST", "PUT", "PATCH", "DELETE")} == {405}
        files = ["/study.sqlite", "/../private.txt", "/%2e%2e/private.txt", "/trials/0/output.log"]
        numbers = ["/trial?number=-1", "/trial?number=2", "/trial?number=../0", "/?study=1", "/changes?since=x"]
        assert {request(port, path)[0] for path in files + numbers} == {404}
        logs = [json.loads(request(port, f"/trial?number={number}")[1])["log"] for number in (0, 1)]
        assert logs == ["its own words", None]


def test_a_port_in_use_is_refused_if_it_was_asked_for_and_else_avoided(serve, tmp_path, monkeypatch):
    begun(tmp_path, 1)
    with socket.create_server(("127.0.0.1", 0)) as other:
        monkeypatch.setattr(server, "USUAL_PORT", taken := other.getsockname()[1])
        with pytest.raises(hpo.UsageError, match="Give another --port"), serve(tmp_path, port=taken):
            pass
        with serve(tmp_path, port=None) as port:
            assert port != taken and request(port, "/")[0] == 200


def test_a_folder_without_a_study_is_refused(tmp_path):
    result = CliRunner().invoke(app, ["dashboard", str(tmp_path)])
    assert result.exit_code == 2 and "There is no study" in result.output
