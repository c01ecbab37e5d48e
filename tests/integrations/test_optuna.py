import json
import math
import pickle
import wsgiref.util

import optuna
import optuna_dashboard
import pytest
from optuna.trial import TrialState

import hpo
from hpo.integrations.optuna import Sampler, from_optuna, to_optuna

SPACE = {
    "lr": hpo.Float(1e-5, 1, log=True),
    "layers": hpo.Int(1, 5),
    "kind": ["a", "b"],
    "p": hpo.Float(0, 1, step=0.1),
}


def loss(lr, layers, kind, p):
    if layers == 5:
        raise MemoryError
    return (math.log10(lr) + 3) ** 2 + abs(layers - 2) + (kind == "a") + p


def objective(trial):
    return loss(
        trial.suggest_float("lr", 1e-5, 1, log=True),
        trial.suggest_int("layers", 1, 5),
        trial.suggest_categorical("kind", ["a", "b"]),
        trial.suggest_float("p", 0, 1, step=0.1),
    )


def branching(trial):
    if trial.suggest_categorical("optimizer", ["sgd", "adam"]) == "sgd":
        return 0.5 + trial.suggest_float("momentum", 0, 1)
    return abs(trial.suggest_float("beta", 0, 1) - 0.8)


def pruned(trial):
    x = trial.suggest_float("x", -1, 1)
    for step in range(4):
        trial.report(x**2 + 1 / (step + 1), step)
        if step == 1 and abs(x) > 0.5:
            raise optuna.TrialPruned
    return x**2


def run(function, trials, sampler=None, directions=("minimize",), **options):
    study = optuna.create_study(sampler=sampler or Sampler(seed=0), directions=list(directions))
    study.optimize(function, n_trials=trials, catch=[MemoryError], **options)
    return study


def test_the_sampler_proposes_what_the_native_search_does_also_after_pickling():
    native = hpo.tune(loss, SPACE, direction="minimize", trials=16, seed=0, progress=False)
    study = pickle.loads(pickle.dumps(run(objective, 10)))
    study.optimize(objective, n_trials=6, catch=[MemoryError])
    assert [t.params for t in study.trials] == [t.params for t in native.trials]
    assert any(t.state == TrialState.FAIL for t in study.trials)


def test_the_sampler_learns_from_another_samplers_trials_and_keeps_to_new_bounds():
    study = run(lambda t: (t.suggest_float("x", -5, 5) - 1) ** 2, 12, optuna.samplers.RandomSampler(0))
    study.sampler = Sampler(seed=0)
    study.enqueue_trial({"x": 2.5})
    study.optimize(lambda t: (t.suggest_float("x", 0, 3) - 1) ** 2, n_trials=5)
    assert study.trials[12].params == {"x": 2.5} and min(t.value for t in study.trials[12:]) < 0.01


def test_the_sampler_searches_within_a_branch():
    assert run(branching, 20).best_value < 0.02


def test_the_sampler_learns_from_pruned_trials():
    study = run(pruned, 16)
    assert study.best_value < 1e-3 and sum(t.state == TrialState.PRUNED for t in study.trials[8:]) <= 1


def test_the_sampler_sees_every_bracket_of_hyperband():
    study = optuna.create_study(sampler=Sampler(seed=0), pruner=optuna.pruners.HyperbandPruner(1, 9), study_name="a")
    study.optimize(pruned, n_trials=12)
    assert [t.params for t in study.trials] == [t.params for t in run(pruned, 12).trials]


def test_a_pickled_sampler_still_chooses_among_classes():
    def among_classes(trial):
        return trial.suggest_categorical("kind", [int, float])(trial.suggest_float("x", 0, 9))

    with pytest.warns(UserWarning, match="Choices"):
        study = pickle.loads(pickle.dumps(run(among_classes, 3)))
        study.optimize(among_classes, n_trials=3)
        assert [t.params for t in study.trials] == [t.params for t in run(among_classes, 6).trials]


@pytest.mark.parametrize("name", ["too large", " x <= 0.7", "score"])
def test_the_sampler_keeps_to_constraints(name):
    def limited(trial):
        x = trial.suggest_float("x", 0, 1)
        trial.set_constraint(name, x - 0.7)
        return -x

    assert 0.67 < run(limited, 15).best_params["x"] <= 0.7


