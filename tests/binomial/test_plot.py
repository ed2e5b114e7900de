import numpy as np
import pytest

import idbayes as idb


def get_cdf_panel_title(model):
    return idb.plot_fit(model.sample(100, random_seed=0))[1].get_title()


@pytest.mark.parametrize("size_setting", [{"k": 20}, {"radius": 0.03}])
def test_uniform_points_follow_the_model(size_setting):
    X = idb.datasets.flat_torus(1000, random_seed=0).X
    assert get_cdf_panel_title(idb.BIDE(X, period=1, **size_setting)) == "Follows the model"


def test_mixed_dimensions_depart_from_the_model():
    X = np.random.default_rng(0).random((1000, 5))
    X[:500, 1:] = 9
    assert get_cdf_panel_title(idb.BIDE(X, k=20)) == "Departs from the model"


def test_fit_without_constant_data_raises(planar_points):
    fit = idb.BIDE(planar_points).sample(10)
    del fit["constant_data"]
    with pytest.raises(ValueError, match="k_outer"):
        idb.plot_fit(fit)
