"""Several processes on one study, and what becomes of the runs of one that dies or freezes."""

import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import hpo
from benchmarks.cluster.server import PASSWORD
from hpo.search import policy

LINE = {"x": hpo.Float(0, 1)}
QUICK = {"direction": "minimize", "strategy": "random", "seed": 0, "progress": False}
# It keeps its own checkpoint, and stops at epoch 3 for as long as the file `hold` exists, if it is told to.
SEARCH = """
    import os, pathlib, platform, sys, time, hpo

    def objective(x, trial):
        for epoch in range(trial.start, 6):
            while epoch == 3 and os.environ.get("HOLD") and os.path.exists("hold"):
                pathlib.Path("holding").touch()
                time.sleep(0.01)
            trial.dir
            yield {"loss": x + epoch, "pid": os.getpid()}

    platform.node = lambda: os.environ.get("HOST", "here")
    time.time = lambda now=time.time: now() + float(os.environ.get("SKEW", 0))
    settings = dict(shared=True, lease=1, trials=3, checkpoints=True) | eval(sys.argv[1])
    hpo.tune(objective, {"x": hpo.Float(0, 1)}, direction={"loss": "minimize"}, strategy="random", progress=False,
             path=os.path.abspath("run"), **settings)
"""


@pytest.fixture(autouse=True)
def password(monkeypatch):
    """For reading what other processes have stored."""
    monkeypatch.setenv("PGPASSWORD", PASSWORD)


@pytest.fixture
def search(script, storage, monkeypatch):
    def start(environment=(), **settings):
        with monkeypatch.context() as patch:
            for name, value in dict(environment).items():
                patch.setenv(name, value)
            return script(SEARCH, settings | {"storage": storage})

    return start


@pytest.fixture
def holding(search, tmp_path, eventually):
    def start(environment=(), **settings):
        (tmp_path / "hold").touch()
        process = search({"HOLD": "1", **dict(environment)}, **settings)
        eventually((tmp_path / "holding").exists)
        return process

    return start


def writers(trial):
    return [[report["pid"] for report in run.reports] for run in trial.runs]


def test_a_killed_owners_run_goes_on_from_its_checkpoint(holding, search, tmp_path, eventually):
    first = holding(lease=600)
    second = search()
    eventually(lambda: [t.state for t in hpo.load(tmp_path / "run").trials] == ["running", "finished", "finished"])
    first.kill()
    assert second.wait() == 0
    study = hpo.load(tmp_path / "run")
    assert writers(study.trials[0]) == [[first.pid] * 3 + [second.pid] * 3] and study.epochs_spent == 18


def test_an_owner_that_wakes_after_its_lease_changes_nothing_whatever_its_clock_says(holding, search, tmp_path):
    frozen = holding({"HOST": "far", "SKEW": "1e6"})
    frozen.send_signal(signal.SIGSTOP)
    assert (second := search()).wait() == 0
    (tmp_path / "hold").unlink()
    frozen.send_signal(signal.SIGCONT)
    assert "joins them again" in frozen.communicate()[1] and frozen.returncode == 0
    study = hpo.load(tmp_path / "run")
    assert writers(study.trials[0]) == [[frozen.pid] * 3 + [second.pid] * 3] and study.epochs_spent == 18


def test_a_slow_owner_on_a_host_whose_clock_is_behind_keeps_its_run(holding, search, tmp_path, eventually):
    slow = holding({"HOST": "far", "SKEW": "-1e6"}, lease=2)
    second = search()
    eventually(lambda: len(hpo.load(tmp_path / "run").trials) == 3)
    time.sleep(3.5)
    (tmp_path / "hold").unlink()
    assert slow.wait() == second.wait() == 0
    assert writers(hpo.load(tmp_path / "run").trials[0]) == [[slow.pid] * 6]


@pytest.mark.parametrize(("first", "second"), [(True, False), (False, True)])
def test_a_search_that_does_not_share_admits_no_other_until_it_is_dead(first, second, holding, search):
    process = holding({"HOST": "far"}, shared=first)
    assert f"in use by process {process.pid} on far" in search(shared=second).communicate()[1]
    process.kill()
    assert search(shared=second).wait() == 0


