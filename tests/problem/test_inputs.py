"""What users hand in as a space, an objective and its metrics."""

import copy
import dataclasses
import functools
import json
import math
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.special import expit, logit
from torch import nn

import hpo
from hpo.problem.space import Space
from hpo.report import export
from hpo.study import snapshot

NESTED = {
    "model": {"depth": hpo.Int(1, 3), "head": {"kind": ["linear", "mlp"]}},
    "extra": {"width": hpo.Int(8, 9, when={"model.head.kind": "mlp"})},
    "lr": hpo.Float(0, 1),
}


def search(objective, space, **settings):
    defaults = {"direction": "minimize", "trials": 6, "strategy": "sobol", "seed": 0, "progress": False}
    return hpo.tune(objective, space, **defaults | settings)


@pytest.mark.parametrize(
    "choices",
    [
        [nn.CrossEntropyLoss(label_smoothing=s) for s in (0, 0.1)],
        [torch.relu, nn.functional.relu],
        [nn.ReLU, "ReLU"],
        [1, 1.0],
        [np.zeros(2000), np.eye(2000)[1000]],
    ],
)
def test_choices_that_could_not_be_told_apart_are_refused(choices):
    with pytest.raises(hpo.UsageError, match="space.x: .*tell them apart"):
        Space({"x": choices})


def test_a_choice_that_is_given_twice_is_one():
    assert Space({"x": [1, True, 1, "a", "a", [8], [8], nn.ReLU, nn.ReLU]})["x"].values == [1, True, "a", [8], nn.ReLU]


@dataclasses.dataclass
class Layers:
    widths: object


@pytest.mark.parametrize(
    "choice",
    [
        hpo.Float(0, 1),
        {"kind": "svm", "C": hpo.Float(0.1, 10)},
        ("svm", [hpo.Choice([1, 2])]),
        functools.partial(nn.Dropout, p=hpo.Float(0, 1)),
        Layers(hpo.Int(1, 9)),
        {"kind": "svm", "C": {"low": 0.1, "high": 10}},
    ],
)
def test_a_range_inside_a_choice_is_refused(choice):
    with pytest.raises(hpo.UsageError, match="never be sampled.*`when`"):
        Space({"x": [None, choice]})


def test_a_range_among_the_options_is_refused():
    with pytest.raises(hpo.UsageError, match="options.y holds a range"):
        search(lambda x, y: x, {"x": [1]}, options={"y": {"lr": hpo.Float(0, 1)}})


def test_a_stored_choice_that_looks_like_a_range_still_opens():
    stored = {"x": {"choices": [{"literal": "{'low': 0, 'high': 1}"}], "guess": None, "when": {}}}
    assert Space.from_json(stored)["x"].values == [{"low": 0, "high": 1}]


def test_a_run_edits_only_its_own_lists():
    def objective(widths, layers, sizes, collected, lr):
        for each in (widths, layers.widths, sizes["inner"]):
            each.insert(0, 784)
        collected.append(lr)
        return len(widths) + len(layers.widths) + len(sizes["inner"])

    space = {"widths": [[64], [64, 32]], "layers": [Layers([1])], "lr": hpo.Float(0, 1)}
    options = {"sizes": {"inner": [1]}, "collected": []}
    study = search(objective, space, options=options)
    assert [t.score for t in study.trials] == [len(t.params["widths"]) + 5 for t in study.trials]
    assert study.best.params["widths"] == [64] and len(options["collected"]) == 6


def test_an_object_that_prints_otherwise_once_used_is_still_its_choice():
    from sklearn.linear_model import Lasso, Ridge

    models = [Ridge(), Lasso()]
    study = search(lambda model, a: model.set_params(alpha=a).alpha, {"model": models, "a": hpo.Float(0, 1)})
    assert {trial.state for trial in study.trials} == {"finished"} and study.best.params["model"] in models


