"""BIDE (Di Noia et al. 2024) in plain PyMC, as published: no calibration weight."""

import numpy as np
import pymc as pm
from scipy.spatial import KDTree


def build_model(X, k=16, tau=0.5):
    """Return the model. `X` must have no duplicate rows.

    A point's outer ball ends at its `k`-th neighbor, and the inner has `tau` times that radius.
    """
    distances, _ = KDTree(X).query(X, k + 1)
    distances = distances[:, 1:]  # Column 0 is the point itself.
    k_inner = (distances < tau * distances[:, -1:]).sum(axis=1)
    k_outer = k - 1  # The neighbor that fixes the radius is not a trial.

    with pm.Model(coords={"point": np.arange(len(X))}) as model:
        d = pm.Exponential("d", -np.log(tau))  # The same as tau^d ~ Beta(1, 1).
        pm.Binomial("k_inner", k_outer, tau**d, observed=k_inner, dims="point")
    return model


if __name__ == "__main__":
    X = np.random.default_rng(0).normal(size=(1000, 3))
    print(pm.sample(model=build_model(X), random_seed=0)["posterior"]["d"].mean().item())
