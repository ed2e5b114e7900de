"""The log prior of the labels with the mixture weights integrated out.

Both functions take `sizes`, the number of points in each of `n_components` components, and the
concentration `alpha`. These are arrays, or tensors if `xp` is `pytensor.tensor`. The components are
the last axis of `sizes`.
"""

from typing import Any

from idbayes.core.priors import GammaPrior
from idbayes.ratios.density import NUMPY_OPERATIONS

# At the mean of this prior, a Dirichlet process expects five clusters among 5,000 points.
DEFAULT_ALPHA_PRIOR = GammaPrior(2.0, 4.0)


def compute_dirichlet_log_prior(
    sizes: Any, alpha: Any, n_components: int, xp: Any = NUMPY_OPERATIONS
) -> Any:
    """Return the log probability of a labelling with these `sizes`, under Dirichlet weights."""
    alpha_total = alpha * n_components
    component_terms = xp.gammaln(sizes + alpha) - xp.gammaln(alpha)
    log_prior = component_terms.sum(axis=-1) + xp.gammaln(alpha_total)
    return log_prior - xp.gammaln(alpha_total + sizes.sum(axis=-1))


def compute_dirichlet_process_log_prior(
    sizes: Any, alpha: Any, n_components: int, xp: Any = NUMPY_OPERATIONS
) -> Any:
    """Return the log probability of a labelling with these `sizes`, under a Dirichlet process.

    The clusters of the process take distinct labels uniformly at random.
    """
    occupied_count = (sizes > 0).sum(axis=-1)
    log_partition = occupied_count * xp.log(alpha) + xp.gammaln(xp.maximum(sizes, 1)).sum(axis=-1)
    log_permutation_count = NUMPY_OPERATIONS.gammaln(n_components + 1)
    log_labelling = xp.gammaln(n_components - occupied_count + 1.0) - log_permutation_count
    return (
        log_partition + log_labelling + xp.gammaln(alpha) - xp.gammaln(alpha + sizes.sum(axis=-1))
    )
