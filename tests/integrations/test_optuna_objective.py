"""Objectives written for Optuna, under hpo's search. The references are `hpo.tune`, and Optuna's own `FixedTrial`."""

import copy
import math
import pickle
from functools import partial

import lightgbm
import lightning
import numpy as np
import optuna
import pytest
import torch
from optuna_integration import LightGBMPruningCallback, PyTorchLightningPruningCallback
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier
from torch import nn

import hpo
from hpo.integrations.optuna import from_optuna, tune

pytestmark = pytest.mark.filterwarnings("ignore")
X, Y = (each[::4] for each in load_breast_cancer(return_X_y=True))
POINTS = torch.linspace(-1, 1, 32).reshape(16, 2)
TARGETS = POINTS.prod(1, keepdim=True)


def search(objective, direction="minimize", **arguments):
    return tune(objective, direction=direction, **{"seed": 0, "progress": False} | arguments)


def states(study):
    return {trial.state for trial in study.trials}


def summary(study):
    return [(trial.params, trial.state, trial.curve) for trial in study.trials]


def descend(trial, floor, steps=range(9)):
    for count, step in enumerate(steps, 1):
        trial.report(floor + 1 / count, step)
        if trial.should_prune():
            raise optuna.TrialPruned
    return floor + 1 / count


def bowl(trial, steps=range(9)):
    x, n = trial.suggest_float("x", -2, 2), trial.suggest_int("n", 1, 4)
    return descend(trial, (x - 1) ** 2 + n, steps)


# The styles that Optuna's users write


def plain_pytorch(trial):
    model = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 1))
    name, lr = trial.suggest_categorical("optimizer", ["Adam", "SGD"]), trial.suggest_float("lr", 1e-3, 0.1, log=True)
    more = {"momentum": trial.suggest_float("momentum", 0, 0.9, step=0.1)} if name == "SGD" else {}
    return train(trial, model, getattr(torch.optim, name)(model.parameters(), lr, **more))


def layers_in_a_loop(trial):
    layers, width = [], 2
    for index in range(trial.suggest_int("n_layers", 1, 3)):
        units = trial.suggest_int(f"units_{index}", 2, 32, log=True)
        layers += [nn.Linear(width, width := units), nn.ReLU()]
    model = nn.Sequential(*layers, nn.Linear(width, 1))
    return train(trial, model, torch.optim.Adam(model.parameters(), 0.03))


def train(trial, model, optimizer):
    for epoch in range(6):
        optimizer.zero_grad()
        (loss := nn.functional.mse_loss(model(POINTS), TARGETS)).backward()
        optimizer.step()
        trial.report(loss, epoch)
        if trial.should_prune():
            raise optuna.exceptions.TrialPruned()
    return loss.item()


class Line(lightning.LightningModule):
    def __init__(self, lr):
        super().__init__()
        self.lr, self.weight = lr, nn.Parameter(torch.zeros(1))

    def training_step(self, x):
        return (self.weight * x - 2 * x).square().mean()

    def validation_step(self, x):
        self.log("val_loss", self.training_step(x))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.lr)


def with_lightning(trial):
    pruning = PyTorchLightningPruningCallback(trial, monitor="val_loss")
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    trainer = lightning.Trainer(max_epochs=3, accelerator="cpu", callbacks=[pruning], **quiet)
    loader = torch.utils.data.DataLoader(POINTS, 16)
    trainer.fit(Line(trial.suggest_float("lr", 0.01, 1, log=True)), loader, loader)
    if isinstance(trial, optuna.Trial):
        pruning.check_pruned()
    return trainer.callback_metrics["val_loss"].item()


def with_lightgbm(trial):
    """It reports each fifth round's loss, and returns another measure."""
    params = {"objective": "binary", "verbosity": -1, "num_threads": 1, "min_data_in_leaf": 5}
    params["learning_rate"] = trial.suggest_float("learning_rate", 0.01, 0.5, log=True)
    params["num_leaves"] = trial.suggest_int("num_leaves", 2, 16)
    callbacks = [LightGBMPruningCallback(trial, "binary_logloss", report_interval=5)] if hasattr(trial, "study") else []
    valid = [lightgbm.Dataset(X[100:], Y[100:])]
    booster = lightgbm.train(params, lightgbm.Dataset(X[:100], Y[:100]), 20, valid, callbacks=callbacks)
    return np.mean((booster.predict(X[100:]) - Y[100:]) ** 2)


