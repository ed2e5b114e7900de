"""The joint density of a mixture of manifolds, in which the components are the strata."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from idbayes.core import schema
from idbayes.core.model import Draws, SampleOptions
from idbayes.core.priors import Prior
from idbayes.mixtures.neighborhood_prior import NeighborhoodPrior
from idbayes.mixtures.sampler.chains import ChainDraws
from idbayes.mixtures.sampler.starts import StrataStart
from idbayes.mixtures.sampler.state import Target, build_label_target
from idbayes.mixtures.sampling import build_draws, sample_chains
from idbayes.mixtures.strata_likelihood import StrataLikelihood
from idbayes.mixtures.summaries.draws import build_label_prior_constants
from idbayes.mixtures.tied_dimensions import TiedDimensionPosterior, TiedDimensionPrior

# The strata are known to exist, so their proportions have a uniform Dirichlet prior.
LABEL_ALPHA = 1.0


@dataclass(frozen=True, eq=False, kw_only=True)
class StrataDensity:
    """The likelihood and the priors of a mixture with ``meaning="manifold"``.

    The labels and the dimensions are independent in the posterior, and are sampled separately.

    Attributes
    ----------
    likelihood : StrataLikelihood
    neighborhood : NeighborhoodPrior
        It has no growth statistics, because noise corrupts them.
    dimension_prior : TiedDimensionPrior
    """

    likelihood: StrataLikelihood
    neighborhood: NeighborhoodPrior
    dimension_prior: TiedDimensionPrior
    likelihood_power = 1.0  # The strata's likelihoods are already calibrated.

    @property
    def n_components(self) -> int:
        return self.likelihood.stratum_count

    @property
    def constants(self) -> schema.Variables:
        """The variables of a fit's `constant_data` group."""
        constants = {
            **self.likelihood.constants,
            **build_label_prior_constants(self.neighborhood, is_dirichlet_process=False),
            "label_alpha": LABEL_ALPHA,
        }
        if not isinstance(self.dimension_prior.alpha, Prior):
            constants["alpha"] = self.dimension_prior.alpha
        return constants

    @property
    def coords(self) -> dict[str, np.ndarray]:
        """The labels of a fit's dimensions "component" and "dimension"."""
        return {
            "component": np.arange(self.n_components),
            "dimension": 1 + np.arange(len(self.dimension_prior.log_probabilities)),
        }

    def build_target(self) -> Target:
        """Return the posterior of the labels in the form that the compiled sampler reads."""
        prior = build_label_target(self.neighborhood, self.n_components, is_dirichlet_process=False)
        return prior._replace(label_log_likelihood=np.array(self.likelihood.log_membership))

    def sample_posterior(self, options: SampleOptions) -> Draws:
        """Sample the labels by Markov chains, and the dimensions exactly."""
        draws = self._sample_labels(options)
        posterior = TiedDimensionPosterior(
            self.dimension_prior, self.likelihood.stratum_log_likelihood
        )
        alpha = posterior.sample_alpha(draws.alpha.shape, options.rng)
        d = posterior.sample_dimensions(alpha, options.rng).astype(float)
        return build_draws(
            draws._replace(d=d, alpha=alpha),
            prior_counts=LABEL_ALPHA,
            is_alpha_sampled=isinstance(self.dimension_prior.alpha, Prior),
            rng=options.rng,
        )

    def compute_log_prior(self, posterior: xr.Dataset) -> schema.Variables:
        """Return the joint log prior of the draws of "d", and that of "alpha" if it is sampled."""
        prior = self.dimension_prior
        log_priors = {}
        if isinstance(prior.alpha, Prior):
            alpha = posterior["alpha"].values
            log_priors["alpha"] = ((), prior.alpha.log_density(alpha))
        else:
            alpha = np.array(prior.alpha)
        return {"d": ((), prior.evaluate(posterior["d"].values, alpha)), **log_priors}

    def _sample_labels(self, options: SampleOptions) -> ChainDraws:
        n_points = self.neighborhood.n_points
        if self.n_components == 1:
            return ChainDraws.from_single_component(options.shape, n_points)
        target = self.build_target()
        start = StrataStart(self.neighborhood, self.likelihood.observed)
        return sample_chains(
            lambda rng: start.start_chain(target, LABEL_ALPHA, rng),
            options,
            n_points=n_points,
            n_components=self.n_components,
        )
