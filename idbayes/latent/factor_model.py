"""The Bayesian factor model of standardized rows, with k factors and the scores integrated out.

    row ~ MvNormal(0, loadings @ loadings.T + diag(noise^2))
    loadings ~ Normal(0, 1 / sqrt(k))
    noise ~ HalfNormal(1)

A row with missing values has the marginal density of its observed entries.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from idbayes.core import schema
from idbayes.core.convergence import warn_if_not_converged
from idbayes.core.model import Draws, SampleOptions
from idbayes.latent.factor_gibbs import FactorGibbsSampler
from idbayes.validation.labels import convert_to_coordinate

# Convergence is checked on the noise of at most this many evenly spaced columns.
MAX_MONITORED_COLUMNS = 200


@dataclass(frozen=True, eq=False)
class FactorLoadingModel:
    """The model of the loadings and the noise, for a fixed number of factors.

    Attributes
    ----------
    rows : ndarray of shape (n_rows, n_columns)
        Standardized, with NaN for a missing value.
    row_count : int
        The sample size. It differs from ``len(rows)`` if `rows` only reproduce a covariance matrix.
    loadings : ndarray of shape (n_columns, n_factors)
        The point estimate. The chains start near it, and the draws are rotated to match it.
    noise : ndarray of shape (n_columns,)
        The point estimate of the noise standard deviations.
    columns : Index
    """

    rows: np.ndarray
    row_count: int
    loadings: np.ndarray
    noise: np.ndarray
    columns: pd.Index

    @property
    def observed(self) -> schema.Variables:
        return {"values": (("point", "column"), np.nan_to_num(self.rows))}

    @property
    def coords(self) -> dict[str, Any]:
        factor_numbers = np.arange(1, self.loadings.shape[1] + 1)
        return {"column": convert_to_coordinate(self.columns), "factor": factor_numbers}

    def build_model(self) -> None:
        """Add the priors and the likelihood to the current PyMC model."""
        import pymc as pm
        import pytensor.tensor as pt

        k = self.loadings.shape[1]
        observed_mask = ~np.isnan(self.rows)
        likelihood_power = self.row_count / len(self.rows)

        # PyMC passes the parameters to these functions with an extra batch dimension.
        def compute_logp(rows: Any, loadings: Any, noise: Any) -> Any:
            loadings = loadings.reshape((-1, k))
            return likelihood_power * self._compute_log_density(rows, loadings, noise.ravel(), pt)

        def build_distribution(loadings: Any, noise: Any, size: Any) -> Any:
            scores = pm.Normal.dist(size=(len(self.rows), k))
            signal = scores @ loadings.reshape((-1, k)).T
            return pm.Normal.dist(signal, noise.ravel()) * observed_mask

        loadings = pm.Normal("loadings", mu=0, sigma=k**-0.5, dims=("column", "factor"))
        noise = pm.HalfNormal("noise", sigma=1, dims="column")
        pm.CustomDist(
            "values",
            loadings,
            noise,
            logp=compute_logp,
            dist=build_distribution,
            signature="(p,k),(p)->(p)",
            observed=np.nan_to_num(self.rows),
            dims=("point", "column"),
        )

    def sample_posterior(self, options: SampleOptions) -> Draws:
        """Return draws of `loadings` and `noise` from the Gibbs sampler."""
        chain_count, draw_count = options.shape
        column_count, k = self.loadings.shape
        sampler = FactorGibbsSampler(
            self.rows,
            row_count=self.row_count,
            loadings=self.loadings,
            noise=self.noise,
            chain_count=chain_count,
            rng=options.rng,
        )
        for _ in range(options.tune):
            sampler.run_sweep()
        loadings = np.empty((chain_count, draw_count, column_count, k))
        noise = np.empty((chain_count, draw_count, column_count))
        for draw in range(draw_count):
            sampler.run_sweep()
            loadings[:, draw] = sampler.loadings
            noise[:, draw] = sampler.noise_variances**0.5

        # The likelihood is invariant to rotation, so each draw is aligned with the point estimate
        # by an orthogonal Procrustes rotation.
        u, _, vt = np.linalg.svd(loadings.mT @ self.loadings)
        loadings = loadings @ (u @ vt)

        monitored_noise = noise[..., :: math.ceil(column_count / MAX_MONITORED_COLUMNS)]
        warn_if_not_converged({"noise": (("column",), monitored_noise)})
        posterior = {"noise": (("column",), noise), "loadings": (("column", "factor"), loadings)}
        return Draws(posterior=posterior, sample_stats={})

    def compute_log_likelihood(self, fit: xr.DataTree) -> xr.Dataset:
        if self.row_count != len(self.rows):
            raise ValueError(
                "log_likelihood=True requires the rows of the data, but X is a correlation or "
                f"covariance matrix with n_rows={self.row_count}. Pass the rows instead."
            )
        loadings = schema.get_draws(fit, "loadings")
        noise = schema.get_draws(fit, "noise")
        rows = np.nan_to_num(self.rows)
        log_densities = np.empty((*noise.shape[:2], len(rows)))
        for draw in np.ndindex(noise.shape[:2]):
            log_densities[draw] = self._compute_log_density(rows, loadings[draw], noise[draw], np)
        return schema.build_draw_dataset(fit, {"values": (("point",), log_densities)})

    def compute_log_prior(self, fit: xr.DataTree) -> xr.Dataset:
        """Return the log prior of each draw, up to a constant."""
        loadings = schema.get_draws(fit, "loadings")
        noise = schema.get_draws(fit, "noise")
        k = loadings.shape[-1]
        log_densities = {
            "loadings": ((), -k / 2 * (loadings**2).sum(axis=(-2, -1))),
            "noise": (("column",), -(noise**2) / 2),
        }
        return schema.build_draw_dataset(fit, log_densities)

    def _compute_log_density(self, rows: Any, loadings: Any, noise: Any, xp: ModuleType) -> Any:
        """Return the log density of each row, by the Woodbury identity.

        The arguments are arrays of the module `xp`, which is NumPy or `pytensor.tensor`. `rows` is
        0 at its missing entries. The k x k posterior precision of the scores is factored once for
        each pattern of missing values.
        """
        patterns, pattern_ids = self._observation_patterns
        k = loadings.shape[1]
        whitened_rows = rows / noise
        whitened_loadings = loadings / noise[:, None]
        outer_products = whitened_loadings[:, :, None] * whitened_loadings[:, None, :]
        data_precisions = (patterns @ outer_products.reshape((-1, k * k))).reshape((-1, k, k))
        precisions = data_precisions + xp.eye(k)

        cholesky_diagonals = xp.diagonal(xp.linalg.cholesky(precisions), axis1=1, axis2=2)
        log_normalizers = xp.log(cholesky_diagonals).sum(axis=1)
        log_normalizers += patterns @ xp.log(noise * np.sqrt(2 * np.pi))

        projections = whitened_rows @ whitened_loadings
        covariances = xp.linalg.inv(precisions)[pattern_ids]
        explained = (covariances * projections[:, None] * projections[:, :, None]).sum((1, 2))
        return (explained - (whitened_rows**2).sum(axis=1)) / 2 - log_normalizers[pattern_ids]

    @cached_property
    def _observation_patterns(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct masks of observed entries, and the index of each row's mask."""
        patterns, pattern_ids = np.unique(~np.isnan(self.rows), axis=0, return_inverse=True)
        return patterns.astype(float), pattern_ids
