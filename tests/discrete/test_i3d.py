import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import idbayes as idb
from idbayes.discrete.lattices import Lattice
from idbayes.exceptions import DataError


def sample_lattice(n, d, side, seed=0):
    return np.random.default_rng(seed).integers(side, size=(n, d))


@settings(max_examples=40)
@given(
    st.integers(0, 1000),
    st.sampled_from([3, 200, 300, 10**6]),
    st.sampled_from(["manhattan", "periodic", "hamming"]),
)
def test_shell_counts_match_brute_force(seed, side, kind):
    X = sample_lattice(30, 3, side, seed) - side // 2
    offsets = np.abs(X[:, None] - X)
    if kind == "periodic":
        offsets[..., :2] = np.minimum(offsets, side - offsets)[..., :2]
        lattice = Lattice.from_data(X, metric="manhattan", period=[side, side, None])
    else:
        lattice = Lattice.from_data(X, metric=kind, period=None)
    distances = (offsets > 0 if kind == "hamming" else offsets).sum(axis=2)
    radii = np.unique(distances[0])
    centers = np.arange(0, 30, 2)
    ball_counts = lattice.count_balls(radii, centers)
    for radius in radii:
        expected = (distances[centers] <= radius).sum(axis=1) - 1
        np.testing.assert_array_equal(ball_counts.get_counts(radius), expected)


@pytest.mark.parametrize(("d", "side"), [(1, 400), (2, 8), (2, 5000), (4, 15), (6, 4), (6, 14)])
def test_default_scale_finds_the_dimension(d, side):
    model = idb.I3D(sample_lattice(1000, d, side), period=side)
    _, lower, upper = model.mle(0.999)
    assert lower < d < upper < 2 * lower
    assert model.inner_radius < model.radius < side / 2


def test_only_calibrated_standard_errors_match_the_actual_error():
    z_scores = {True: [], False: []}
    for seed in range(200):
        X = sample_lattice(150, 2, 15, seed)
        for calibrate, scores in z_scores.items():
            d, lower, upper = idb.I3D(X, radius=4, period=15, calibrate=calibrate).mle()
            scores.append((d - 2) / (upper - lower) * 3.92)
    assert np.mean(np.square(z_scores[True])) == pytest.approx(1, abs=0.3)
    assert np.mean(np.square(z_scores[False])) > 1.5


def test_duplicate_rows_are_counted():
    X = sample_lattice(500, 2, 6)
    fit = idb.I3D(X, radius=1, period=6).sample(10)
    expected = (X[:, None] == X).all(axis=2).sum(axis=1) - 1
    np.testing.assert_array_equal(fit["observed_data"]["k_inner"], expected)
    with pytest.warns(idb.IDBayesWarning, match="repeat|duplicate"):
        neighbors = idb.Neighbors(X, metric="manhattan", period=6)
    assert idb.I3D(neighbors).mle() == idb.I3D(X, period=6).mle()


def test_calibration_excludes_the_center_site_on_a_full_grid():
    grid = np.indices((20, 20)).reshape(2, -1).T
    assert idb.I3D(grid, radius=4, period=20).mle().d == pytest.approx(2)
    assert idb.I3D(grid, radius=4, period=20, calibrate=False).mle().d > 2.05


def test_scaling_the_lattice_changes_only_the_radius():
    X = sample_lattice(800, 2, 40)
    original = idb.I3D(X, period=40)
    scaled = idb.I3D(10 * X, period=400)
    assert scaled.radius == 10 * original.radius
    assert scaled.mle() == pytest.approx(original.mle())


def test_default_radius_is_above_the_noise_and_below_the_boundary_scale():
    noisy = np.hstack([sample_lattice(3000, 2, 60), sample_lattice(3000, 2, 2, seed=1)])
    assert idb.I3D(noisy).mle().d < 2.3 < 2.7 < idb.I3D(noisy, radius=2).mle().d
    box = sample_lattice(2000, 3, 20)
    assert idb.I3D(box).mle().d > idb.I3D(box, radius=12).mle().d + 0.2


