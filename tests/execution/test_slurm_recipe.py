"""examples/slurm.sh, with Slurm's signals and a stand-in for `scontrol`."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import hpo

SCRIPT = Path(__file__).parents[2] / "examples/slurm.sh"


def test_an_arrays_tasks_share_a_study_and_one_is_requeued_at_its_time_limit(tmp_path, eventually):
    (tmp_path / "train.py").write_text(
        "import os, time\ndef f(x):\n    open('started' + os.environ['SLURM_ARRAY_TASK_ID'], 'w').close()\n"
        "    while not os.path.exists('requeued'): time.sleep(0.02)\n    return x"
    )
    (tmp_path / "job.yaml").write_text(
        "{objective: 'train.py:f', space: {x: {low: 0, high: 1}}, direction: minimize, trials: 6, strategy: sobol}"
    )
    (tmp_path / "scontrol").write_text('#!/bin/sh\necho "$@" > asked')
    (tmp_path / "scontrol").chmod(0o755)
    programs = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]])

    def task(number):
        environment = os.environ | {"PATH": programs, "SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": str(number)}
        return subprocess.Popen(["bash", SCRIPT, "job.yaml"], cwd=tmp_path, env=environment, start_new_session=True)

    first, second = task(1), task(2)
    try:
        eventually(lambda: (tmp_path / "started1").exists() and (tmp_path / "started2").exists())
        first.send_signal(signal.SIGUSR1)
        eventually(lambda: (tmp_path / "asked").exists() and (tmp_path / "asked").read_text() == "requeue 7_1\n")
        os.killpg(first.pid, signal.SIGTERM)
        assert first.wait(60) == 128 + signal.SIGTERM
    finally:
        (tmp_path / "requeued").touch()
    assert second.wait(90) == 0
    assert [trial.state for trial in hpo.load(tmp_path / "runs/job").trials] == ["finished"] * 6
