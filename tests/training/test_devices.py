"""Devices that the tests' machine lacks, by stand-ins."""

import random
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import hpo
from hpo.execution.checkpoints import state
from hpo.execution.executors import global_state
from hpo.execution.executors.placement import environments
from hpo.training import devices, fit, make_objective
from hpo.training._fast.fusion import stem

X = torch.linspace(-1, 1, 80).reshape(40, 2)
DATA = X, (X[:, 0] > 0).long()


def test_the_search_touches_no_gpu_when_its_workers_have_them(monkeypatch):
    def touched(*_):
        pytest.fail("the search's own process used a GPU")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    for name in ("current_device", "mem_get_info"):
        monkeypatch.setattr(torch.cuda, name, touched)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7,8,9")
    objective = make_objective(lambda: nn.Linear(2, 2), DATA, test=DATA, batch_size=4)
    settings = {"direction": "maximize", "trials": 1, "epochs": 1, "repeats": 0, "seed": 0, "strategy": "grid"}
    assert hpo.tune(objective, {"lr": [1.0]}, devices=[2], **settings).best.test_score > 0.5
    with pytest.raises(hpo.UsageError, match="cuda:3.* is not available"):
        hpo.tune(objective, {"lr": [1.0]}, options={"device": "cuda:3"}, **settings)


def test_rocms_own_list_of_gpus_is_the_one_that_is_narrowed(monkeypatch):
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "2,3")
    assert [each["HIP_VISIBLE_DEVICES"] for each in environments(None, "all")] == ["2", "3"]


@pytest.mark.parametrize(("hip", "expected"), [(None, True), ("7.0", False)])
def test_the_triton_kernel_is_left_out_on_rocm(hip, expected, monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setattr("triton.runtime.driver", SimpleNamespace(active=SimpleNamespace(get_current_target=str)))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 4))
    monkeypatch.setattr(torch.version, "hip", hip)
    assert stem._has_triton.__wrapped__(torch.device("cuda", 0)) == expected


def test_tf32_leaves_the_precision_readable_as_the_compiler_needs_it():
    matmul = torch.backends.cuda.matmul
    before = torch.get_float32_matmul_precision(), matmul.fp32_precision
    with devices.cuda_flags("tf32"):
        assert (torch.get_float32_matmul_precision(), matmul.fp32_precision) == ("high", "tf32")
    assert (torch.get_float32_matmul_precision(), matmul.fp32_precision) == before


@pytest.fixture
def mps(monkeypatch):
    """Its generator is a CPU's, behind torch.mps's own functions."""
    generator = torch.Generator()
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.mps, "_get_default_mps_generator", lambda: generator)
    monkeypatch.setattr(torch.mps, "manual_seed", generator.manual_seed)
    return lambda: torch.rand((), generator=generator).item()


def test_mps_is_a_device_where_torch_finds_it(mps, monkeypatch):
    assert devices.find_device("mps") == torch.device("mps", 0) and len(environments(None, "mps")) == 1
    with pytest.raises(hpo.UsageError, match="2 different GPUs"):
        environments(None, "mps", ranks=2)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with pytest.raises(ValueError, match="not available"):
        devices.find_device("mps")
    with pytest.raises(hpo.UsageError, match="no Apple GPU"):
        environments(None, "mps")


def test_its_generator_is_swapped_and_saved_with_a_run(mps, tmp_path, monkeypatch):
    with global_state.entered(seed := random.getrandbits(31)):
        unbroken = [mps(), mps()]
    with global_state.entered(seed):
        first, paused = mps(), global_state.GlobalState()
        state.save_generators(tmp_path)
    with global_state.entered(paused):
        assert [first, mps()] == unbroken
    with global_state.entered(0):
        state.restore_generators(tmp_path)
        assert mps() == unbroken[1]

    monkeypatch.setattr(torch, "Generator", lambda device, real=torch.Generator: real())
    stream, drawn = devices.RandomStream(seed, torch.device("mps", 0)), []
    for _ in range(2):
        with stream.active():
            drawn.append(mps())
        mps()
    assert drawn == unbroken


def test_training_needs_no_float64_where_there_is_none(monkeypatch):
    class WithoutFloat64(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            assert getattr(result, "dtype", None) != torch.float64, function
            return result

    objective = make_objective(lambda: nn.Linear(2, 2), DATA, normalize=True, epochs=3)
    expected = list(objective(lr=0.1))
    for module in ("devices", "trainer"):
        monkeypatch.setattr(f"hpo.training.{module}.has_float64", lambda device: False)
    monkeypatch.setattr(torch.Tensor, "is_cpu", property(lambda _: False))  # which keeps it off the CPU's fast paths
    assert devices.moved(X.double(), torch.device("cpu")).dtype == torch.float32
    with WithoutFloat64():
        objective = make_objective(lambda: nn.Linear(2, 2), DATA, normalize=True, epochs=3)
        assert list(objective(lr=0.1)) == pytest.approx(expected)
    with pytest.raises(ValueError, match="no float64"):
        fit(nn.Linear(2, 2), DATA, lr=0.1, check_gradient=True)
