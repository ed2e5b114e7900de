"""The studies have the posteriors of their references in models/, and of their own PyMC models."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import idbayes as idb
from tests.support import has_equal_moments, load_reference_model, sample_with_nuts


def generate_sphere(n, d, seed):
    return idb.datasets.sphere(n, d=d, n_columns=6, random_seed=seed).X


def test_partially_pooled_groups_match_the_reference():
    samples = {
        "a": generate_sphere(600, d=2, seed=0),
        "b": generate_sphere(40, d=3, seed=1),
        "c": generate_sphere(300, d=3, seed=2),
    }
    reference = load_reference_model("by_group")
    reference_fit = sample_with_nuts(reference["build_model"](samples))
    model = idb.Groups(samples, pooling="partial", match=False)
    fit = model.sample(random_seed=0)
    assert has_equal_moments(fit, reference_fit)
    assert has_equal_moments(fit, reference_fit, "spread")
    assert has_equal_moments(fit, sample_with_nuts(model.to_pymc()), "center")

    unpooled_fit = idb.Groups(samples, match=False, calibrate=False).sample(random_seed=0)
    assert not has_equal_moments(unpooled_fit, reference_fit)
    expected = reference["compute_probability_greater"](reference_fit, "c", "a")
    assert idb.contrast(reference_fit, "c", "a").probability == pytest.approx(expected)


def test_regression_matches_the_reference_and_its_pymc_model():
    X = np.vstack([generate_sphere(200, d=2**dose, seed=dose) + 3 * dose for dose in range(3)])
    covariates = pd.DataFrame({"dose": np.repeat([0, 1, 2], 200), "sex": np.arange(600) % 2})
    fit = idb.Regression(X, covariates=covariates, meaning="scale").sample(random_seed=0)
    reference_fit = sample_with_nuts(
        load_reference_model("regression")["build_model"](X, covariates)
    )
    assert has_equal_moments(fit, reference_fit, "slope")

    model = idb.Regression(X, covariates=covariates, prior=pm.Gamma.dist(900, 300), n2=4)
    fit = model.sample(random_seed=0)
    pymc_fit = sample_with_nuts(model.to_pymc())
    assert has_equal_moments(fit, pymc_fit)
    assert has_equal_moments(fit, pymc_fit, "slope")


@pytest.mark.parametrize("source", ["reference", "to_pymc"])
def test_drift_matches_the_reference_and_its_pymc_model(source):
    X = np.vstack([generate_sphere(150, d, seed) for seed, d in enumerate([2, 2, 3, 3, 4, 5])])
    model = idb.Drift(X, n_windows=6, meaning="scale")
    pymc_model = (
        model.to_pymc()
        if source == "to_pymc"
        else load_reference_model("drift")["build_model"](X, 6)
    )
    pymc_fit = sample_with_nuts(pymc_model)
    fit = model.sample(random_seed=0)
    assert has_equal_moments(fit, pymc_fit)
    assert has_equal_moments(fit, pymc_fit, "step")


def test_paired_groups_match_their_pymc_model():
    X = generate_sphere(400, d=4, seed=0)
    model = idb.Groups([X, X * [1, 1, 1, 1.1, 1.1, 1]], paired=True, meaning="scale")
    fit = model.sample(random_seed=0)
    pymc_fit = sample_with_nuts(model.to_pymc(), 1000)
    for result in (fit, pymc_fit):
        difference = result.posterior["d"].diff("group").squeeze("group", drop=True)
        result["posterior"]["difference"] = difference
    assert has_equal_moments(fit, pymc_fit)
    assert has_equal_moments(fit, pymc_fit, "difference")


def test_manifold_groups_have_the_posterior_of_debiased_with_either_sampler():
    rng = np.random.default_rng(0)
    groups = [generate_sphere(120, d, seed=d) + rng.normal(0, 0.12, (120, 6)) for d in (2, 4)]
    model = idb.Groups(groups, meaning="manifold")
    fits = [model.sample(random_seed=0), sample_with_nuts(model.to_pymc(), 1000)]
    for group_index, X in enumerate(groups):
        probabilities = idb.Debiased(idb.prepare(X)).probabilities()
        mode = probabilities.index[0]
        expected = probabilities.iloc[0]
        assert expected < 0.99
        for fit in fits:
            d = fit.posterior["d"].values[..., group_index].round()
            assert (d == mode).mean() == pytest.approx(expected, abs=0.05)


def test_groups_with_subjects_match_their_pymc_model():
    samples = [
        generate_sphere(60, d=2 + subject % 3 + condition, seed=subject)
        for subject in range(5)
        for condition in (0, 1)
    ]
    conditions = np.arange(600) // 60 % 2
    subjects = np.arange(600) // 120
    model = idb.Groups(np.vstack(samples), by=conditions, subjects=subjects)
    fit = model.sample(500, random_seed=0)
    pymc_fit = sample_with_nuts(model.to_pymc())
    assert has_equal_moments(fit, pymc_fit)
    assert has_equal_moments(fit, pymc_fit, "subject_spread")