def test_a_callback_that_copies_the_folder_lets_no_second_search_in(script, tmp_path):
    def copy(study, trial):
        shutil.copytree(study.path, tmp_path / "copy")
        errors.extend(script(source, name).communicate()[1] for name in ("run", "copy"))

    source = """
        import hpo, sys
        hpo.tune(lambda x: x, {"x": [1]}, direction="minimize", trials=1, path=sys.argv[1], same_problem=True,
                 strategy="random")
    """
    errors = []
    hpo.tune(lambda x: x, LINE, trials=1, path=tmp_path / "run", callbacks=[copy], **QUICK)
    assert "in use by process" in errors[0] and "Error" not in errors[1]


@pytest.mark.parametrize("pause", [False, True])
def test_searches_share_one_budget_and_all_have_the_result(pause, script, storage, tmp_path):
    source = """
        import os, sys, time, hpo

        def objective(x):
            for epoch in range(9):
                time.sleep(0.02)
                with open("trained", "a") as file:
                    print(os.getpid(), file=file)
                yield x + 1 / (epoch + 1)

        hpo.execution.loop.GRACE = 0.2
        print(hpo.tune(objective, {"x": hpo.Float(0, 1)}, direction="minimize", strategy="random", epochs=9,
                       total_epochs=150, path=os.path.abspath("run"), shared=True, **eval(sys.argv[1])).best.score)
    """
    processes = [script(source, {"storage": storage, "pause": pause}, name=f"{i}.py") for i in range(3)]
    scores = [float(process.communicate()[0].splitlines()[-1]) for process in processes]
    study, trained = hpo.load(tmp_path / "run"), (tmp_path / "trained").read_text().split()
    assert 150 - 9 < len(trained) == study.epochs_spent <= 150 and len(set(trained)) > 1
    assert min(scores) == study.best.score and len({t.params["x"] for t in study.trials}) == len(study.trials)


def test_others_write_while_a_proposal_is_made_and_no_setting_is_handed_out_twice(storage, tmp_path, monkeypatch):
    def decide(*arguments, decide=policy.decide):
        monkeypatch.undo()
        decision = decide(*arguments)
        rivals.append(threads.submit(other.ask).result(timeout=60))
        return decision

    study, other = (hpo.Study(LINE, direction="minimize", path=tmp_path, storage=storage, trials=3) for _ in "ab")
    rivals = []
    with ThreadPoolExecutor() as threads:
        monkeypatch.setattr(policy, "decide", decide)
        assert study.ask().params != rivals[0].params
        monkeypatch.setattr(policy, "decide", decide)
        assert study.ask() is None and len(study.trials) == 3


def test_a_search_with_other_code_may_not_join(tmp_path):
    def version(source):
        exec(f"def objective(x): return {source}", scope := {"__name__": "train"})
        return scope["objective"]

    def join(study, trial):
        with pytest.raises(hpo.UsageError, match="must run the same objective"):
            hpo.tune(version("2 * x"), LINE, trials=2, path=tmp_path, shared=True, **QUICK)

    study = hpo.tune(version("x"), LINE, trials=1, path=tmp_path, shared=True, callbacks=[join], **QUICK)
    assert study.epochs_spent == 1


ASK = """
    import os, sys, hpo
    hpo.Study({"x": hpo.Float(0, 1)}, direction="minimize", strategy="random", path="run").ask()
    exec(sys.argv[1])
"""


@pytest.mark.parametrize(("end", "next_number"), [("os.kill(os.getpid(), 9)", 0), ("1 / 0", 0), ("", 1)])
def test_an_asked_trial_is_reclaimed_only_if_its_process_died_and_can_be_told_anyway(
    end, next_number, script, tmp_path
):
    script(ASK, end).wait()
    study = hpo.Study(LINE, direction="minimize", strategy="random", path=tmp_path / "run")
    assert (trial := study.ask()).number == next_number
    study.tell(trial, 1)
    hpo.load(tmp_path / "run").tell(0, 2)
    assert sorted(run.curve for trial in study.trials for run in trial.runs) == [[1], [2]]


def test_a_trial_that_is_told_next_week_keeps_no_search_from_its_result(script, tmp_path):
    script(ASK.replace('path="run"', 'path="run", epochs=9'), "").wait()
    study = hpo.tune(lambda x: iter([x] * 9), LINE, epochs=9, trials=9, path=tmp_path / "run", **QUICK)
    assert len(study.trials[study.best.number].curve) == 9 and study.trials[0].state == "running"
    study.tell(0, -1)
    assert study.best.number == 0
