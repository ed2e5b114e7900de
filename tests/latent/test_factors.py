"""`Factors`: the number of factors on simulated data, and the sampler against PyMC and SciPy."""

import tracemalloc

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, stats

import idbayes as idb
from benchmarks import factor_tables as tables
from idbayes.latent.factor_gibbs import FactorGibbsSampler
from idbayes.linalg.factor_analysis import fit_factor_model
from tests.support import INTERPRETED_MODE, has_equal_moments, sample_with_nuts

pytestmark = pytest.mark.filterwarnings("ignore::idbayes.IDBayesWarning")

DATA_RNG = np.random.default_rng(0)
TRUE_LOADINGS, TRUE_NOISE = tables.draw_trait_loadings(DATA_RNG, 3, 5)
TRUE_SCORES = DATA_RNG.normal(size=(800, 3))
VALUES, _ = tables.make_factor_table(DATA_RNG, 800, TRUE_LOADINGS, TRUE_NOISE, TRUE_SCORES)
TABLE = pd.DataFrame(VALUES).add_prefix("q").rename(index=str)
# The first 50 of its 150 rows lack every third column.
INCOMPLETE_TABLE = TABLE.iloc[:150, :10].mask(np.outer(np.arange(150) < 50, np.arange(10) % 3 == 0))
WIDE_TABLE, _ = tables.make_dense_table(DATA_RNG, 12, 16, 2)


def add_communality(fit):
    fit["posterior"]["communality"] = (fit.posterior["loadings"] ** 2).sum("factor")
    return fit


@pytest.mark.parametrize("name", tables.DEVELOPMENT_KINDS)
def test_interval_is_narrow_and_covers_the_true_factor_count(name):
    for seed in range(2):
        X, expected = tables.DEVELOPMENT_KINDS[name](np.random.default_rng(seed))
        _, lower, upper = idb.Factors(X).estimate()
        assert lower <= expected <= upper <= lower + 1


def test_posterior_is_calibrated_for_a_borderline_factor():
    rng = np.random.default_rng(0)
    levels = np.linspace(0.005, 0.995, 100)
    probabilities = np.empty(200)
    has_three_factors = np.empty(200, dtype=bool)
    for trial in range(200):
        X, true_count = tables.DEVELOPMENT_KINDS["a borderline factor"](rng)
        probabilities[trial] = (idb.Factors(X).count_model.compute_quantiles(levels) == 3).mean()
        has_three_factors[trial] = true_count == 3

    probabilities_of_truth = np.where(has_three_factors, probabilities, 1 - probabilities)
    assert (probabilities_of_truth > 0.025).mean() > 0.95
    brier_score = np.mean((probabilities - has_three_factors) ** 2)
    assert brier_score < 0.6 * has_three_factors.var()


@settings(max_examples=10)
@given(
    exponents=st.lists(st.integers(-100, 100), min_size=15, max_size=15), seed=st.integers(0, 99)
)
def test_fit_is_invariant_to_column_scales_signs_and_row_order(exponents, seed):
    scales = 10.0 ** np.array(exponents)
    signs = np.random.default_rng(seed).choice([-1, 1], 15)
    model = idb.Factors(((TABLE + 7) * scales * signs).sample(frac=1, random_state=seed))
    expected = idb.Factors(TABLE)
    assert model.estimate() == expected.estimate() == (3, 3, 3)
    np.testing.assert_allclose(model.noise / scales, expected.noise, rtol=0.01)
    np.testing.assert_allclose(abs(model.loadings), abs(expected.loadings), atol=0.01)


def test_loadings_noise_and_scores_recover_the_true_values():
    model = idb.Factors(TABLE[:600], rotation="varimax")
    factor_order = model.loadings.to_numpy()[::5].argmax(axis=1)
    assert model.loadings.index.equals(TABLE.columns)
    loadings = model.loadings.to_numpy()[:, factor_order]
    np.testing.assert_allclose(loadings, TRUE_LOADINGS.T, atol=0.12)
    np.testing.assert_allclose(model.noise, TRUE_NOISE, atol=0.08)

    is_missing = np.random.default_rng(1).random((200, 15)) < 0.1
    new_rows = TABLE[600:].mask(is_missing).iloc[:, ::-1]
    scores = pd.concat([model.scores, model.transform(new_rows)])
    assert scores.index.equals(TABLE.index)
    for rows in (slice(600), slice(600, None)):
        correlations = stats.pearsonr(scores.to_numpy()[rows, factor_order], TRUE_SCORES[rows])
        assert (correlations.statistic > 0.8).all()
    assert model.plot().get_title() == "3 factors (95% interval 3 to 3)"


