import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from hpo.training import process_group

SCRIPT = str(Path(__file__).with_name("torchrun_script.py"))


@pytest.mark.parametrize("count", [2, 1] if torch.cuda.device_count() == 1 else [2])  # one GPU can still try NCCL
def test_processes_end_with_the_weights_of_one_though_batches_divide_unevenly(count, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    gpus = {"CUDA_VISIBLE_DEVICES": ""} if torch.cuda.device_count() < count else {}
    subprocess.run(
        [*torchrun, f"--nproc-per-node={count}", SCRIPT, tmp_path], check=True, timeout=120, env=os.environ | gpus
    )
    alone = runpy.run_path(SCRIPT)["train"](seed=0, distributed=False)
    for rank in range(count):
        together = torch.load(tmp_path / f"{rank}.pt", weights_only=True)
        torch.testing.assert_close(together, alone, rtol=1e-12, atol=1e-14)


def test_without_torchrun_the_error_gives_the_command():
    with pytest.raises(ValueError, match="torchrun --nproc-per-node"), process_group():
        pass
