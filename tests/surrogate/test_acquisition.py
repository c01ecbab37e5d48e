import numpy as np
import pytest
from scipy import integrate, stats

from hpo.search.pareto import open_cells
from hpo.surrogate.acquisition import expected_improvement, hypervolume_improvement, log_expected_improvement


@pytest.mark.parametrize(
    ("mean", "sd", "best"), [(0, 1, 0), (2, 0.5, 1), (-3, 0.7, 1), (0.98, 0.003, 0.985), (50, 1, 0)]
)
def test_expected_improvement_is_the_integral(mean, sd, best):
    integral = integrate.quad(
        lambda f: (f - best) * stats.norm.pdf(f, mean, sd), best, max(mean, best) + 12 * sd, epsabs=0
    )
    assert expected_improvement(np.array(mean), np.array(sd), best) == pytest.approx(integral[0], rel=1e-7)


def test_there_is_no_improvement_without_uncertainty():
    assert expected_improvement(np.array([5.0]), np.array([0.0]), 0) == [0]


def test_the_logarithm_follows_its_asymptote_where_the_improvement_underflows():
    z = -np.logspace(2, 5, 30)
    asymptote = stats.norm.logpdf(z) - 2 * np.log(-z)
    np.testing.assert_allclose(log_expected_improvement(z, np.ones(30), 0), asymptote, rtol=0, atol=1e-3)


def test_hypervolume_improvement_agrees_with_sampling():
    levels, volume = open_cells(np.array([[0.5, 0.5]]), [np.linspace(0, 1, 201)] * 2)
    beliefs = [(np.array([0.6]), np.array([0.1])), (np.array([0.4]), np.array([0.15]))]
    a, b = np.random.default_rng(0).normal([0.6, 0.4], [0.1, 0.15], (200_000, 2)).clip(0, 1).T
    added = a * b - np.minimum(a, 0.5) * np.minimum(b, 0.5)
    assert hypervolume_improvement(beliefs, levels, volume) == pytest.approx([added.mean()], rel=0.01)
