import os
import random
import signal
import subprocess
import sys
import threading
import time

import pytest

import hpo
from hpo.execution.executors.placement import environments

SIX = {"n": hpo.Int(1, 6)}


def search(objective, space=SIX, **settings):
    return hpo.tune(objective, space, **{"direction": "maximize", "trials": 6, "seed": 0, "workers": 2} | settings)


def test_a_script_needs_no_main_guard_and_each_trial_has_its_own_log(script, tmp_path):
    (tmp_path / "neighbour.py").write_text("OFFSET = 10")
    output, errors = script("""
        import os, hpo, neighbour
        def make(scale):
            def objective(n):
                print("hello from", n)
                os.system(f"echo child of {n} >&2")
                return scale * n + neighbour.OFFSET
            return objective
        print(hpo.tune(make(2), {"n": hpo.Int(1, 4)}, direction="maximize", trials=4, workers=2, path="run",
                       strategy="grid", progress=False).best.score)
    """).communicate()
    assert output == "18.0\n", errors
    for trial in hpo.load(tmp_path / "run").trials:
        assert (trial.dir / "output.log").read_text() == "hello from {n}\nchild of {n}\n".format(**trial.params)


def test_workers_run_at_once_and_last(tmp_path):
    def objective(n):
        (tmp_path / str(os.getpid())).touch()
        while len(list(tmp_path.iterdir())) < 3:  # only three at once get past here
            time.sleep(0.01)
        return os.getpid()

    pids = {trial.score for trial in search(objective, workers=3, trial_timeout=60).trials}
    assert len(pids) == 3 and os.getpid() not in pids


def test_a_paused_run_goes_on_in_its_own_worker():
    def objective(x):
        yield from (x + epoch + random.random() / 100 for epoch in range(9))

    study = search(objective, {"x": hpo.Float(0, 1)}, trials=15, epochs=9, pause=True)
    assert len(study.trials[study.best.number].curve) == 9
    for trial in study.trials:
        random.seed(trial.seed)
        assert trial.curve == list(objective(**trial.params))[: len(trial.curve)]
        assert len(trial.runs) == 1 + len(trial.repeats)


def test_a_trial_that_hangs_or_dies_fails_alone_with_all_its_children(tmp_path, monkeypatch, processes_here):
    def objective(n):
        if n <= 3:
            subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], start_new_session=True)
            [lambda: time.sleep(600), lambda: os.kill(os.getpid(), signal.SIGSEGV), lambda: os._exit(7)][n - 1]()
        return n

    monkeypatch.chdir(tmp_path)
    errors = {trial.params["n"]: trial.error for trial in search(objective, trial_timeout=3).trials}
    assert "trial_timeout" in errors[1] and "signal 11" in errors[2] and "status 7" in errors[3]
    assert [errors[n] for n in (4, 5, 6)] == [None] * 3 and not processes_here()


def test_an_objective_that_cannot_travel_is_a_clear_error():
    lock = threading.Lock()
    with pytest.raises(hpo.UsageError, match="can't be sent to a worker"):
        search(lambda n: lock.locked())


def test_a_bad_score_in_a_worker_is_an_error_in_the_caller():
    with pytest.raises(hpo.UsageError, match="None"):
        search(lambda n: None)


def test_each_worker_sees_its_own_gpu_among_the_visible_ones(monkeypatch, tmp_path):
    def objective(n):
        (tmp_path / os.environ["CUDA_VISIBLE_DEVICES"]).touch()
        while len(list(tmp_path.iterdir())) < 2:
            time.sleep(0.01)
        return n

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,GPU-b,7")
    search(objective, workers=None, devices=[1, "cuda:2"], trial_timeout=60)
    assert {file.name for file in tmp_path.iterdir()} == {"GPU-b", "7"}


@pytest.mark.parametrize(("workers", "devices", "expected"), [(None, "all", "4 5"), (4, 2, "4 5 4 5"), (2, [1], "5 5")])
def test_workers_take_the_devices_in_turn(workers, devices, expected, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5")
    assert [e["CUDA_VISIBLE_DEVICES"] for e in environments(workers, devices)] == expected.split()


@pytest.mark.parametrize("visible", ["", "-1", "3"])
def test_a_gpu_that_is_not_visible_is_an_error(visible, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    with pytest.raises(hpo.UsageError, match="asks for GPU 1"):
        environments(None, [1])


def test_the_cpu_threads_are_shared_out(monkeypatch):
    monkeypatch.setattr("hpo.execution.executors.placement._cores", lambda: 2)

    def threads(n):
        import torch

        return torch.get_num_threads()

    assert search(threads, trials=1).best.score == 1
    for asked_of_torch in (1, 2):
        monkeypatch.setattr("torch.get_num_threads", lambda count=asked_of_torch: count)
        assert environments(1, None)[0]["OMP_NUM_THREADS"] == str(asked_of_torch)


def test_quick_failures_do_not_end_a_search_whose_good_trials_are_slow(tmp_path):
    def objective(n):
        (tmp_path / str(n)).touch()
        if n != 4:  # the centre, and so the first trial
            raise MemoryError
        while len(list(tmp_path.iterdir())) < 6:
            time.sleep(0.01)
        time.sleep(0.5)
        return n

    study = search(objective, {"n": hpo.Int(1, 7)}, trials=7)
    assert study.best.score == 4 and len(study.trials) == 7


def test_an_epoch_that_stalls_is_ended_with_the_timeout_and_its_overtime(tmp_path, monkeypatch, processes_here):
    def objective(n):
        yield n
        time.sleep(600)

    monkeypatch.chdir(tmp_path)
    started = time.monotonic()
    study = search(objective, epochs=3, min_epochs=3, timeout=2, strategy="random")
    assert 2.5 <= time.monotonic() - started < 30 and not processes_here()
    assert {(trial.state, len(trial.curve)) for trial in study.trials} == {("interrupted", 1)}
