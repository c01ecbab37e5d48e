from types import SimpleNamespace

import pytest
import torch


@pytest.fixture(autouse=True)
def one_thread():
    """On a busy machine, threads that wait for each other make tiny operations many times slower."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def make_trial(tmp_path):
    """What the tuner passes to an objective as `trial`."""

    def make(seed=0, epochs=3):
        number = len(list(tmp_path.glob("trial*")))
        folder = tmp_path / f"trial{number}"
        folder.mkdir()
        return SimpleNamespace(number=number, seed=seed, epochs=epochs, dir=folder)

    return make
