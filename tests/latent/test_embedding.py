"""`Embedding`: the selected number of components, the reconstruction and the outputs."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, stats
from sklearn.decomposition import PCA
from sklearn.utils.estimator_checks import parametrize_with_checks

import idbayes as idb
from benchmarks.group_cases import add_white_noise, embed_isometrically, make_count_groups
from idbayes.cli import main
from idbayes.latent.holdout import Holdout
from idbayes.latent.principal_surface import Smoothness, Surface

pytestmark = pytest.mark.filterwarnings("ignore::idbayes.IDBayesWarning")

DATA_RNG = np.random.default_rng(0)


def make_clusters(rng):
    """Return five shuffled Gaussian clusters of dimension 2, in 30 columns."""
    clusters = [
        embed_isometrically(rng, rng.normal(size=(200, 2)), 30) + rng.normal(size=30)
        for _ in range(5)
    ]
    return rng.permutation(np.vstack(clusters))


ANGLES = DATA_RNG.uniform(0, 2 * np.pi, (1000, 2))
SINUSOIDS = np.sin(
    DATA_RNG.uniform(-1, 1, (1000, 3)) @ DATA_RNG.normal(size=(3, 60)) + DATA_RNG.uniform(0, 7, 60)
)
LINEAR_SIGNAL = DATA_RNG.normal(size=(1000, 4)) @ DATA_RNG.normal(size=(4, 40))
# Each name maps to the rows and their intrinsic dimension.
CURVED_MANIFOLDS = {
    "swiss roll": (idb.datasets.swiss_roll(1000, random_seed=0).X, 2),
    "circle": (
        embed_isometrically(DATA_RNG, np.c_[np.cos(ANGLES[:, 0]), np.sin(ANGLES[:, 0])], 20),
        1,
    ),
    "torus": (embed_isometrically(DATA_RNG, np.c_[np.cos(ANGLES), np.sin(ANGLES)], 20), 2),
    "sinusoids": (SINUSOIDS, 3),
    "clusters": (make_clusters(DATA_RNG), 2),
}


def compute_reconstruction_error(model, X):
    return ((model.inverse_transform(model.transform(X)) - X) ** 2).mean()


@parametrize_with_checks([idb.Embedding(), idb.Embedding(1)])
def test_embedding_passes_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", CURVED_MANIFOLDS)
def test_curved_manifold_gets_its_dimension_and_a_lower_error_than_pca(name):
    X, d = CURVED_MANIFOLDS[name]
    training_rows, test_rows = np.split(add_white_noise(np.random.default_rng(0), X, 0.002), [800])
    embedding = idb.Embedding().fit(training_rows)
    max_expected = d + 1 if name == "torus" else d
    assert d <= embedding.n_components_ <= max_expected
    assert embedding.curved_

    error = compute_reconstruction_error(idb.Embedding(d).fit(training_rows), test_rows)
    pca_error = compute_reconstruction_error(PCA(d).fit(training_rows), test_rows)
    assert error < 0.1 * pca_error


def test_linear_data_gets_the_pca_solution():
    X = add_white_noise(np.random.default_rng(0), LINEAR_SIGNAL, 0.5)
    embedding = idb.Embedding().fit(X)
    assert embedding.n_components_ == 4
    assert not embedding.curved_

    Z = embedding.transform(X)
    np.testing.assert_allclose(abs(Z), abs(PCA(4).fit(X).transform(X)), atol=1e-4)
    np.testing.assert_allclose(embedding.loadings_, np.corrcoef(X.T, Z.T)[:40, 40:], atol=1e-6)
    assert idb.Embedding(0.5).fit(X).n_components_ < 4


def test_noise_weighting_keeps_noisy_columns_from_becoming_components():
    noise_std = np.where(np.arange(40) < 4, 9, 1)
    X = LINEAR_SIGNAL + np.random.default_rng(0).normal(size=LINEAR_SIGNAL.shape) * noise_std
    errors = {}
    for noise in (None, "equal"):
        embedding = idb.Embedding(4, noise=noise, standardize=False).fit(X)
        errors[noise] = ((embedding.denoise(X) - LINEAR_SIGNAL) ** 2).mean()
    assert errors[None] < 0.2 * errors["equal"]


def test_spherical_cap_in_three_columns_is_not_rescaled():
    X = idb.datasets.sphere(1500, d=2, random_seed=0).X
    X = X[X.sum(axis=1) < 1]
    embedding = idb.Embedding(2).fit(X)
    assert embedding.notes_ == ()
    pca_error = compute_reconstruction_error(PCA(2).fit(X), X)
    assert compute_reconstruction_error(embedding, X) < 0.05 * pca_error


def test_component_that_appears_in_only_one_column_is_kept():
    Z = np.random.default_rng(0).uniform(-1, 1, (1500, 3))
    X = np.column_stack([Z, Z[:, 0] * Z[:, 1], np.sin(2 * Z[:, 0]), Z[:, 1] ** 2])
    assert idb.Embedding().fit(X).n_components_ == 3


@pytest.mark.parametrize("shape", [(500, 5), (2000, 8)])
def test_independent_columns_each_get_a_component(shape):
    embedding = idb.Embedding().fit(np.random.default_rng(0).random(shape))
    assert embedding.n_components_ == shape[1]
    assert "No column predicts" in embedding.notes_[0]


def test_independent_columns_above_an_eigengap_are_kept():
    X = np.random.default_rng(0).normal(size=(500, 60)) * np.where(np.arange(60) < 4, 4, 1)
    assert idb.Embedding().fit(X).n_components_ == 4


def test_distorted_surface_is_used_only_for_a_fixed_n_components():
    rng = np.random.default_rng(0)
    latent_variables = rng.normal(size=(1000, 6))
    features = np.tanh(latent_variables @ rng.normal(0, 0.4, (6, 40)) + rng.normal(0, 0.7, 40))
    X = add_white_noise(rng, features @ rng.normal(size=(40, 300)), 0.8)
    embedding = idb.Embedding().fit(X)
    assert embedding.n_components_ == 6
    assert not embedding.path_["curved"][2]
    assert idb.Embedding(2).fit(X).curved_


def test_linear_prediction_errors_equal_separate_ridge_regressions():
    X = add_white_noise(np.random.default_rng(0), LINEAR_SIGNAL[:200, :8], 0.3)
    holdout = Holdout.from_rows(X, max_components=3)
    rows = holdout.validation_rows
    variances = holdout.training_scores.var(axis=0)
    noise_variances = (holdout.total_variance - variances.cumsum()) / [7, 6, 5]
    prior_weight = 2 / 8  # Twice the fraction of hidden columns.
    ridge = noise_variances / variances * prior_weight

    expected = np.zeros(3)
    for d in (1, 2, 3):
        for hidden_column in range(8):
            visible_components = np.delete(holdout.components[:, :d], hidden_column, axis=0)
            visible_rows = np.delete(rows, hidden_column, axis=1)
            gram = visible_components.T @ visible_components + np.diag(ridge[:d])
            scores = np.linalg.solve(gram, visible_components.T @ visible_rows.T)
            predictions = holdout.components[hidden_column, :d] @ scores
            expected[d - 1] += ((predictions - rows[:, hidden_column]) ** 2).sum()
    expected /= (rows**2).sum()
    np.testing.assert_allclose(holdout.linear_errors.prediction.mean(axis=0), expected, rtol=1e-6)


@settings(max_examples=10)
@given(d=st.integers(1, 4), seed=st.integers(0, 99))
def test_jacobians_equal_central_differences(d, seed):
    Z = np.random.default_rng(seed).normal(size=(90, d))
    Y = np.sin(Z @ np.ones((d, 5)) + np.arange(5))
    surface = Surface.fit(Z, Y, Smoothness(width=1.2, ridge=1e-3))
    points = surface.anchors[:7]
    differences = [
        (surface.evaluate(points + step) - surface.evaluate(points - step)) / 2e-5
        for step in 1e-5 * np.eye(d)
    ]
    expected = np.stack(differences, axis=1)
    np.testing.assert_allclose(surface.compute_jacobians(points), expected, atol=2e-3)


@pytest.mark.parametrize("missing_fraction", [0, 0.5])
@pytest.mark.parametrize(
    ("signal", "d"), [(LINEAR_SIGNAL, 4), (SINUSOIDS, 3)], ids=["linear", "curved"]
)
def test_standard_errors_match_the_variation_between_replicates(signal, d, missing_fraction):
    rng = np.random.default_rng(0)
    embedding = idb.Embedding(d).fit(add_white_noise(rng, signal, 0.05))
    is_missing = rng.random(signal.shape) < missing_fraction
    first = np.where(is_missing, np.nan, add_white_noise(rng, signal, 0.05))
    second = np.where(is_missing, np.nan, add_white_noise(rng, signal, 0.05))
    differences = embedding.transform(first) - embedding.transform(second)
    z_scores = differences / (np.sqrt(2) * embedding.standard_errors(first))
    assert np.median(abs(z_scores)) / stats.halfnorm.median() == pytest.approx(1, abs=0.15)


def test_denoise_imputes_missing_values_and_outlier_score_finds_an_off_manifold_row():
    rng = np.random.default_rng(0)
    X = add_white_noise(rng, SINUSOIDS, 0.02)
    is_missing = rng.random(X.shape) < 0.2
    incomplete = np.where(is_missing, np.nan, X)
    embedding = idb.Embedding(3).fit(incomplete)
    imputation_errors = (embedding.denoise(incomplete) - SINUSOIDS)[is_missing]
    assert imputation_errors.var() < 0.02 * SINUSOIDS.var(axis=0).mean()

    X[7] = rng.permuted(X, axis=0)[0]
    scores = embedding.outlier_score(X)
    assert scores.argmax() == 7
    assert np.median(scores) == pytest.approx(1, abs=0.2)


def test_counts_are_corrected_for_library_size():
    rng = np.random.default_rng(0)
    (full_counts,) = make_count_groups(rng, 3, [4], 200)
    X = rng.binomial(full_counts, rng.uniform(0.2, 1, (len(full_counts), 1)))
    embedding = idb.Embedding().fit(sparse.csr_array(X))
    assert embedding.n_components_ == 3

    denoised = embedding.denoise(X)
    assert denoised.min() >= 0
    np.testing.assert_allclose(denoised.sum(axis=1), X.sum(axis=1))
    independence_model = np.outer(X.sum(axis=1), X.sum(axis=0)) / X.sum()
    assert (denoised - X).var() < 0.5 * (independence_model - X).var()


def test_fit_is_invariant_to_row_order():
    X = add_white_noise(np.random.default_rng(0), SINUSOIDS[:300], 0.02)
    expected = idb.Embedding(3).fit(X).transform(X)
    np.testing.assert_allclose(idb.Embedding(3).fit(X[::-1]).transform(X), expected, atol=1e-3)


def test_dataframe_labels_survive_pickling_and_appear_in_outputs_and_plots():
    table = pd.DataFrame(SINUSOIDS[:300]).add_prefix("x")
    table = table.assign(level=2.0, kind=["$a$", "b", "c"] * 100)
    embedding = idb.Embedding().set_output(transform="pandas").fit(table)
    embedding = pickle.loads(pickle.dumps(embedding))

    Z = embedding.transform(table.iloc[::-1, ::-1])
    assert Z.index[0] == 299
    assert list(embedding.columns_) == list(table.columns[:-1])
    np.testing.assert_allclose(embedding.inverse_transform(Z), table.iloc[::-1, :-1], atol=0.3)

    assert len(embedding.plot("kind").get_legend().get_texts()) == 3
    assert embedding.plot("x3").figure.axes[-1].get_ylabel() == "x3"
    assert embedding.plot_path().get_legend().get_texts()[-1].get_text() == "Keep 3"


def test_command_writes_the_coordinates_of_analysis_embed(tmp_path):
    X = idb.datasets.swiss_roll(400, n_columns=8, random_seed=0).X
    result = idb.analyze(X)
    assert "embed()" in str(result)

    input_path = tmp_path / "input.csv"
    output_path = tmp_path / "coordinates.csv"
    names = [f"=row {index}" for index in range(400)]
    pd.DataFrame(X).add_prefix("x").assign(name=names).to_csv(input_path, index=False)
    assert main([str(input_path), "--coordinates", str(output_path)]) == 0

    output = pd.read_csv(output_path)
    assert output["name"][1] == "'=row 1"
    expected = result.embed().transform(X)
    np.testing.assert_allclose(output.filter(like="coordinate"), expected, atol=0.01)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: idb.Embedding(9).fit(SINUSOIDS[:, :4]), "at most 4"),
        (lambda: idb.Embedding(1.5).fit(SINUSOIDS), "between 0 and 1"),
        (lambda: idb.Embedding(1).fit(np.ones((50, 3))), "No column varies"),
        (lambda: idb.Embedding(1).fit(idb.prepare(ANGLES, period=2 * np.pi)), "cosines and sines"),
        (lambda: idb.Embedding(2).fit(SINUSOIDS[:30]).inverse_transform(SINUSOIDS), "2 columns"),
    ],
)
def test_invalid_input_raises_an_error_that_names_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
