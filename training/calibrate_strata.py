"""Fit the exponent that pools a stratum's two posteriors, and measure the screening test's errors.

The exponent is `POOLING_EXPONENT` in idbayes/manifold/strata/stratum.py. The data sets are fresh
draws from the simulator, which the local network was not trained on.

    python -m training.calibrate_strata
"""

import warnings

import numpy as np
from scipy.optimize import minimize_scalar

from idbayes.manifold.strata.coordinates import CountTransform
from idbayes.manifold.strata.local_network import MAX_LOCAL_DIMENSION
from idbayes.manifold.strata.screening import has_signs_of_strata
from idbayes.manifold.strata.segmentation import estimate_class_probabilities
from idbayes.manifold.strata.stratum import MIN_PROBABILITY, estimate_globally, pool_posteriors
from idbayes.manifold.subsampling import MIN_DEBIASED_POINTS
from idbayes.validation.resources import Resources
from training.simulator.strata import draw_strata

SEED = 12
DATA_SET_COUNT = 200


def main():
    warnings.simplefilter("ignore")
    resources = Resources()
    examples = []
    is_flagged = {False: [], True: []}  # By whether the data set has several strata.
    for index in range(DATA_SET_COUNT):
        X, row_dimensions, is_counts = draw_strata(np.random.default_rng([SEED, index]))
        dimensions = np.unique(row_dimensions)
        if dimensions.min() == 0 or dimensions.max() > MAX_LOCAL_DIMENSION:
            continue
        if is_counts:
            X = CountTransform.fit(X).transform(X)
        is_flagged[len(dimensions) > 1].append(has_signs_of_strata(X, resources))
        for d in dimensions:
            rows = X[row_dimensions == d]
            if len(rows) >= MIN_DEBIASED_POINTS:
                class_probabilities = estimate_class_probabilities(rows, resources)
                probabilities, _ = estimate_globally(rows, resources)
                probabilities += MIN_PROBABILITY / len(probabilities)
                examples.append((class_probabilities, probabilities, d))

    def compute_true_probabilities(exponent):
        return np.array([pool_posteriors(*both, exponent)[d - 1] for *both, d in examples])

    def compute_loss(exponent):
        return -np.log(compute_true_probabilities(exponent)).sum()

    exponent = minimize_scalar(compute_loss, bounds=(0.1, 2)).x
    print(f"POOLING_EXPONENT = {exponent:.2f}, from {len(examples)} strata.")
    print(f"The truth is over 50% in {np.mean(compute_true_probabilities(exponent) > 0.5):.0%}.")
    print(f"The screening test flags {np.mean(is_flagged[True]):.0%} of the mixtures, and")
    print(f"{np.mean(is_flagged[False]):.0%} of the single manifolds.")


if __name__ == "__main__":
    main()
