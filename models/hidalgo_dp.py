"""A Dirichlet-process mixture of Pareto ratios, written out in PyMC with marginalized labels.

It is HidalgoDP(X, xi=0.5, calibrate=False). To add a neighborhood prior, draw the labels with
pm.Categorical("z", p) and add the potential of models/hidalgo.py.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.spatial import KDTree


def build_model(X, max_components=20):
    """Return the model, with the process truncated at `max_components` components."""
    distances, _ = KDTree(X).query(X, k=3)  # Column 0 is the point itself.
    mu = distances[:, 2] / distances[:, 1]

    with pm.Model() as model:
        alpha = pm.Gamma("alpha", 2, 4)
        d = pm.LogNormal("d", 2, 1.5, shape=max_components)
        # Stick breaking. Each break is Beta(1, alpha), in a form that is stable at small alpha.
        remainders = pt.exp(-pm.Exponential("p_depth", 1, shape=max_components - 1) / alpha)
        p = pt.concatenate([1 - remainders, [1.0]]) * pt.concatenate([[1.0], remainders.cumprod()])
        pm.Mixture("mu", pm.Deterministic("p", p), pm.Pareto.dist(d, 1), observed=mu)
    return model


if __name__ == "__main__":
    import arviz as az

    with build_model(np.random.default_rng(0).normal(size=(300, 3)), max_components=5):
        print(az.summary(pm.sample(), var_names=["alpha"], ci_prob=0.95))