def test_the_sampler_spreads_along_a_pareto_front():
    def both(trial):
        x, waste = trial.suggest_float("x", 0, 1), trial.suggest_float("waste", 0, 1)
        return x + waste, x - waste

    study = run(both, 18, directions=["minimize", "maximize"])
    assert sum(t.params["waste"] < 0.05 for t in study.trials) >= 8


def test_trials_in_flight_get_different_points():
    study = run(objective, 8)
    flying = [study.ask() for _ in range(4)]
    rates = {trial.suggest_float("lr", 1e-5, 1, log=True) for trial in flying}
    study.optimize(objective, n_trials=6, n_jobs=3, catch=[MemoryError])
    assert len(rates) == 4 and len({str(t.params) for t in study.trials}) == 18


def test_the_sampler_goes_on_when_the_space_is_used_up():
    values = [t.value for t in run(lambda t: t.suggest_int("n", 1, 3), 6).trials]
    assert sorted(values[:3]) == [1, 2, 3] and len(values) == 6


def test_an_import_keeps_states_and_curves():
    source = run(pruned, 12, optuna.samplers.RandomSampler(0))
    study = from_optuna(source)
    assert [t.state == "stopped" for t in study.trials] == [t.state == TrialState.PRUNED for t in source.trials]
    assert all(
        t.curve[:2] == list(s.intermediate_values.values())[:2]
        for t, s in zip(study.trials, source.trials, strict=True)
    )
    assert min(t.score for t in study.trials) == source.best_value


def test_an_import_finds_conditions_and_can_be_continued(tmp_path):
    source = run(branching, 10, optuna.samplers.RandomSampler(0))
    study = from_optuna(source, path=tmp_path, seed=0)
    assert study.space["momentum"].when == {"optimizer": ["sgd"]}
    hpo.tune(
        lambda optimizer, momentum=1, beta=0: abs(beta - 0.8), study.space, direction="minimize", trials=13, study=study
    )
    assert [t.origin == "added" for t in hpo.load(tmp_path).trials] == [True] * 10 + [False] * 3
    with pytest.raises(hpo.UsageError, match="already holds trials"):
        from_optuna(source, path=tmp_path)


def test_an_export_comes_back_the_same():
    def measure(x, shape, n=0):
        return {"gain": 1 / (n - 4) + x, "cost": x + shape[0], "size": n}

    space = {"x": hpo.Float(0, 1), "shape": [(1, 2), (3, 4)], "n": hpo.Int(2, 9, step=2, when={"shape": [(1, 2)]})}
    goal = {"direction": {"gain": "maximize", "cost": "minimize"}, "limits": "size <= 6"}
    study = hpo.tune(measure, space, trials=12, strategy="sobol", seed=0, **goal)
    hpo.tune(measure, space | {"x": hpo.Float(0.4, 0.6)}, trials=13, strategy="sobol", study=study, **goal)
    back = from_optuna(exported := to_optuna(study))
    assert [(t.state, t.score, t.error) for t in back.trials] == [(t.state, t.score, t.error) for t in study.trials]
    assert {t.number for t in exported.best_trials} == {t.number for t in back.pareto_front}
    assert all(t.params.get("n", 0) <= 6 for t in exported.best_trials) and back.direction == study.direction


def test_optuna_dashboard_serves_an_export(tmp_path):
    def curve(x):
        yield from (x - 1 / epoch for epoch in range(1, 10))

    study = hpo.tune(curve, {"x": hpo.Float(0, 1)}, direction="maximize", trials=9, epochs=9, seed=0)
    to_optuna(study, storage := f"sqlite:///{tmp_path}/hpo.db")
    wsgiref.util.setup_testing_defaults(request := {"PATH_INFO": "/api/studies/1"})
    served = json.loads(b"".join(optuna_dashboard.wsgi(storage)(request, lambda *_: None)))
    assert [len(t["intermediate_values"]) for t in served["trials"]] == [len(t.curve) for t in study.trials]
    assert {t["state"] for t in served["trials"]} == {"Complete", "Pruned"}
    with pytest.raises(hpo.UsageError, match="Pass another name"):
        to_optuna(study, storage)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: from_optuna("sqlite:///a.db"), "optuna.load_study"),
        (lambda: from_optuna(optuna.create_study()), "Pass space="),
        (lambda: Sampler(inital=3), "Did you mean initial"),
    ],
)
def test_a_bad_call_names_its_fix(call, message):
    with pytest.raises(hpo.UsageError, match=message):
        call()
