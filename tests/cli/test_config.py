import json
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import hpo
from hpo.cli.commands import app
from hpo.cli.config import Config

CLEAN = """\
objective: bowl.py:objective
options: {floor: 1e-6}
direction: maximize
space:
  lr: {low: 1e-6, high: 0.2, log: true}
  decay: [1e-6, 1e-3]
trials: 3
seed: 1
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    (tmp_path / "job").mkdir()
    (tmp_path / "job/bowl.py").write_text("def objective(lr, decay, floor):\n    return lr + decay + floor\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("hpo.cli.commands._draw", lambda study: None)

    def invoke(text=CLEAN, *overrides):
        Path("job/c.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return CliRunner().invoke(app, ["run", "job/c.yaml", *overrides])

    yield invoke
    sys.modules.pop("bowl", None)


def story(path):
    return [(trial.params, trial.score) for trial in hpo.load(path).trials]


@pytest.mark.parametrize(
    "text",
    [
        *(CLEAN.replace("1e-6", spelling) for spelling in ("1E-6", "1.0e-6", ".000001")),
        CLEAN.replace("low: 1e-6", 'low: "1e-6"').replace("trials: 3", "trials: '3'"),
        CLEAN.replace("maximize", "Maximize").replace("true", "True"),
        CLEAN.replace("\n", "  # 学习率, скорость\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("log: true", "log: Yes, logit: off") + "pause: no\nprogress: on\n",
        "---\nprogress: &yes true\nworkers:\n" + CLEAN.replace("log: true", "log: *yes"),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_search(run, text):
    assert run(CLEAN, "path=clean").exit_code == run(text).exit_code == 0
    assert story("runs/c") == story("clean") and len(story("clean")) == 3


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("trials: 3", "trails: 3", "line 7: unknown key trails. Did you mean trials?"),
        ("seed: 1", "trials: 4", "line 8: trials is given twice"),
        ("low: 1e-6", "low: 0", "line 5: space.lr: low must be above 0 in a log range (got 0). Try low: 1e-6."),
        ("low: 1e-6", "low: .nan", "line 5: space.lr: low must be a finite number"),
        ("high: 0.2", "high: 0,2", "line 5: space.lr: unknown key 2"),
        ("[1e-6, 1e-3]", "[yes, no]", "line 6: yes is text in YAML 1.2. Write true or false"),
        ("log: true", "log: 1", "line 5: space.lr: log must be true or false"),
        ("floor: 1e-6", "log: yes", "line 2: yes is text"),
        ("[1e-6, 1e-3]", "[{log: no}]", "line 6: no is text"),
        ("seed: 1", "path: s3://bucket/a", "line 8: path must be on a local or mounted file system"),
        ("floor: 1e-6", "floor: Off", "line 2: Off is text"),
        ("floor: 1e-6", "floor: {a:1}", "line 2: a:1 needs a space after its colon"),
        ("[1e-6, 1e-3]", "[(64, 64), (128,)]", "line 6: (64 looks like a tuple"),
        (" {floor: 1e-6}", "\n  floor: (0.9, 0.99)", "line 3: (0.9, 0.99) looks like a tuple"),
        ("[1e-6, 1e-3]", "[0,1, 0,5]", "line 6: is 0,1 one number?"),
        ("[1e-6, 1e-3]", "[1,000]", "line 6: is 1,000 one number?"),
        ("1e-3]", "1e−3]", "line 6: 1e−3 has a typeset dash"),
        ("1e-3]", "“cosine”]", "line 6: “cosine” begins with a curly quote"),
        (" 1e-3]", "\xa01e-3]", "line 6: there is a no-break space"),
        ("trials: 3", "#\xa0\ntrials = 3", "line 8: this is not valid YAML"),
        ("seed: 1", "---\nseed: 1", "line 8: a config is one YAML document"),
        ("seed: 1", "seed: !!int one", "has a value that can't be read"),
        ("seed: 1", "notes: [a]", "line 8: notes must be text"),
        ("floor:", "1:", "line 2: options must map argument names"),
        ("high: 0.2", "high: 1e300, step: 1e-300", "line 5: space.lr: step 1e-300 is too small"),
        ("[1e-6, 1e-3]", "[]", "line 6: space.decay: give a list of choices"),
        ("  decay", "\tdecay", "line 6: this is not valid YAML"),
        ("  decay", "  decy", "line 6: space has decy, which the objective doesn't take. Did you mean decay?"),
        ("direction: ", "direction:\xa0", "line 3: there is a no-break space"),
        ("objective: ", "objective:\xa0", "line 1: there is a no-break space"),
        ("floor:", "flor:", "line 2: options has flor"),
        ("maximize", "up", "line 3: direction can't be 'up'"),
        ("direction: maximize", "", "direction is missing"),
        ("trials: 3", "", "needs a budget"),
        (":objective", ":objectve", "line 1: bowl has no objectve. Did you mean objective?"),
        ("bowl.py", "bowel.py", "line 1: there is no file"),
        ("seed: 1", "seed: !!python/object/apply:os.getpid []", "line 8: this is not valid YAML"),
        (CLEAN, "", "key: value"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_config_gives_its_file_line_and_fix(run, old, new, words):
    result = run(CLEAN.replace(old, new))
    assert result.exit_code == 2 and words in result.stderr and result.stderr.startswith("job/c.yaml")
    assert "Traceback" not in result.stderr and not Path("runs").exists()


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("options: [None, none, 'None', 'no', '(1, 2)']", [None, "none", "None", "no", "(1, 2)"]),
        ("options: [[0,1,2], [16,32, 64], [0,1,0,1]]", [[0, 1, 2], [16, 32, 64], [0, 1, 0, 1]]),
        ("options: {on: 2024-01-31}", {"on": "2024-01-31"}),
        ("options: {a: &a {x: 1, y: 2}, b: {<<: *a, y: 3}}", {"a": {"x": 1, "y": 2}, "b": {"x": 1, "y": 3}}),
        ("command: [run, 1.10, 007, true, no, 1e-3]", ["run", "1.10", "007", "true", "no", "1e-3"]),
        ("options: &n 27\ncommand: [*n]", 27),
        ("path: 2024", "2024"),
    ],
)
def test_values_mean_what_was_typed(tmp_path, text, meant):
    (file := tmp_path / "c.yaml").write_text(text)
    key, _, value = text.splitlines()[0].partition(": ")
    assert Config(file).values[key] == Config(file, [f"{key}={value}"]).values[key] == meant


def test_yes_and_no_are_booleans_in_an_override_too(run):
    assert run(CLEAN, "path=clean").exit_code == run(CLEAN, "pause=no", "space.lr.log=yes").exit_code == 0
    assert story("runs/c") == story("clean")


def test_overrides_reach_nested_keys_and_are_recorded(run):
    assert run(CLEAN, "space.lr.low=0.1", "trials=4", "space.decay=[0]", "options.floor=1e3").exit_code == 0
    assert len(story("runs/c")) == 4 and all(1000.1 <= score <= 1000.2 for _, score in story("runs/c"))
    assert "low: 0.1" in hpo.load("runs/c")._engine.history.calls[-1].notes
    assert json.loads(Path("runs/c/result.json").read_text())["best"]["score"] == max(s for _, s in story("runs/c"))


@pytest.mark.parametrize("override", ["trails=3", "space.lr.low=0", "seed", "seed.x=1", "seed=["])
def test_a_bad_override_is_blamed_and_not_the_file(run, override):
    result = run(CLEAN, override)
    assert result.exit_code == 2 and "override" in result.stderr and "c.yaml" not in result.stderr


def test_exit_statuses(run):
    assert run(CLEAN, "options.floor=text", "path=a").exit_code == 1
    assert run(CLEAN, "options.floor=.nan", "path=b").exit_code == 1
    assert CliRunner().invoke(app, ["run", "missing.yaml"]).exit_code == 2


@pytest.mark.parametrize("file", sorted(Path(__file__).parents[2].glob("[ce]*/*.yaml")), ids=lambda file: file.name)
def test_every_config_that_we_ship_is_valid(file, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    assert callable(Config(file).arguments()["objective"])
