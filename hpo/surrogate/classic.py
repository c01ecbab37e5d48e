"""The tutorial's GP: a constant mean and a scaled RBF kernel on raw values, fitted by Adam."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import gpytorch
import numpy as np
import torch
from linear_operator.utils.warnings import NumericalWarning

from hpo.surrogate.scope import isolated

LARGEST = 1e60  # Adam takes a score to the fourth power, which must not overflow


class ClassicGP(gpytorch.models.ExactGP):
    def __init__(self, x: np.ndarray, y: np.ndarray, steps: int, rate: float) -> None:
        with _exactly():
            y = y.clip(-LARGEST, LARGEST)
            super().__init__(torch.tensor(x), torch.tensor(y), gpytorch.likelihoods.GaussianLikelihood())
            self.mean_module = gpytorch.means.ConstantMean()
            self.covar_module = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel())
            self.double()
            likelihood = gpytorch.mlls.ExactMarginalLogLikelihood(self.likelihood, self)
            optimizer = torch.optim.Adam(self.parameters(), lr=rate)
            for _ in range(steps):
                optimizer.zero_grad()
                (-likelihood(self(*self.train_inputs), self.train_targets)).backward()
                optimizer.step()
            self.eval()

    def forward(self, x: torch.Tensor) -> gpytorch.distributions.MultivariateNormal:
        return gpytorch.distributions.MultivariateNormal(self.mean_module(x), self.covar_module(x))

    def predict(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and standard deviation of a new observation, so with the noise."""
        with _exactly(), torch.no_grad():
            belief = self.likelihood(self(torch.tensor(x)))
            return belief.mean.detach().numpy(), belief.stddev.numpy()


@contextmanager
def _exactly() -> Iterator[None]:
    """Cholesky solves at any size, and no warnings about jitter or about predicting the training points."""
    with (
        isolated(),
        gpytorch.settings.fast_computations(False, False, False),
        gpytorch.settings.debug(False),
        # GPyTorch's settings are global, and the caller may have changed those that decide what a prediction is.
        gpytorch.settings.prior_mode(False),
        gpytorch.settings.skip_posterior_variances(False),
        gpytorch.settings.min_variance(double_value=1e-10),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore", NumericalWarning)
        yield
