"""report.html: that any study gives one, and that what it says agrees with what it draws and with result.json."""

import ast
import gc
import json
import math
import os
import re
import sys

import pytest
from typer.testing import CliRunner

import hpo
from hpo.cli.commands import app


def check_whole(tab, study):
    assert len([answer for answer in tab.texts("#questions dd") if answer.endswith(".")]) == 5
    assert sorted(tab.numbers()) == list(range(len(study.trials)))
    assert tab.js("[...document.querySelectorAll('figure')].every(figure => figure.querySelector('canvas'))")
    if any(trial.state == "finished" for trial in study.trials):
        assert "best" in tab.series("progress")
    assert not re.search(r"undefined|NaN|\[object", tab.js("document.body.innerText"))
    for width in (1280, 360):
        tab.resize(width)
        assert tab.js("document.documentElement.scrollWidth") <= width


@pytest.mark.filterwarnings("error")
def test_any_study_gives_a_whole_page_that_fits_a_phone(chromium_tab, address, any_study):
    check_whole(chromium_tab.visit(address(any_study)), any_study)


@pytest.mark.parametrize("name", ["no trials", "only failures", "running", "edited", "three metrics", "long names"])
def test_it_does_in_firefox_too(firefox_tab, address, studies, name):
    check_whole(firefox_tab.visit(address(studies(name))), studies(name))


def test_users_text_stays_text(tab, address, studies, nasty):
    study = studies("nasty text")
    tab.visit(address(study))
    assert set(nasty[:3]) <= set(tab.column(nasty[1])) and nasty[2] in tab.texts("#table th")
    assert nasty[0] in tab.text("#failures pre") and nasty[0] in tab.text(".failure h3")
    assert nasty[2] in tab.tooltip("progress", tab.series("progress")["best"][0])
    tab.click(".failure .chip")
    assert nasty[0] in tab.text("#panel li") and nasty[2] in tab.texts("#panel dt")
    assert len(tab.texts("script")) == 3 and not tab.texts("img")


@pytest.mark.parametrize("epochs", [None, 9])
def test_the_sentences_agree_with_the_plots_and_with_the_result(chromium_tab, address, tmp_path, epochs):
    def objective(x, y, trial):
        for epoch in range(1, (epochs or 1) + 1):
            yield math.sin(3 * x) + 0.3 * y - 0.3 / epoch + 0.1 * math.sin(trial.seed)

    space = {"x": hpo.Float(0, 1), "y": hpo.Float(0, 1)}
    study = hpo.tune(objective, space, direction="maximize", trials=16, epochs=epochs, seed=1, path=tmp_path)
    result = json.loads((tmp_path / "result.json").read_text())
    best, tab = result["best"], chromium_tab.visit(address(hpo.load(tmp_path)))
    what, sure, mattered, _, go_on = tab.texts("#questions dd")

    assert what.startswith(f"Trial {best['number']}, with x = {best['params']['x']!r}, y = {best['params']['y']!r}.")
    assert list(map(float, tab.texts("#best dd"))) == list(best["params"].values())
    assert f"{best['score']:.5g}" in what and tab.column("score")[0] == f"{best['score']:.5g}"
    assert (
        "expect {:.5g}, with a 90% interval from {:.5g} to {:.5g}".format(best["prediction"], *best["interval"]) in sure
    )

    # On this page's score axis, a value lies at a place that only the page can work out.
    def height(score):
        return tab.js(f"place(columns[SCORE].axis, {score})")

    assert tab.series("progress")["best"][0][1] == height(best["score"])
    for plot, name in [("slice-3", "x"), ("slice-4", "y")]:
        drawn = tab.series(plot)
        point = pytest.approx([best["params"][name], height(best["prediction"])])
        assert drawn["expected of the best"] == [point] and point in drawn["expected"]
    x, level = next(point for point in drawn["expected"] if point[1] is not None and point[1] == point[1])
    assert level == pytest.approx(height(study.predict(best["params"] | {"y": x}).score))

    assert f"x ({tab.series('importance')['importance'][0]:.0%})" in mattered
    assert f"{best['gain']:.2g}" in go_on
    number, spent, total = map(int, re.search(r"with trial (\d+), after (\d+) of the (\d+)", go_on).groups())
    *_, last_step, end = tab.series("progress")["best so far"]
    assert last_step == [spent, height(study.trials[number].score)] and end[0] == total == result["epochs"]


