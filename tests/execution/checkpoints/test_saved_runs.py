"""`trial.checkpoint`. The reference for each curve is the same objective, trained without a break and without hpo."""

import os
import random
import shutil
import signal
import time
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import hpo
from hpo.execution.checkpoints import saver
from hpo.execution.executors import memory
from hpo.report import terminal
from hpo.study import snapshot

X = torch.linspace(-1, 1, 32).reshape(16, 2)
ROWS = torch.utils.data.TensorDataset(X, X.prod(1, keepdim=True))


def search(objective, **settings):
    defaults = {"direction": "minimize", "epochs": 9, "trials": 10, "repeats": 0, "seed": 0, "strategy": "sobol"}
    return hpo.tune(objective, {"lr": hpo.Float(1e-3, 0.1, log=True)}, progress=False, **defaults | settings)


def train(lr, trial):
    model = nn.Sequential(nn.Linear(2, 8), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda epoch: np.cos(epoch / 9))
    scaler, noise = torch.amp.GradScaler("cpu", growth_interval=3), torch.Generator().manual_seed(1)
    for epoch in range(trial.checkpoint(model, optimizer, scheduler, scaler, noise, None), trial.epochs):
        if epoch == 0:  # modes that are set once, and are in no state_dict
            model[0].bias.requires_grad_(False)
            model[1].eval()
        for x, y in torch.utils.data.DataLoader(ROWS, 8, shuffle=True):
            optimizer.zero_grad()
            x = x + (torch.rand(1, generator=noise) + random.random() + np.random.rand()) / 100
            scaler.scale(loss := (model(x) - y).square().mean()).backward()
            scaler.step(optimizer)
            scaler.update()
        scheduler.step()
        with torch.no_grad():
            yield loss.item() + scaler.get_scale() / 1e12


def reporting(lr, trial):
    for score in train(lr, trial):
        trial.report(score)


def assert_unbroken(study, objective=train):
    for trial in study.trials:
        random.seed(trial.seed)
        np.random.seed(trial.seed)
        torch.manual_seed(trial.seed)
        whole = list(objective(**trial.params, trial=SimpleNamespace(epochs=9, checkpoint=lambda *objects: 0)))
        assert trial.curve == whole[: len(trial.curve)] and not trial.error
    assert len(study.trials[study.best.number].curve) == 9


def retrained(study):
    return study.epochs_spent - sum(len(trial.curve) for trial in study.trials)


def advice(study):
    return dict(terminal.summary_lines(snapshot(study))).get("Reruns")


def size(folder):
    return sum(file.stat().st_size for file in folder.glob("trials/*/hpo-checkpoint/**/*") if file.is_file())


class Weights:
    """State of a given size, which takes a given time to save."""

    def __init__(self, count=1, seconds=0.0, on_save=lambda: None):
        self.values, self.seconds, self.on_save = torch.zeros(count), seconds, on_save

    def state_dict(self):
        time.sleep(self.seconds)
        self.on_save()
        return {"values": self.values}

    def load_state_dict(self, state):
        self.values = state["values"]


def counting(seconds=0.0, **weights):
    def objective(lr, trial):
        state = Weights(**weights)
        for _ in range(trial.checkpoint(state), trial.epochs):
            time.sleep(seconds)
            state.values += 1
            yield lr + 1 / state.values[0].item()

    return objective


@pytest.mark.parametrize("objective", [train, reporting])
def test_a_run_goes_on_exactly_and_the_search_is_the_one_that_pause_gives(objective):
    study = search(objective)
    assert_unbroken(study)
    assert retrained(study) == 0 and advice(study) is None
    assert [trial.curve for trial in study.trials] == [trial.curve for trial in search(train, pause=True).trials]


def test_a_run_goes_on_in_another_process_and_in_a_later_call(in_two_calls):
    study = in_two_calls(search, counting(), {"workers": 1}, {})
    assert_unbroken(study, counting())
    assert retrained(study) == 0


def test_the_winners_final_state_loads_with_plain_torch():
    state = torch.load(search(counting()).best.dir / "hpo-checkpoint/final/0.pt", weights_only=True)
    assert state["values"].tolist() == [9]


def test_with_pause_memory_comes_first_and_the_disk_takes_the_overflow(monkeypatch):
    monkeypatch.setattr(saver, "INTERVAL", np.inf)
    saves = []
    roomy = search(counting(on_save=lambda: saves.append(1)), pause=True)
    assert len(saves) == sum(trial.state == "finished" for trial in roomy.trials)
    answers = iter([False, True] * 99)  # each run that comes to wait pushes one out
    monkeypatch.setattr(memory.Headroom, "enough", lambda self: next(answers))
    assert_unbroken(crowded := search(train, pause=True))
    assert retrained(crowded) == 0


