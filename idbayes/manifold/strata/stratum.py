"""One stratum's likelihood of its dimension, from the local network and `Debiased`'s networks."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_softmax, logit, softmax

from idbayes.core.model import Estimate
from idbayes.core.priors import DEFAULT_PRIOR, Prior
from idbayes.manifold.estimation import estimate_from_sample
from idbayes.manifold.likelihood import Posterior
from idbayes.manifold.strata.local_network import CLASS_COUNT, MAX_LOCAL_DIMENSION
from idbayes.manifold.subsampling import MIN_DEBIASED_POINTS
from idbayes.validation.parameters import get_interval_levels
from idbayes.validation.resources import Resources

# The two estimators see the same points, so the product of their posteriors is raised to this
# power. `training/calibrate_strata.py` fits it.
POOLING_EXPONENT = 0.66
# Either estimator can meet data unlike its simulations, so neither excludes any dimension.
MIN_PROBABILITY = 1e-4
MAX_RELATIVE_DEVIATION = 0.25  # A posterior that is much wider does not determine the dimension.


@dataclass(frozen=True, eq=False)
class Stratum:
    """A set of points of one dimension.

    Attributes
    ----------
    log_likelihood : ndarray
        Of d = 1, 2, ..., up to the number of coordinates, given that the points lie near a
        manifold. Its exponential sums to 1.
    p_manifold : float
        The probability that they do, and that its dimension is close to the likeliest value.
    core_indices : ndarray
        The indices, in the sample, of the points from which the dimension was estimated.
    """

    log_likelihood: np.ndarray
    p_manifold: float
    core_indices: np.ndarray

    @classmethod
    def fit(
        cls,
        sample: np.ndarray,
        core_indices: np.ndarray,
        class_probabilities: np.ndarray,
        resources: Resources,
    ) -> Stratum:
        """Fit to the rows `core_indices` of `sample`, given the local network's pooled output."""
        core = sample[core_indices]
        dimensions = np.arange(1, sample.shape[1] + 1)
        prior_masses = softmax(DEFAULT_PRIOR.log_density(dimensions))
        if len(core) < MIN_DEBIASED_POINTS:
            class_weights = (class_probabilities + MIN_PROBABILITY) ** POOLING_EXPONENT
            posterior = expand_classes(class_weights, prior_masses)
            p_manifold = 1 - class_probabilities[0]
        else:
            probabilities, global_p_manifold = estimate_globally(core, resources)
            probabilities += MIN_PROBABILITY * prior_masses
            posterior = pool_posteriors(class_probabilities, probabilities, POOLING_EXPONENT)
            p_manifold = _pool_p_manifold(class_probabilities, probabilities, global_p_manifold)
        return cls(
            log_likelihood=log_softmax(np.log(posterior / prior_masses)),
            p_manifold=float(p_manifold) * _compute_concentration(posterior),
            core_indices=core_indices,
        )

    @property
    def dimensions(self) -> np.ndarray:
        """The values of d in `log_likelihood`."""
        return np.arange(1, len(self.log_likelihood) + 1)

    @property
    def shows_a_manifold(self) -> bool:
        return self.p_manifold > 0.5

    def compute_probabilities(self, prior: Prior = DEFAULT_PRIOR) -> np.ndarray:
        """Return the posterior of `dimensions`, under the density of `prior` at the integers."""
        return softmax(self.log_likelihood + prior.log_density(self.dimensions.astype(float)))

    def estimate(self, ci_prob: float = 0.95) -> Estimate:
        """Return the posterior median and equal-tailed interval, under the default prior."""
        levels = [0.5, *get_interval_levels(ci_prob)]
        indices = np.searchsorted(self.compute_probabilities().cumsum()[:-1], levels)
        return Estimate(*self.dimensions[indices].astype(float).tolist())


def estimate_globally(rows: np.ndarray, resources: Resources) -> tuple[np.ndarray, float]:
    """Return `Debiased`'s posterior of d = 1, 2, ..., and its probability of one manifold."""
    likelihood, max_d = estimate_from_sample(rows, resources)
    values, probabilities = Posterior(likelihood, DEFAULT_PRIOR, max_d).d_distribution
    column_count = rows.shape[1]
    integers = np.rint(values).clip(1, column_count).astype(np.intp)
    return np.bincount(integers - 1, probabilities, column_count), 1 - likelihood.weights[-1]


def pool_posteriors(
    class_probabilities: np.ndarray, probabilities: np.ndarray, exponent: float
) -> np.ndarray:
    """Pool the local network's classes with the positive `probabilities` of d = 1, 2, ...

    `exponent` applies among the dimensions that both estimators resolve. The local network cannot
    tell the higher ones apart, so their total odds are those of the two estimators multiplied.
    """
    global_classes = np.bincount(_get_classes(len(probabilities)), probabilities, CLASS_COUNT)
    local_classes = class_probabilities + MIN_PROBABILITY
    low_weights = (global_classes[1:] * local_classes[1:]) ** exponent
    low_weights *= global_classes[1:].sum() * local_classes[1:].sum() / low_weights.sum()
    high_weight = global_classes[0] * local_classes[0]
    return expand_classes(np.append(high_weight, low_weights), probabilities)


def expand_classes(class_weights: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Return the distribution of d with these `class_weights`, shaped like `probabilities`."""
    classes = _get_classes(len(probabilities))
    class_totals = np.bincount(classes, probabilities)
    weights = class_weights[classes] * probabilities / class_totals[classes]
    return weights / weights.sum()


def _get_classes(max_d: int) -> np.ndarray:
    """Return the local network's class of each d up to `max_d`."""
    dimensions = np.arange(1, max_d + 1)
    return np.where(dimensions <= MAX_LOCAL_DIMENSION, dimensions, 0)


def _compute_concentration(posterior: np.ndarray) -> float:
    """Return the probability that d is within 1, or `MAX_RELATIVE_DEVIATION`, of its mode."""
    dimensions = np.arange(1, len(posterior) + 1)
    mode = dimensions[posterior.argmax()]
    is_near = abs(dimensions - mode) <= max(1, MAX_RELATIVE_DEVIATION * mode)
    return float(posterior[is_near].sum().clip(max=1))


def _pool_p_manifold(
    class_probabilities: np.ndarray, probabilities: np.ndarray, global_p_manifold: float
) -> float:
    """Average the two estimators' log odds of a manifold.

    The local network's class 0 holds both the high dimensions and no dimension, so it has a say
    only as far as `probabilities` puts the dimension in its range.
    """
    p_in_range = probabilities[:MAX_LOCAL_DIMENSION].sum()
    local_p_manifold = p_in_range * (1 - class_probabilities[0])
    local_p_manifold += (1 - p_in_range) * global_p_manifold
    both = np.clip([local_p_manifold, global_p_manifold], MIN_PROBABILITY, 1 - MIN_PROBABILITY)
    return float(expit(logit(both).mean()))
