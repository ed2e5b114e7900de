"""The two sources of a chain's initial labels: the distance ratios, and the strata."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from idbayes.core.priors import DEFAULT_PRIOR
from idbayes.mixtures.neighborhood_prior import NeighborhoodPrior
from idbayes.mixtures.sampler.chains import Chain, start_chain
from idbayes.mixtures.sampler.cluster_moves import Blocks
from idbayes.mixtures.sampler.initialization import LabelInitializer
from idbayes.mixtures.sampler.prior_table import tabulate_prior
from idbayes.mixtures.sampler.state import Target, add_ratio_likelihood, build_state


@dataclass(frozen=True, eq=False)
class RatioStart:
    """Starts a chain near a mode of a mixture of the ratios, under the default prior of d.

    Attributes
    ----------
    neighborhood : NeighborhoodPrior
        A default neighborhood prior.
    log_mu : ndarray of shape (n_points,)
    likelihood_power : float
    """

    neighborhood: NeighborhoodPrior
    log_mu: np.ndarray
    likelihood_power: float

    def start_chain(self, target: Target, alpha: float, rng: np.random.Generator) -> Chain:
        """Return a chain of `target`, which has no ratio likelihood of its own."""
        d_prior = tabulate_prior(DEFAULT_PRIOR.log_density)
        ratio_target = add_ratio_likelihood(target, self.log_mu, self.likelihood_power, d_prior)
        initializer = LabelInitializer(self.neighborhood, self.log_mu)
        chain = start_chain(ratio_target, initializer, alpha, rng)
        return chain._replace(target=target, state=build_state(target, chain.state.z, alpha))


@dataclass(frozen=True, eq=False)
class StrataStart:
    """Starts a chain with a component for each stratum.

    Attributes
    ----------
    neighborhood : NeighborhoodPrior
    stratum_indices : ndarray of shape (n_points,)
    """

    neighborhood: NeighborhoodPrior
    stratum_indices: np.ndarray

    def start_chain(self, target: Target, alpha: float, rng: np.random.Generator) -> Chain:
        """Return a chain of `target`. Its last component takes any strata beyond their number."""
        z = np.minimum(self.stratum_indices, target.n_components - 1)
        state = build_state(target, z, alpha)
        return Chain(target=target, state=state, blocks=self._blocks, rng=rng)

    @cached_property
    def _blocks(self) -> Blocks:
        """A block for each point, which holds that point and those that it is coupled to."""
        graph = self.neighborhood.build_graph()
        graph = graph + sparse.eye_array(graph.shape[0], format="csr")
        bounds = np.column_stack([graph.indptr[:-1], graph.indptr[1:]])
        return Blocks(point_order=graph.indices.astype(np.int64), bounds=bounds.astype(np.int64))
