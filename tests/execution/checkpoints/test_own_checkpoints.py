"""Functions that save and restore themselves, with `checkpoints=True` and without."""

import math

import numpy as np
import pytest
import torch

import hpo
from hpo.report import terminal
from hpo.study import snapshot


def search(objective, **settings):
    defaults = {"direction": "minimize", "epochs": 27, "trials": 15, "repeats": 0, "seed": 0, "strategy": "sobol"}
    return hpo.tune(objective, {"x": hpo.Float(0, 1)}, progress=False, **defaults | settings)


def true(x, epoch):
    return x + 1 / epoch


def assert_true_curves(study):
    for trial in study.trials:
        assert trial.curve == [true(trial.params["x"], epoch + 1) for epoch in range(len(trial.curve))]
    assert len(study.trials[study.best.number].curve) == 27


def resuming(trained, first=1, saves_late=False, crash=lambda epoch: None):
    def objective(x, trial):
        file = trial.dir / "epoch"
        for epoch in range(int(file.read_text()) + 1 if file.exists() else 1, 28):
            trained.append((trial.number, epoch))
            if not saves_late:
                file.write_text(str(epoch))
            crash(epoch)
            trial.report(true(x, epoch), epoch=epoch - 1 + first)
            file.write_text(str(epoch))

    return objective


def test_trial_start_is_the_number_of_scores_so_far_and_the_folder_is_kept():
    def objective(x, trial):
        for epoch in range(trial.start + 1, 28):
            assert len(list(trial.dir.iterdir())) == epoch - 1
            (trial.dir / str(epoch)).touch()
            yield true(x, epoch)

    assert_true_curves(study := search(objective, checkpoints=True))
    assert study.epochs_spent == sum(len(trial.curve) for trial in study.trials)


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("saves_late", [False, True])
def test_scores_stay_at_their_epochs_when_a_checkpoint_is_behind(first, saves_late, tmp_path):
    trained = []
    study = search(resuming(trained, first, saves_late), checkpoints=True, path=tmp_path, trials=12)
    assert_true_curves(study)
    assert (len(set(trained)) < len(trained)) == saves_late
    assert study.epochs_spent == hpo.load(tmp_path).epochs_spent == len(trained)


def test_the_summary_says_to_save_before_the_score():
    def objective(x, trial):  # it never saves at all
        for epoch in range(1, 28):
            trial.report(true(x, epoch), epoch=epoch)

    assert_true_curves(study := search(objective, checkpoints=True))
    assert "before giving its score" in dict(terminal.summary_lines(snapshot(study)))["Reruns"]


@pytest.mark.parametrize("lost", [2, 3, 9])  # 3 and 9 are rungs
@pytest.mark.parametrize("first", [0, 1])
def test_an_epoch_that_was_saved_but_never_scored_leaves_a_gap_and_shifts_nothing(lost, first, tmp_path):
    crashed = []

    def crash(epoch):
        if epoch == lost and not crashed:
            crashed.append(trained[-1][0])
            raise KeyboardInterrupt

    objective = resuming(trained := [], first, crash=crash)
    assert search(objective, checkpoints=True, path=tmp_path).interrupted
    study = search(objective, checkpoints=True, path=tmp_path, strategy="bayes" if (lost, first) == (3, 1) else "sobol")
    gaps = [(t.number, e) for t in study.trials for e, s in enumerate(t.curve, 1) if s != true(t.params["x"], e)]
    assert gaps == [(crashed[0], lost)] and math.isnan(study.trials[crashed[0]].curve[lost - 1])
    # One epoch is trained twice, to check that the stored scores hold.
    assert study.epochs_spent == len(trained) - 1 == len(set(trained)) and math.isfinite(study.best.score)


def test_a_run_that_fails_on_its_own_damaged_checkpoint_starts_again_and_nothing_is_deleted(tmp_path):
    def spoil(study, trial):
        if trial.state == "stopped":
            (trial.dir / "epoch").write_text("damaged")

    assert_true_curves(study := search(resuming([]), checkpoints=True, callbacks=[spoil], path=tmp_path))
    assert {trial.state for trial in study.trials} == {"stopped", "finished"}
    assert "damaged" in {file.read_text() for file in tmp_path.glob("trials/*.run*/epoch")}


@pytest.mark.parametrize("labels", [[5, 10], [1, 3], [0.5]])
def test_with_checkpoints_epochs_must_count_in_ones(labels):
    def objective(x, trial):
        for label in labels:
            trial.report(x, epoch=label)

    with pytest.raises(hpo.UsageError, match="count in ones from 0 or from 1"):
        search(objective, checkpoints=True, min_epochs=27)


@pytest.mark.parametrize(
    ("labels", "curve"), [([5, 10, 15], [0, 1, 2]), ([0.5, 1, 1.5], [0, 1, 2]), ([1, 2, 2, 3], [0, 2, 3])]
)
def test_without_checkpoints_only_an_epoch_that_is_given_again_is_replaced(labels, curve):
    def objective(x, trial):
        for score, label in enumerate(labels):
            trial.report(score, epoch=label)

    assert search(objective, trials=1, epochs=3, min_epochs=3).trials[0].curve == curve


def test_an_asked_trial_may_give_an_epoch_again():
    trial = hpo.Study({"x": [1]}, direction="minimize", epochs=3, min_epochs=3).ask()
    for score, label in enumerate([0, 1, 1, 2]):
        trial.report(score, epoch=label)
    assert trial.curve == [0, 2, 3]


def unasked(key, saves_late=False, numbered=False, counts_epochs=True):
    done = {}

    def objective(x, trial):
        start = done.get(key(x), 0)
        for epoch in range(start + 1, 28 if counts_epochs else start + 28):
            done[key(x)] = epoch - saves_late
            trial.report(true(x, epoch), epoch=epoch if numbered else None)

    return objective


@pytest.mark.parametrize(
    "more",
    [
        {"key": float},
        {"key": float, "saves_late": True},
        {"key": float, "numbered": True},
        {"key": lambda x: "shared"},
        {"key": lambda x: "shared", "counts_epochs": False},
    ],
)
@pytest.mark.parametrize("min_epochs", [None, 3])
def test_code_that_resumes_without_saying_so_is_noticed(more, min_epochs):
    with pytest.raises(hpo.UsageError, match="resume.*checkpoints=True"):
        search(unasked(**more), min_epochs=min_epochs, trials=30)


def test_checkpoints_false_says_that_it_starts_afresh():
    assert search(unasked(float, counts_epochs=False), checkpoints=False).best


@pytest.mark.parametrize("noise", [1e-6, 0.05, 0.2, 1])
def test_noise_that_no_seed_controls_is_not_taken_for_resuming(noise):
    rng = np.random.default_rng(0)

    def objective(x):
        yield from (true(x, epoch) + noise * rng.normal() for epoch in range(1, 28))

    for seed in range(5):
        assert any(len(trial.runs) > 1 for trial in search(objective, trials=30, seed=seed).trials)


def test_a_shared_loader_with_persistent_workers_is_no_change_of_the_objective(capsys):
    loader = torch.utils.data.DataLoader(range(8), 8, shuffle=True, num_workers=1, persistent_workers=True)

    def objective(x):
        for epoch in range(1, 10):
            (batch,) = loader
            yield true(x, epoch) / 100 + batch[0].item() / 1e4 + torch.rand(1).item() / 1e4

    study = search(objective, epochs=9)
    assert any(len(trial.runs) > 1 for trial in study.trials) and not capsys.readouterr().err