def test_the_best_settings_are_copied_exactly(tab, address, studies):
    study = studies("conditional")
    tab.visit(address(study))
    tab.js(
        "void document.querySelector('#best').append(Object.assign(document.createElement('textarea'), {id: 'pad'}))"
    )
    tab.click("#best .copy button")
    assert tab.until("document.querySelector('#best .copy button').dataset.said") == "Copied"
    tab.click("#pad")
    tab.paste()
    assert ast.literal_eval(tab.until("document.querySelector('#pad').value")) == study.best.params


def test_the_front_and_the_trials_over_a_limit_are_marked_and_listed(chromium_tab, address, studies):
    study = studies("three metrics")
    tab = chromium_tab.visit(address(study))
    front, over = [t.number for t in study.pareto_front], [t.number for t in study.trials if t.params["n"] > 20]
    assert list(map(int, tab.texts("#front td:first-child"))) == front
    assert over and list(map(int, tab.texts(".limit .chip"))) == over
    assert len(tab.texts("[id^=plot-tradeoff]")) == 3
    drawn = tab.series("tradeoff-2-3")
    assert len(drawn["over a limit"]) == len(over) and len(drawn["on the front"] + drawn["best"]) == len(front)
    for word, numbers in [("on the front", front), ("over a limit", over)]:
        assert sorted(
            n for n, state in zip(tab.numbers(), tab.column("state"), strict=True) if word in state
        ) == sorted(numbers)


def test_old_trials_are_marked_and_set_no_record(chromium_tab, address, studies):
    study = studies("edited")
    tab, old = chromium_tab.visit(address(study)), [trial.number for trial in study.trials if trial.score > 2]
    tab.click("[data-facet=old]")
    assert old and sorted(tab.numbers()) == old and f"{len(old)} trials are marked old" in tab.text("#edits")
    tab.settle()
    drawn = tab.series("progress")
    assert len(drawn["old"]) == len(old) and drawn["best so far"][-1][1] < min(y for _, y in drawn["old"])
    assert f"{len(old)} trials scored better before the problem was edited" in tab.text("#questions")


def test_a_failure_is_never_shown_as_a_score(chromium_tab, address):
    def objective(x):
        yield 10 * x
        yield x / (x < 0.5)

    study = hpo.tune(objective, {"x": hpo.Float(0, 1)}, direction="maximize", trials=12, strategy="sobol", seed=0)
    tab = chromium_tab.visit(address(study))
    assert [
        score for score, state in zip(tab.column("score"), tab.column("state"), strict=True) if state == "failed"
    ] == [""] * 6
    lane = {y for _, y in tab.series("progress")["failed"]}
    labels = f"{tab.chart('progress')}.getOption().yAxis[0].axisLabel"
    assert [tab.js(f"{labels}.formatter({y})") for y in lane] == ["failed"]
    assert re.fullmatch(
        r"They all have x ≥ 0\.5\d+, which is true of none of the 6 other trials\.", tab.text(".shared")
    )


def test_it_follows_the_readers_theme_and_keeps_its_text_legible_on_a_phone(chromium_tab, address, studies):
    tab = chromium_tab.visit(address(studies("staged")))

    def brightness():
        tab.settle()
        page = tab.js("getComputedStyle(document.body).backgroundColor")
        grid = tab.js(f"{tab.chart('progress')}.getOption().series[0].lineStyle.color")
        return {int(re.search(r"\d+", colour)[0]) > 128 for colour in (page, grid)}

    assert brightness() == {True}
    tab.page.emulate_media(color_scheme="dark")
    assert brightness() == {False}
    tab.click("#theme")
    tab.resize(360)
    assert brightness() == {True}
    assert tab.js(f"{tab.chart('progress')}.getWidth()") < 360  # it is drawn anew, and not scaled down
    assert tab.js(f"{tab.chart('progress')}.getOption().xAxis[0].axisLabel.fontSize") >= 12


def test_a_notebook_shows_the_same_page_in_a_sandbox(chromium_tab, studies, tmp_path):
    study, page = studies("nasty text"), chromium_tab.page
    (file := tmp_path / "notebook.html").write_text(
        f"<meta charset=utf-8>{study.show()._repr_html_()}", encoding="utf-8"
    )
    chromium_tab.home = file.as_uri()
    page.goto(file.as_uri())
    frame = page.frame_locator("iframe")
    frame.get_by_role("navigation").get_by_text("Trials").click()
    frame.locator("#table tbody button").first.click()
    assert frame.locator("#panel h2").text_content() == f"Trial {study.best.number}"
    frame.locator("#panel .copy button").first.click()
    frame.locator("[data-said=Copied]").wait_for()
    assert page.url == file.as_uri() and page.evaluate("document.querySelector('iframe').contentDocument") is None


