"""TwoNN (Facco et al. 2017), written out in PyMC."""

import numpy as np
import pymc as pm
from scipy.spatial import KDTree


def build_model(X, w=1.0):
    """Return the model.

    `w` is the exponent of the likelihood, which is 1 in the published model. For calibrated
    intervals, pass ``w=idbayes.TwoNN(X).w``.
    """
    distances, _ = KDTree(X).query(X, k=3)  # Column 0 is the point itself.
    mu = distances[:, 2] / distances[:, 1]

    with pm.Model() as model:
        d = pm.LogNormal("d", 2, 1.5)
        pm.Pareto("mu", alpha=d, m=1, observed=mu)
        pm.Potential("weight", (w - 1) * pm.logp(pm.Pareto.dist(d, 1), mu).sum())
    return model


if __name__ == "__main__":
    import arviz as az

    with build_model(np.random.default_rng(0).normal(size=(1000, 3))):
        print(az.summary(pm.sample(), ci_prob=0.95))
