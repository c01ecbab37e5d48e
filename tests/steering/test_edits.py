"""A problem that changes: what counts as an edit, what doesn't, and what becomes of the old trials."""

import functools
import importlib
import itertools
import linecache
import random
import sys
import tempfile
import textwrap

import numpy as np
import pytest

import hpo
from hpo.execution.verification import p_value
from hpo.study import view

LINE = {"x": hpo.Float(0, 1)}
NOISE = random.SystemRandom()  # which no seed controls


def search(objective, path, trials, **settings):
    defaults = {"direction": "minimize", "strategy": "sobol", "seed": 0, "progress": False, "repeats": 0}
    return hpo.tune(objective, LINE, path=path, trials=trials, **defaults | settings)


def edits(study):
    return [edit for call in view(study).calls for edit in call.edits]


def checks(study):
    return [run for run in view(study).runs if run.check]


@pytest.fixture
def script(tmp_path, monkeypatch):
    """Imports files afresh, as a new process would, and gives the first one's `f`."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(source, **modules):
        for name, text in ({"train": source} | modules).items():
            (tmp_path / f"{name}.py").write_text(textwrap.dedent(text))
            monkeypatch.delitem(sys.modules, name, raising=False)
        linecache.clearcache()
        importlib.invalidate_caches()
        return importlib.import_module("train").f

    yield load
    for name in ("train", "model"):
        sys.modules.pop(name, None)


# Each acts only where x is over 0.9, so no rerun of the best could show it.
IN_THE_SOURCE = {
    "dict": "C = {'k': %d}\ndef f(x): return x + C['k'] * (x > 0.9)",
    "dict set later": "C = {}\nC['k'] = %d\ndef f(x): return x + C['k'] * (x > 0.9)",
    "class attribute": "class C:\n    k = %d\ndef f(x): return x + C.k * (x > 0.9)",
    "dataclass": "import dataclasses\n@dataclasses.dataclass\nclass C:\n    k: int = %d\n"
    "def f(x): return x + C().k * (x > 0.9)",
    "base class": "class B:\n    def k(self): return %d\nclass N(B): pass\ndef f(x): return x + N().k() * (x > 0.9)",
    "property": "class N:\n    @property\n    def k(self): return %d\ndef f(x): return x + N().k * (x > 0.9)",
    "inner helper": "def main():\n    def k(): return %d\n    return lambda x: x + k() * (x > 0.9)\nf = main()",
    "decorated": "import functools\n@functools.cache\ndef k(): return %d\ndef f(x): return x + k() * (x > 0.9)",
    "registry": "def k(): return %d\nALL = {'k': k}\ndef f(x): return x + ALL['k']() * (x > 0.9)",
    "callable": "class F:\n    def __call__(self, x): return x + %d * (x > 0.9)\nf = F()",
    "data's size": "import numpy\ndef main(data): return lambda x: x + 0 * len(data)\nf = main(numpy.ones(2000 + %d))",
}


@pytest.mark.parametrize("name", IN_THE_SOURCE)
def test_an_edit_anywhere_in_the_source_is_seen_without_a_rerun(name, script, tmp_path):
    search(script(IN_THE_SOURCE[name] % 0), tmp_path / "s", 4)
    study = search(script(IN_THE_SOURCE[name] % 100), tmp_path / "s", 8)
    assert len(edits(study)) == 1 and not checks(study)
    assert [trial.old for trial in study.trials] == [True] * 4 + [False] * 4 and study.best.number >= 4


@pytest.mark.parametrize(
    "source",
    [
        "import model\ndef f(x): return x + model.k() * (x > 0.9)",
        "from model import k\ndef f(x): return x + k() * (x > 0.9)",
        "def f(x):\n    from model import k\n    return x + k() * (x > 0.9)",
    ],
)
def test_so_is_one_in_another_module(source, script, tmp_path):
    search(script(source, model="def k(): return 0"), tmp_path / "s", 4)
    assert not edits(search(script(source, model="# a comment\ndef k():\n    return 0"), tmp_path / "s", 5))
    assert edits(search(script(source, model="def k(): return 100"), tmp_path / "s", 8))


def test_comments_layout_counters_and_temporary_paths_are_no_edit(script, tmp_path):
    source = """
        import tempfile, time
        def main():
            calls, seen, folder = 0, [], tempfile.gettempdir() + str(time.time())
            def f(x):%s
                nonlocal calls
                class Model: pass
                calls += 1
                seen.append(folder)
                yield from (x + 1 / epoch for epoch in range(1, 10))
            return f
        f = main()
        TRIALS = %d
    """
    search(first := script(source % ("", 4)), tmp_path / "s", 4, epochs=9)
    search(first, tmp_path / "s", 6, epochs=9)
    study = search(script("\n\n" + source % ('  # why\n                """What."""', 8)), tmp_path / "s", 8, epochs=9)
    assert not edits(study) and [len(run.curve) for run in checks(study)] == [1, 1]


def test_a_commands_imports_count_and_its_comments_do_not(tmp_path):
    (tmp_path / "train.py").write_text("import sys, model\nprint('loss', float(sys.argv[1]) + model.K)")
    command = hpo.Command([sys.executable, "-BS", "train.py", "{x}"], r"loss (\S+)", tmp_path)
    found = []
    for trials, model in enumerate(["K = 0", "K = 0  # none", "K = 1"], 2):
        (tmp_path / "model.py").write_text(model)
        found.append(edits(search(command, tmp_path / "s", trials)))
    assert found == [[], [], ["the objective's code was edited, in model.py"]]


class Data:
    def __init__(self, values):
        self.values = values

    def __call__(self, x):
        return x + self.values.mean()


def with_loader(x, loader):
    return x + loader.values.mean()


def holders(offset, file):
    values = np.full(5000, offset)
    np.save(file, values)
    return {
        "closure": (lambda x: x + values.mean(), {}),
        "object": (Data(values), {}),
        "options": (with_loader, {"options": {"loader": Data(values)}}),
        "file": (lambda x: x + np.load(file).mean(), {}),
    }


@pytest.mark.parametrize("offset", [0.02, 100])
@pytest.mark.parametrize("name", ["closure", "object", "options", "file"])
def test_other_data_is_found_by_a_rerun(name, offset, tmp_path):
    for each in (0, offset):
        objective, settings = holders(each, tmp_path / "data.npy")[name]
        study = search(objective, tmp_path / "s", 6, same_problem=True, **settings)
    [edit] = edits(study)
    assert "on its own seed" in edit and len(checks(study)) <= 4
    # The budget was spent, so the new problem gets it anew.
    assert len(study.trials) == 12 and study.best.score == pytest.approx(study.best.params["x"] + offset)


@pytest.mark.parametrize("after", [1, 6])  # a rate's decay first shows in the second epoch
def test_a_value_that_acts_only_late_is_found_by_a_full_rerun(after, tmp_path):
    def made(late):
        return lambda x: (yield from (x + 1 / epoch + late * (epoch > after) for epoch in range(1, 10)))

    search(made(0), tmp_path, 6, epochs=9)
    assert "late changed" in edits(search(made(1), tmp_path, 12, epochs=9))[0]


def noisy(sd, shift, digits, x):
    return round(x + shift[0] + NOISE.gauss(0, sd), digits)


@pytest.mark.parametrize(("sd", "digits"), [(0.01, 12), (1, 12), (0.02, 2)])
def test_noise_is_not_taken_for_an_edit_and_a_shift_is(sd, digits, monkeypatch):
    monkeypatch.setattr(NOISE, "gauss", random.Random(0).gauss)
    found = {0: 0, 20: 0}
    for shift, _ in itertools.product(found, range(12)):
        now = [0.0]
        objective = functools.partial(lambda x, now=now: noisy(sd, now, digits, x))
        study = search(objective, None, 8)
        now[0] = shift * sd
        found[shift] += bool(edits(search(objective, None, 9, study=study)))
    assert found[0] == 0 and found[20] >= 11


def test_the_chance_of_a_false_alarm_is_what_the_test_says():
    triples = np.random.default_rng(0).normal(size=(2000, 3, 3))
    assert 0.04 < np.mean([p_value(each, 0) < 0.05 for each in triples]) < 0.1  # the smaller of two tests


def test_a_version_is_an_edit_and_spares_the_check(tmp_path):
    for version, trials in [(1.10, 3), ("1.1", 4), ("b", 6)]:
        study = search(lambda x: x, tmp_path, trials, version=version)
    assert edits(study) == ["version was 1.1 and is now b"] and not checks(study)
    assert len(edits(search(lambda x: x, tmp_path, 7))) == 1


def test_after_an_edit_old_scores_neither_steer_nor_predict(script, tmp_path):
    settings = {"path": tmp_path / "s", "strategy": "bayes"}
    search(script("def f(x): return (x - 0.3) ** 2"), trials=15, **settings)
    study = search(script("def f(x): return (x - 0.8) ** 2 + 1"), trials=27, **settings)
    assert study.trials[15].origin == "warm" and study.best.params["x"] == pytest.approx(0.8, abs=0.03)
    assert study.predict({"x": 0.3}).score == pytest.approx(1.25, abs=0.05)
    assert hpo.load(tmp_path / "s").best == study.best
    assert study.to_dataframe()["old"].sum() == 15 and "15 trials are marked old" in study.write_report().read_text()


def test_an_old_winner_that_now_raises_only_fails(script, tmp_path):
    source = "def f(x):\n    assert x != %r\n    yield from ((x - 0.3) ** 2 + 1 / e for e in range(1, 10))"
    settings = {"path": tmp_path / "s", "strategy": "bayes", "epochs": 9}
    winner = search(script(source % -1), trials=10, **settings).best.params
    study = search(script(source % winner["x"]), trials=16, **settings)
    assert study.trials[10].params == winner and study.trials[10].state == "failed" and study.best.number > 10


def curve(x):
    yield from ((1 - (x - 0.3) ** 2) * (1 - 0.5 ** (5 * epoch / 27)) for epoch in range(1, 28))


def test_added_final_scores_count_only_at_the_end():
    study = hpo.Study(LINE, direction="maximize", epochs=27, seed=0)
    for x in np.linspace(0.6, 0.96, 10).tolist():
        study.add({"x": x}, [*curve(x)][-1])
    assert hpo.tune(curve, LINE, direction="maximize", epochs=27, trials=30, study=study).best.score > 0.96


def test_imported_trials_pay_for_their_promotions():
    optuna = pytest.importorskip("optuna")
    from hpo.integrations.optuna import from_optuna

    theirs, trained = optuna.create_study(direction="maximize"), []
    for x in np.linspace(0.05, 0.95, 12).tolist():
        pruned = {"state": optuna.trial.TrialState.PRUNED, "intermediate_values": {0: next(curve(x))}}
        ranges = {"x": optuna.distributions.FloatDistribution(0, 1)}
        theirs.add_trial(optuna.trial.create_trial(params={"x": x}, distributions=ranges, **pruned))

    def counted(x):
        for score in curve(x):
            trained.append(score)
            yield score

    study = hpo.tune(counted, LINE, direction="maximize", epochs=27, total_epochs=60, study=from_optuna(theirs))
    assert len(trained) == study.epochs_spent <= 60


def test_an_adopted_trial_does_not_hold_up_a_search(capsys):
    study = hpo.Study(LINE, direction="maximize", epochs=27)
    study.adopt({"x": 0.3})
    assert hpo.tune(curve, LINE, direction="maximize", epochs=27, trials=6, study=study).best.score > 0.9
    assert "enqueue" in capsys.readouterr().err


def test_a_loaded_study_equals_the_live_one_where_epochs_was_a_function():
    def objective(x, length):
        yield from ((x - 0.3) ** 2 + length / 100 / epoch for epoch in range(1, length + 1))

    with tempfile.TemporaryDirectory() as path:
        settings = {"direction": "minimize", "epochs": lambda length: length, "min_epochs": 2, "progress": False}
        study = hpo.tune(objective, LINE | {"length": [9, 27]}, trials=10, path=path, **settings)
        params = {"x": 0.5, "length": 9}
        assert hpo.load(path).predict(params) == study.predict(params)


def test_values_that_cannot_be_read_stop_no_search(tmp_path):
    import torch

    class Hostile:
        def __getattribute__(self, name):
            raise RuntimeError(name)

    loop = [torch.eye(3).to_sparse(), torch.empty(3, device="meta"), torch.nn.LazyLinear(2), Hostile(), torch.ops]
    loop += [loop, {0: loop, None: b"bytes"}, (each for each in loop), open(__file__)]  # noqa: SIM115
    loop[-1].close()
    for trials in (2, 3):
        study = search(lambda x: x * len(loop), tmp_path, trials)
    assert not edits(study)


def test_an_edit_to_a_function_for_epochs_is_seen(script, tmp_path):
    for length in (1, 2):
        study = search(lambda x: x, tmp_path / "s", 3, epochs=script(f"def f(x): return {length}"))
    assert edits(study) == ["the objective's code was edited, in f"]


def test_old_trials_are_exported_to_optuna_without_their_scores(tmp_path):
    pytest.importorskip("optuna")
    from hpo.integrations.optuna import to_optuna

    for version in (0, 10):
        study = search(lambda x, shift=version: x + shift, tmp_path, 3, version=version)
    assert to_optuna(study).best_value == study.best.score >= 10
