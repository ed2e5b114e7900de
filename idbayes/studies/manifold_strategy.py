"""The strategy that compares the strata's manifolds, each with the likelihood of `Debiased`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import xarray as xr

from idbayes.core import schema
from idbayes.core.model import Draws, SampleOptions
from idbayes.manifold.estimation import ManifoldEstimate, estimate_manifold
from idbayes.manifold.likelihood import Likelihood, Posterior
from idbayes.manifold.subsampling import find_unmet_requirement
from idbayes.preprocessing.neighbors import Neighbors
from idbayes.studies.estimand import Meaning
from idbayes.studies.likelihood import LogDimensionEstimates
from idbayes.studies.samples import GroupSample, prefix_group_errors
from idbayes.studies.strategy import StudyDesign
from idbayes.typing import Variable
from idbayes.validation.resources import Resources, track_progress

if TYPE_CHECKING:
    from idbayes.core.nuts import Reparameterization

# The grid on which the quartiles of each likelihood are computed.
LOG_D_GRID = np.linspace(np.log(0.3), np.log(2000), 4000)
NORMAL_INTERQUARTILE_RANGE = 1.349  # In standard deviations.
MIN_COMPONENT_WEIGHT = 1e-300  # Keeps the logarithm of a weight, and its gradient, finite.
LOGIT_UNIFORM_STD = 1.8  # About pi / sqrt(3), the standard deviation of a uniform variable's logit.


def estimate_manifolds(
    samples: Sequence[GroupSample], *, is_required: bool, resources: Resources
) -> list[ManifoldEstimate] | None:
    """Compute the likelihood of `Debiased` for each of `samples`.

    Unless `is_required`, return None as soon as a sample shows no manifold, or does not meet the
    requirements of `Debiased`. If `is_required`, an unmet requirement raises ValueError.
    """
    if not is_required and not all(_is_supported(sample) for sample in samples):
        return None
    manifolds = []
    for sample in track_progress(resources, samples, len(samples), "Estimating manifolds"):
        assert isinstance(sample.points, Neighbors)
        low_variance_is_noise = sample.get_preprocessed_rows().low_variance_is_noise
        # Out-of-distribution data gets a broad likelihood, and so needs no warning.
        with prefix_group_errors(sample.name):
            manifold = estimate_manifold(sample.points, low_variance_is_noise=low_variance_is_noise)
        if not (is_required or manifold.likelihood.has_single_manifold):
            return None
        manifolds.append(manifold)
    return manifolds


def _is_supported(sample: GroupSample) -> bool:
    return isinstance(sample.points, Neighbors) and find_unmet_requirement(sample.points) is None


@dataclass(frozen=True, eq=False, kw_only=True)
class ManifoldStrategy:
    """A `Strategy` in which each stratum is one observation, with the likelihood of `Debiased`.

    If each stratum has its own `d`, the prior is on the continuous `d_uncapped`, and `d` is derived
    from it as in `Debiased`: an integer, unless a continuous mixture component is drawn.

    Attributes
    ----------
    manifolds : list of ManifoldEstimate
        An entry for each stratum.
    design : StudyDesign
    point_counts : ndarray
        The number of points in each stratum.
    paired : bool
        Whether the strata have the same rows. Their errors are still modeled as independent.
    """

    meaning: ClassVar[Meaning] = "manifold"
    has_stratum_scatter: ClassVar[bool] = True  # Integers cannot lie exactly on a line.

    manifolds: list[ManifoldEstimate]
    design: StudyDesign
    point_counts: np.ndarray
    paired: bool

    @cached_property
    def estimates(self) -> LogDimensionEstimates:
        """The median of each likelihood in log d, and a standard error from its quartiles."""
        quartiles = []
        for manifold in self.manifolds:
            cumulative = np.exp(
                manifold.likelihood.compute_log_likelihood(np.exp(LOG_D_GRID))
            ).cumsum()
            quartiles.append(np.interp([1, 2, 3], 4 * cumulative / cumulative[-1], LOG_D_GRID))
        lower, median, upper = np.array(quartiles).T
        standard_error = (upper - lower) / NORMAL_INTERQUARTILE_RANGE
        return LogDimensionEstimates(log_d=median, standard_error=standard_error)

    @property
    def continuous_variable_name(self) -> str:
        return "d_uncapped" if self.design.has_d_per_stratum else "d"

    @property
    def settings(self) -> Mapping[str, int | bool]:
        return {}

    @property
    def observed_data(self) -> schema.Variables:
        return {"log_reading": ((self.design.stratum_dim,), self.estimates.log_d.copy())}

    @property
    def constant_data(self) -> schema.Variables:
        stratum_dim = self.design.stratum_dim
        constants: dict[str, tuple[tuple[str, ...], np.ndarray]] = {
            "group_size": ((stratum_dim,), self.point_counts.copy())
        }
        if self.paired:
            constants["correlation"] = ((stratum_dim, "other"), np.eye(len(self.manifolds)))
        return constants

    def compute_log_likelihoods(self, log_d: np.ndarray) -> np.ndarray:
        d = np.broadcast_to(np.exp(log_d), (len(self.manifolds), log_d.shape[1]))
        return np.array(
            [
                likelihood.compute_log_likelihood(stratum_d)
                for likelihood, stratum_d in zip(self._likelihoods, d, strict=True)
            ]
        )

    def build_total_log_likelihood(self, log_d: Variable) -> Variable:
        """Sum the normal mixtures. Shared variables let other data reuse the compiled code."""
        import pymc as pm
        from pytensor import shared

        mixture = self._stack_likelihoods(self._likelihoods)
        log_peak_densities = np.log(mixture.weights.clip(MIN_COMPONENT_WEIGHT) / mixture.widths)
        z = (log_d[:, None] - shared(mixture.centers)) / shared(mixture.widths)
        return pm.math.logsumexp(shared(log_peak_densities) - z**2 / 2, axis=1).sum()

    def compute_pointwise_log_likelihood(self, fit: xr.DataTree, d: np.ndarray) -> xr.Dataset:
        log_d = np.log(d.reshape(-1, d.shape[-1]).T)
        log_likelihoods = self.compute_log_likelihoods(log_d).T.reshape(d.shape)
        variables = {"log_reading": ((self.design.stratum_dim,), log_likelihoods)}
        return schema.build_draw_dataset(fit, variables)

    def add_derived_dimension(self, continuous_d: Variable) -> None:
        """Add `d`, and the `component_quantile` that selects each stratum's mixture component."""
        if not self.design.has_d_per_stratum:
            return
        import pymc as pm
        from pytensor import shared

        quantile = pm.Uniform("component_quantile", dims=self.design.stratum_dim)
        mixture = self._stack_likelihoods(self._likelihoods)
        mixture = mixture._replace(weights=mixture.weights.clip(MIN_COMPONENT_WEIGHT))
        max_d = shared(np.array([manifold.max_d for manifold in self.manifolds], float))
        shared_mixture = Likelihood._make(shared(field) for field in mixture)
        d = shared_mixture.select_dimension(continuous_d, quantile, max_d, pm.math)
        pm.Deterministic("d", d, dims=self.design.stratum_dim)

    def build_reparameterizations(self) -> dict[str, Reparameterization]:
        if not self.design.has_d_per_stratum:
            return {}
        from idbayes.core.nuts import Reparameterization

        start = np.full(len(self.manifolds), 0.5)
        return {"component_quantile": Reparameterization(start, width=LOGIT_UNIFORM_STD)}

    def add_observations(self, d: Variable) -> None:
        self._stack_likelihoods(self._likelihoods).observe(
            d, "log_reading", self.design.stratum_dim
        )

    def observe(self, d: Variable, name: str | None) -> Variable:
        # A user's model has its own prior, so the likelihoods are not adjusted to the study's.
        mixture = self._stack_likelihoods([manifold.likelihood for manifold in self.manifolds])
        return mixture.observe(d, name or "log_reading")

    def sample_independent_strata(self, options: SampleOptions) -> Draws:
        stratum_count = len(self.manifolds)
        uniforms = options.rng.random((stratum_count, 2, *options.shape))
        draws_by_stratum = [
            self._build_posterior(manifold).transform_uniform_draws(stratum_uniforms)
            for manifold, stratum_uniforms in zip(self.manifolds, uniforms, strict=True)
        ]
        d, d_uncapped = np.stack(draws_by_stratum, axis=-1)

        flat_d_uncapped = d_uncapped.reshape(-1, stratum_count).T
        log_likelihoods = self.compute_log_likelihoods(np.log(flat_d_uncapped))
        log_priors = self.design.prior.log_density(flat_d_uncapped)
        log_density = (log_likelihoods + log_priors).sum(axis=0)
        dims = (self.design.stratum_dim,)
        return Draws(
            posterior={"d": (dims, d), "d_uncapped": (dims, d_uncapped)},
            sample_stats={"lp": ((), log_density.reshape(options.shape))},
        )

    def check_ratios_are_unbiased(self) -> None:
        """Raise if any estimate rounds to less than its `max_d`, since the rest may be noise."""
        max_d = np.array([manifold.max_d for manifold in self.manifolds])
        if (np.exp(self.estimates.log_d) < max_d - 0.5).any():
            raise ValueError(
                "Bambi models the ratios, and these groups have noise that would bias them. Pass "
                'meaning="scale" to Groups, which then matches and removes the noise.'
            )

    @cached_property
    def _likelihoods(self) -> list[Likelihood]:
        """Each stratum's likelihood in the study's own model.

        For independent strata, each integer is weighted by the prior density there, so that each
        posterior equals that of `Debiased`.
        """
        if self.design.has_independent_strata:
            return [self._build_posterior(manifold).likelihood for manifold in self.manifolds]
        return [manifold.likelihood for manifold in self.manifolds]

    def _build_posterior(self, manifold: ManifoldEstimate) -> Posterior:
        """Return one stratum's posterior. Raise ValueError if the prior conflicts with `max_d`."""
        posterior = Posterior(manifold.likelihood, self.design.prior, manifold.max_d)
        posterior.check_prior_support()
        return posterior

    def _stack_likelihoods(self, likelihoods: Sequence[Likelihood]) -> Likelihood:
        """Return one `Likelihood` with a row for each stratum, which observes the `estimates`."""
        fields = (np.array(values) for values in zip(*likelihoods, strict=True))
        return Likelihood._make(fields)._replace(log_d=self.estimates.log_d)
