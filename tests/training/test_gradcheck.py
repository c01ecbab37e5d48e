import numpy as np
import pytest
import torch
from torch import nn

from hpo.training import check_gradient, check_module, fit

RANDOM = torch.Generator().manual_seed(0)
X = torch.randn(50, 4, dtype=torch.float64, generator=RANDOM)
Y = torch.randn(50, dtype=torch.float64, generator=RANDOM)
THETA = torch.randn(4, dtype=torch.float64, generator=RANDOM)


def cost(theta):
    return (X @ theta - Y).square().mean() / 2


def gradient(theta):
    return X.T @ (X @ theta - Y) / len(X)


def cube(slope):
    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x**3

        @staticmethod
        def backward(ctx, grad):
            return slope * grad * ctx.saved_tensors[0] ** 2

    return Cube


class Cubed(nn.Module):
    def __init__(self, slope):
        super().__init__()
        self.first, self.last, self.cube = nn.Linear(4, 3), nn.Linear(3, 1), cube(slope)

    def forward(self, x):
        return self.last(self.cube.apply(self.first(x)))


@pytest.mark.parametrize(
    ("factor", "verdict", "errors"),
    [
        (1, "good", [0] * 4),
        (-1, "wrong", [2] * 4),
        (50, "wrong", [0.98] * 4),  # no 1/m
        ([1, 1, 1.01, 1], "suspect", [0, 0, 0.01 / 1.01, 0]),
        ([1, 1, 1.00001, 1], "acceptable", [0, 0, 1e-5, 0]),
        (np.nan, "wrong", [np.inf] * 4),
    ],
)
def test_each_bug_gets_the_error_that_the_formula_gives(factor, verdict, errors):
    check = check_gradient(cost, lambda theta: gradient(theta) * torch.tensor(np.array(factor)), THETA)
    assert check.verdict == verdict
    assert check.errors.tolist() == pytest.approx(errors, abs=1e-8)


def test_the_worst_component_is_named():
    check = check_gradient(cost, lambda theta: gradient(theta) * torch.tensor([1, 1, 1.01, 1]), THETA)
    assert next(iter(check.worst)) == "theta[2]"
    assert "suspect. Largest relative errors: theta[2] 9.9e-03" in str(check)


@pytest.mark.parametrize(
    "f",
    [cost, lambda t: t.logsumexp(0), lambda t: (t.sin() * t.flip(0).exp()).sum(), lambda t: t.prod().tanh()],
)
def test_it_agrees_with_torch_on_right_gradients(f):
    assert torch.autograd.gradcheck(f, THETA.clone().requires_grad_())
    assert check_gradient(f, None, THETA.float()).verdict == "good"


@pytest.mark.parametrize(
    ("f", "theta"),
    [
        (cost, np.linalg.lstsq(X.numpy(), Y.numpy())[0]),
        (lambda t: (t**3).sum(), [0.0]),
        (lambda t: (t.sin() ** 2 + t.cos() ** 2).sum(), [0.3, 1.7]),
        (lambda t: t.relu().sum(), np.linspace(-2e-5, 2e-5, 25)),
        (lambda t: 1e9 + t.square().sum(), [1e-3]),
    ],
)
def test_rounding_and_kinks_are_not_errors(f, theta):
    assert check_gradient(f, None, theta).verdict == "good"


def test_a_gradient_wrongly_zero_or_wrongly_not_is_caught():
    assert check_gradient(cost, torch.zeros_like, THETA).verdict == "wrong"
    assert check_gradient(lambda t: t.square().sum(), lambda t: t + 1e-6, [0.0]).verdict == "wrong"


@pytest.mark.parametrize("slope", [3, 2])
def test_a_custom_function_gets_the_verdict_that_torch_gives(slope):
    passes = torch.autograd.gradcheck(cube(slope).apply, THETA.clone().requires_grad_(), raise_exception=False)
    assert passes == (slope == 3)
    assert check_module(cube(slope), THETA).verdict == ("good" if passes else "wrong")


def test_a_module_is_sampled_and_only_what_lies_before_the_bug_is_blamed():
    check = check_module(Cubed(slope=2), X, samples=3)
    blamed = {name.split("[")[0] for name, error in zip(check.names, check.errors, strict=True) if error > 1e-7}
    assert blamed == {"first.weight", "first.bias", "input0"}
    assert len(check.errors) == 13


def test_training_is_checked_first_and_later_with_no_alarm_at_kinks():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(inplace=True), nn.Dropout(0.2), nn.BatchNorm1d(8), nn.Linear(8, 1))
    nn.init.zeros_(model[0].bias)
    x = X * (torch.arange(50) % 2)[:, None]  # half of the examples lie exactly on every kink
    result = fit(model, (x, Y), lr=0.01, batch_size=10, epochs=10, check_gradient=True)
    assert min(result.checks) == 0 and len(result.checks) > 2
    assert {check.verdict for check in result.checks.values()} == {"good"}
    assert result.checks[0].unresolved.any()


def test_a_wrong_backward_pass_stops_training_before_any_update():
    model = Cubed(slope=2)
    before = model.last.weight.clone()
    with pytest.raises(ValueError, match=r"gradient is wrong.*first\."):
        fit(model, (X, Y), lr=0.01, check_gradient=True, device="cpu")
    assert torch.equal(model.last.weight, before)