def test_a_caller_edits_only_its_own_params():
    study = hpo.Study({"widths": [[64], [32]], "lr": hpo.Float(0, 1)}, direction="minimize", strategy="sobol")
    params = (trial := study.ask()).params
    params["widths"].append(10)
    study.tell(trial, params.pop("lr"))
    study.best.params["widths"].clear()
    assert study.best.params["widths"] in ([64], [32]) and study.best.params["lr"] == study.best.score


def test_metrics_that_nothing_uses_are_kept_with_the_trial(tmp_path):
    extras = {"note": "ok", "none": None, "by_class": np.array([0.5, 1]), "tree": {1: (torch.ones(2), Path("a"))}}
    extras |= {"huge": torch.zeros(200, 200), "model": nn.ReLU(), "count": np.int64(3)}
    kept = {"note": "ok", "none": None, "by_class": [0.5, 1], "tree": {"1": [[1, 1], "a"]}}
    kept |= {"huge": "a Tensor of shape (200, 200)", "model": "ReLU()", "count": 3, "loss": 1}
    study = search(lambda x: {"loss": x} | extras, {"x": [1, 2]}, direction={"loss": "minimize"}, path=tmp_path)
    assert study.best.metrics == hpo.load(tmp_path).best.metrics == kept
    assert study.write_report().exists()
    assert json.loads(export.as_json(snapshot(study)))["best"]["metrics"] == kept


def test_a_metric_that_is_needed_must_be_a_number_and_is_named():
    with pytest.raises(hpo.UsageError, match="ms must be one number.*'slow'"):
        search(lambda x: {"loss": x, "ms": "slow"}, {"x": [1]}, direction={"loss": "minimize"}, limits="ms <= 1")


def test_a_setting_that_is_skipped_is_avoided_as_one_that_fails():
    def tried(signal):
        def objective(a, b):
            if a >= b:
                raise signal
            return (a - 0.2) ** 2 + (b - 0.4) ** 2

        return search(objective, {"a": hpo.Float(0, 1), "b": hpo.Float(0, 1)}, strategy="bayes", trials=10).trials

    skipped, failed = tried(hpo.Stop), tried(ValueError)
    assert [t.params for t in skipped] == [t.params for t in failed]
    assert {t.state for t in skipped} == {"stopped", "finished"}


@pytest.mark.parametrize("path", ["s3://bucket/a", Path("gs://bucket/a"), "https://example.org/a"])
def test_an_address_is_no_folder(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(hpo.UsageError, match="is an address"):
        search(lambda x: x, {"x": [1]}, path=path)
    assert not list(tmp_path.iterdir())


def test_trials_can_be_pickled_and_copied_and_a_space_printed():
    study = search(lambda x: len(x), {"x": [[1], [1, 2]]})
    for trials in (pickle.loads(pickle.dumps(study.trials)), copy.deepcopy(study.trials)):
        assert [(t.params, t.score, t.dir) for t in trials] == [(t.params, t.score, t.dir) for t in study.trials]
    assert "'x': Choice(values=[[1], [1, 2]]" in str(study.space)


@pytest.mark.parametrize(
    ("spec", "kind"),
    [
        ({"low": 32, "high": 512, "step": 32}, int),
        ({"low": 32, "high": 512, "step": 32, "type": "float"}, float),
        ({"low": 0, "high": 1, "step": 0.5}, float),
        ({"low": 0.0, "high": 4, "step": 2}, float),
    ],
)
def test_whole_bounds_and_a_whole_step_give_integers(spec, kind):
    stored = Space.from_json(Space({"x": spec}).to_json())
    assert type(stored.decode(np.array([0.5]))["x"]) is kind


def test_a_logit_range_is_even_in_the_log_of_the_odds():
    space = Space.from_json(Space({"m": hpo.Float(0.9, 0.9999, logit=True)}).to_json())
    units = np.linspace(0, 1, 9)
    values = [space["m"].decode(u) for u in units]
    assert values == pytest.approx(expit(np.linspace(logit(0.9), logit(0.9999), 9)), rel=1e-12)
    assert (values[0], values[-1]) == (0.9, 0.9999) and [space["m"].encode(v) for v in values] == pytest.approx(units)
    assert space["m"].encode(1.0) is None


def test_a_logit_range_with_steps_reaches_every_value():
    parameter = Space({"m": hpo.Float(0.05, 0.95, step=0.3, logit=True)})["m"]
    assert {parameter.decode(u) for u in np.linspace(0, 1, 50)} == {0.05, 0.35, 0.65, 0.95}


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        (hpo.Float(0.9, 1, logit=True), "Try high: 0.9999"),
        (hpo.Float(0, 0.9, logit=True), "low is 0"),
        (hpo.Float(0.1, 0.9, log=True, logit=True), "two scales"),
        ({"low": 1, "high": 2, "type": "int", "logit": True}, "not for integers"),
        ({"choises": [1, 2]}, "Did you mean choices"),
        ({"values": [1, 2]}, "unknown key values"),
        ({"depth": [1, 2], "kind": "mlp"}, r"\.kind: .*A fixed value is one choice"),
        ({"depth": [1, 2], "when": {"y": 1}}, "a group can't have a condition"),
    ],
)
def test_a_bad_scale_or_group_is_named_with_its_fix(spec, words):
    with pytest.raises(hpo.UsageError, match=f"space.x.*{words}"):
        Space({"x": spec})