def fold_by_fold(trial):
    model, errors = KNeighborsClassifier(trial.suggest_int("neighbours", 1, 61, step=2)), []
    for fold, (fitted, held) in enumerate(StratifiedKFold(4).split(X, Y)):
        errors.append(1 - model.fit(X[fitted], Y[fitted]).score(X[held], Y[held]))
        trial.report(np.mean(errors), fold)
        if trial.should_prune():
            raise optuna.TrialPruned(f"after fold {fold}")
    return np.mean(errors)


def choice_of_model(trial):
    if trial.suggest_categorical("classifier", ["tree", "neighbours"]) == "tree":
        model = DecisionTreeClassifier(max_depth=trial.suggest_int("max_depth", 1, 16, log=True), random_state=0)
    else:
        model = KNeighborsClassifier(trial.suggest_int("k", 1, 30))
    return 1 - cross_val_score(model, X, Y, cv=2).mean()


class WithItsData:
    """A class as the objective, whose second width may not pass its first."""

    def __init__(self, wanted):
        self.wanted = wanted

    def __call__(self, t):
        first = t.suggest_int("first", 8, 64)
        second = t.suggest_int("second", 4, first)
        t.set_user_attr("weights", first * second)
        t.set_user_attr("shape", {"widths": [first, second], "kind": "funnel"})
        return descend(t, abs(first - self.wanted) + abs(second - 20), steps=range(100, 700, 100))


def tuned_length(trial):
    return descend(trial, trial.suggest_float("x", 0, 1), range(trial.suggest_int("epochs", 4, 12)))


STYLES = [plain_pytorch, layers_in_a_loop, with_lightning, with_lightgbm, fold_by_fold, choice_of_model]


@pytest.mark.parametrize("objective", [*STYLES, WithItsData(30), tuned_length])
def test_each_style_runs_unchanged_and_its_winner_replays_in_optuna(objective):
    study = search(objective, trials=6 if objective is with_lightning else 10)
    assert states(study) == ({"finished"} if objective is choice_of_model else {"finished", "stopped"})
    torch.manual_seed(study.trials[study.best.number].seed)
    replayed = optuna.trial.FixedTrial(study.best.params)
    assert objective(replayed) == pytest.approx(study.best.score)
    assert replayed.params == study.best.params  # it holds none that were not asked for
    assert study.best.metrics == {"score": study.best.score} | replayed.user_attrs


# The search


@pytest.mark.parametrize(
    ("steps", "more"), [(range(9), {}), (range(1, 10), {"pause": True}), (range(50, 950, 100), {"total_epochs": 45})]
)
def test_it_is_the_native_search_wherever_steps_start_and_whatever_they_skip(steps, more):
    def native(x, n):
        yield from ((x - 1) ** 2 + n + 1 / count for count in range(1, 10))

    settings = {"direction": "minimize", "trials": 14, "epochs": 9, "seed": 0, "progress": False} | more
    theirs = tune(partial(bowl, steps=steps), **settings)
    ours = hpo.tune(native, {"x": hpo.Float(-2, 2), "n": hpo.Int(1, 4)}, **settings)
    assert summary(theirs) == summary(ours) and theirs.epochs_spent == ours.epochs_spent


@pytest.mark.parametrize("length", [4, 30])
def test_without_epochs_it_learns_them_and_keeps_to_the_budget(length, capsys):
    study = search(partial(bowl, steps=range(length)), total_epochs=120, strategy="sobol", progress=True)
    assert 100 < study.epochs_spent <= 120 and len(study.trials) > 15
    assert {len(trial.curve) for trial in study.trials if trial.state == "finished"} == {length}
    assert study.trials[0].state == "stopped"  # the length was not bought with a full run of the first trial
    assert "`epochs`" not in (said := capsys.readouterr().err) and "epochs=" not in said


