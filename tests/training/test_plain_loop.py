"""`fit` against a plain loop, on models and labels that its checks and shortcuts could get wrong."""

import functools

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import Dataset

from hpo.training import fit, make_objective
from hpo.training._fast.cpu import microbatch

generator = torch.Generator().manual_seed(0)
X, Y = torch.randn(128, 1, 4, 4, generator=generator), torch.randint(3, (128,), generator=generator)


class ActNorm(nn.Module):
    """Initialised from its first batch. It remembers that in a buffer, in an attribute, or only in its weights."""

    def __init__(self, memory):
        super().__init__()
        self.shift, self.memory, self.done = nn.Parameter(torch.zeros(1, 4, 4)), memory, False
        self.register_buffer("ready", torch.tensor(False))

    def forward(self, x):
        if not {"buffer": self.ready, "attribute": self.done, "weights": self.shift.any()}[self.memory]:
            self.shift.data = x.mean(0)
            self.ready.fill_(self.memory == "buffer")
            self.done = self.memory == "attribute"
        return x - self.shift


class Pairs(Dataset):
    def __init__(self, labels):
        self.labels = labels

    def __len__(self):
        return len(X)

    def __getitem__(self, row):
        return X[row], self.labels[row]


def mlp(*first):
    return nn.Sequential(*first, nn.Flatten(), nn.Linear(16, 3))


def cnn(*first):
    return nn.Sequential(*first, nn.Conv2d(1, 4, 3), nn.Tanh(), nn.Flatten(), nn.Linear(16, 3))


def patched(model, index):
    layer = model if index is None else model[index]
    forward = layer.forward
    layer.forward = lambda x: 5 * forward(x)
    return model


@pytest.fixture(autouse=True)
def small_cache(monkeypatch):
    """So that even these networks are offered micro-batches."""
    monkeypatch.setattr(microbatch, "CACHE_BYTES", 1)


def assert_as_plain(build, labels=Y, data=None):
    models = []
    for _ in range(2):
        torch.manual_seed(0)
        models.append(build())
    optimizer, losses = torch.optim.SGD(models[0].parameters(), 0.05), [0.0, 0.0]
    for epoch in range(2):
        for x, y in zip(X.split(64), labels.split(64), strict=True):
            optimizer.zero_grad()
            (loss := F.cross_entropy(models[0](x), y)).backward()
            optimizer.step()
            losses[epoch] += loss.nan_to_num().item() / 2
    result = fit(models[1], data or (X, labels), lr=0.05, batch_size=64, epochs=2, shuffle=False, device="cpu")
    assert result.losses == pytest.approx(losses, rel=1e-5)
    torch.testing.assert_close(models[1].state_dict(), models[0].state_dict())


@pytest.mark.parametrize("network", [mlp, cnn])
@pytest.mark.parametrize("memory", ["buffer", "attribute", "weights"])
def test_a_layer_initialises_from_the_first_training_batch(network, memory):
    assert_as_plain(lambda: network(ActNorm(memory)))


@pytest.mark.parametrize("network", [mlp, cnn])
@pytest.mark.parametrize("index", [None, 0, -1])
def test_a_patched_forward_is_called(network, index):
    assert_as_plain(lambda: patched(network(), index))


def test_a_forward_that_is_patched_on_pytorchs_class_is_called(monkeypatch):
    forward = nn.Linear.forward
    monkeypatch.setattr(nn.Linear, "forward", functools.wraps(forward)(lambda self, x: 5 * forward(self, x)))
    assert_as_plain(mlp)


def test_a_hook_on_every_module_is_called():
    with nn.modules.module.register_module_forward_hook(lambda module, inputs, output: 2 * output):
        assert_as_plain(mlp)


def test_a_lazy_layer_still_gets_its_weights():
    model = nn.Sequential(ActNorm("buffer"), nn.Flatten(), nn.LazyLinear(3))
    result = fit(model, (X, Y), lr=1e-9, batch_size=None, epochs=1, device="cpu")
    assert result.model[2].weight.shape == (3, 16)
    torch.testing.assert_close(model[0].shift.data, X.mean(0))


@pytest.mark.parametrize("network", [mlp, cnn])
@pytest.mark.parametrize("ignored", [slice(0, None, 3), slice(0, 64)], ids=["some", "a whole batch"])
@pytest.mark.parametrize("as_dataset", [False, True])
def test_labels_of_minus_100_are_left_out(network, ignored, as_dataset):
    labels = Y.clone()
    labels[ignored] = -100
    assert_as_plain(network, labels, Pairs(labels) if as_dataset else None)


@pytest.mark.parametrize("metric", ["loss", "accuracy"])
def test_validation_averages_over_the_labels_that_count(metric):
    x, labels = X.repeat(5, 1, 1, 1), Y.repeat(5)
    labels[:500] = -100
    model = mlp()
    objective = make_objective(lambda: model, (X, Y), validation=(x, labels), metric=metric, device="cpu")
    (score,) = objective(lr=0.1, epochs=1)
    outputs, counted = model(x[500:]), labels[500:]
    expected = F.cross_entropy(outputs, counted) if metric == "loss" else (outputs.argmax(1) == counted).float().mean()
    assert score == pytest.approx(expected.item(), rel=1e-5)


def test_other_negative_labels_are_still_refused():
    with pytest.raises(ValueError, match="labels run from -1 to 1"):
        fit(mlp(), (X, Y - 1), lr=0.1)
