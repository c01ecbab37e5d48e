import math

import numpy as np
import pytest
import torch

import hpo

SPACE = {"lr": hpo.Float(1e-5, 1, log=True), "width": hpo.Int(8, 512, log=True), "kind": ["a", "b", "c"]}


def loss(lr, width=64, kind="b", extra=0.5):
    return (math.log10(lr) + 3) ** 2 + math.log2(width / 64) ** 2 / 4 + (kind != "b") + (extra - 0.5) ** 2


def search(objective, space=SPACE, **settings):
    return hpo.tune(objective, space, **{"direction": "minimize", "seed": 0, "progress": False} | settings)


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    return search(loss, trials=25, path=tmp_path_factory.mktemp("old"))


def test_it_costs_no_budget_and_lends_no_score(old, tmp_path):
    def accuracy(**params):
        return 1000 - 10 * loss(**params)

    study = search(accuracy, direction="maximize", trials=6, warm_start=str(old.path), path=tmp_path)
    assert len(study.trials) == 6 and study.trials[0].params == old.best.params
    assert study.best.score >= 1000 - 10 * old.best.score and 990 < study.best.prediction < 1010
    # The lesson is stored, so the study needs its teacher no more.
    assert hpo.load(tmp_path).predict(old.trials[1].params) == study.predict(old.trials[1].params)


@pytest.mark.parametrize(
    "space",
    [
        SPACE | {"lr": hpo.Float(1e-4, 0.01), "width": [16, 60, 1024], "kind": ["c", "b", "d"]},
        SPACE | {"extra": hpo.Float(0, 1), "width": [64]},
        {"lr": hpo.Float(1e-9, 10, log=True)},
    ],
)
def test_other_bounds_and_other_parameters(old, space):
    study = search(loss, space, trials=8, warm_start=[old])
    assert study.trials[0].score < 0.2 and not any(study.space.violation(trial.params) for trial in study.trials)


def test_another_run_length(old):
    def curve(**params):
        yield from (loss(**params) + 1 / epoch for epoch in range(1, 28))

    study = search(curve, epochs=27, total_epochs=60, pause=True, warm_start=old)
    assert study.best.score < old.best.score + 0.05 and study.epochs_spent <= 60


def test_trust_is_learnt_for_each_study(old):
    liar = search(lambda **params: -loss(**params), trials=15, strategy="sobol")
    cold = search(lambda lr, width, kind: math.sin(300 * math.log(lr)), trials=15, strategy="sobol")
    model = search(loss, trials=20, warm_start=[old, liar, cold]).model
    inputs = model.inputs([old.best.params])

    def trust(column):
        raised = inputs.clone()
        raised[0, column] += 1
        with torch.no_grad():
            return (model.gp(raised).mean - model.gp(inputs).mean).item()

    assert trust(-5) > abs(trust(-3)) and trust(-4) < 0
    assert model.gp.mean(inputs.numpy()) == pytest.approx(model.gp(inputs).mean.item())


def test_a_study_from_optuna():
    optuna = pytest.importorskip("optuna")
    from hpo.integrations.optuna import from_optuna

    theirs = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    theirs.optimize(lambda trial: loss(trial.suggest_float("lr", 1e-6, 1, log=True)), n_trials=20)
    assert search(loss, trials=3, warm_start=from_optuna(theirs)).trials[0].params["lr"] == theirs.best_params["lr"]
    with pytest.raises(hpo.UsageError, match="from_optuna"):
        search(loss, trials=3, warm_start=theirs)


def test_what_cannot_teach_is_refused_before_anything_is_stored(old, tmp_path):
    other = search(lambda x: x, {"x": hpo.Float(0, 1)}, trials=3)
    empty = hpo.Study(SPACE, direction="minimize")
    for given, words in [(other, "none of those"), (empty, "nothing to teach"), (tmp_path / "no", "no"), (3, "got 3")]:
        with pytest.raises(hpo.UsageError, match=f"warm_start.*{words}"):
            search(loss, trials=3, warm_start=given, path=tmp_path / "new")
    assert not (tmp_path / "new").exists()
    with pytest.raises(hpo.UsageError, match="this very study"):
        search(loss, trials=30, warm_start=old.path, path=old.path)
    assert np.isfinite(old.best.score)