def test_one_score_a_trial_takes_one_epoch_of_the_budget():
    assert len(search(lambda t: t.suggest_float("x", 0, 1), total_epochs=95, strategy="random").trials) == 95


def test_epochs_may_be_a_function_of_the_parameters():
    study = search(tuned_length, trials=12, epochs=lambda epochs: epochs, strategy="sobol")
    assert all(trial.epochs == trial.params["epochs"] for trial in study.trials)
    assert states(study) == {"finished", "stopped"}


def test_conditions_are_inferred_and_the_model_tunes_within_a_branch():
    def objective(trial):
        if trial.suggest_categorical("kind", ["a", "b"]) == "a":
            return 0.5 + trial.suggest_float("x", 0, 1)
        return sum((trial.suggest_float(f"y{i}", 0, 1) - 0.8) ** 2 for i in range(trial.suggest_int("n", 1, 3)))

    study = search(objective, trials=25)
    conditions = {name: parameter.when for name, parameter in study.space.items() if parameter.when}
    assert conditions["x"] == {"kind": ["a"]} and conditions["y0"] == {"kind": ["b"]}
    assert conditions["y1"] == {"n": [2, 3]} and conditions["y2"] == {"n": [3]}
    assert study.best.score < 1e-3


def test_a_condition_on_a_float_keeps_no_trial_from_winning():
    def objective(trial):
        rate = trial.suggest_float("rate", 0, 1)
        return descend(trial, rate if rate < 0.5 else rate + trial.suggest_float("decay", 0, 1))

    study = search(objective, trials=12, epochs=9)
    assert all(("decay" in trial.params) == (trial.params["rate"] >= 0.5) for trial in study.trials)
    assert list(study.best.params) == ["rate"] and math.isfinite(study.predict(study.best.params).score)


def test_a_dependent_range_is_kept_to_and_filled():
    def objective(trial):
        high = trial.suggest_float("high", 0.1, 1)
        return (high - 0.6) ** 2 + (trial.suggest_float("low", 0, high) - 0.4) ** 2

    drawn = search(objective, trials=60, strategy="random").trials
    shares = np.array([trial.params["low"] / trial.params["high"] for trial in drawn])
    assert shares.max() < 1 and 0.4 < shares.mean() < 0.7
    assert search(objective, trials=20).best.score < 1e-3


def test_a_parameter_that_is_asked_for_late_keeps_its_value_and_its_place():
    taken = {}

    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        for step in range(9):
            late = trial.suggest_float("late", 0, 1) if step > 4 else 0
            trial.report(x + late / 10 + 1 / (step + 1), step)
            if trial.should_prune():
                raise optuna.TrialPruned
        taken[trial.number] = trial.params

    study = search(objective, trials=12, epochs=9, strategy="sobol")
    assert taken == {trial.number: trial.params for trial in study.trials if "late" in trial.params}
    assert study.best.repeats and study.best.params == taken[study.best.number]


def test_choices_may_be_any_that_optuna_takes():
    def objective(trial):
        layer = trial.suggest_categorical("layer", [nn.ReLU, nn.Tanh])
        shape, flag = trial.suggest_categorical("shape", [(1, 2), None]), trial.suggest_categorical("on", [True, False])
        return float(layer()(torch.ones(1))) + (shape is None) + flag + trial.suggest_int("fixed", 3, 3)

    study = search(objective, trials=20, strategy="grid")
    assert len(study.trials) == 8 and study.best.params == {"layer": "Tanh", "shape": (1, 2), "on": False, "fixed": 3}


# Pruning


@pytest.mark.parametrize("pause", [False, True])
def test_the_objectives_own_code_for_a_pruned_trial_runs(pause):
    endings = []

    def objective(trial):
        try:
            return descend(trial, trial.suggest_float("x", 0, 1))
        except optuna.TrialPruned:
            endings.append(trial.number)
            raise

    study = search(objective, trials=9, epochs=9, strategy="sobol", pause=pause, repeats=0)
    assert sorted(endings) == [run.trial for trial in study.trials for run in trial.runs if run.state == "stopped"]


