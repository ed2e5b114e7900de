"""The strategy that compares strata at one scale, by the ratios of their neighbor distances."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import xarray as xr
from scipy import special

from idbayes.core import grid, schema
from idbayes.core.model import Draws, SampleOptions
from idbayes.studies.estimand import Meaning
from idbayes.studies.likelihood import GroupLikelihood, LogDimensionEstimates
from idbayes.studies.strategy import StudyDesign
from idbayes.typing import Variable

if TYPE_CHECKING:
    from idbayes.core.nuts import Reparameterization

# Beyond this many standard deviations, a tabulated CDF is too near 0 or 1 to invert.
MAX_NORMAL_SCORE = 6


@dataclass(frozen=True, eq=False, kw_only=True)
class ScaleStrategy:
    """A `Strategy` in which each stratum has the likelihood of `GRIDE`.

    Attributes
    ----------
    likelihood : GroupLikelihood
        The ratios of the strata, after matching.
    design : StudyDesign
    calibrate : bool
        Whether the likelihood powers are calibrated.
    noise_fraction : float
        The fraction of the variance that was removed as noise.
    """

    meaning: ClassVar[Meaning] = "scale"
    has_stratum_scatter: ClassVar[bool] = False

    likelihood: GroupLikelihood
    design: StudyDesign
    calibrate: bool
    noise_fraction: float

    @property
    def estimates(self) -> LogDimensionEstimates:
        return self.likelihood.estimates

    @property
    def continuous_variable_name(self) -> str:
        return "d"

    @property
    def settings(self) -> Mapping[str, int | bool]:
        ratios = self.likelihood.ratios
        return {"n1": ratios.n1, "n2": ratios.n2, "calibrate": self.calibrate}

    @property
    def observed_data(self) -> schema.Variables:
        return {"mu": (("point",), self.likelihood.ratios.observed.copy())}

    @property
    def constant_data(self) -> schema.Variables:
        likelihood = self.likelihood
        stratum_dim = self.design.stratum_dim
        constants = {
            **likelihood.ratios.constants,
            "w": (("point",), likelihood.w[likelihood.group]),
            "group_size": ((stratum_dim,), likelihood.size),
            "group_radius": ((stratum_dim,), likelihood.radius),
            "noise_share": self.noise_fraction,
        }
        if likelihood.correlation is not None:
            constants["correlation"] = ((stratum_dim, "other"), likelihood.correlation)
        return constants

    def compute_log_likelihoods(self, log_d: np.ndarray) -> np.ndarray:
        return self.likelihood.compute_log_likelihoods(log_d)

    def build_total_log_likelihood(self, log_d: Variable) -> Variable:
        return self.likelihood.build_total_log_likelihood(log_d)

    def compute_pointwise_log_likelihood(self, fit: xr.DataTree, d: np.ndarray) -> xr.Dataset:
        ratios = self.likelihood.ratios
        stratum_of_point = self.likelihood.group
        return schema.build_pointwise_log_likelihood(
            fit, d, lambda stratum_d: ratios.compute_pointwise(stratum_d[:, stratum_of_point])
        )

    def add_derived_dimension(self, continuous_d: Variable) -> None:
        """Add nothing, because a dimension at a scale is continuous."""

    def build_reparameterizations(self) -> dict[str, Reparameterization]:
        return {}

    def add_observations(self, d: Variable) -> None:
        from idbayes.core.calibration import observe_weighted

        correlation = self.likelihood.correlation
        if correlation is not None:
            _add_gaussian_copula("shared_rows", d, self._marginal_posteriors, correlation)
        observe_weighted(self.likelihood.ratios, d[self.likelihood.group])

    def observe(self, d: Variable, name: str | None) -> Variable:
        from pytensor import shared

        from idbayes.core.calibration import observe_in_user_model

        likelihood = self.likelihood
        name = name or "mu"
        if likelihood.correlation is not None:
            marginals = likelihood.normalized_likelihoods
            _add_gaussian_copula(f"{name}_shared_rows", d, marginals, likelihood.correlation)
        # With a constant index, PyTensor unrolls a stack of scalars into a term for each point.
        point_d = d[shared(likelihood.group, shape=likelihood.group.shape)]
        point_weights = likelihood.w[likelihood.group]
        return observe_in_user_model(likelihood.ratios, point_d, point_weights, name)

    def sample_independent_strata(self, options: SampleOptions) -> Draws:
        """Transform normal scores, which are correlated for paired groups, to each posterior."""
        draw_count = math.prod(options.shape)
        independent_scores = options.rng.standard_normal((self.likelihood.group_count, draw_count))
        scores = independent_scores
        copula_log_density = np.zeros(1)
        if self.likelihood.correlation is not None:
            scores = np.linalg.cholesky(self.likelihood.correlation) @ independent_scores
            copula_log_density = (scores**2 - independent_scores**2).sum(axis=0) / 2

        d, marginal_log_density = self._marginal_posteriors.transform_normal_draws(scores)
        log_density = marginal_log_density + copula_log_density
        return Draws(
            posterior={"d": ((self.design.stratum_dim,), d.T.reshape(*options.shape, -1))},
            sample_stats={"lp": ((), log_density.reshape(options.shape))},
        )

    def check_ratios_are_unbiased(self) -> None:
        """Raise nothing, because these ratios are the observations of the study."""

    @cached_property
    def _marginal_posteriors(self) -> grid.Grid:
        """Each stratum's posterior, from its own likelihood and the prior."""
        prior = self.design.prior
        return grid.refine_grid(
            lambda d: self.compute_log_likelihoods(np.log(d)) + prior.log_density(d),
            np.full(self.likelihood.group_count, prior.support_point),
        )


def _add_gaussian_copula(
    name: str, d: Variable, marginals: grid.Grid, correlation: np.ndarray
) -> None:
    """Add the log density of a Gaussian copula to the current PyMC model.

    Parameters
    ----------
    name : str
        The name of the `pm.Potential`.
    d : TensorVariable
        Each group's dimension.
    marginals : Grid
        Each group's marginal distribution, tabulated on an even grid of log d.
    correlation : ndarray
        The correlation matrix of the groups' normal scores.
    """
    import pymc as pm
    import pytensor.tensor as pt

    score_table = pt.as_tensor(
        special.ndtri(marginals.cdf).clip(-MAX_NORMAL_SCORE, MAX_NORMAL_SCORE)
    )
    grid_steps = np.diff(marginals.log_d)[:, 0]
    max_position = marginals.cdf.shape[1] - 1.001  # Just inside the last interval.
    positions = pt.clip((pt.log(d) - marginals.log_d[:, 0]) / grid_steps, 0, max_position)

    group_indices = np.arange(len(correlation))
    interval_indices = positions.astype("int64")
    left_scores = score_table[group_indices, interval_indices]
    right_scores = score_table[group_indices, interval_indices + 1]
    scores = left_scores + (positions - interval_indices) * (right_scores - left_scores)

    excess_precision = np.linalg.inv(correlation) - np.eye(len(correlation))
    pm.Potential(name, -scores @ excess_precision @ scores / 2)
