import json
from dataclasses import replace

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.datasets import load_digits, load_wine, make_blobs

import idbayes as idb
from idbayes.latent.embedding import Embedding


def assert_one_manifold(result, expected_d):
    assert result.meaning == "manifold"
    assert result.n_manifolds == 1
    assert result.d == pytest.approx(expected_d, rel=0.15)
    assert result.lower <= expected_d <= result.upper


def format_unwrapped(result):
    """Return the printed report on one line."""
    return " ".join(str(result).split())


@pytest.fixture(scope="module")
def five_gaussians():
    return idb.datasets.five_gaussians(4000, separation=3, random_seed=0)


@pytest.fixture(scope="module")
def five_gaussians_result(five_gaussians):
    return idb.analyze(five_gaussians.X, max_points=3000)


def test_swiss_roll_is_one_manifold_with_a_short_report():
    result = idb.analyze(idb.datasets.swiss_roll(1500, random_seed=2))
    assert_one_manifold(result, 2)
    assert result.linear == 3
    assert "shares with no other" not in format_unwrapped(result)
    assert "shares with no other" in format_unwrapped(replace(result, linear=1))
    assert set(result.fits) == {"TwoNN", "GRIDE", "Debiased"}
    assert "A plateau near" in str(result)
    assert len(str(result).splitlines()) < 16
    assert json.loads(json.dumps(result.to_dict()))["d"] == result.d


def test_noise_raises_the_profile_but_not_the_estimate():
    result = idb.analyze(idb.datasets.noisy_spiral(2000, noise=0.005, n_columns=10, random_seed=0))
    assert_one_manifold(result, 1)
    assert result.profile["d"].iloc[0] > 3
    assert result.plateau["d"].between(0.9, 1.2).all()


def test_high_dimension_is_estimated_without_the_bias_of_twonn():
    result = idb.analyze(idb.datasets.cube(1000, d=30, n_columns=40, random_seed=0))
    assert_one_manifold(result, 30)
    assert result.fits["TwoNN"].posterior["d"].mean() < 23
    assert "No plateau" in str(result)
    assert result.notes == ()


def test_several_manifolds_are_assigned_to_unsampled_rows_too(
    five_gaussians, five_gaussians_result
):
    result = five_gaussians_result
    np.testing.assert_allclose(result.manifolds["d"], [1, 2, 4, 5, 9], rtol=0.15)
    assert str(result).startswith("5 manifolds")
    assert "Sampled 3,000 of the 4,000" in result.notes[0]
    assert (result.points()["manifold"] == five_gaussians.labels).mean() > 0.9


def test_saved_report_is_self_contained(five_gaussians_result, tmp_path):
    embedding = five_gaussians_result.embed()
    five_gaussians_result.save(tmp_path / "report.html", title="<b>", embedding=embedding)
    html = (tmp_path / "report.html").read_text()
    assert html.count('src="data:image/png') == html.count("src=") == 3
    assert "<title>&lt;b&gt;</title>" in html
    assert "Keep 9" in html


def test_rendering_fits_no_embedding(five_gaussians_result, tmp_path, monkeypatch):
    monkeypatch.setattr(Embedding, "fit", lambda *_: pytest.fail("An Embedding was fitted."))
    result = five_gaussians_result
    assert "call embed(manifold=i)" in format_unwrapped(result)
    assert result._repr_html_().count("<img") == 2
    assert result.plot().get_xlabel() == "First principal component"
    result.save(tmp_path / "report.html")


def test_preprocessing_is_noted_and_column_names_are_escaped(planar_points):
    table = pd.DataFrame(planar_points[[*range(500), 1, 2]]).assign(**{"<script>x</script>": "cat"})
    result = idb.analyze(table.assign(number=range(502)))
    assert_one_manifold(result, 2)
    assert "'number' (identifiers)" in result.notes[0]
    assert "2 of 502 rows repeat" in result.notes[1]
    assert result.notes == tuple(str(diagnostic) for diagnostic in result.diagnostics)
    assert len(result.points()) == 502
    html = result._repr_html_()
    assert "&lt;script&gt;" in html
    assert "<script" not in html


@pytest.mark.parametrize("replicate_count", [25, 400])
def test_near_duplicates_count_once(replicate_count):
    rng = np.random.default_rng(0)
    X = rng.random((400, 4))
    replicates = X[:replicate_count] + rng.normal(0, 0.002, (replicate_count, 4))
    result = idb.analyze(np.vstack([X, replicates]))
    assert_one_manifold(result, 4)
    assert "as replicates do" in result.notes[0]


def test_variance_within_clusters_is_not_treated_as_noise():
    X, _ = make_blobs(600, n_features=5, centers=20, random_state=0)
    assert_one_manifold(idb.analyze(X), 5)


def test_sentinel_value_raises(planar_points):
    with pytest.raises(ValueError, match="-999 in 50 rows"):
        idb.analyze(np.where(np.arange(500)[:, None] % 10, planar_points, -999))


def test_interval_spans_both_scalings_if_the_scaling_is_ambiguous():
    X = np.random.default_rng(0).normal(size=(500, 5)) * [1e4, 1e4, 1, 1, 1]
    result = idb.analyze(X)
    assert (result.lower, result.upper) == pytest.approx((2, 5), rel=0.05)
    assert "2 if those columns are noise, and 5 with every column standardized" in result.notes[1]
    assert result.diagnostics[1].values == {"unscaled_d": 2, "standardized_d": 5}
    assert_one_manifold(idb.analyze(X, standardize=True), 5)
    assert idb.analyze(X, standardize=False).upper < 3


def test_dominant_column_is_named():
    assert "('proline') dominate" in " ".join(idb.analyze(load_wine(as_frame=True).data).notes)