def test_an_objective_that_never_asks_is_stopped_all_the_same():
    trained = []

    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        for step in range(9):
            trained.append(step)
            trial.report(x + 1 / (step + 1), step)
            trial.report(-100, step)  # Optuna ignores a step that it has
        return x + 1 / 9

    study = search(objective, trials=9, epochs=9, strategy="sobol")
    assert "stopped" in states(study) and len(trained) <= study.epochs_spent + 1
    assert min(score for trial in study.trials for score in trial.curve) > 0


@pytest.mark.parametrize("after", [0, 2, 9])
def test_a_trial_that_prunes_itself_is_not_run_again_and_never_wins(after):
    def objective(trial):
        if (x := trial.suggest_float("x", 0, 1)) > 0.3:
            return descend(trial, x)
        if after:
            descend(trial, x, range(after))
        raise optuna.TrialPruned

    study = search(objective, trials=12, total_epochs=500, epochs=9, strategy="sobol")
    assert study.best.params["x"] > 0.3 and states(study) == {"finished", "stopped"}
    assert max(len(trial.runs) - len(trial.repeats) for trial in study.trials) <= 3


def test_errors_and_nan_fail_only_their_trials():
    def objective(trial):
        if (x := trial.suggest_float("x", 0, 1)) > 0.75:
            raise MemoryError
        return math.nan if x < 0.25 else x

    for trial in search(objective, trials=8, strategy="sobol").trials:
        assert (trial.state == "finished") == (0.25 <= trial.params["x"] <= 0.75)


# The rest of Optuna's trial


def test_several_values_and_constraints():
    def objective(trial):
        trial.set_constraint("excess", (x := trial.suggest_float("x", 0, 1)) - 0.7)
        return x, x**2

    study = search(objective, ["maximize", optuna.study.StudyDirection.MINIMIZE], limits="excess <= 0", trials=8)
    assert {trial.number for trial in study.pareto_front} == {t.number for t in study.trials if t.params["x"] <= 0.7}
    with pytest.raises(hpo.UsageError, match=r"limits=\['excess <= 0'\]"):
        search(objective, ["maximize", "minimize"], trials=2)


def test_a_trial_knows_its_study_and_can_be_copied_and_saved():
    seen = []

    def objective(trial, offset):
        x = trial.suggest_float("x", 0, 1)
        assert copy.deepcopy(trial) is trial and pickle.loads(pickle.dumps(trial)).suggest_float("x", 0, 1) == x
        seen.append((trial.number, trial.study.best_value if trial.number else None))
        return x + offset

    scores = [trial.score for trial in search(objective, trials=3, options={"offset": 1}).trials]
    assert seen == [(0, None), (1, 1.5), (2, min(scores[:2]))]


# Workers and resuming


