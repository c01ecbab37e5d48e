"""Scores that come late, once, or never."""

import json
import textwrap

import pytest

import hpo

SETTINGS = {"direction": "maximize", "strategy": "sobol", "seed": 0, "progress": False}


@pytest.fixture
def search(tmp_path):
    def run(source, space=None, arguments=("{x}",), env=None, **settings):
        (tmp_path / "train.py").write_text("import json, os, sys, time\n" + textwrap.dedent(source))
        command = hpo.Command(["python", "-S", "train.py", *arguments], r"acc=([\d.]+)", tmp_path, env)
        return hpo.tune(command, space or {"x": hpo.Float(0, 1)}, **SETTINGS | settings)

    return run


TRAINS = "x = float(sys.argv[1]); open('count', 'a').write('.' * 9); time.sleep(0.3)\n"
LATE = {
    "final": (TRAINS + "print(f'acc={x}'); os._exit(0)", "gave one score"),
    "buffered": (TRAINS + "os.write(1, ''.join(f'acc={x + e}\\n' for e in range(9)).encode())", "flush it"),
}


@pytest.mark.parametrize(("source", "advice"), LATE.values(), ids=LATE)
def test_a_program_that_cannot_be_stopped_early_keeps_to_the_budget(search, tmp_path, capsys, source, advice):
    study = search(source, epochs=9, total_epochs=50)
    assert 36 <= len((tmp_path / "count").read_text()) <= 50
    assert study.best.params["x"] == max(t.params["x"] for t in study.trials if t.state == "finished")
    assert capsys.readouterr().err.count(advice) == 1


def test_a_program_whose_scores_come_in_bursts_is_charged_for_each(search):
    source = """
        x = float(sys.argv[1])
        for burst in range(3):
            os.write(1, f"acc={x + burst}\\n".encode() * 3)
            time.sleep(600 if x < 0.5 else 0)
    """
    study = search(source, epochs=9, trials=4, repeats=0)
    assert {(t.state, len(t.curve)) for t in study.trials if t.params["x"] < 0.5} == {("stopped", 3)}


def test_a_function_that_returns_one_score_keeps_to_the_budget_over_calls(tmp_path, capsys):
    calls = []
    for total, runs in ((100, 3), (100, 3), (135, 5)):
        objective = lambda x: calls.append(x) or x  # noqa: E731
        hpo.tune(objective, {"x": hpo.Float(0, 1)}, epochs=27, total_epochs=total, path=tmp_path, version=1, **SETTINGS)
        assert len(calls) == runs
    assert "gave one score, where epochs declares 27" in capsys.readouterr().err


def yields(x, trial, calls):
    for _ in range(3):
        x /= 2
    calls.append(x)
    yield x


def reports(x, trial, calls):
    trial.report(next(yields(x, trial, calls)))


@pytest.mark.parametrize("objective", [yields, reports])
def test_a_function_that_scores_after_its_loop_keeps_to_the_budget(objective):
    study = hpo.tune(
        objective, {"x": hpo.Float(0, 1)}, options={"calls": (calls := [])}, epochs=27, total_epochs=60, **SETTINGS
    )
    assert len(calls) == 2 and [trial.state for trial in study.trials] == ["finished"] * 2


def test_a_function_that_scores_only_in_its_last_epoch_is_found_out_when_a_run_finishes():
    calls = []

    def objective(x):
        calls.append(x)
        for epoch in range(27):
            if epoch == 26:
                yield x

    hpo.tune(objective, {"x": hpo.Float(0, 1)}, epochs=27, total_epochs=810, **SETTINGS)
    assert len(calls) == 30


def test_one_run_that_returns_at_once_does_not_turn_stopping_off():
    def objective(x, trial):
        if trial.number == 2:
            return 0
        for epoch in range(9):
            trial.report(x + epoch)

    study = hpo.tune(objective, {"x": hpo.Float(0, 1)}, epochs=9, total_epochs=60, **SETTINGS)
    assert study.best.score > 8 and len(study.trials) > 10


@pytest.mark.parametrize("silent", [1, 2, 3])
def test_a_run_that_exits_without_a_score_fails_alone(search, silent):
    study = search(f"x = int(sys.argv[1])\nif x != {silent}: print(f'acc={{x}}')", {"x": [1, 2, 3]}, trials=3)
    assert [(t.params["x"], "matches metric" in t.error) for t in study.trials if t.state == "failed"] == [
        (silent, True)
    ]
    assert study.best.score == max({1, 2, 3} - {silent})


def test_a_function_that_gives_no_score_for_some_settings_fails_those():
    study = hpo.tune(lambda x: x if x < 0.7 else None, {"x": hpo.Float(0, 1, guess=0.1)}, trials=8, **SETTINGS)
    assert [t.state == "failed" for t in study.trials] == [t.params["x"] >= 0.7 for t in study.trials] != [False] * 8


def test_a_search_whose_runs_have_all_fallen_silent_ends():
    with pytest.raises(hpo.UsageError, match="Trial 10: .*None"):
        hpo.tune(lambda x, trial: None if trial.number else x, {"x": hpo.Float(0, 1)}, total_epochs=9, **SETTINGS)


def test_a_search_that_skips_every_setting_ends():
    def objective(x):
        raise hpo.Stop

    with pytest.raises(hpo.UsageError, match="100 times in a row"):
        hpo.tune(objective, {"x": hpo.Float(0, 1)}, total_epochs=9, **SETTINGS)


def test_groups_bundles_and_variables_reach_the_program(search):
    source = """
        print(json.dumps([sys.argv[1:4], json.load(open(sys.argv[4])), os.environ["LR"], os.environ.get("BETA")]))
        print("acc=1")
    """
    space = {"optim": {"lr": [0.5], "clip": [None]}, "kind": ["a", "b"], "beta": hpo.Choice([1], when={"kind": "b"})}
    arguments = ["optim.lr={optim.lr}", "optim={optim}", "{params_json}", "{params_file}"]
    study = search(source, space, arguments, {"LR": "{optim.lr}", "BETA": "{beta}"}, options={"n": 2}, trials=2)
    for trial in study.trials:
        given, from_file, lr, beta = json.loads((trial.dir / "output.log").read_text().splitlines()[0])
        assert given[:2] == ["optim.lr=0.5", "optim={lr: 0.5, clip: null}"]
        assert json.loads(given[2]) == from_file == study.space.nested(trial.params) | {"n": 2}
        assert (lr, beta) == ("0.5", "1" if "beta" in trial.params else None)