def test_a_report_made_during_the_search_shows_it_and_disturbs_nothing(chromium_tab, address, tmp_path):
    texts = []

    def objective(x):
        if len(hpo.load(tmp_path / "run").trials) == 4:
            texts.append(chromium_tab.visit(address(hpo.load(tmp_path / "run"))).text("#top"))
        return x

    arguments = {"space": {"x": hpo.Float(0, 1)}, "direction": "maximize", "trials": 7, "seed": 0}
    watched, alone = hpo.tune(objective, path=tmp_path / "run", **arguments), hpo.tune(lambda x: x, **arguments)
    assert "3 finished, 1 running" in texts[0] and "while trials were running" in texts[0]
    assert [t.params for t in watched.trials] == [t.params for t in alone.trials]


def test_a_report_holds_together_while_trials_keep_arriving(chromium_tab, address, tmp_path, monkeypatch):
    space, direction = {"x": hpo.Float(0, 1), "y": hpo.Float(0, 1)}, {"x": "maximize", "y": "minimize"}
    writer = hpo.Study(space, direction=direction, path=tmp_path, strategy="sobol", seed=0)
    reader = hpo.load(tmp_path)
    read = reader._engine.store.read

    def read_after_another_trial(skip):
        writer.tell(trial := writer.ask(), trial.params)
        return read(skip)

    monkeypatch.setattr(reader._engine.store, "read", read_after_another_trial)
    assert "the Pareto front holds" in chromium_tab.visit(address(reader)).text("#answers")


def test_a_config_run_writes_a_report_with_its_tracebacks_edits_and_config(
    chromium_tab, address, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", [*sys.path])
    (tmp_path / "reported.py").write_text("def f(n):\n    yield 1 / (n - 1)\n    yield n\n")
    (tmp_path / "c.yaml").write_text(
        "objective: reported.py:f\ndirection: maximize\nspace: {n: [1, 2, 3]}\ntrials: 3\nepochs: 2\npath: out\n"
    )
    for overrides in ([], ["epochs=3"]):
        assert CliRunner().invoke(app, ["run", "c.yaml", *overrides]).exit_code == 0
    assert (tmp_path / "out/posterior.png").read_bytes().startswith(b"\x89PNG")
    assert "Should I go on?" in (tmp_path / "out/report.html").read_text(encoding="utf-8")
    page = chromium_tab.visit(address(hpo.load("out")))
    assert "yield 1 / (n - 1)" in page.text("#failures") and "ZeroDivisionError" in page.text(".failure h3")
    assert "epochs was 2 and is now 3" in page.text("#edits")
    assert "objective: reported.py:f" in page.text("#config")


def test_a_config_run_that_only_fails_writes_a_report_too(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = [sys.executable, "-c", "raise OSError('no data')", "{n}"]
    config = {"command": command, "metric": "acc=(.+)", "direction": "maximize", "space": {"n": [1]}, "trials": 1}
    (tmp_path / "c.yaml").write_text(json.dumps(config))
    assert CliRunner().invoke(app, ["run", "c.yaml"]).exit_code == 1
    assert "OSError: no data" in (tmp_path / "runs/c/report.html").read_text(encoding="utf-8")


def test_the_report_command(tmp_path, request):
    request.addfinalizer(gc.unfreeze)  # the command expects its process to end
    hpo.Study({"x": hpo.Float(0, 1)}, direction="maximize", path=tmp_path)

    before = set(os.listdir(tmp_path))

    def report(*arguments):
        return CliRunner().invoke(app, ["report", *map(str, arguments)])

    assert report(tmp_path).output.strip() == str(tmp_path / "report.html")
    for arguments, message in [
        ([tmp_path / "absent"], "There is no study"),
        ([tmp_path, "-o", tmp_path / "study.sqlite"], "is the study itself"),
        ([tmp_path, "-o", tmp_path / "absent/report.html"], "Can't write"),
    ]:
        assert (result := report(*arguments)).exit_code == 2 and message in result.output
    assert set(os.listdir(tmp_path)) - before == {"report.html"}
