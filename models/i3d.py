"""I3D (Macocco et al. 2023) in plain PyMC, as published: no calibration weight."""

import numpy as np
import pymc as pm
from scipy.spatial.distance import cdist


def count_lattice_sites(radius, d):
    """Return the number of lattice sites within the Manhattan distance `radius`, for real `d`."""
    previous = 0
    current = 1
    for t in range(radius):
        following = ((2 * d + 1) * current + t * previous) / (t + 1)
        previous = current
        current = following
    return current


def build_model(X, radius=4, inner_radius=2):
    """Return the model, for the counts of other points within `inner_radius` and `radius`.

    For a graph, use shortest-path distances, and count the center by removing the two `- 1`.
    """
    distances = cdist(X, X, "cityblock")
    k_inner = (distances <= inner_radius).sum(axis=1) - 1
    k_outer = (distances <= radius).sum(axis=1) - 1

    with pm.Model(coords={"point": np.arange(len(X))}) as model:
        d = pm.LogNormal("d", 2, 1.5)
        volume_ratio = count_lattice_sites(inner_radius, d) / count_lattice_sites(radius, d)
        pm.Binomial("k_inner", k_outer, volume_ratio, observed=k_inner, dims="point")
    return model


if __name__ == "__main__":
    X = np.random.default_rng(0).integers(30, size=(2000, 3))
    print(pm.sample(model=build_model(X), random_seed=0)["posterior"]["d"].mean().item())
