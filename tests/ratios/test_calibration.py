"""The calibrated standard error matches the variation between independent samples."""

import numpy as np
import pytest

import idbayes as idb


def sample_near_duplicates(rng):
    X = rng.normal(size=(270, 4))
    source_indices = rng.integers(270, size=rng.poisson(15))
    return np.vstack([X, X[source_indices] + rng.normal(0, 0.01, (len(source_indices), 4))])


def sample_clusters(rng):
    centers = 30 * np.random.default_rng(0).normal(size=(20, 3))
    return centers[rng.integers(20, size=400)] + rng.normal(size=(400, 3))


def sample_mixed_dimensions(rng):
    return rng.normal(size=(300, 6)) * np.where(rng.random((300, 1)) < 0.5, np.arange(6) < 1, 1)


@pytest.mark.filterwarnings("ignore::idbayes.IDBayesWarning")
@pytest.mark.parametrize(
    ("sample_points", "n2"),
    [(sample_near_duplicates, 2), (sample_clusters, 16), (sample_mixed_dimensions, 16)],
)
def test_standard_error_matches_the_variation_between_samples(sample_points, n2):
    rng = np.random.default_rng(1)
    models = [idb.GRIDE(sample_points(rng), n2=n2) for _ in range(150)]
    d, lower, upper = np.log([model.estimate() for model in models]).T
    standard_error = (upper - lower) / 3.92
    z_scores = (d - d.mean()) / standard_error
    assert 0.55 < np.std(z_scores) < 1.2
    # The weight for uniform data, 0.65, would understate the error.
    w = np.array([model.w for model in models])
    assert np.std(z_scores * np.sqrt(0.65 / w)) > 1.2


def test_weight_excludes_overdispersion_that_the_model_explains():
    data = idb.datasets.five_gaussians(1500, separation=9, random_seed=0)
    single_dimension_w = idb.calibration_weight(data.X)[0]
    per_point_dimension_w = idb.calibration_weight(data.X, d=data.d)[0]
    assert single_dimension_w == idb.TwoNN(data.X).w < 0.35 < 0.5 < per_point_dimension_w
    assert idb.Hidalgo(data.X, meaning="scale").w == pytest.approx(per_point_dimension_w, rel=0.1)
