"""The dimension as a function of scale, with noise, a plateau and curvature, in PyMC.

It is ScaleCurve(X, shape="both", calibrate=False) on the same radii.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.spatial import KDTree


def approximate_noisy_dimension(d, m, u):
    """Return the positive root y of y = d + m y / (u + y)."""
    return (d + m - u + pt.sqrt((d + m - u) ** 2 + 4 * d * u)) / 2


def compute_noisy_dimension(d, m, u, steps=8):
    """Return the dimension at u = r^2 / (2 sigma^2), for d linear directions and m of noise.

    It satisfies the recurrence y(m) = d + m y(m + 2) / (u + y(m + 2)), which is run for `steps`
    steps from an approximate initial value.
    """
    initial_m = m + 2 * steps
    corrected_u = u - 2 * u / pt.sqrt((d + initial_m - u) ** 2 + 4 * d * u)
    y = approximate_noisy_dimension(d, initial_m, corrected_u)
    for step in range(steps - 1, -1, -1):
        y = d + (m + 2 * step) * y / (u + y)
    return y


def build_model(X, edges, max_order=256):
    """Return the model. `X` must have no duplicate rows.

    `edges` are the increasing radii that bound the shells, and `max_order` is the number of
    neighbors to search for.
    """
    distances, _ = KDTree(X).query(X, max_order + 1)
    distances = distances[:, 1:]  # Column 0 is the point itself.
    counts = (distances[:, :, None] <= edges).sum(axis=1)
    # A ball that contains all `max_order` neighbors may contain more points, so it is excluded.
    is_complete = counts[:, 1:] < max_order
    k_inner = np.where(is_complete, counts[:, :-1], 0)
    k_outer = np.where(is_complete, counts[:, 1:], 0)
    radius = np.sqrt(edges[:-1] * edges[1:])
    tau = edges[:-1] / edges[1:]

    with pm.Model() as model:
        d = pm.LogNormal("d", 2, 1.5)
        noise = pm.LogNormal("noise", np.log(edges[0]) - 0.5, 1.5)
        m = pm.LogNormal("noise_dimensions", np.log(X.shape[1] / 2), 1)
        slope = pm.Normal("slope", -0.15, 0.2)
        curvature = pm.Normal("bend", 0, 0.5)
        curvature_power = pm.LogNormal("bend_power", 1.5, 0.5)

        def compute_u(r):
            return m * r**2 / (2 * noise**2)

        def compute_tangent_distance(r):
            """Return the part of the distance `r` that lies along the manifold."""
            return r * pt.sqrt(d / approximate_noisy_dimension(d, m, compute_u(r)))

        x = compute_tangent_distance(radius) / compute_tangent_distance(edges[-1])
        noiseless_d = d * pt.exp(slope * x + curvature * x**curvature_power)
        curve = compute_noisy_dimension(noiseless_d, m, compute_u(radius))
        pm.Binomial("k_inner", k_outer, tau**curve, observed=k_inner)
    return model


if __name__ == "__main__":
    import arviz as az

    rng = np.random.default_rng(0)
    X = np.pad(rng.random((600, 1)), ((0, 0), (0, 4))) + rng.normal(0, 0.004, (600, 5))
    with build_model(X, np.geomspace(0.005, 0.06, 12), max_order=100):
        print(az.summary(pm.sample(), ci_prob=0.95))