def test_scores_of_an_incomplete_row_have_the_conditional_normal_moments():
    fit = fit_factor_model(VALUES, 3)
    is_observed = np.arange(15) % 3 != 0
    row = np.where(is_observed, VALUES[0], np.nan)
    loadings = fit.loadings[is_observed]
    covariance = loadings @ loadings.T + np.diag(fit.noise[is_observed] ** 2)
    gain = loadings.T @ np.linalg.inv(covariance)

    expected_mean = gain @ (row - fit.mean)[is_observed]
    np.testing.assert_allclose(fit.compute_scores(row[None])[0], expected_mean, atol=0.01)
    draws = fit.compute_scores(np.tile(row, (20_000, 1)), np.random.default_rng(0))
    np.testing.assert_allclose(np.cov(draws.T), np.eye(3) - gain @ loadings, atol=0.02)


def test_outlier_rows_and_entries_are_reported_and_do_not_affect_the_fit():
    table = TABLE.copy()
    table.loc["5"] = np.random.default_rng(1).normal(0, 30, 15)
    table.loc["9", "q2"] = 55
    table.loc["70", "q11"] = -1e9
    model = idb.Factors(table)
    assert list(model.wild_rows) == ["5"]
    assert list(model.wild_cells) == [("9", "q2"), ("70", "q11")]
    assert "(9, q2)" in model.notes[-1]

    expected = idb.Factors(TABLE)
    assert not expected.notes
    np.testing.assert_allclose(model.loadings, expected.loadings, atol=0.03)
    np.testing.assert_allclose(model.scores.loc["70"], expected.scores.loc["70"], atol=0.7)


def test_column_that_varies_only_in_an_outlier_row_is_dropped():
    table = TABLE.assign(flag=0.0)
    table.loc["5"] = np.random.default_rng(1).normal(0, 30, 16)
    model = idb.Factors(table, n_factors=3)
    assert model.diagnostics[-1].kind == "constant_inlier_columns"
    assert list(model.diagnostics[-1].values["columns"]) == ["flag"]

    expected = idb.Factors(TABLE.drop(index="5"), n_factors=3)
    np.testing.assert_allclose(model.loadings, expected.loadings, atol=1e-6)
    np.testing.assert_allclose(model.scores.drop(index="5"), expected.scores, atol=1e-6)
    assert np.isfinite(model.sample(20, tune=5, random_seed=0).posterior["noise"]).all()


def test_column_of_row_totals_adds_no_factor():
    model = idb.Factors(TABLE.assign(total=TABLE.sum(axis=1)).iloc[:, ::-1])
    assert model.estimate() == (3, 3, 3)
    assert "total" in model.notes[0]
    assert "total" not in model.loadings.index


def test_rare_value_of_a_binary_column_is_not_an_outlier():
    model = idb.Factors(TABLE.assign(rare=TRUE_SCORES[:, 0] > 2.4))
    assert model.wild_cells.empty
    assert model.wild_rows.empty


def test_correlation_matrix_gives_the_same_fit_as_its_rows():
    model = idb.Factors(TABLE.corr(), n_rows=800, n_factors=3)
    expected = idb.Factors(TABLE, n_factors=3)
    assert model.estimate() == expected.estimate()
    np.testing.assert_allclose(model.loadings, expected.loadings, atol=0.03)
    assert model.loadings.index.equals(TABLE.columns)
    assert has_equal_moments(
        model.sample(500, random_seed=0), expected.sample(500, random_seed=0), "noise"
    )

    assert idb.Factors(TABLE.corr(), n_rows=12).estimate().lower < 3
    with pytest.raises(ValueError, match="n_rows"):
        idb.Factors(TABLE.corr())


def test_counts_are_corrected_for_library_size_and_stay_sparse():
    counts, expected_count = tables.make_count_table(np.random.default_rng(0), 500, 300, 3)
    model = idb.Factors(counts)
    assert model.estimate().d == expected_count
    assert "raw counts" in model.notes[0]
    assert idb.Factors(counts, counts=False).estimate().d > expected_count
    np.testing.assert_allclose(model.transform(counts[:3]), model.scores[:3], atol=1e-6)

    padded = sparse.hstack([sparse.csr_array(counts), sparse.csr_array((500, 400_000))], "csr")
    tracemalloc.start()
    padded_model = idb.Factors(padded)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    dense_bytes = 8 * np.prod(padded.shape)
    assert peak_bytes < dense_bytes / 3
    assert sparse.issparse(padded_model.preprocessor.table.values)
    np.testing.assert_allclose(padded_model.loadings, model.loadings, atol=1e-6)