def test_low_variance_ratings_beside_an_age_are_not_treated_as_noise():
    rng = np.random.default_rng(0)
    ratings = rng.integers(1, 6, (300, 6))
    ages = rng.integers(18, 80, 300)
    result = idb.analyze(np.column_stack([ratings, ages]))
    assert result.upper > 5
    assert "correlated with no other" in " ".join(result.notes)


def make_realistic_datasets():
    """Return each data set and its dimension, by name."""
    rng = np.random.default_rng(0)
    rates = np.exp(0.3 * rng.normal(size=(900, 5)) @ rng.normal(size=(5, 400)))
    log_counts = np.log1p(rng.poisson(rates))
    noisy_cube = np.pad(rng.random((500, 3)), [(0, 0), (0, 97)]) + rng.normal(0, 0.03, (500, 100))
    return {
        "counts": (log_counts, 5),
        "noisy cube": (noisy_cube, 3),
        "strip": (idb.datasets.moebius_strip(1500, noise=0.03, n_columns=50, random_seed=0).X, 2),
        "long tails": (np.exp(1.5 * np.random.default_rng(1).normal(size=(2000, 3))), 3),
        "skewed": (np.exp(2 * rng.normal(size=(500, 5))), 5),
    }


REALISTIC_DATASETS = make_realistic_datasets()


@pytest.mark.parametrize("name", REALISTIC_DATASETS)
def test_realistic_data_is_one_manifold_with_a_sharp_interval(name):
    X, expected_d = REALISTIC_DATASETS[name]
    result = idb.analyze(X)
    assert_one_manifold(result, expected_d)
    assert result.upper <= 1.5 * result.lower


def test_data_without_a_single_dimension_is_reported_at_a_scale():
    result = idb.analyze(load_digits().data)
    assert result.meaning == "scale"
    assert result.n_manifolds == 1
    assert str(result).startswith("The data shows no single dimension. At radius")
    assert result.upper < 1.5 * result.lower
    assert result.d == pytest.approx(float(result.fits["GRIDE"].posterior["d"].median()), rel=0.01)
    record = json.loads(json.dumps(result.to_dict()))
    assert record["meaning"] == "scale"
    assert record["radius"] == result.radius
    (reported_row,) = (row for row in record["profile"] if row["radius"] == result.radius)
    assert reported_row["d"] == pytest.approx(result.d)


def test_estimate_is_stable_across_the_100_row_threshold():
    X = load_digits().data
    above_threshold = idb.analyze(X[:101])
    below_threshold = idb.analyze(X[:99])
    assert above_threshold.meaning == below_threshold.meaning == "scale"
    assert above_threshold.d == pytest.approx(below_threshold.d, rel=0.1)


def test_sparse_matrix_and_neighbors_give_the_manifold(planar_points):
    assert_one_manifold(idb.analyze(sparse.csr_array(planar_points)), 2)
    assert_one_manifold(idb.analyze(idb.Neighbors(planar_points, centers=300)), 2)


def test_n_jobs_and_memory_reach_the_search_and_do_not_change_the_result(planar_points):
    result = idb.analyze(planar_points, n_jobs=1, memory="200MB")
    resources = result.prepared_data.neighbors.resources
    assert resources.n_jobs == 1
    assert resources.memory == 200e6
    assert result.to_dict() == idb.analyze(planar_points).to_dict()
    with pytest.raises(ValueError, match="n_jobs"):
        idb.analyze(planar_points, n_jobs=0)


def test_unmet_requirement_of_debiased_is_reported(planar_points):
    for X in (idb.Neighbors.from_distances(pdist(planar_points)), planar_points[:80]):
        result = idb.analyze(X)
        assert result.meaning == "scale"
        assert "Debiased, which corrects that, needs" in result.method


LATTICE = np.random.default_rng(0).integers(50, size=(1500, 2))
SEQUENCES = ["A" * a + "C" * (50 - a) + "G" * b + "T" * (50 - b) for a, b in LATTICE]


@pytest.mark.parametrize(
    ("data", "kind", "expected_kind"),
    [
        (LATTICE, "discrete", "discrete"),
        (SEQUENCES, None, "discrete"),
        (nx.grid_2d_graph(40, 40), None, "graph"),
    ],
    ids=["integers", "sequences", "graph"],
)
def test_discrete_data_is_analyzed_with_i3d(data, kind, expected_kind):
    result = idb.analyze(data, kind=kind)
    assert result.kind == expected_kind
    assert list(result.fits) == ["I3D"]
    assert result.d == pytest.approx(2, rel=0.15)
    assert len(result.points()) == len(data)
    assert "duplicate_rows" not in [diagnostic.kind for diagnostic in result.diagnostics]


def test_three_dimensional_array_gets_a_note_that_suggests_groups():
    (note,) = idb.analyze(np.random.default_rng(0).random((25, 40, 3))).notes
    assert "(25, 40, 3) was read as 25 points" in note
    assert "Groups" in note


@pytest.mark.parametrize(
    ("X", "expected_xlabel", "expected_meaning"),
    [
        (idb.datasets.gene_counts(600, d=3, random_seed=0).X, "Coordinate", "3 variables are"),
        (idb.datasets.cube(600, d=3, random_seed=0).X, "Intrinsic dimension", "3 variables are"),
        (idb.datasets.cube(60, d=3, random_seed=0).X, "Radius", "neighbors accumulate"),
    ],
    ids=["noisy", "full rank", "at a scale"],
)
def test_plot_and_report_match_the_estimand(X, expected_xlabel, expected_meaning):
    result = idb.analyze(X)
    assert result.plot().get_xlabel() == expected_xlabel
    assert result.plot_profile().get_xlabel() == "Radius"
    text = format_unwrapped(result)
    assert expected_meaning in text
    assert "Trust" in text
    assert "Next" in text
