"""From preprocessed points to the likelihood of their manifold's dimension."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from idbayes.manifold.likelihood import Likelihood
from idbayes.manifold.neural_posterior import load_neural_posterior
from idbayes.manifold.subsampling import select_manifold_sample
from idbayes.manifold.summaries import compute_summaries
from idbayes.preprocessing.neighbors import Neighbors
from idbayes.preprocessing.prepared_data import Prepared
from idbayes.validation.resources import Resources


class ManifoldEstimate(NamedTuple):
    """The likelihood of d, and the upper bound from the equations that the points satisfy."""

    likelihood: Likelihood
    max_d: int


def estimate_manifold(
    points: Prepared | Neighbors, *, low_variance_is_noise: bool = False
) -> ManifoldEstimate:
    """Return the likelihood and the bound that ``Debiased(points)`` has.

    Unlike that constructor, it computes no curved spectrum and issues no warning.
    `low_variance_is_noise` is as in `select_manifold_sample`.
    """
    sample = select_manifold_sample(points, low_variance_is_noise=low_variance_is_noise)
    return estimate_from_sample(sample.values, sample.neighbors.resources)


def estimate_from_sample(
    sample: np.ndarray, resources: Resources, *, concurrent_task: Callable[[], None] = lambda: None
) -> ManifoldEstimate:
    """Apply the shipped networks to `sample`. `concurrent_task` is as in `compute_summaries`."""
    summaries = compute_summaries(sample, resources=resources, concurrent_task=concurrent_task)
    return ManifoldEstimate(load_neural_posterior().compute_likelihood(summaries), summaries.max_d)
