import os
import signal
import subprocess
import sys
import textwrap
import time

import psutil
import pytest
import torch
from hypothesis import settings

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is imported


def heed_ctrl_c():
    """A shell's background job ignores SIGINT, and would pass that on."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.fixture
def script(tmp_path):
    """Starts Python source as a process of its own, in the test's folder."""
    started = []

    def start(source, *arguments, name="script.py", **options):
        (tmp_path / name).write_text(textwrap.dedent(source))
        command = [sys.executable, name, *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(command, cwd=tmp_path, preexec_fn=heed_ctrl_c, **pipes | options))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def eventually():
    def wait(condition, patience=90):
        deadline = time.monotonic() + patience
        while not (result := condition()):
            assert time.monotonic() < deadline, "it never happened"
            time.sleep(0.02)
        return result

    return wait


@pytest.fixture
def processes_here(tmp_path):
    """Lists the live processes whose working directory is the test's folder."""

    def find():
        everyone = psutil.process_iter(["cwd", "status", "cmdline"])
        here = [p for p in everyone if p.info["cwd"] == str(tmp_path) and p.pid != os.getpid()]
        return [p.info["cmdline"] for p in here if p.info["status"] != psutil.STATUS_ZOMBIE]

    return find
