"""The surrogate: a GPyTorch ExactGP over parameters and training progress.

An input row is (x, g, t, id). x is a point of the unit cube, centred, with each unordered choice spread over
one column per value. t is the logarithm of the share of its run that was done, so 0 at the end. id names the trial.
g has a column for each old study of a warm start: what that one's model expects at x and t.

    k = (s² Matérn₅⸝₂(x/ℓ) + τ² trend(x)) exp(-|t - t'|/ℓₜ)    local shape and a quadratic trend, which drift in time
      + ω² [id = id'] exp(-|t - t'|/4)                         what is a trial's own
      + 1 + 0.3 [t = t' < 0]                                   a mean, and an offset for each earlier rung
      + 0.2 g·g′/√(columns of g)                               how far to trust each, around a mean of 0.4 × their mean

Every hyperparameter has a log-normal prior. They are held as z, their logarithms in units of that prior.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property

import gpytorch
import numpy as np
import torch
from scipy.optimize import minimize

from hpo.surrogate.scope import isolated

# The median and log-deviation of each prior, for standardised scores.
LENGTHSCALE = (0.9, 1.0)  # at 7 parameters; it grows with the fourth root of their number
PRIORS = {"time": (14.0, 0.8), "local": (1.0, 1.0), "trend": (1.0, 1.3), "own": (0.15, 1.5), "noise": (0.003, 2.0)}
LINEAR, QUADRATIC, PAIRWISE = 1.0, 1.5, 2.0
OWN_TIME, RUNG_OFFSET = 4.0, 0.3
TRUST, TRUST_VARIANCE = 0.4, 0.2
GRAIN = 0.015  # of each range
JITTER = 1e-6
THINNING = 4

Parts = tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]


def inputs(
    points: np.ndarray,
    unordered: np.ndarray,
    t: np.ndarray | float = 0,
    ids: np.ndarray | int = -1,
    guides: Sequence[np.ndarray] = (),
) -> np.ndarray:
    """Rows for the GP. A parameter that doesn't apply (NaN) sits at the centre. An id of -1 is a new trial."""
    columns = [points[:, unordered == 0] - 0.5]
    for axis in np.flatnonzero(unordered):
        k = unordered[axis]
        chosen = np.floor(points[:, axis, None] * k) == np.arange(k)
        columns.append((chosen - chosen.any(axis=1, keepdims=True) / k) / math.sqrt(2))  # values lie 1 apart
    rest = [np.broadcast_to(column, len(points)) for column in (t, ids)]
    rows = np.column_stack([*columns, *guides, *rest])
    return np.where(np.isnan(rows), 0.0, rows)


class Matern52(torch.autograd.Function):
    """The correlation at squared distance d², with its derivative in closed form: finite at 0, and fast."""

    @staticmethod
    def forward(ctx: torch.autograd.function.FunctionCtx, squared: torch.Tensor) -> torch.Tensor:
        r = squared.clamp_min(0).mul_(5).sqrt_()
        decay = r.neg().exp_()
        slope = (r + 1).mul_(decay)
        ctx.save_for_backward(slope)
        return torch.addcmul(slope, r.square_(), decay, value=1 / 3)

    @staticmethod
    def backward(ctx: torch.autograd.function.FunctionCtx, gradient: torch.Tensor) -> torch.Tensor:
        return (gradient * ctx.saved_tensors[0]).mul_(-5 / 6)  # type: ignore[attr-defined]