def test_bfi_items_group_into_the_five_traits(data_directory):
    model = idb.Factors(pd.read_csv(data_directory / "bfi.csv").iloc[:, 1:26], rotation="varimax")
    assert 5 <= model.estimate().lower <= model.estimate().upper <= 6
    # Each row holds the dominant factors of one trait's five items.
    dominant_factors = abs(model.loadings).idxmax(axis=1).to_numpy().reshape(5, 5)
    assert (dominant_factors == dominant_factors[:, :1]).all()
    assert len(set(dominant_factors[:, 0])) == 5


def test_factor_count_draws_match_the_pymc_model_and_respect_the_prior():
    rng = np.random.default_rng(1)
    X, _ = tables.make_factor_table(rng, 400, tables.draw_orthogonal_loadings(rng, 30, [9, 4, 1]))
    model = idb.Factors(X)
    compute_logp = model.to_pymc().compile_logp(mode=INTERPRETED_MODE)
    expected = np.exp([compute_logp({"d": d}) for d in range(5)])
    draws = model.sample(5000, random_seed=0).posterior["d"].values.ravel()
    frequencies = np.bincount(draws, minlength=5) / len(draws)
    np.testing.assert_allclose(frequencies, expected / expected.sum(), atol=0.01)
    assert idb.Factors(X, prior=pm.DiscreteUniform.dist(4, 9)).estimate().lower == 4


def test_log_likelihood_is_the_marginal_normal_density_in_numpy_and_pymc():
    model = idb.Factors(INCOMPLETE_TABLE, n_factors=2)
    fit = model.sample(3, chains=1, random_seed=0, log_likelihood=True)
    loadings = fit.posterior["loadings"].values[0, 0]
    noise = fit.posterior["noise"].values[0, 0]
    covariance = loadings @ loadings.T + np.diag(noise**2)
    standardized = (INCOMPLETE_TABLE - INCOMPLETE_TABLE.mean()) / INCOMPLETE_TABLE.std(ddof=0)
    expected = []
    for row in standardized.to_numpy():
        is_observed = ~np.isnan(row)
        marginal = stats.multivariate_normal(cov=covariance[np.ix_(is_observed, is_observed)])
        expected.append(marginal.logpdf(row[is_observed]))
    np.testing.assert_allclose(fit.log_likelihood["values"][0, 0], expected)

    with model.to_pymc():
        from_pymc = pm.compute_log_likelihood(fit, extend_inferencedata=False, progressbar=False)
        predictive = pm.sample_posterior_predictive(fit, progressbar=False).posterior_predictive
    np.testing.assert_allclose(from_pymc["values"], fit.log_likelihood["values"])
    assert predictive["values"].shape[2:] == INCOMPLETE_TABLE.shape
    assert 0.7 < predictive["values"].std() < 1.3


@pytest.mark.parametrize("X", [INCOMPLETE_TABLE, WIDE_TABLE], ids=["incomplete", "wide"])
def test_gibbs_sampler_agrees_with_nuts_and_a_biased_sampler_does_not(X, monkeypatch):
    model = idb.Factors(X, n_factors=2)
    nuts_fit = add_communality(sample_with_nuts(model.to_pymc(), 600))
    gibbs_fit = add_communality(model.sample(random_seed=0))
    assert has_equal_moments(gibbs_fit, nuts_fit, "noise")
    assert has_equal_moments(gibbs_fit, nuts_fit, "communality")

    rescale_loadings = FactorGibbsSampler._rescale_loadings

    def rescale_with_wrong_column_count(sampler, gram_root, column_count):
        rescale_loadings(sampler, gram_root, column_count - 8)

    monkeypatch.setattr(FactorGibbsSampler, "_rescale_loadings", rescale_with_wrong_column_count)
    biased_fit = add_communality(model.sample(random_seed=0))
    assert not has_equal_moments(biased_fit, nuts_fit, "communality")


def test_loo_ranks_the_true_factor_count_first(tmp_path):
    fits = {
        k: idb.Factors(TABLE, n_factors=k).sample(200, random_seed=0, log_likelihood=True)
        for k in (1, 2, 3, 5)
    }
    fits[3].to_netcdf(tmp_path / "fit.nc")
    fits[3] = xr.load_datatree(tmp_path / "fit.nc")
    assert list(idb.compare(fits).index) == [3, 5, 2, 1]
    assert az.summary(fits[3], var_names=["loadings"])["r_hat"].astype(float).max() < 1.05


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n_factors": 15}, "at most 14"),
        ({"rotation": "x"}, "varimax"),
        ({"counts": True}, "negative"),
    ],
)
def test_invalid_argument_raises_an_error_that_names_the_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        idb.Factors(TABLE, **arguments)
