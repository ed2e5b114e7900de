"""The joint density of a mixture of the ratios, which both of its samplers implement."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from idbayes.core import schema
from idbayes.core.model import Draws, SampleOptions
from idbayes.core.priors import Prior
from idbayes.diagnostics import Diagnostic
from idbayes.exceptions import warn
from idbayes.mixtures.neighborhood_prior import NeighborhoodPrior
from idbayes.mixtures.sampler.chains import ChainDraws, align_labels, start_chain
from idbayes.mixtures.sampler.initialization import LabelInitializer
from idbayes.mixtures.sampler.prior_table import PriorTable, tabulate_prior
from idbayes.mixtures.sampler.state import Target, build_target
from idbayes.mixtures.sampling import build_draws, sample_chains
from idbayes.mixtures.summaries.draws import build_label_prior_constants
from idbayes.ratios.likelihood import RatioLikelihood

# A warning is issued if a Dirichlet process occupies every component in a larger fraction of draws.
MAX_SATURATED_DRAW_FRACTION = 0.05


@dataclass(frozen=True, eq=False, kw_only=True)
class MixtureDensity:
    """The likelihood and the priors of a mixture with ``meaning="scale"``.

    Attributes
    ----------
    is_dirichlet_process : bool
        Whether the weights follow a Dirichlet process, rather than a finite Dirichlet distribution.
    n_components : int
    alpha : float or Prior
        The fixed concentration of the weights, or its prior.
    likelihood : RatioLikelihood
    likelihood_power : float
        The exponent of `likelihood`. Fits store it as "w".
    neighborhood : NeighborhoodPrior
    initialization_neighborhood : NeighborhoodPrior
        Used only to choose initial labels. It is not part of the density.
    d_prior : Prior
        The prior of each component's dimension, before truncation.
    max_dimension, point_mass
        As in `Hidalgo`.
    """

    is_dirichlet_process: bool
    n_components: int
    alpha: float | Prior
    likelihood: RatioLikelihood
    likelihood_power: float
    neighborhood: NeighborhoodPrior
    initialization_neighborhood: NeighborhoodPrior
    d_prior: Prior
    max_dimension: float | None
    point_mass: float

    @property
    def log_mu(self) -> np.ndarray:
        """The log of each point's distance ratio."""
        return np.log(self.likelihood.observed)

    @property
    def constants(self) -> schema.Variables:
        """The variables of a fit's `constant_data` group."""
        constants = {
            **self.likelihood.constants,
            "w": self.likelihood_power,
            **build_label_prior_constants(self.neighborhood, self.is_dirichlet_process),
        }
        if not isinstance(self.alpha, Prior):
            constants["alpha"] = self.alpha
        return constants

    @property
    def coords(self) -> dict[str, np.ndarray]:
        """The labels of a fit's dimension "component"."""
        return {"component": np.arange(self.n_components)}

    def build_target(self) -> Target:
        """Return the posterior in the form that the compiled sampler reads."""
        alpha_prior = None
        if isinstance(self.alpha, Prior):
            alpha_prior = tabulate_prior(self.alpha.log_density)
        return build_target(
            self.neighborhood,
            self.log_mu,
            self.likelihood_power,
            n_components=self.n_components,
            is_dirichlet_process=self.is_dirichlet_process,
            d_prior=self._tabulate_d_prior(),
            alpha_prior=alpha_prior,
        )

    def sample_posterior(self, options: SampleOptions) -> Draws:
        """Run Markov chains from different initial labels."""
        target = self.build_target()
        initializer = LabelInitializer(self.initialization_neighborhood, self.log_mu)
        initial_alpha = self.alpha.support_point if isinstance(self.alpha, Prior) else self.alpha
        draws = sample_chains(
            lambda rng: start_chain(target, initializer, initial_alpha, rng),
            options,
            n_points=self.neighborhood.n_points,
            n_components=self.n_components,
        )
        align_labels(draws)
        prior_counts = draws.alpha[..., None]
        if self.is_dirichlet_process:
            _warn_if_components_saturated(draws)
            # The empty components divide the weight of all the clusters that have no point.
            is_empty = draws.sizes == 0
            empty_counts = np.maximum(is_empty.sum(axis=-1, keepdims=True), 1)
            prior_counts = np.where(is_empty, prior_counts / empty_counts, 0.0)
        return build_draws(
            draws,
            prior_counts=prior_counts,
            is_alpha_sampled=isinstance(self.alpha, Prior),
            rng=options.rng,
        )

    def compute_log_prior(self, posterior: xr.Dataset) -> schema.Variables:
        """Return the log prior density of the draws of "d", and of "alpha" if it is sampled."""
        table = self._tabulate_d_prior()
        d = posterior["d"].values
        nodes = table.first_node + table.node_spacing * np.arange(len(table.log_density))
        # The table holds the density of log(d), so the log Jacobian is subtracted.
        d_log_prior = np.interp(np.log(d), nodes, table.log_density) - np.log(d)
        if self.point_mass:
            d_log_prior[d == self.max_dimension] = np.log(self.point_mass)
        log_priors: dict[str, tuple] = {"d": (("component",), d_log_prior)}
        if isinstance(self.alpha, Prior):
            log_priors["alpha"] = ((), self.alpha.log_density(posterior["alpha"].values))
        return log_priors

    def _tabulate_d_prior(self) -> PriorTable:
        return tabulate_prior(
            self.d_prior.log_density, upper=self.max_dimension, point_mass=self.point_mass
        )


def _warn_if_components_saturated(draws: ChainDraws) -> None:
    max_components = draws.sizes.shape[-1]
    saturated_fraction = float(draws.sizes.all(axis=-1).mean())
    if saturated_fraction > MAX_SATURATED_DRAW_FRACTION:
        message = (
            f"All {max_components} components are occupied in {saturated_fraction:.0%} of the "
            "draws, so the limit truncates the Dirichlet process. Increase max_components."
        )
        values = {"max_components": max_components, "saturated_fraction": saturated_fraction}
        warn(Diagnostic(kind="components_saturated", message=message, values=values))