class TuningKernel(gpytorch.kernels.Kernel):
    def __init__(self, unordered: np.ndarray, z: np.ndarray | None) -> None:
        super().__init__()
        size = len(unordered)
        priors = np.array([(LENGTHSCALE[0] * (size / 7) ** 0.25, LENGTHSCALE[1])] * size + [*PRIORS.values()])
        self._log_median, self._spread = torch.tensor(np.log(priors[:, 0])), torch.tensor(priors[:, 1])
        self._ordered = int((unordered == 0).sum())
        # Which lengthscale serves each column.
        self._owner = torch.tensor([*np.flatnonzero(unordered == 0), *np.repeat(np.arange(size), unordered)])
        self.z = torch.nn.Parameter(torch.tensor(np.zeros(len(priors)) if z is None else z, dtype=torch.float64))

    def hyperparameters(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The lengthscale of each column, and then that of time, and the variances: local, trend, own, noise."""
        values = torch.addcmul(self._log_median, self._spread, self.z).exp()
        return values[self._owner], values[-5:]

    def prior_mean(self, x: torch.Tensor) -> torch.Tensor:
        guides = x[..., len(self._owner) : -2]
        return TRUST * guides.sum(-1) / max(guides.shape[-1], 1)

    def fixed_parts(self, a: torch.Tensor, b: torch.Tensor) -> Parts:
        """The terms that hyperparameters only scale: trend, own, the means, and the distance in time."""
        k, width = self._ordered, len(self._owner)
        dot, squares = a[..., :k] @ b[..., :k].mT, a[..., :k].square() @ b[..., :k].square().mT
        trend = (
            LINEAR * a[..., :width] @ b[..., :width].mT + (QUADRATIC - PAIRWISE / 2) * squares + PAIRWISE / 2 * dot**2
        )
        own = (a[..., -1:] == b[..., -1:].mT) & (a[..., -1:] >= 0)
        apart = (a[..., -2:-1] - b[..., -2:-1].mT).abs()
        means = 1 + RUNG_OFFSET * ((apart == 0) & (a[..., -2:-1] < 0)).double()
        if guides := a.shape[-1] - width - 2:
            means += TRUST_VARIANCE / math.sqrt(guides) * a[..., width:-2] @ b[..., width:-2].mT
        return trend, own * (apart / -OWN_TIME).exp(), means, apart

    def forward(
        self, x1: torch.Tensor, x2: torch.Tensor, diag: bool = False, parts: Parts | None = None, **_: object
    ) -> torch.Tensor:
        if diag:  # a batch of 1 × 1 matrices
            return self.forward(x1[:, None], x2[:, None])[:, 0, 0]
        lengthscales, (time, local, trend, own, _noise) = self.hyperparameters()
        parts = self.fixed_parts(x1, x2) if parts is None else parts
        a, b = (x[..., : len(lengthscales)] / lengthscales for x in (x1, x2))
        squared = (-2 * a @ b.mT).add_(a.square().sum(-1, keepdim=True)).add_(b.square().sum(-1).unsqueeze(-2))
        shape = (Matern52.apply(squared) * local).addcmul_(parts[0], trend)
        return torch.addcmul(parts[2], shape, (parts[3] / -time).exp()).addcmul_(parts[1], own)


class GP(gpytorch.models.ExactGP):
    """GPyTorch's general prediction costs several times the arithmetic at our sizes, so `fit` and `predict`
    use this model's kernel with a Cholesky factor of their own. Tests hold the two equal."""

    def __init__(
        self,
        x: np.ndarray,
        y: np.ndarray,
        unordered: np.ndarray,
        z: np.ndarray | None = None,
        extra_noise: np.ndarray | float = 0.0,
    ) -> None:
        """`extra_noise` is a variance for each observation, on top of the noise that all share."""
        with isolated():
            noise = gpytorch.likelihoods.FixedNoiseGaussianLikelihood(torch.ones(len(y), dtype=torch.float64))
            super().__init__(torch.tensor(x), torch.tensor(y), noise)
            self.covar_module = TuningKernel(unordered, z)
            self._x = self.train_inputs[0]
            self._y = self.train_targets - self.covar_module.prior_mean(self._x)
            self._extra_noise = torch.tensor(np.full(len(y), JITTER) + extra_noise)
            self._settle()

    def forward(self, x: torch.Tensor) -> gpytorch.distributions.MultivariateNormal:
        return gpytorch.distributions.MultivariateNormal(self.covar_module.prior_mean(x), self.covar_module(x))

    @property
    def z(self) -> np.ndarray:
        return self.covar_module.z.detach().numpy().copy()

    @property
    def noise(self) -> float:
        """The variance that all observations share."""
        with isolated():
            return self.covar_module.hyperparameters()[1][-1].item()

    @property
    def nugget(self) -> float:
        """The variance that the parameters don't explain: a trial's own, the noise, and shape too fine to follow."""
        with isolated(), torch.no_grad():
            lengthscales, (_, local, _, own, noise) = self.covar_module.hyperparameters()
            fine = local * (1 - Matern52.apply((GRAIN / lengthscales).square().sum()))
            return (own + noise + fine).item()

    def fit(self) -> "GP":
        """Moves the hyperparameters to their posterior's mode, by L-BFGS from where they are."""
        with isolated():
            parts = self.covar_module.fixed_parts(self._x, self._x)
            bounds, options = [(-4, 4)] * len(self.z), {"maxiter": 20, "ftol": 1e-3}
            found = minimize(self.loss, self.z, (parts,), jac=True, method="L-BFGS-B", bounds=bounds, options=options)
            self.covar_module.z.data = torch.tensor(found.x)
            self._settle()
        return self

    def loss(self, z: np.ndarray, parts: Parts | None = None) -> tuple[float, np.ndarray]:
        """The negative log posterior of `z`, up to a constant, and its gradient."""
        self.covar_module.z.data = torch.tensor(z)
        covariance = self._covariance(parts)
        factor = _cholesky(covariance.detach())
        inverse = torch.cholesky_inverse(factor)
        weights = inverse @ self._y
        # d loss = ½ tr((K⁻¹ - wwᵀ) dK), so autograd need not go through the factorisation.
        trace = (covariance * inverse.addr_(weights, weights, alpha=-1)).sum()
        (gradient,) = torch.autograd.grad(trace, self.covar_module.z)
        value = weights @ self._y / 2 + factor.diagonal().log().sum()
        return value.item() + z @ z / 2, gradient.numpy() / 2 + z

    def draws(self, centre: np.ndarray, count: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Hyperparameters from their posterior under the prior N(`centre`, 1), by elliptical slice sampling."""
        with isolated(), torch.no_grad():
            parts, mode = self.covar_module.fixed_parts(self._x, self._x), self.z

            def likelihood(offset: np.ndarray) -> float:
                self.covar_module.z.data = torch.tensor(centre + offset)
                factor = _cholesky(self._covariance(parts))
                whitened = torch.linalg.solve_triangular(factor, self._y[:, None], upper=False)
                return -(whitened.square().sum() / 2 + factor.diagonal().log().sum()).item()

            chain = [np.where(centre, 0, mode - centre)]  # what the new prior has moved starts where it says
            height = likelihood(chain[0])
            for _ in range(count * THINNING):
                direction, level = rng.normal(size=len(mode)), height - rng.exponential()
                high = angle = rng.uniform(0, 2 * math.pi)
                low = high - 2 * math.pi
                while (height := likelihood(step := chain[-1] * math.cos(angle) + direction * math.sin(angle))) < level:
                    low, high = (angle, high) if angle < 0 else (low, angle)
                    angle = rng.uniform(low, high)
                chain.append(step)
            self.covar_module.z.data = torch.tensor(mode)
        return (centre + offset for offset in chain[THINNING::THINNING])

    def _covariance(self, parts: Parts | None = None) -> torch.Tensor:
        return self.covar_module.forward(self._x, self._x, parts=parts) + torch.diag(self._noise())

    def _noise(self) -> torch.Tensor:
        return self.covar_module.hyperparameters()[1][-1] + self._extra_noise

    def _settle(self) -> None:
        self.likelihood.noise = self._noise().detach()
        self.__dict__.pop("_solved", None)

    @cached_property
    def _solved(self) -> tuple[torch.Tensor, torch.Tensor]:
        """L⁻¹, where K = LLᵀ, and K⁻¹y."""
        factor = _cholesky(self._covariance())
        root = torch.linalg.solve_triangular(factor, torch.eye(len(factor), dtype=torch.float64), upper=False)
        return root, root.T @ (root @ self._y)

    def predict(self, x: np.ndarray, joint: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The posterior mean at rows `x`, without noise, and its standard deviation or `joint` covariance."""
        with isolated(), torch.no_grad():
            (root, weights), rows = self._solved, torch.tensor(x)
            cross = self.covar_module.forward(rows, self._x)
            explained, prior = cross @ root.T, self.covar_module.forward(rows, rows, diag=not joint)
            mean = (self.covar_module.prior_mean(rows) + cross @ weights).numpy()
            if joint:
                return mean, (prior - explained @ explained.T).numpy()
            return mean, (prior - explained.square_().sum(1)).clamp_min_(1e-10).sqrt_().numpy()

    def mean(self, x: np.ndarray) -> np.ndarray:
        with isolated(), torch.no_grad():
            kernel, rows = self.covar_module, torch.tensor(x)
            return (kernel.prior_mean(rows) + kernel.forward(rows, self._x) @ self._solved[1]).numpy()

    def leave_one_out(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and standard deviation of each observation, given all the others."""
        with isolated(), torch.no_grad():
            root, weights = self._solved
            precision = root.square().sum(0)
            return (self.train_targets - weights / precision).numpy(), precision.rsqrt().numpy()


def _cholesky(matrix: torch.Tensor) -> torch.Tensor:
    """Rounding can exceed the noise when points cluster and the variances are large; more jitter mends it."""
    factor, failed = torch.linalg.cholesky_ex(matrix)
    if not failed:
        return factor
    return torch.linalg.cholesky(matrix + 1e-6 * torch.diag(matrix.diagonal()))