def test_workers_all_start_before_the_space_is_known(tmp_path):
    def objective(trial):
        import time

        (tmp_path / f"began{trial.number}").touch()
        deadline = time.monotonic() + 90
        while len(list(tmp_path.glob("began*"))) < 2:
            assert time.monotonic() < deadline, "it was left alone"
            time.sleep(0.01)
        x = trial.suggest_float("x", 0, 1) if trial.suggest_categorical("on", [True, False]) else 0.5
        for step in range(9):
            trial.report(x + 1 / (step + 1), step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return x + 1 / 9

    study = search(objective, trials=12, workers=2, strategy="sobol", pause=True)
    assert states(study) == {"finished", "stopped"}
    for trial in study.trials:
        assert ("x" in trial.params) == trial.params["on"] and trial.curve[0] == trial.params.get("x", 0.5) + 1


def test_a_resumed_search_equals_an_unbroken_one_and_a_loaded_study_the_live_one(tmp_path):
    def interrupt(study, trial):
        if trial.number == 5:
            raise KeyboardInterrupt

    unbroken = search(layers_in_a_loop, trials=12)
    assert search(layers_in_a_loop, trials=12, path=tmp_path, callbacks=[interrupt]).interrupted
    resumed, loaded = search(layers_in_a_loop, trials=12, path=tmp_path), hpo.load(tmp_path)
    assert summary(resumed) == summary(unbroken) == summary(loaded)
    assert loaded.space == resumed.space
    assert loaded.predict(loaded.best.params).score == pytest.approx(resumed.predict(resumed.best.params).score)
    assert "units_1" in loaded.write_report().read_text(encoding="utf-8")


def test_after_an_edit_the_new_ranges_hold(tmp_path):
    def objective(trial):
        return trial.suggest_float("x", 0, 1) + trial.suggest_float("gone", 0, 1)

    search(objective, trials=5, path=tmp_path, strategy="sobol")

    def objective(trial):
        return trial.suggest_float("x", 2, 3)

    study = search(objective, trials=10, path=tmp_path, strategy="sobol")
    assert list(study.space) == ["x"] and (study.space["x"].low, study.space["x"].high) == (2, 3)
    assert study.best.params == {"x": study.best.score} and study.best.score >= 2


def test_an_optuna_study_goes_on_here():
    theirs = optuna.create_study(sampler=optuna.samplers.RandomSampler(0), pruner=optuna.pruners.NopPruner())
    theirs.optimize(bowl, n_trials=6)
    study = search(bowl, trials=12, epochs=9, study=from_optuna(theirs))
    assert [trial.params for trial in study.trials[:6]] == [trial.params for trial in theirs.trials]
    assert len(study.trials) == 12 and study.best.score <= theirs.best_value


# Mistakes


@pytest.mark.parametrize("space", [None, {}, {"x": hpo.Float(0, 1)}])
@pytest.mark.parametrize("objective", [bowl, lambda trial: bowl(trial), lambda t: t.suggest_float("x", 0, 1)])
def test_hpo_tune_points_an_optuna_objective_here(objective, space):
    with pytest.raises(hpo.UsageError, match=r"hpo\.integrations\.optuna\.tune"):
        hpo.tune(objective, *[] if space is None else [space], direction="minimize", trials=2)


def test_hpo_tune_points_here_at_a_suggest_call_that_it_could_not_foresee():
    with pytest.raises(hpo.UsageError, match=r"hpo\.integrations\.optuna\.tune"):
        hpo.tune(lambda trial, **_: bowl(trial), {"x": [1, 2]}, direction="minimize", trials=2)


@pytest.mark.parametrize(
    ("objective", "arguments", "message"),
    [
        (bowl, {"n_trials": 3}, "Write trials="),
        (bowl, {"space": {}}, "suggest_ calls are its space"),
        (bowl, {"options": {"step": 1}}, "Did you mean steps"),
        (bowl, {"direction": ["minimize"] * 4}, "one, two or three"),
        (lambda: 1, {}, "takes the trial"),
        (lambda trial, data: 1, {}, "needs data"),
        (lambda trial: (yield 1), {}, "One that yields is for hpo.tune"),
        (lambda trial: (1, 2), {}, "gave 2 values, and direction has 1"),
    ],
)
def test_a_bad_call_says_what_to_write(objective, arguments, message):
    with pytest.raises(hpo.UsageError, match=message):
        search(objective, trials=2, **arguments)


def test_an_objective_that_resumes_from_its_own_checkpoint_must_say_so():
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        for step in range(done.get(trial.number, 0), 9):
            done[trial.number] = step + 1
            trial.report(x + 1 / (step + 1), step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return x + 1 / 9

    done, arguments = {}, {"trials": 9, "epochs": 9, "strategy": "sobol", "repeats": 0}
    with pytest.raises(hpo.UsageError, match="checkpoints=True"):
        search(objective, **arguments)
    done.clear()
    study = search(objective, checkpoints=True, **arguments)
    assert study.trials[study.best.number].curve == [study.best.params["x"] + 1 / count for count in range(1, 10)]
    assert study.epochs_spent == sum(done.values())
