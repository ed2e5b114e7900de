"""A dimension that drifts over time: log d takes a random walk from one window to the next."""

import numpy as np
import pymc as pm

import idbayes as idb


def build_model(X, n_windows=12, n1=2, n2=4):
    """Return the model, for the ratios of the distances to the neighbors `n2` and `n1`.

    The rows of `X` are in time order, and neighbors are searched in each of `n_windows` windows.
    Thin a finely sampled trajectory first, or a point's neighbors will be the adjacent time steps.
    """
    windows = np.array_split(np.asarray(X), n_windows)
    window_neighbors = [idb.Neighbors(rows, k=n2) for rows in windows]
    mu = np.concatenate([neighbors.ratios(n1, n2) for neighbors in window_neighbors])
    w = np.concatenate(
        [idb.calibration_weight(neighbors, n1=n1, n2=n2) for neighbors in window_neighbors]
    )
    window = np.repeat(
        np.arange(n_windows), [len(neighbors.labels) for neighbors in window_neighbors]
    )

    with pm.Model(coords={"window": np.arange(n_windows)}) as model:
        step = pm.Gamma("step", 2, 10)
        initial_log_d = pm.Normal.dist(2, 1.5)
        log_d = pm.GaussianRandomWalk("log_d", sigma=step, init_dist=initial_log_d, dims="window")
        d = pm.Deterministic("d", pm.math.exp(log_d), dims="window")
        observed = idb.GeneralizedRatio("mu", d[window], n1=n1, n2=n2, observed=mu)
        idb.weight_likelihood(observed, w)
    return model


if __name__ == "__main__":
    import arviz as az

    X = np.vstack([idb.datasets.sphere(400, d=d, n_columns=6).X for d in (2, 3, 4, 5)])
    print(az.summary(pm.sample(model=build_model(X, 8)), var_names=["d"], ci_prob=0.95))