def test_runs_that_are_paused_when_a_call_ends_go_on_in_the_next(in_two_calls):
    assert_unbroken(study := in_two_calls(search, train, {"pause": True}, {}))
    assert retrained(study) == 0


@pytest.mark.parametrize(("epoch_seconds", "saves_all"), [(0, False), (0.15, True)])
def test_it_saves_only_where_that_costs_less_than_training_again(epoch_seconds, saves_all, monkeypatch):
    monkeypatch.setattr(saver, "NEGLIGIBLE", 0.025)
    monkeypatch.setattr(saver, "FIRST_GUESS", 0.001)
    monkeypatch.setattr(saver, "INTERVAL", np.inf)
    clock = [0.0]
    monkeypatch.setattr(saver, "time", SimpleNamespace(monotonic=lambda: clock[0]))

    def objective(lr, trial):
        for score in counting(on_save=lambda: clock.append(clock.pop() + 0.05))(lr, trial):
            clock[0] += epoch_seconds
            yield score

    study = search(objective)
    assert (retrained(study) == 0) == saves_all
    assert saves_all or "pause=true" in advice(study)


def test_the_disk_stays_under_its_cap_and_keeps_the_winner_and_the_users_files(tmp_path):
    sizes = []

    def objective(lr, trial):
        (trial.dir / "mine.pt").touch()
        yield from counting(count=25_000)(lr, trial)

    write = saver.RunCheckpoints.write
    with pytest.MonkeyPatch.context() as patch:  # the peak comes as a new checkpoint stands beside the old
        patch.setattr(saver.RunCheckpoints, "write", lambda *a: (write(*a), sizes.append(size(tmp_path)))[0])
        study = search(objective, trials=30, path=tmp_path, checkpoint_gb=0.001)
    assert 0.5e6 < max(sizes) <= 1e6
    assert any(len(trial.curve) and not (trial.dir / "hpo-checkpoint").exists() for trial in study.trials)
    assert (study.best.dir / "hpo-checkpoint/final/0.pt").exists()
    assert len(list(tmp_path.glob("trials/*/mine.pt"))) == sum(len(trial.runs) for trial in study.trials)
    assert_unbroken(study, counting())


def test_a_cap_of_nothing_writes_nothing_and_the_summary_says_what_it_cost(tmp_path):
    study = search(counting(), path=tmp_path, checkpoint_gb=0)
    assert size(tmp_path) == 0
    assert (
        advice(study) == f"took {retrained(study)} of {study.epochs_spent} epochs. To save them, raise checkpoint_gb."
    )


def test_the_summary_names_checkpoints_where_an_objective_has_none():
    assert "trial.checkpoint(" in advice(search(lambda lr: (lr + 1 / epoch for epoch in range(1, 10))))


def flip_a_bit(folder):
    data = bytearray((file := next(folder.glob("*/0.pt"))).read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)


