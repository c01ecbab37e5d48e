import math

import pytest
from ax.api.client import Client
from ax.api.configs import ChoiceParameterConfig, DerivedParameterConfig, RangeParameterConfig
from ax.core import Arm

import hpo
from hpo.integrations.ax import from_ax, generation_strategy

X = RangeParameterConfig("x", (0, 1), "float")


def client_for(parameters, objective="-loss", limits=None, **experiment):
    client = Client()
    client.configure_experiment(parameters, **experiment)
    client.configure_optimization(objective, limits)
    client.set_generation_strategy(generation_strategy(seed=0))
    return client


def run(client, measure, rounds, at_once=1):
    asked = []
    for _ in range(rounds):
        for index, params in client.get_next_trials(at_once).items():
            asked.append(params)
            try:
                client.complete_trial(index, measure(**params))
            except MemoryError:
                client.mark_trial_failed(index)
    return asked


def test_the_node_proposes_what_the_native_search_does():
    def measure(lr, layers, kind):
        if layers == 5:
            raise MemoryError
        return {"loss": (math.log10(lr) + 3) ** 2 + layers + (kind == "a")}

    client = client_for(
        [
            RangeParameterConfig("lr", (1e-5, 1), "float", scaling="log"),
            RangeParameterConfig("layers", (1, 5), "int"),
            ChoiceParameterConfig("kind", ["a", "b", "c"], "str", is_ordered=False),
        ]
    )
    space = {"lr": hpo.Float(1e-5, 1, log=True), "layers": hpo.Int(1, 5), "kind": ["a", "b", "c"]}
    native = hpo.tune(measure, space, direction={"loss": "minimize"}, trials=12, seed=0, progress=False)
    assert run(client, measure, 12) == [trial.params for trial in native.trials]
    assert client.get_best_parameterization()[1]["loss"][0] == min(t.score for t in native.trials if t.score)
    assert [(t.state, t.score) for t in from_ax(client).trials] == [(t.state, t.score) for t in native.trials]


def test_a_saved_client_goes_on_as_an_unbroken_one(tmp_path):
    client = client_for([X])
    run(client, lambda x: {"loss": x}, 3)
    client.save_to_json_file(file := str(tmp_path / "client.json"))
    assert run(Client.load_from_json_file(file), lambda x: {"loss": x}, 3) == run(client, lambda x: {"loss": x}, 3)


def test_batches_differ_and_keep_to_an_outcome_constraint():
    client = client_for([X], "gain", ["cost <= 7"])
    asked = run(client, lambda x: {"gain": x, "cost": 10 * x}, 5, at_once=3)
    assert len({params["x"] for params in asked}) == 15
    assert 0.65 < from_ax(client).best.params["x"] <= 0.7


def test_the_node_heeds_data_that_is_amended():
    client = client_for([X])
    for index, params in enumerate(run(client, lambda x: {"loss": (x - 0.2) ** 2}, 10)):
        client.attach_data(index, {"loss": (params["x"] - 0.7) ** 2})
    (proposal,) = client.get_next_trials(1).values()
    assert proposal["x"] == pytest.approx(0.7, abs=0.15)


def test_the_node_keeps_to_a_ranges_digits():
    client = client_for([X])
    client._experiment.search_space.parameters["x"].set_digits(1)
    assert sorted(p["x"] for p in run(client, lambda x: {"loss": x}, 11)) == [n / 10 for n in range(11)]


def test_stale_trials_and_abandoned_arms_have_failed():
    experiment = client_for([X])._experiment
    experiment.new_trial().add_arm(Arm({"x": 0.1})).mark_stale()
    batch = experiment.new_batch_trial().add_arms_and_weights([Arm({"x": 0.2}), Arm({"x": 0.3})])
    batch.mark_running(no_runner_required=True).mark_arm_abandoned("1_0")
    assert [(t.params["x"], t.state) for t in from_ax(experiment).trials] == [(0.1, "failed"), (0.2, "failed")]