def test_sequences_categories_and_codes_agree():
    # Two runs of T whose lengths vary: a square lattice, in the Hamming metric.
    lengths = sample_lattice(600, 2, 25)
    codes = np.hstack([np.arange(25) < column[:, None] for column in lengths.T])
    letters = np.where(codes, "T", "é")
    strings = pd.Series(["".join(row) for row in letters], index=[f"s{i}" for i in range(600)])
    expected = idb.I3D(lengths).mle()
    for X in (strings, list(strings), strings.to_frame(), dict(strings), letters):
        assert idb.I3D(X).mle() == pytest.approx(expected)
    assert idb.I3D(pd.DataFrame(letters).astype("category")).mle() == pytest.approx(expected)
    assert idb.I3D(codes, metric="hamming").mle() == pytest.approx(expected)
    assert idb.I3D(strings).sample(10)["observed_data"]["point"][3] == "s3"


def test_sampled_centers_do_not_depend_on_row_order():
    X = sample_lattice(3000, 3, 25)
    model = idb.I3D(X, period=25, centers=300)
    reversed_model = idb.I3D(X[::-1], period=25, centers=300)
    assert model.rows.n_points == 300
    assert model.w == pytest.approx(1 / 1.1, abs=0.05)
    assert model.mle() == pytest.approx(reversed_model.mle())


def test_a_wrapping_radius_warns():
    with pytest.warns(idb.IDBayesWarning, match="only up to radius 4"):
        idb.I3D(sample_lattice(200, 2, 10), radius=6, period=10)


@pytest.mark.parametrize(
    ("X", "keywords", "message"),
    [
        (sample_lattice(50, 2, 9) + 0.5, {}, "non-integer values in columns 0, 1"),
        (pd.DataFrame({"a": list("xyxyx"), "b": 0.5}), {}, "non-integer values in columns b"),
        (np.where(sample_lattice(50, 2, 9), 1, np.nan), {}, "missing"),
        (["ACGT"] * 5 + ["ACG"], {}, "unequal lengths.*rows 5"),
        (pd.Series(["ACGT"] * 5 + ["ACG"]), {}, "unequal lengths"),
        (pd.Series(["ACGT"] * 5 + [None]), {}, "missing values in rows 5"),
        (["ACGT"] * 6, {}, "Every row is the same"),
        (["ACGT", "ACGA"] * 3, {"metric": "manhattan"}, "no order"),
        (np.eye(20, dtype=int), {}, "equally far"),
        (sample_lattice(50, 2, 9), {"metric": "euclidean"}, "manhattan"),
        (sample_lattice(50, 2, 9), {"period": 9.5}, "period must be an integer"),
        (sample_lattice(50, 2, 9), {"radius": 2.5}, "radius must be an integer"),
        (sample_lattice(50, 2, 9), {"radius": 2, "inner_radius": 2}, "below radius"),
        (sample_lattice(50, 2, 9), {"inner_radius": 2}, "requires a radius"),
        (sample_lattice(50, 2, 9), {"radius": 100}, "does not grow"),
        (sample_lattice(50, 2, 9), {"radius": 26}, "hold all the data"),
        (sample_lattice(50, 2, 10**6), {"radius": 4}, "outer ball is empty"),
        (np.arange(50), {"radius": 1}, "inner ball is empty"),
        (sample_lattice(50, 2, 9) + 2**60, {}, "last digits"),
        (sample_lattice(50, 2, 10**12), {}, "effectively continuous"),
    ],
)
def test_invalid_input_raises_errors_that_name_the_cause(X, keywords, message):
    with pytest.raises(ValueError, match=message):
        idb.I3D(X, **keywords)


@pytest.mark.filterwarnings("ignore:The estimate has no plateau")
@pytest.mark.parametrize(
    ("X", "expected_kind"),
    [
        (sample_lattice(500, 12, 3), "boundary_dominated_lattice"),
        (sample_lattice(50, 2, 10**12), "lattice_too_large"),
    ],
)
def test_unsuitable_lattice_error_has_a_command_line_remedy(X, expected_kind):
    with pytest.raises(DataError) as caught:
        idb.I3D(X)
    assert caught.value.diagnostic.kind == expected_kind
    assert "--kind continuous" in caught.value.diagnostic.format_text("command")
