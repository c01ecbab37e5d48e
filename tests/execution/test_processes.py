"""What goes wrong in a process: a poisoned GPU, children that hide, a compiler's limits, other threads."""

import builtins
import multiprocessing
import os
import pickle
import random
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch

import hpo
from hpo.execution.executors import parcel, pool
from hpo.execution.executors.child import Died, Ready, Setup
from hpo.execution.executors.protocol import Job


def search(objective, count=4, **settings):
    defaults = {"direction": "maximize", "strategy": "grid", "trials": count, "seed": 0, "repeats": 0}
    return hpo.tune(objective, {"n": list(range(count))}, **defaults | settings)


def failed(study):
    return [trial.number for trial in study.trials if trial.state == "failed"]


@pytest.mark.parametrize(
    ("words", "failures"), [("CUDA error: device-side assert triggered", [1]), ("no known words", [1, 2])]
)
def test_a_worker_that_an_error_has_poisoned_is_replaced(words, failures):
    def objective(n, trial):
        if hasattr(builtins, "poisoned") or trial.number == 1:
            builtins.poisoned = True
            raise RuntimeError(words)
        return n

    assert failed(search(objective, 5, workers=1)) == failures


def test_so_is_one_whose_trial_caught_the_error():
    def objective(n, trial):
        def synchronize():
            raise RuntimeError("CUDA error: an illegal memory access was encountered")

        assert "torch" not in sys.modules
        if trial.number == 1:
            cuda = SimpleNamespace(is_initialized=lambda: True, synchronize=synchronize)
            sys.modules["torch"] = SimpleNamespace(cuda=cuda, set_grad_enabled=bool)
        return n

    assert [trial.state for trial in search(objective, 3, workers=1).trials] == ["finished"] * 3


def test_a_trial_that_keeps_taking_its_machine_with_it_fails_in_the_end(tmp_path):
    class Doomed:
        def __init__(self, deliver):
            self.send = lambda sent: deliver(Ready() if isinstance(sent, Setup) else Died("Lost.", lost=True))
            self.end = lambda patience: None

    outcomes = []
    listener = SimpleNamespace(ended=outcomes.append, seconds_left=lambda run: 60, seconds_to_timeout=lambda: 60)
    workers = pool.Pool(None, listener, [Doomed], None)
    while len(outcomes) < 3:
        if workers.has_room:
            workers.submit(Job(len(outcomes), 0, {}, 0, None, tmp_path, 0))
        workers.wait()
    assert [outcome.state for outcome in outcomes] == ["interrupted", "interrupted", "failed"]


@pytest.mark.parametrize("settings", [{"workers": 1}, {"ranks": 1}, {"preload": ["json"]}], ids=str)
def test_a_process_that_a_callback_forks_holds_nothing_up(settings, tmp_path):
    (tmp_path / "train.py").write_text("print('score=1')")
    command = hpo.Command(["python", "train.py", "{n}"], r"score=(\d)", tmp_path)
    forked = multiprocessing.get_context("fork").Process(target=time.sleep, args=[120])
    try:
        search(command if "preload" in settings else lambda n: n, 1, callbacks=[lambda *_: forked.start()], **settings)
        assert forked.is_alive()
    finally:
        forked.kill()
        forked.join()


HIDER = """
import os, subprocess, sys, time
child = subprocess.Popen(["sleep", "600"], env={}, start_new_session=sys.argv[2] != "stays")
open("pid", "w").write(str(child.pid))
while sys.argv[2] == "lingers" and not os.path.exists("seen"):
    time.sleep(0.01)
print("score=1")
"""
LIKE_MACOS = """
import sys
if sys.orig_argv[2].endswith("guard.py"):
    import psutil
    def hidden(process):
        raise psutil.AccessDenied
    def children(process, real=psutil.Process.children, **options):
        found = real(process, **options)
        if len(found) > 1:
            open("seen", "w")
        return found
    sys.platform, psutil.Process.environ, psutil.Process.children = "darwin", hidden, children
"""


@pytest.mark.parametrize(
    ("system", "child", "settings"),
    [
        ("linux", "leaves", {}),
        ("linux", "leaves", {"preload": ["json"]}),
        ("darwin", "stays", {}),
        ("darwin", "lingers", {}),
        ("darwin", "leaves", {}),
    ],
)
def test_a_child_that_hides_is_ended_and_never_holds_its_trial_open(system, child, settings, tmp_path, monkeypatch):
    def note_survivor(study, trial):
        if psutil.pid_exists(pid := int((tmp_path / "pid").read_text())):
            survivors.extend(each for each in [psutil.Process(pid)] if each.status() != psutil.STATUS_ZOMBIE)

    (tmp_path / "train.py").write_text(HIDER)
    if system == "darwin":
        (tmp_path / "sitecustomize.py").write_text(LIKE_MACOS)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    survivors, command = [], hpo.Command(["python", "train.py", "{n}", child], r"score=(\d)", tmp_path)
    assert search(command, 1, callbacks=[note_survivor], **settings).best.score == 1
    for survivor in survivors:
        survivor.kill()
    assert not survivors or (system, child) == ("darwin", "leaves")  # nothing there ties that one to us


@pytest.mark.parametrize("settings", [{"workers": 1}, {"workers": 1, "ranks": 2}], ids=str)
def test_no_file_is_open_in_the_folder_of_a_run_that_has_ended(settings):
    """Windows could not rename it for a rerun."""
    held = []

    def look(study, trial):
        files = [Path(file.path) for child in psutil.Process().children(recursive=True) for file in child.open_files()]
        held.extend(file for file in files if file.is_relative_to(trial.dir))

    assert len(search(lambda n: n, 2, callbacks=[look], **settings).trials) == 2 and not held


@pytest.mark.parametrize(("is_tuned", "compilations"), [(True, 14), (False, 2)])
def test_each_trial_compiles_as_it_would_alone_and_reuses_what_fits(is_tuned, compilations):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    def objective(n):
        def step(x, name):
            return x * len(name)

        compiled = torch.compile(step, backend=backend, fullgraph=True)
        return sum(compiled(torch.ones(()), mode * (n + 1 if is_tuned else 1)) for mode in "ab")

    torch.compiler.reset()
    with torch._dynamo.config.patch(recompile_limit=3):
        study = search(objective, 7)
        assert torch._dynamo.config.recompile_limit == 3
    assert not failed(study) and study.best.score == (14 if is_tuned else 2) and len(graphs) == compilations


def test_a_function_that_the_script_compiled_can_be_sent_to_a_worker():
    script = {"__name__": "__main__", "torch": torch}
    exec("@torch.compile(backend='eager')\ndef step(x): return x + torch.compiler.is_compiling()", script)
    assert pickle.loads(parcel.pack(script["step"]))(torch.ones(())) == 2


def test_a_second_search_in_another_thread_is_refused_unless_it_trains_elsewhere():
    results = []

    def other_searches():
        with pytest.raises(hpo.UsageError, match="another thread") as refusal:
            search(lambda n: n, 1)
        results.extend([refusal.type, search(lambda n: n, 2, workers=1).best.score])

    def objective(n):
        first = random.random()
        (thread := threading.Thread(target=other_searches)).start()
        thread.join()
        search(lambda n: random.random(), 1)  # within the objective, so this one waits
        return first + random.random()

    (trial,) = search(objective, 1).trials
    expected = random.Random(trial.seed)
    assert trial.score == expected.random() + expected.random() and results == [hpo.UsageError, 1]
