"""ScaleCurve: the dimension as a function of radius, in one model."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from idbayes.binomial.shapes import (
    SHAPES,
    ParameterPrior,
    build_parameter_priors,
    compute_parametric_curve,
    compute_smooth_curve,
)
from idbayes.binomial.shells import MAX_CURVE_ORDER_FRACTION, ShellCounts
from idbayes.binomial.smc import sample_particles
from idbayes.core import grid, schema
from idbayes.core.convergence import warn_if_not_converged
from idbayes.core.dispersion import apply_soft_threshold
from idbayes.core.model import Draws, Model, SampleOptions
from idbayes.core.priors import DEFAULT_PRIOR, Prior, parse_prior
from idbayes.core.profile import search_to_order
from idbayes.core.scalar_model import compute_log_prior
from idbayes.neighbors.metrics import MetricName
from idbayes.typing import Data, Distribution, Period, Variable
from idbayes.validation.progress import show_progress

# The number of posterior draws from which a shape's mean deviance is computed.
DEVIANCE_DRAW_COUNT = 1000


class ScaleCurve(Model):
    """The dimension at every scale, from one likelihood over all neighbor orders.

    In each of about twenty nested shells, ``k_inner ~ Binomial(k_outer, (r' / r)^d(r))``. Fits of
    different shapes describe the same counts, so `compare` ranks them. Summarize a fit with
    `dimension_at` and `flat_range`, and draw it with `plot_scale_profile`.

    Above about five dimensions, noise and boundaries have similar effects on the curve, and `d` is
    poorly determined: see `Debiased`.

    Parameters
    ----------
    X : array-like or Neighbors
        A row for each point.
    shape : {"both", "constant", "noise", "bend", "smooth"}
        With "noise", the curve falls to `d` as the radius exceeds `noise`, a point's typical
        distance from the manifold. With "bend", it departs from `d` at large radii, as it does
        with boundaries and curvature. "smooth" is a Gaussian process with geometric mean `d`.
    max_order : int, optional
        The largest neighbor order. By default, the smaller of 256 and an eighth of the points.
    prior, calibrate, metric, period : optional
        As in `TwoNN`.

    References
    ----------
    This model is this project's own. It extends the binomial model of :cite:t:`dinoia2026` to a
    dimension that varies with the radius.

    Examples
    --------
    >>> import idbayes as idb
    >>> X = idb.datasets.noisy_spiral(2000, noise=0.02, random_seed=0).X
    >>> posterior = idb.ScaleCurve(X).sample(random_seed=0).posterior
    >>> round(float(posterior["d"].median())), round(float(posterior["noise_sd"].median()), 2)
    (1, 0.02)
    """

    shells: ShellCounts
    shape: str
    w: np.ndarray
    n_columns: int | None

    @show_progress("ScaleCurve")
    def __init__(
        self,
        X: Data,
        *,
        shape: str = "both",
        max_order: int | None = None,
        prior: Distribution | None = None,
        calibrate: bool = True,
        metric: MetricName | None = None,
        period: Period | None = None,
    ) -> None:
        if shape not in SHAPES:
            raise ValueError(f"shape must be one of {', '.join(SHAPES)}; got {shape!r}.")
        parsed_prior = parse_prior(prior)
        neighbors, max_order = search_to_order(
            X,
            max_order=max_order,
            max_point_fraction=MAX_CURVE_ORDER_FRACTION,
            metric=metric,
            period=period,
            calibrate=calibrate,
        )
        shells = ShellCounts.from_neighbors(neighbors, max_order)
        self._set_fields(
            shells=shells,
            shape=shape,
            prior=parsed_prior,
            n_columns=neighbors.n_columns,
            rows=neighbors.rows,
            settings={"shape": shape, "max_order": max_order, "calibrate": calibrate},
        )
        w = self._compute_weights(neighbors.n_pool) if calibrate else np.ones(len(shells.radius))
        self._set_fields(w=w)

    def _build_model(self) -> None:
        import pymc as pm
        import pytensor.tensor as pt

        from idbayes.binomial.curve_distributions import observe_shells

        parameters = self._add_parameters()
        for name, value in self._compute_derived_parameters(parameters, pt).items():
            pm.Deterministic(name, value)
        curve = self._compute_curve(parameters, pt)
        observe_shells("k_inner", curve, self.shells, w=pm.modelcontext(None)["w"])

    def _add_parameters(self) -> dict[str, Variable]:
        """Add the prior of each parameter to the current PyMC model, and return the variables."""
        parameters = {"d": self.prior.to_pymc()}
        for name, prior in self._parameter_priors.items():
            parameters[name] = prior.to_pymc(name)
        return parameters

    def _sample_posterior(self, options: SampleOptions) -> Draws:
        """Run SMC once for each chain. PyMC's samplers are too slow here, or miss a mode."""
        chain_count, draw_count = options.shape
        chain_particles = []
        chain_log_densities = []
        for rng in options.rng.spawn(chain_count):
            particles, log_density = self._sample_particles(self.prior, self.w, draw_count, rng)
            chain_particles.append(particles)
            chain_log_densities.append(log_density)
        parameters = self._unpack_particles(np.stack(chain_particles))
        warn_if_not_converged(_convert_to_variables(parameters))
        posterior = {
            **parameters,
            **self._compute_derived_parameters(parameters),
            "curve": self._compute_curve(parameters),
        }
        return Draws(
            posterior=_convert_to_variables(posterior),
            sample_stats={"lp": ((), np.stack(chain_log_densities))},
        )

    def _compute_log_likelihood(self, fit: xr.DataTree) -> xr.Dataset:
        return schema.build_pointwise_log_likelihood(
            fit, schema.get_draws(fit, "curve"), self.shells.compute_pointwise
        )

    def _compute_log_prior(self, fit: xr.DataTree) -> xr.Dataset:
        shape_terms = {
            name: ((), prior.log_density(np.atleast_3d(fit["posterior"][name])))
            for name, prior in self._parameter_priors.items()
        }
        return compute_log_prior(fit, self.prior).merge(schema.build_draw_dataset(fit, shape_terms))

    def _sample_particles(
        self, prior: Prior, w: np.ndarray, size: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `size` particles and their log posterior, under `prior` and shell weights `w`.

        A particle is a row of log d, followed by the shape's unconstrained parameters.
        """
        column_priors = [
            parameter_prior
            for parameter_prior in self._parameter_priors.values()
            for _ in range(parameter_prior.column_count)
        ]
        mu = np.array([column_prior.mu for column_prior in column_priors])
        sigma = np.array([column_prior.sigma for column_prior in column_priors])
        prior_grid = grid.refine_grid(prior.log_density, prior.support_point)

        def sample_prior(n: int) -> np.ndarray:
            log_d = np.log(prior_grid.compute_quantile(rng.random(n)))
            return np.column_stack([log_d, rng.normal(mu, sigma, (n, len(mu)))])

        def compute_particle_log_prior(particles: np.ndarray) -> np.ndarray:
            log_d = particles[:, 0]
            z_scores = (particles[:, 1:] - mu) / sigma
            return prior.log_density(np.exp(log_d)) + log_d - (z_scores**2).sum(axis=1) / 2

        def compute_particle_log_likelihood(particles: np.ndarray) -> np.ndarray:
            return self.shells.compute_total(
                self._compute_curve(self._unpack_particles(particles)), w
            )

        particles = sample_particles(
            sample_prior=sample_prior,
            log_prior=compute_particle_log_prior,
            log_likelihood=compute_particle_log_likelihood,
            size=size,
            rng=rng,
        )
        log_prior = compute_particle_log_prior(particles)
        return particles, log_prior + compute_particle_log_likelihood(particles)

    def _compute_weights(self, n_pool: int) -> np.ndarray:
        """Return the shell weights, divided by the shape's significant overdispersion.

        The overdispersion is the posterior mean deviance for each shell, from the saturated model.
        """
        w = self.shells.compute_weights(n_pool)
        shell_count = len(self.shells.radius)
        rng = np.random.default_rng(0)
        particles, _ = self._sample_particles(DEFAULT_PRIOR, w, DEVIANCE_DRAW_COUNT, rng)
        log_likelihoods = self.shells.compute_total(
            self._compute_curve(self._unpack_particles(particles)), w
        )
        saturated_log_likelihood = self.shells.compute_total(self.shells.estimates, w)
        deviance = 2 * (saturated_log_likelihood - log_likelihoods.mean())
        excess = apply_soft_threshold(deviance / shell_count - 1, np.sqrt(2 / shell_count))
        return w / (1 + excess)

    @cached_property
    def _parameter_priors(self) -> dict[str, ParameterPrior]:
        """The priors of the parameters other than d, in the order of a particle's columns."""
        return build_parameter_priors(self.shape, self.shells, self.n_columns)

    @property
    def _observed(self) -> schema.Variables:
        return {"k_inner": (("point", "shell"), self.shells.k_inner.copy())}

    @property
    def _coords(self) -> Mapping[str, Any]:
        return {"shell": self.shells.radius}

    @property
    def _constants(self) -> schema.Variables:
        return {**self.shells.constants, "w": (("shell",), self.w)}

    def _unpack_particles(self, particles: np.ndarray) -> dict[str, np.ndarray]:
        """Return the parameters by name. Each keeps a last axis, to broadcast with the shells."""
        parameters = {"d": np.exp(particles[..., :1])}
        start = 1
        for name, prior in self._parameter_priors.items():
            stop = start + prior.column_count
            columns = particles[..., start:stop]
            parameters[name] = np.exp(columns) if prior.is_positive else columns
            start = stop
        return parameters

    def _compute_curve(self, parameters: Mapping[str, Any], xp: Any = np) -> Any:
        """Return the dimension in each shell. `xp` is NumPy or `pytensor.tensor`."""
        if self.shape == "smooth":
            return compute_smooth_curve(parameters, self.shells.neighbor_count, xp)
        return compute_parametric_curve(parameters, self.shells.radius, self.shells.edges[-1], xp)

    def _compute_derived_parameters(
        self, parameters: Mapping[str, Any], xp: Any = np
    ) -> dict[str, Any]:
        """Return "noise_sd", the standard deviation in each column if the noise is isotropic."""
        if "noise" not in parameters or self.n_columns is None:
            return {}
        codimension = xp.maximum(self.n_columns - parameters["d"], 1)
        return {"noise_sd": parameters["noise"] / xp.sqrt(codimension)}


def _convert_to_variables(parameters: Mapping[str, np.ndarray]) -> schema.Variables:
    """Drop the last axis of each scalar parameter, and label that of each vector as "shell"."""
    return {
        name: ((), values[..., 0]) if values.shape[-1] == 1 else (("shell",), values)
        for name, values in parameters.items()
    }
