"""Hidalgo with meaning="manifold", written out in PyMC. The strata supply the likelihoods.

It is a reference for up to a few hundred points: PyMC's step for the labels takes quadratic time,
and it rarely moves a stratum from one group to another.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import stats
from scipy.spatial import KDTree

import idbayes as idb
from idbayes.manifold.strata.stratification import StrataSample, fit_strata


def compute_neighborhood_log_prior(z, neighbors, stratum_count, coupling):
    """Return the log of the default neighborhood prior, without its growth statistics."""
    n = len(neighbors)
    is_mutual = (neighbors[neighbors] == np.arange(n)[:, None, None]).any(axis=-1)
    weights = np.where(is_mutual, 1.0, 0.1)
    weights *= coupling / weights.sum(axis=1, keepdims=True)
    sizes = pt.eq(z[:, None], np.arange(stratum_count)).sum(axis=0)
    size_terms = pt.switch(sizes > 0, -sizes * pt.log(sizes / np.float64(n)) - 10, 0)
    return (weights * pt.eq(z[:, None], z[neighbors])).sum() + size_terms.sum()


def build_model(X, n_components=10, alpha=0.1, q=20, coupling=4.5):
    """Return the model. The arguments are as in `idbayes.Hidalgo`."""
    data = idb.prepare(X)
    stratification = fit_strata(StrataSample.from_prepared(data))
    log_membership = stratification.log_membership
    log_likelihood = np.array([stratum.log_likelihood for stratum in stratification.strata])
    stratum_count, max_d = log_likelihood.shape
    _, indices = KDTree(data.X).query(data.X, k=q + 1)  # Column 0 is the point itself.
    d_prior = stats.lognorm(1.5, scale=np.exp(2)).pdf(np.arange(1, max_d + 1))

    with pm.Model() as model:
        # The strata fall into groups, each of which has one integer dimension.
        group_weights = pm.Dirichlet("group_weights", np.full(n_components, alpha))
        group = pm.Categorical("group", group_weights, shape=stratum_count)
        d_index = pm.Categorical("d_index", d_prior / d_prior.sum(), shape=n_components)
        d = pm.Deterministic("d", 1 + d_index[group])
        pm.Potential("dimensions", pt.as_tensor(log_likelihood)[np.arange(stratum_count), d - 1])

        p = pm.Dirichlet("p", np.ones(stratum_count))
        z = pm.Categorical("z", p, shape=len(indices), initval=log_membership.argmax(axis=1))
        pm.Potential("membership", pt.as_tensor(log_membership)[np.arange(len(indices)), z])
        log_prior = compute_neighborhood_log_prior(z, indices[:, 1:], stratum_count, coupling)
        pm.Potential("neighborhood", log_prior)
    return model


if __name__ == "__main__":
    import arviz as az

    rng = np.random.default_rng(0)
    X = np.vstack([rng.normal(size=(100, 5)) * [1, 0, 0, 0, 0], rng.normal(5, size=(100, 5))])
    X[100:, 3:] = 5
    with build_model(X + rng.normal(0, 0.05, X.shape), n_components=2, alpha=0.5, q=14):
        print(az.summary(pm.sample(200, tune=200, chains=1), var_names=["d", "p"], ci_prob=0.95))
