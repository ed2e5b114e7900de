"""The dimension at a scale, regressed on covariates: log d = intercept + covariates @ slope."""

import numpy as np
import pandas as pd
import pymc as pm

import idbayes as idb


def build_model(X, covariates, n1=2, n2=4):
    """Return the model, for the ratios of the distances to the neighbors `n2` and `n1`.

    `covariates` is a DataFrame with a row for each row of `X`, and a few levels in each column.
    Neighbors are searched within each stratum of rows with equal covariates. The strata must have
    similar sizes, or their dimensions are estimated at different scales.
    """
    strata = list(covariates.groupby(list(covariates)).indices.values())
    stratum_neighbors = [idb.Neighbors(np.asarray(X)[rows], k=n2) for rows in strata]
    mu = np.concatenate([neighbors.ratios(n1, n2) for neighbors in stratum_neighbors])
    w = np.concatenate(
        [idb.calibration_weight(neighbors, n1=n1, n2=n2) for neighbors in stratum_neighbors]
    )
    centered = (covariates - covariates.mean()).to_numpy()[np.concatenate(strata)]

    with pm.Model(coords={"covariate": covariates.columns}) as model:
        intercept = pm.Normal("intercept", 2, 1.5)  # log d at the covariates' means.
        slope = pm.Normal("slope", 0, 1 / centered.std(axis=0), dims="covariate")
        d = pm.math.exp(intercept + centered @ slope)
        observed = idb.GeneralizedRatio("mu", d, n1=n1, n2=n2, observed=mu)
        idb.weight_likelihood(observed, w)
    return model


if __name__ == "__main__":
    import arviz as az

    # Each unit of dose doubles the dimension, so the slope is log 2.
    X = np.vstack([idb.datasets.sphere(400, d=2**i, n_columns=5).X + 3 * i for i in range(3)])
    covariates = pd.DataFrame({"dose": np.repeat([0, 1, 2], 400)})
    print(az.summary(pm.sample(model=build_model(X, covariates)), ci_prob=0.95))
