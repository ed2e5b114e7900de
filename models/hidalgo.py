"""Hidalgo (Allegra et al. 2020), written out in PyMC.

It is a reference for up to a few hundred points: PyMC's step for the labels takes quadratic time.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.spatial import KDTree
from scipy.special import comb


def compute_neighborhood_log_prior(z, neighbors, xi, n_components):
    """Return the log of the product, over the points, of xi^s (1 - xi)^(q - s) / Z(size).

    For each point, s of its q `neighbors` have its label, and size is that of its component.
    """
    n, q = neighbors.shape
    size = np.arange(1, n + 1)[:, None]
    s = np.arange(q + 1)
    Z = (comb(size - 1, s) * comb(n - size, q - s) * xi**s * (1 - xi) ** (q - s)).sum(axis=1)
    same_label_counts = pt.eq(z[:, None], z[neighbors]).sum(axis=1)
    sizes = pt.eq(z[:, None], np.arange(n_components)).sum(axis=0)
    log_Z = pt.as_tensor(np.log(Z))[sizes[z] - 1]
    return (same_label_counts * np.log(xi) + (q - same_label_counts) * np.log(1 - xi) - log_Z).sum()


def build_model(X, n_components=10, q=3, xi=0.8, alpha=1.0):
    """Return the model, by default with the paper's settings.

    The arguments are as in `idbayes.Hidalgo`. With ``xi=0.5`` it is an ordinary Pareto mixture.
    """
    distances, indices = KDTree(X).query(X, k=max(q, 2) + 1)  # Column 0 is the point itself.
    mu = distances[:, 2] / distances[:, 1]

    with pm.Model() as model:
        d = pm.Gamma("d", 1, 1, shape=n_components)
        p = pm.Dirichlet("p", np.full(n_components, alpha))
        z = pm.Categorical("z", p, shape=len(X))
        pm.Pareto("mu", alpha=d[z], m=1, observed=mu)
        log_prior = compute_neighborhood_log_prior(z, indices[:, 1 : q + 1], xi, n_components)
        pm.Potential("neighborhood", log_prior)
    return model


if __name__ == "__main__":
    import arviz as az

    rng = np.random.default_rng(0)
    X = np.vstack([rng.normal(size=(50, 4)) * [1, 0, 0, 0], rng.normal(5, size=(50, 4))])
    with build_model(X, n_components=2):
        print(az.summary(pm.sample(chains=1), var_names=["d", "p"], ci_prob=0.95))
