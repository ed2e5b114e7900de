"""The synthetic data sets have the dimensions that they state."""

import numpy as np
import pytest

import idbayes as idb
from idbayes import datasets


@pytest.mark.parametrize(
    ("generate_data", "settings"),
    [
        (datasets.swiss_roll, {}),
        (datasets.noisy_spiral, {"noise": 0}),
        (datasets.moebius_strip, {"n_columns": 7}),
        (datasets.cube, {"d": 3}),
        (datasets.sphere, {"d": 4}),
        (datasets.flat_torus, {"d": 5}),
    ],
)
def test_dataset_has_its_stated_dimension_and_is_reproducible(generate_data, settings):
    data = generate_data(3000, random_seed=0, **settings)
    assert idb.GRIDE(data, n2=4, period=data.period).mle().d == pytest.approx(data.d, rel=0.06)
    np.testing.assert_array_equal(data.X, generate_data(3000, random_seed=0, **settings).X)


def test_gene_counts_have_a_spectral_gap_after_d_factors():
    X = datasets.gene_counts(800, d=4, random_seed=0).X
    np.testing.assert_allclose(np.expm1(X), np.expm1(X).round(), atol=1e-9)
    singular_values = np.linalg.svd(X - X.mean(axis=0), compute_uv=False)
    assert (singular_values[:-1] / singular_values[1:])[:50].argmax() == 3


def test_each_of_the_five_gaussians_has_its_stated_rank():
    data = datasets.five_gaussians(separation=3, random_seed=0)
    for label, d in enumerate([1, 2, 4, 5, 9]):
        X = data.X[data.labels == label]
        assert X.shape == (1000, 9)
        assert np.linalg.matrix_rank(X - label) == d == data.d[data.labels == label][0]
