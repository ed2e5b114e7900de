import numpy as np
import pytest

import idbayes as idb


@pytest.mark.parametrize("method", ["gride", "decimation"])
def test_profile_decreases_from_the_noise_to_the_manifold_dimension(method):
    spiral = idb.datasets.noisy_spiral(4000, noise=0.006, random_seed=0)
    profile = idb.scale_profile(spiral, method=method)
    assert profile["radius"].is_monotonic_increasing
    assert ((profile["lower"] < profile["d"]) & (profile["d"] < profile["upper"])).all()
    assert profile["d"].iloc[0] > 2.5
    assert profile["d"].min() == pytest.approx(1, abs=0.12)
    np.testing.assert_array_equal(
        idb.plot_scale_profile(profile).lines[0].get_ydata(), profile["d"]
    )


def test_profile_row_matches_the_gride_posterior(planar_points):
    row = idb.scale_profile(planar_points, orders=[6, 20], ci_prob=0.5).iloc[1]
    draws = idb.GRIDE(planar_points, n1=10, n2=20).sample(20_000, random_seed=0).posterior["d"]
    np.testing.assert_allclose(
        row[["lower", "d", "upper"]], draws.quantile([0.25, 0.5, 0.75]), 5e-4
    )


def test_decimation_intervals_have_nominal_coverage():
    rng = np.random.default_rng(0)
    settings = {"method": "decimation", "period": 1, "min_points": 64, "ci_prob": 0.8}
    rows = [idb.scale_profile(rng.random((256, 2)), **settings).iloc[-1] for _ in range(200)]
    assert np.mean([row.lower < 2 < row.upper for row in rows]) == pytest.approx(0.8, abs=0.085)


def test_unknown_method_error_lists_the_valid_methods(planar_points):
    with pytest.raises(ValueError, match="gride, decimation"):
        idb.scale_profile(planar_points, method="pca")
