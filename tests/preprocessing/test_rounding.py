import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import idbayes as idb
from benchmarks.rounded import CASES, ROW_COUNT
from idbayes.preprocessing.categories import CategoryEncoder
from idbayes.preprocessing.rounding import compute_rounding_steps, is_rounded
from idbayes.validation.reading import read_table


@pytest.mark.parametrize("name", CASES)
def test_interval_for_rounded_data_is_sharp_and_contains_the_dimension(name):
    make_data, d = CASES[name]
    result = idb.analyze(make_data(np.random.default_rng(0)))
    assert (result.meaning, result.n_manifolds) == ("manifold", 1)
    assert result.lower <= d <= result.upper <= 1.5 * result.lower
    assert len(result.points()) == ROW_COUNT
    assert "repeat an earlier" not in str(result)


def test_label_among_continuous_columns_adds_no_dimension():
    X = np.random.default_rng(0).random((600, 2))
    assert idb.analyze(np.column_stack([X, X[:, 0] > 0.5])).d == 2


def test_twonn_rejects_coarse_rounding_and_accepts_dithered_data():
    X = (np.random.default_rng(0).random((2000, 2)) / 0.003).round() * 0.003
    with pytest.warns(idb.IDBayesWarning), pytest.raises(ValueError, match=r"dither\(X\)"):
        idb.TwoNN(X)
    _, lower, upper = idb.TwoNN(idb.dither(X)).estimate()
    assert lower < 2 < upper


@pytest.mark.filterwarnings("ignore:The estimate has no plateau")
@pytest.mark.parametrize("name", ["10 bits", "100 bits", "8 ratings", "categories"])
def test_i3d_rejects_data_with_no_interior(name):
    with pytest.raises(ValueError, match="boundary"):
        idb.I3D(CASES[name][0](np.random.default_rng(0)))


def test_category_levels_are_ordered_by_their_association():
    rng = np.random.default_rng(0)
    level = np.digitize(
        rng.normal(size=(ROW_COUNT, 1)) + rng.normal(0, 0.5, (ROW_COUNT, 5)), [-1, 0, 1]
    )
    table = read_table(np.array(["c", "a", "d", "b"])[level])
    encoded = CategoryEncoder.fit(table).transform(table).to_frame()
    np.testing.assert_allclose(abs(encoded.corrwith(pd.DataFrame(level))), 1)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(step=st.floats(1e-6, 1e6), offset=st.integers(-1000, 1000), levels=st.integers(2, 40))
def test_dithered_value_stays_within_its_rounding_step(step, offset, levels):
    X = (np.random.default_rng(levels).integers(levels, size=(400, 2)) + offset) * step
    np.testing.assert_allclose(compute_rounding_steps(X), step, rtol=1e-6)
    assert 0.4 * step < abs(idb.dither(X) - X).max() <= 0.500001 * step


def test_continuous_columns_that_are_constant_on_one_manifold_are_not_rounded():
    rng = np.random.default_rng(0)
    X = np.zeros((1150, 10))
    X[:1000, :4] = rng.normal(size=(1000, 4))
    X[1000:] = 8
    X[1000:, 5:] += rng.normal(size=(150, 5))
    assert not is_rounded(X)
    assert is_rounded(X.round(2))
    np.testing.assert_array_equal(idb.prepare(X).X, X)