DAMAGE = {
    "a changed bit": flip_a_bit,
    "a short file": lambda folder: next(folder.glob("*/1.pt")).write_bytes(b"PK"),
    "a bad manifest": lambda folder: next(folder.glob("*/manifest.json")).write_text("[]"),
    "deleted": shutil.rmtree,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_run_whose_checkpoint_is_damaged_starts_again(damage):
    def spoil(study, trial):
        if trial.state == "stopped":
            DAMAGE[damage](trial.dir / "hpo-checkpoint")

    assert_unbroken(study := search(train, callbacks=[spoil], trials=6))
    assert retrained(study) > 0


def test_a_checkpoint_that_is_ahead_of_the_stored_scores_is_not_used(tmp_path):
    search(train, trials=4, path=tmp_path / "run")
    shutil.copy(tmp_path / "run/study.sqlite", tmp_path / "backup")
    search(train, trials=14, path=tmp_path / "run")
    shutil.copy(tmp_path / "backup", tmp_path / "run/study.sqlite")
    assert_unbroken(search(train, trials=14, path=tmp_path / "run"))


def test_after_an_edit_no_run_goes_on_from_the_old_codes_checkpoint(tmp_path):
    search(counting(), trials=4, path=tmp_path)
    study = search(train, trials=14, path=tmp_path, same_problem=True)
    since = [trial for trial in study.trials if trial.run.edition]
    assert_unbroken(
        SimpleNamespace(trials=since, best=SimpleNamespace(number=since.index(study.trials[study.best.number])))
    )


def test_a_checkpoint_that_will_not_load_or_be_written_costs_a_rerun_and_says_so(monkeypatch, capsys):
    def full_disk():
        raise OSError("No space left on device")

    assert_unbroken(search(counting(on_save=full_disk)), counting())
    monkeypatch.setattr(Weights, "load_state_dict", lambda self, state: state["typo"])
    assert_unbroken(search(counting()), counting())
    said = capsys.readouterr().err
    assert said.count("No space left") == said.count("KeyError('typo')") == 1


def test_a_kill_in_the_middle_of_a_save_leaves_the_last_whole_checkpoint(tmp_path):
    trained, main = tmp_path / "trained", os.getpid()

    def objective(lr, trial):
        def die_at_epoch_5():
            if os.getpid() != main and state.values[0] == 5:
                os.kill(os.getpid(), signal.SIGKILL)

        state = Weights(on_save=die_at_epoch_5)
        for epoch in range(trial.checkpoint(state), trial.epochs):
            state.values += 1
            with open(trained, "a") as file:
                file.write(str(epoch + 1))
            yield state.values.item()

    settings = {"trials": 1, "min_epochs": 9, "path": tmp_path / "run"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(saver, "INTERVAL", 0)
        if not (child := os.fork()):
            try:
                search(objective, **settings)
            finally:
                os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    assert list(tmp_path.glob("run/trials/0/hpo-checkpoint/partial-*"))
    study = search(objective, **settings)
    assert study.trials[0].curve == list(range(1, 10))
    assert trained.read_text() == "12345" + "1" + "56789" and study.epochs_spent == 10  # with one check
    assert [run.interruptions for run in study.trials[0].runs] == [1]


def small(choose, after_the_score=False):
    def objective(lr, trial):
        model = nn.Linear(2, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr, momentum=0.9)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
        for _ in range(trial.checkpoint(*choose(model, optimizer, scheduler)), trial.epochs):
            optimizer.zero_grad()
            (loss := model(X).square().mean()).backward()
            optimizer.step()
            torch.optim.Adam(nn.Linear(1, 1).parameters()).step()  # one that lasts only within the epoch
            if not after_the_score:
                scheduler.step()
            yield loss.item()
            if after_the_score:
                scheduler.step()

    return objective


class Bundle:
    def __init__(self, *parts):
        self.parts = parts

    def state_dict(self):
        return [part.state_dict() for part in self.parts]

    def load_state_dict(self, states):
        for part, state in zip(self.parts, states, strict=True):
            part.load_state_dict(state)


@pytest.mark.parametrize(
    ("choose", "words"),
    [
        (lambda model, optimizer, scheduler: [model, scheduler], "an optimiser, SGD, steps, but it was not given"),
        (lambda model, optimizer, scheduler: [Bundle(model)], "an optimiser, SGD, steps"),
        (lambda model, optimizer, scheduler: [optimizer, scheduler], "parameters whose module"),
        (lambda model, optimizer, scheduler: [model, optimizer], "scheduler that was not given"),
        (lambda *objects: [objects], "got a tuple"),
    ],
)
def test_state_that_is_left_out_is_an_error_before_any_score(choose, words, tmp_path):
    with pytest.raises(hpo.UsageError, match=words):
        search(small(choose), path=tmp_path)
    assert hpo.load(tmp_path).epochs_spent == 0


def test_an_object_of_the_users_own_may_hold_the_optimiser():
    assert_unbroken(study := search(objective := small(lambda *objects: [Bundle(*objects)])), objective)
    assert retrained(study) == 0


def test_a_scheduler_that_steps_after_the_score_gives_true_curves_and_advice(capsys):
    assert_unbroken(study := search(objective := small(lambda *all: all, after_the_score=True)), objective)
    assert "step the scheduler before" in advice(study) and "steps after the score" in capsys.readouterr().err


def test_state_that_only_pickle_could_load_is_refused(monkeypatch):
    monkeypatch.setattr(Weights, "state_dict", lambda self: {"values": SimpleNamespace()})
    with pytest.raises(hpo.UsageError, match="Weights holds types.SimpleNamespace.*weights_only"):
        search(counting())


def test_a_second_call_is_refused():
    with pytest.raises(hpo.UsageError, match="one call of checkpoint"):
        search(lambda lr, trial: trial.checkpoint(Weights()) + trial.checkpoint(Weights()))


def test_the_same_objective_serves_ask_and_tell():
    trial = hpo.Study({"lr": [0.5]}, direction="minimize", epochs=2).ask()
    assert list(counting()(0.5, trial)) == [1.5, 1]


def test_a_dict_carries_plain_values_across_a_break():
    def objective(lr, trial):
        state = {"best": 9.0}
        for epoch in range(trial.checkpoint(state), trial.epochs):
            state["best"] = min(state["best"], lr + abs(epoch - 1))
            yield state["best"]

    assert_unbroken(study := search(objective), objective)
    assert retrained(study) == 0


def test_workers_whose_disk_is_not_ours_stop_writing_to_it(tmp_path, monkeypatch, capsys):
    elsewhere = saver.RunCheckpoints
    monkeypatch.setattr(saver, "RunCheckpoints", lambda folder, *run: elsewhere(tmp_path / folder.name, *run))
    assert_unbroken(search(counting(), trials=20), counting())
    assert 3 <= len(list(tmp_path.iterdir())) < 10 and "shared file system" in capsys.readouterr().err
