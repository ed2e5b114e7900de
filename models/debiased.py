"""The model behind `idbayes.Debiased`, written out in PyMC. The networks supply the data."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from idbayes.manifold import neural_posterior, summaries

# The last components of the error mixture allow any d. Each of the others is for one integer.
CONTINUOUS_COMPONENT_COUNT = 4


def build_model(X):
    """Return the model: the networks' estimate is log d plus an error from a normal mixture."""
    summary = summaries.compute_summaries(X)
    likelihood = neural_posterior.load_neural_posterior().compute_likelihood(summary)
    integer_dimensions = np.append(likelihood.candidates, np.zeros(CONTINUOUS_COMPONENT_COUNT))
    offsets = likelihood.log_d - likelihood.centers

    with pm.Model() as model:
        d_uncapped = pm.LogNormal("d_uncapped", 2, 1.5)
        component = pm.Categorical("component", likelihood.weights)
        mean = pm.math.log(d_uncapped) + pt.as_tensor(offsets)[component]
        std = pt.as_tensor(likelihood.widths)[component]
        pm.Normal("log_reading", mean, std, observed=likelihood.log_d)
        is_integer = component < len(likelihood.candidates)
        d = pm.math.where(is_integer, pt.as_tensor(integer_dimensions)[component], d_uncapped)
        pm.Deterministic("d", pm.math.minimum(d, summary.max_d))
    return model


if __name__ == "__main__":
    import arviz as az

    with build_model(np.random.default_rng(0).random((2500, 20))):
        print(az.summary(pm.sample(), var_names=["d"], ci_prob=0.95))