def test_dependent_and_derived_parameters():
    kind = ChoiceParameterConfig("kind", ["a", "b"], "str", is_ordered=True, dependent_parameters={"a": ["x"]})
    y = RangeParameterConfig("y", (0, 1), "float")
    client = client_for([kind, X, y, DerivedParameterConfig("rest", "1 - y", "float")])
    asked = run(client, lambda kind, y, rest, x=0.5: {"loss": x + rest}, 8)
    assert all(("x" in p) == (p["kind"] == "a") and p["rest"] == pytest.approx(1 - p["y"]) for p in asked)
    assert from_ax(client).space["x"].when == {"kind": ["a"]}


def test_the_node_ends_with_the_space():
    client = client_for([RangeParameterConfig("n", (1, 3), "int")])
    assert sorted(p["n"] for p in run(client, lambda n: {"loss": n}, 3)) == [1, 2, 3]
    with pytest.raises(Exception, match="Every configuration has been tried"):
        client.get_next_trials(1)


def test_an_import_keeps_curves_and_several_objectives():
    client = client_for([X], "gain, -cost")
    for x, steps in ((0.2, 3), (0.4, 2), (0.6, 1)):
        index = client.attach_trial({"x": x})
        for step in range(steps):
            client.attach_data(index, {"gain": x + step, "cost": x}, progression=step)
    client.complete_trial(0)
    client.mark_trial_early_stopped(1)
    study = from_ax(client)
    assert study.direction == {"gain": "maximize", "cost": "minimize"}
    assert [(t.state, t.curve) for t in study.trials] == [("finished", [0.2, 1.2, 2.2]), ("stopped", [0.4, 1.4])]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"parameter_constraints": ["x + y <= 1"]}, "parameter_constraints"),
        ({"objective": "a + 2 * b"}, "a metric of its own"),
        ({"limits": ["a + b <= 1"]}, "Bound one metric"),
    ],
)
def test_what_cannot_be_honoured_is_refused(options, message):
    with pytest.raises(hpo.UsageError, match=message):
        client_for([X, RangeParameterConfig("y", (0, 1), "float")], **options).get_next_trials(1)


def test_an_import_needs_an_experiment():
    with pytest.raises(hpo.UsageError, match="Client or Experiment"):
        from_ax(Client())


def test_fixed_parameters_are_held_and_the_rest_are_searched_for_them():
    def measure(x, y, twice):
        return {"loss": (x - 0.2) ** 2 + (y - x) ** 2}

    client = client_for(
        [X, RangeParameterConfig("y", (0, 1), "float"), DerivedParameterConfig("twice", "2 * x", "float")]
    )
    run(client, measure, 5)
    held = []
    for _ in range(9):
        [(index, params)] = client.get_next_trials(1, fixed_parameters={"x": 0.9}).items()
        client.complete_trial(index, measure(**params))
        held.append(params)
    assert {(params["x"], params["twice"]) for params in held} == {(0.9, 1.8)}
    assert len({params["y"] for params in held}) == 9 and min(abs(params["y"] - 0.9) for params in held) < 0.05
    assert run(client, measure, 1)[0]["x"] != 0.9
    with pytest.raises(hpo.UsageError, match="x can't be fixed at 2"):
        client.get_next_trials(1, fixed_parameters={"x": 2.0})


def test_a_fixed_choice_rules_out_the_other_branches():
    branches = {"a": ["x"], "b": ["y"]}
    kind = ChoiceParameterConfig("kind", ["a", "b"], "str", is_ordered=False, dependent_parameters=branches)
    client = client_for([kind, X, RangeParameterConfig("y", (0, 1), "float")])
    run(client, lambda **_: {"loss": 1.0}, 2)
    batch = client.get_next_trials(3, fixed_parameters={"kind": "b"}).values()
    assert [(params["kind"], set(params)) for params in batch] == [("b", {"kind", "y"})] * 3
    assert len({params["y"] for params in batch}) == 3
