"""GRIDE (Denti et al. 2022), written out in PyMC."""

import numpy as np
import pymc as pm
from scipy.spatial import KDTree
from scipy.special import betaln


def build_model(X, n1=8, n2=16, w=1.0):
    """Return the model, for the ratios of the distances to the neighbors `n2` and `n1`.

    `w` is the exponent of the likelihood, which is 1 in the published model. For calibrated
    intervals, pass ``w=idbayes.GRIDE(X, n1=n1, n2=n2).w``.
    """
    distances, _ = KDTree(X).query(X, k=n2 + 1)  # Column 0 is the point itself.
    mu = distances[:, n2] / distances[:, n1]

    def compute_log_density(mu, d):
        return (
            pm.math.log(d)
            + (n2 - n1 - 1) * pm.math.log(mu**d - 1)
            - (d * (n2 - 1) + 1) * pm.math.log(mu)
            - betaln(n2 - n1, n1)
        )

    def build_distribution(d, size):
        return pm.Beta.dist(n1, n2 - n1, size=size) ** (-1 / d)

    with pm.Model() as model:
        d = pm.LogNormal("d", 2, 1.5)
        pm.CustomDist("mu", d, logp=compute_log_density, dist=build_distribution, observed=mu)
        pm.Potential("weight", (w - 1) * compute_log_density(mu, d).sum())
    return model


if __name__ == "__main__":
    import arviz as az

    with build_model(np.random.default_rng(0).normal(size=(1000, 3))):
        print(az.summary(pm.sample(), ci_prob=0.95))