def test_a_name_that_is_both_nested_and_dotted_is_refused():
    with pytest.raises(hpo.UsageError, match="a.b twice"):
        Space({"a": {"b": [1]}, "a.b": [2]})


def test_config_gets_nested_dicts_and_the_study_shows_dotted_names(tmp_path):
    configs = []

    def objective(config, trial):
        configs.append(config)
        return config["lr"]

    study = search(objective, NESTED, options={"data": "a", "model": {"bias": True}}, path=tmp_path)
    for config, params in zip(configs, (trial.params for trial in study.trials), strict=True):
        model = {"depth": params["model.depth"], "head": {"kind": params["model.head.kind"]}, "bias": True}
        extra = {"width": params["extra.width"]} if params["model.head.kind"] == "mlp" else {}
        assert config == {"model": model, "extra": extra, "lr": params["lr"], "data": "a"}
    loaded = hpo.load(tmp_path)
    assert loaded.space.nested(study.best.params) == Space(loaded.space).nested(study.best.params)
    assert loaded.add(loaded.space.nested(study.best.params), 1).params == study.best.params


def test_groups_may_be_taken_by_name_also_for_the_length_of_a_run():
    def objective(model, extra, lr):
        yield from [lr] * model["depth"]

    study = search(objective, NESTED, epochs=lambda model: model["depth"], min_epochs=3, repeats=0)
    assert all(t.epochs == len(t.curve) == t.params["model.depth"] for t in study.trials)


@pytest.mark.parametrize(
    ("objective", "space", "options"),
    [
        (lambda config: config, {"config": [3]}, {}),
        (lambda x, config=1: x * config, {"x": [3]}, {}),
        (lambda x, config: x * config, {"x": [1]}, {"config": 3}),
        (lambda config=None: config["a.b"], {"a.b": [3]}, {}),
        (lambda config, data: len(config) * data, {"x": [1]}, {"data": 3}),
        (lambda **params: params["a.b"], {"a.b": [3]}, {}),
    ],
)
def test_config_is_the_whole_dict_only_where_nothing_else_has_that_name(objective, space, options):
    assert search(objective, space, options=options).best.score == 3


def test_a_nested_option_that_is_also_tuned_is_refused():
    with pytest.raises(hpo.UsageError, match="model.depth is both tuned and fixed"):
        search(lambda config: math.nan, NESTED, options={"model": {"depth": 2}})
