"""`enqueue`, `constraints` and `discard`."""

import json
import pickle
import sqlite3

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import hpo
from hpo.cli.commands import app
from hpo.problem.constraints import Text

SPACE = {"x": hpo.Float(0, 1), "kind": ["a", "b"], "y": hpo.Float(0, 1, when={"kind": "b"})}
HEADS = {"width": hpo.Int(16, 1024), "heads": hpo.Int(8, 32), "lr": hpo.Float(0, 1)}


def bowl(x, kind, y=0.5):
    return (x - 0.3) ** 2 + (y - 0.5) ** 2


def search(objective=bowl, space=SPACE, **arguments):
    return hpo.tune(objective, space, **{"direction": "minimize", "seed": 0, "progress": False} | arguments)


@pytest.mark.parametrize("strategy", ["bayes", "random", "grid", "classic"])
def test_enqueued_settings_come_first_in_order_and_only_once(strategy, tmp_path):
    queue = [{"x": 1, "kind": "a"}, {"y": 0.25}, {"kind": "a"}, {"kind": "a"}]
    search(trials=2, enqueue=queue, path=tmp_path, strategy=strategy)
    trials = search(trials=6, enqueue=queue, path=tmp_path, strategy=strategy).trials
    assert [trial.origin == "enqueued" for trial in trials] == [True] * 4 + [False] * 2
    assert all(trial.params.items() >= entry.items() for trial, entry in zip(trials, queue, strict=False))
    assert type(trials[0].params["x"]) is float and trials[1].params["kind"] == "b"


