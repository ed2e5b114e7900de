import pytest

import idbayes as idb


@pytest.mark.parametrize("trim", [0, 0.1])
def test_plot_fit_accepts_one_manifold_and_rejects_a_mixture(trim):
    torus = idb.datasets.flat_torus(2000, d=3, random_seed=0)
    well_specified = idb.GRIDE(torus, period=torus.period, trim=trim).sample(100, random_seed=0)
    misspecified = idb.GRIDE(idb.datasets.five_gaussians(2000, random_seed=0), trim=trim).sample(
        100
    )
    assert idb.plot_fit(well_specified)[1].get_title() == "Follows the model"
    assert idb.plot_fit(misspecified)[1].get_title() == "Departs from the model"
