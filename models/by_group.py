"""A dimension for each group, partially pooled, which shrinks the estimates of small groups."""

import numpy as np
import pymc as pm

import idbayes as idb


def build_model(samples, n1=2, n2=4):
    """Return the model, for the ratios of the distances to the neighbors `n2` and `n1`.

    `samples` maps each group's name to its points. Neighbors are searched within each group.
    """
    group_neighbors = [idb.Neighbors(X, k=n2) for X in samples.values()]
    mu = np.concatenate([neighbors.ratios(n1, n2) for neighbors in group_neighbors])
    w = np.concatenate(
        [idb.calibration_weight(neighbors, n1=n1, n2=n2) for neighbors in group_neighbors]
    )
    group = np.repeat(
        np.arange(len(group_neighbors)), [len(neighbors.labels) for neighbors in group_neighbors]
    )

    with pm.Model(coords={"group": list(samples)}) as model:
        center = pm.Normal("center", 2, 1.5)
        # Groups seldom agree to within 1%. A prior with little mass there avoids a funnel for NUTS.
        spread = pm.Gamma("spread", 2, 4)
        d = pm.LogNormal("d", center, spread, dims="group")
        observed = idb.GeneralizedRatio("mu", d[group], n1=n1, n2=n2, observed=mu)
        idb.weight_likelihood(observed, w)
    return model


def compute_probability_greater(fit, first, second):
    """Return the posterior probability that group `first` has a higher d than group `second`."""
    d = fit.posterior["d"]
    return float((d.sel(group=first) > d.sel(group=second)).mean())


if __name__ == "__main__":
    import arviz as az

    sizes_and_dimensions = {"controls": (300, 3), "cases": (300, 4), "relapses": (40, 4)}
    samples = {name: idb.datasets.sphere(n, d=d) for name, (n, d) in sizes_and_dimensions.items()}
    fit = pm.sample(model=build_model(samples))
    print(az.summary(fit, var_names=["d"], ci_prob=0.95))
    print("P(cases > controls) =", compute_probability_greater(fit, "cases", "controls"))