def test_the_model_fills_in_what_is_missing():
    study = hpo.Study({"x": hpo.Float(0, 1), "z": hpo.Float(0, 1)}, direction="minimize", strategy="bayes", seed=0)
    for i in range(12):
        study.add({"x": i / 11, "z": i * 5 % 12 / 11}, (i / 11 - 0.8) ** 2)
    study.enqueue({"z": 0.01})
    assert study.ask().params == {"x": pytest.approx(0.8, abs=0.1), "z": 0.01}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"enqueue": [{"xx": 1}]}, "Did you mean x"),
        ({"enqueue": [{"x": 2}]}, "outside"),
        ({"enqueue": [{"x": "fast"}]}, "finite number"),
        ({"enqueue": [{"kind": "a", "y": 0.5}]}, "apply together"),
        ({"enqueue": [{"x": 0.9}], "constraints": "x < 0.5"}, "break a constraint"),
        ({"enqueue": "x=1"}, "list of settings"),
        ({"baseline": {"x": 0.5}}, "kind is missing"),
        ({"baseline": {"x": 0.9, "kind": "a"}, "constraints": ["x < 0.5"]}, "breaks the constraint"),
        ({"constraints": ["x = 1"]}, "can't be read"),
        ({"constraints": ["kind == a"]}, "needs quotes"),
        ({"constraints": ["x % 2"]}, "not one condition"),
        ({"constraints": ["x < kind"]}, "fails on"),
        ({"constraints": [lambda x, z: True]}, "has z"),
        ({"constraints": ["x" + " + x" * 100 + " > 0"]}, "nested"),
        ({"confirm": 3, "epochs": 10, "total_epochs": 30}, "can't pay"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_stored(arguments, words, tmp_path):
    with pytest.raises(hpo.UsageError, match=words):
        search(trials=3, path=tmp_path / "s", **arguments)
    assert not (tmp_path / "s").exists()


def test_constraints_that_allow_nothing_are_refused():
    with pytest.raises(hpo.UsageError, match="none of"):
        search(lambda n: n, {"n": hpo.Int(1, 9)}, trials=3, constraints=["n > 9"])


@pytest.mark.parametrize("strategy", ["bayes", "random", "sobol", "classic"])
@pytest.mark.parametrize("rule", ["width % heads == 0", lambda width, heads: width % heads == 0])
def test_no_trial_is_wasted_where_one_setting_in_a_hundred_is_allowed(rule, strategy):
    def objective(width, heads, lr):
        return abs(width - 512) / 512 + lr

    study = search(objective, HEADS, trials=10, strategy=strategy, constraints=[rule, lambda p: p["lr"] < 0.2])
    assert len({trial.params["lr"] for trial in study.trials}) >= 5 and len(study.trials) == 10
    assert all(p["width"] % p["heads"] == 0 and p["lr"] < 0.2 for p in (trial.params for trial in study.trials))


@pytest.mark.parametrize("strategy", ["bayes", "grid"])
def test_a_small_allowed_set_is_used_up(strategy):
    space = {"m": {"a": hpo.Int(1, 6), "b": hpo.Int(1, 6)}}
    study = search(lambda m: m["a"], space, trials=30, strategy=strategy, constraints=["m.a * m.b == 6"])
    assert sorted(trial.params["m.a"] for trial in study.trials) == [1, 2, 3, 6]


def test_a_constraint_on_a_parameter_that_does_not_apply_is_met():
    trials = search(trials=12, strategy="random", constraints=["y > 0.9", lambda y: y < 0.95]).trials
    assert any("y" not in t.params for t in trials) and all(0.9 < t.params.get("y", 0.92) < 0.95 for t in trials)


TERMS = st.recursive(
    st.sampled_from(["a", "b", "2", "0.5", "-a", "abs(b)"]),
    lambda terms: st.tuples(terms, st.sampled_from(["+", "-", "*", "%", "//"]), terms).map(
        lambda t: f"({' '.join(t)})"
    ),
    max_leaves=5,
)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(TERMS, st.sampled_from(["<", "==", ">=", "< 3 <"]), TERMS, st.integers(-5, 5), st.integers(1, 9))
def test_text_means_what_it_means_in_python(left, comparison, right, a, b):
    text = f"not a in (0, 1) and {left} {comparison} {right} or b == 9"
    try:
        expected = eval(text)
    except ZeroDivisionError:
        return
    assert pickle.loads(pickle.dumps(Text(text))).holds({"a": a, "b": b}) == expected


@pytest.mark.parametrize("text", ["open('{}', 'w') == x", "x.__class__.__base__ == 1", "[x for x in (1,)] == x"])
def test_text_in_a_stored_study_runs_no_code(text, tmp_path):
    search(trials=2, constraints=["x < 0.9"], path=tmp_path)
    marker = tmp_path / "ran"
    with sqlite3.connect(tmp_path / "study.sqlite") as file:
        edited = json.dumps(text.format(marker.as_posix()))
        file.execute("UPDATE events SET body = replace(body, '\"x < 0.9\"', ?)", [edited])
    file.close()
    with pytest.raises((hpo.UsageError, hpo.StoreError)):
        hpo.load(tmp_path).ask()
    assert not marker.exists()


def test_a_huge_power_is_only_a_broken_constraint():
    trials = search(trials=4, constraints=["x < 0.5 or 9 ** 9 ** 9 ** 9 > x"]).trials
    assert max(trial.params["x"] for trial in trials) < 0.5


def test_a_loaded_study_keeps_its_text_constraints_and_says_that_it_lacks_functions(tmp_path):
    hpo.Study(SPACE, direction="minimize", path=tmp_path, constraints=["x > 0.95"])
    assert hpo.load(tmp_path).ask().params["x"] > 0.95
    hpo.Study(SPACE, direction="minimize", path=tmp_path, constraints=[lambda x: x > 0.95])
    with pytest.raises(hpo.UsageError, match="functions"):
        hpo.load(tmp_path).ask()


def test_a_discarded_trial_stays_on_record_and_counts_for_nothing(tmp_path):
    study = search(trials=8, path=tmp_path)
    leak = study.add({"x": 0.9, "kind": "a"}, -100)
    assert study.best.number == leak.number
    result = CliRunner().invoke(app, ["discard", str(tmp_path), str(leak.number)])
    assert result.exit_code == 0 and "1 discarded" in result.output
    assert json.loads((tmp_path / "result.json").read_text())["best"]["score"] == study.best.score >= 0
    assert study.trials[8].discarded and study.trials[8].score == -100
    assert study.predict(leak.params).score > 0 and len(search(trials=9, path=tmp_path).trials) == 10
    assert CliRunner().invoke(app, ["discard", str(tmp_path), "99"]).exit_code == 2


def test_a_config_takes_them_all(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    search(lambda x: x, {"x": hpo.Float(0, 1)}, trials=5, path="old")
    (tmp_path / "steered.py").write_text("def f(x): return x\ndef small(x): return x < 0.8")
    (tmp_path / "c.yaml").write_text(
        "objective: steered.py:f\ndirection: minimize\nspace: {x: {low: 0, high: 1}}\ntrials: 5\nversion: 1.10\n"
        "constraints:\n  - x > 0.01\n  - steered.py:small\nbaseline: {x: 0.7}\nenqueue: [{x: 2e-1}]\nconfirm: 2\n"
        "warm_start: old\n"
    )
    result = CliRunner().invoke(app, ["run", "c.yaml"])
    assert result.exit_code == 0 and "The search beat the baseline" in result.output
    study = hpo.load("runs/c")
    assert [trial.origin for trial in study.trials[:3]] == ["baseline", "enqueued", "warm"]
    assert '"version": "1.10"' in CliRunner().invoke(app, ["export", "runs/c", "--format", "json"]).output


def test_every_trial_is_in_the_plot_whatever_chose_it():
    space = {"x": hpo.Float(0, 1)}
    old = search(lambda x: x, space, trials=3)
    study = search(lambda x: x, space, trials=6, warm_start=old, baseline={"x": 0.9}, enqueue=[{"x": 0.8}, {"x": 0.7}])
    study.discard(2)
    lines = study.plot_posterior().axes[0].lines
    dots = {x for line in lines if line.get_ls() == "None" for x in line.get_xdata()}
    assert {trial.params["x"] for trial in study.trials} <= dots
    assert {"baseline", "enqueued", "warm start", "discarded"} <= {line.get_label() for line in lines}
