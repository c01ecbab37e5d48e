import gc
import warnings

import pytest
import torch
from torch import nn

import hpo
from hpo.training import make_objective, mnist

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")

RANDOM = torch.Generator().manual_seed(0)
X = torch.randn(300, 1, 8, 8, dtype=torch.float64, generator=RANDOM)
Y = X[:, 0, :4].mean((1, 2))
SMALL = {"fraction": 0.05, "batch_size": 64, "device": "cuda"}

with_and_without_graphs = pytest.mark.parametrize("graphs", [False, True])


def normalised_cnn():
    layers = [nn.Conv2d(1, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(36, 1)).double()


@with_and_without_graphs
@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_fused_members_match_single_runs_beside_one_that_diverges(optimizer, graphs, caplog):
    objective = make_objective(normalised_cnn, (X, Y), optimizer=optimizer, epochs=3, device="cuda")
    for first_seed in (0, 10):  # the second group reuses the first one's graphs
        members = [{"lr": lr, "seed": first_seed + i} for i, lr in enumerate([0.01, 1e200, 0.02])]
        runs = [objective.fusion.start(None, cuda_graphs=graphs, **params) for params in members]
        curves = list(zip(*(objective.fusion.epoch(runs) for _ in range(3)), strict=True))
        assert runs[1].diverged
        for i in (0, 2):
            assert curves[i] == pytest.approx(list(objective(**members[i])), rel=1e-5)
    assert not caplog.text


@with_and_without_graphs
@pytest.mark.parametrize("precision", ["float32", "tf32", "bfloat16"])
def test_mnist_learns_and_repeats_in_each_precision(precision, graphs):
    first, again = (
        list(mnist.objective(0.05, epochs=4, precision=precision, cuda_graphs=graphs, **SMALL)) for _ in "12"
    )
    assert first == again and first[-1] > 0.9


@with_and_without_graphs
@pytest.mark.parametrize("width", [1, 4])
def test_the_host_waits_no_more_often_in_a_longer_epoch(width, graphs):
    def waits(batch_size):
        options = SMALL | {"batch_size": batch_size, "cuda_graphs": graphs}
        runs = [mnist.objective.fusion.start(None, lr=0.01, seed=seed, **options) for seed in range(width)]
        mnist.objective.fusion.epoch(runs)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                mnist.objective.fusion.epoch(runs)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        return sum("synchronizing CUDA operation" in str(warning.message) for warning in caught)

    assert 0 < waits(batch_size=16) == waits(batch_size=256)


@with_and_without_graphs
def test_memory_is_flat_over_200_trials(graphs):
    fusion, used = mnist.objective.fusion, []
    for group in range(25):
        fusion.epoch([fusion.start(None, lr=0.01, seed=8 * group + i, cuda_graphs=graphs, **SMALL) for i in range(8)])
        gc.collect()
        used.append(torch.cuda.memory_allocated())
    assert max(used[2:]) <= used[1] + 2**20


@pytest.mark.parametrize("fuse", [False, 4])
def test_running_out_of_memory_fails_one_trial_and_not_the_search(fuse):
    class Greedy(nn.Sequential):
        def __init__(self, greedy):
            super().__init__(normalised_cnn())
            self.greedy = greedy

        def forward(self, x):
            if self.greedy and self.training:
                torch.empty(2**50, dtype=torch.uint8, device=x.device)
            return super().forward(x)

    objective = make_objective(lambda number: Greedy(number == 2), (X, Y), lr=0.01, epochs=2, device="cuda")
    space = {"number": hpo.Choice([0, 1, 2, 3])}
    study = hpo.tune(objective, space, direction="minimize", strategy="grid", trials=4, fuse=fuse, progress=False)
    states = {trial.params["number"]: trial.state for trial in study.trials}
    assert states == {0: "finished", 1: "finished", 2: "failed", 3: "finished"}
