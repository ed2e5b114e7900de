import json
import os
import re
import subprocess
import sys

import anndata
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import io, sparse
from scipy.spatial.distance import cdist, pdist
from sklearn.datasets import load_iris, load_wine
from sklearn.neighbors import kneighbors_graph

from benchmarks.trajectories import simulate_autoregression
from idbayes.cli import main
from idbayes.latent.embedding import Embedding
from idbayes.validation.numba_cache import compile_cached
from tests.io.support import SAMPLE_DIRECTORY

# A keyword argument, or a call that has a command-line form.
PYTHON_TERMS = re.compile(r"\w=|\w\(\)|Neighbors\.|I3D\.|prepare\(|X\[")


def run_command(*arguments):
    return main([str(argument) for argument in arguments])


def run_for_json(capsys, *arguments):
    """Run the command with --json, assert that it succeeds, and return its parsed output."""
    assert run_command(*arguments, "--json") == 0
    return json.loads(capsys.readouterr().out)


def run_for_error(capsys, *arguments):
    """Run the command, assert that it reports a data error, and return the message."""
    assert run_command(*arguments) == 1
    return capsys.readouterr().err.removeprefix(f"idbayes: {arguments[0]}: ")


def make_table(X):
    return pd.DataFrame(X).add_prefix("x")


def test_every_format_gives_the_same_estimate(planar_points, tmp_path, capsys):
    table = make_table(planar_points)
    np.save(tmp_path / "a.npy", planar_points)
    table.to_csv(tmp_path / "a.csv")
    table.to_csv(tmp_path / "A.TSV", sep="\t", decimal=",", index=False)
    table.assign(site="north").to_parquet(tmp_path / "a.parquet")
    results = [run_for_json(capsys, path, "--seed", 3) for path in tmp_path.iterdir()]
    for key in ("d", "lower", "upper"):
        assert [result[key] for result in results] == pytest.approx([results[0][key]] * 4)
    assert results[0]["lower"] <= 2 <= results[0]["upper"]


def test_output_files_escape_formulas_and_html(planar_points, tmp_path, capsys):
    table = make_table(planar_points).assign(**{"=<i>name</i>": "=1+1"})
    table.iloc[4, 0] = np.nan
    table.to_csv(tmp_path / "a.csv", index=False)
    output_options = ["--points", tmp_path / "points.csv", "--report", tmp_path / "report.html"]
    result = run_for_json(capsys, tmp_path / "a.csv", "--drop-incomplete", *output_options)
    points = pd.read_csv(tmp_path / "points.csv")
    assert list(points["line"]) == list(range(2, 502))
    assert (points["'=<i>name</i>"] == "'=1+1").all()
    assert points["d"].isna().tolist() == [index == 4 for index in range(500)]
    assert points["d"][0] == pytest.approx(result["d"])
    assert "=&lt;i&gt;name" in (tmp_path / "report.html").read_text()


def test_report_and_coordinates_share_one_embedding_fit(
    planar_points, tmp_path, capsys, monkeypatch
):
    embeddings = []
    original_fit = Embedding.fit

    def record_fit(embedding, X):
        embeddings.append(embedding)
        return original_fit(embedding, X)

    monkeypatch.setattr(Embedding, "fit", record_fit)
    np.save(tmp_path / "a.npy", planar_points)
    output_options = ["--coordinates", tmp_path / "z.csv", "--report", tmp_path / "report.html"]
    run_for_json(capsys, tmp_path / "a.npy", *output_options)
    assert len(embeddings) == 1
    assert "Keep 2" in (tmp_path / "report.html").read_text()
    assert list(pd.read_csv(tmp_path / "z.csv")) == ["row", "coordinate_0", "coordinate_1"]


def test_graph_has_a_report_but_no_coordinates(tmp_path, capsys):
    nx.write_edgelist(nx.cycle_graph(200), tmp_path / "ring.txt")
    run_for_json(capsys, tmp_path / "ring.txt", "--report", tmp_path / "report.html")
    assert "200 nodes" in (tmp_path / "report.html").read_text()
    message = run_for_error(capsys, tmp_path / "ring.txt", "--coordinates", tmp_path / "z.csv")
    assert "requires continuous measurements" in message


@pytest.mark.parametrize("format_node", [int, "town{}".format])
def test_edge_list_is_detected(tmp_path, capsys, format_node):
    nx.write_edgelist(nx.relabel_nodes(nx.cycle_graph(200), format_node), tmp_path / "ring.txt")
    result = run_for_json(capsys, tmp_path / "ring.txt", "--points", tmp_path / "nodes.csv")
    assert result["kind"] == "graph"
    assert round(result["d"], 1) == 1
    assert len(pd.read_csv(tmp_path / "nodes.csv")["node"]) == 200


@pytest.mark.parametrize("weight_column", ["Weight", "length"])
def test_weighted_edge_list_requires_ignore_weights(tmp_path, capsys, weight_column):
    edges = nx.to_pandas_edgelist(nx.cycle_graph(200)).assign(Type="Undirected", Id=range(200))
    edges[weight_column] = np.arange(200) % 7 + 0.5
    edges.to_csv(tmp_path / "a.csv")
    message = run_for_error(capsys, tmp_path / "a.csv")
    assert "--ignore-weights" in message
    assert not PYTHON_TERMS.search(message)
    result = run_for_json(capsys, tmp_path / "a.csv", "--ignore-weights")
    assert result["d"] == pytest.approx(1, abs=0.05)


POINTS = np.random.default_rng(0).random((200, 3))
INVALID_ARRAYS = {
    "distance matrix": (cdist(POINTS, POINTS), ["--distances", "--kind graph"]),
    "condensed distances": (pdist(POINTS), ["--distances"]),
    "neighbor graph": (kneighbors_graph(POINTS, 10, mode="distance"), ["--distances"]),
    "directed graph": (sparse.eye_array(200, k=1, format="csr"), ["edge list"]),
    "random walk": (
        np.random.default_rng(0).normal(size=(300, 20)).cumsum(axis=0),
        ["--runs", "--independent"],
    ),
}


@pytest.mark.parametrize(("array", "expected"), INVALID_ARRAYS.values(), ids=INVALID_ARRAYS)
def test_error_remedy_uses_command_line_terms(tmp_path, capsys, array, expected):
    if sparse.issparse(array):
        path = tmp_path / "a.npz"
        sparse.save_npz(path, array)
    else:
        path = tmp_path / "a.npy"
        np.save(path, array)
    message = run_for_error(capsys, path)
    assert [phrase for phrase in expected if phrase not in message] == []
    assert not PYTHON_TERMS.search(message)


def test_error_in_one_group_keeps_its_command_line_remedy(tmp_path, capsys):
    random_walk, _ = INVALID_ARRAYS["random walk"]
    make_table(random_walk).assign(arm=["a"] * 150 + ["b"] * 150).to_parquet(tmp_path / "a.parquet")
    message = run_for_error(capsys, tmp_path / "a.parquet", "--by", "arm")
    assert "--independent" in message
    assert not PYTHON_TERMS.search(message)


IMBALANCED_VALUES = np.random.default_rng(0).normal(size=(500, 5)) * [1e4, 1e4, 1, 1, 1]


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (load_wine(as_frame=True).data, ["--no-standardize"]),
        (make_table(IMBALANCED_VALUES), ["--standardize", "--no-standardize"]),
    ],
    ids=["standardized", "ambiguous scaling"],
)
def test_printed_result_uses_command_line_terms(tmp_path, capsys, table, expected):
    table.to_csv(tmp_path / "a.csv", index=False)
    assert run_command(tmp_path / "a.csv") == 0
    output = capsys.readouterr().out
    assert [option for option in expected if option not in output] == []
    assert not PYTHON_TERMS.search(output)


def test_column_name_that_resembles_a_keyword_is_not_rewritten(planar_points, tmp_path, capsys):
    make_table(planar_points).assign(**{"runs=all": "a"}).to_csv(tmp_path / "a.csv", index=False)
    assert "'runs=all'" in run_for_json(capsys, tmp_path / "a.csv")["notes"][0]


def test_column_of_vectors_is_the_data(planar_points, tmp_path, capsys):
    pd.DataFrame({"id": range(500), "embedding": list(planar_points)}).to_parquet(
        tmp_path / "a.parquet"
    )
    result = run_for_json(capsys, tmp_path / "a.parquet", "--points", tmp_path / "points.csv")
    assert result["lower"] <= 2 <= result["upper"]
    assert "embedding" not in pd.read_csv(tmp_path / "points.csv")


def test_exit_code_is_1_for_data_errors_and_2_for_usage_errors(tmp_path, capsys):
    path = tmp_path / "a.csv"
    path.write_text("x,y\n1.5,2\n3,4.5\n")
    assert "at least 5" in run_for_error(capsys, path)
    for arguments in ([tmp_path / "absent.csv"], [path, "--points", path], [path, "--nonsense"]):
        with pytest.raises(SystemExit, match="2"):
            run_command(*arguments)
    assert path.read_text().startswith("x,y")


def test_order_option_sorts_shuffled_rows_by_time(tmp_path, capsys):
    table = make_table(simulate_autoregression(4000, 6, 0.9)).assign(t=range(4000))
    table.sample(frac=1, random_state=0).to_csv(tmp_path / "a.csv", index=False)
    result = run_for_json(capsys, tmp_path / "a.csv", "--order", "T")
    assert result["d"] == 6
    assert "depend on their predecessors" in " ".join(result["notes"])


def test_identifiers_are_written_verbatim(planar_points, tmp_path, capsys):
    identifiers = {
        "id": [f"{index:05d}" for index in range(500)],
        "code": ["NA", "1E5", "None", "-4", "x"] * 100,
        "sample_id": [str(2**53 + 1 + 2 * index) for index in range(500)],
    }
    content = make_table(planar_points).assign(**identifiers).to_csv(index=False)
    (tmp_path / "a.csv").write_text(content + "\n\n")
    run_for_json(capsys, tmp_path / "a.csv", "--points", tmp_path / "points.csv")
    points = pd.read_csv(tmp_path / "points.csv", dtype=str, keep_default_na=False)
    assert points[list(identifiers)].to_dict("list") == identifiers


def test_distance_matrix_requires_the_distances_option(planar_points, tmp_path, capsys):
    names = [f"site {index}" for index in range(500)]
    pd.DataFrame(cdist(planar_points, planar_points), names, names).to_csv(tmp_path / "a.csv")
    assert "--distances" in run_for_error(capsys, tmp_path / "a.csv")
    options = ["--distances", "--points", tmp_path / "points.csv"]
    result = run_for_json(capsys, tmp_path / "a.csv", *options)
    assert result["d"] == pytest.approx(2, rel=0.1)
    assert pd.read_csv(tmp_path / "points.csv").iloc[:, 1].tolist() == names


def test_sparse_adjacency_matrix_is_a_graph(tmp_path, capsys):
    io.mmwrite(tmp_path / "a.mtx", nx.adjacency_matrix(nx.cycle_graph(200)))
    assert run_for_json(capsys, tmp_path / "a.mtx")["kind"] == "graph"


def test_by_option_compares_groups(tmp_path, capsys):
    rng = np.random.default_rng(0)
    arm = rng.choice(["<b>flat</b>", "solid"], 900, p=[0.3, 0.7])
    X = rng.normal(size=(900, 4)) * np.where(arm[:, None] == "solid", 1, [1, 1, 0, 0])
    make_table(X).assign(Arm=arm).to_csv(tmp_path / "a.csv")
    adata = anndata.AnnData(obs=pd.DataFrame({"Arm": arm}).rename(index=str), obsm={"X_pca": X})
    adata.write_h5ad(tmp_path / "a.h5ad")
    output_options = ["--points", tmp_path / "points.csv", "--report", tmp_path / "report.html"]
    for input_arguments in [tmp_path / "a.csv"], [tmp_path / "a.h5ad", "--key", "X_pca"]:
        result = run_for_json(capsys, *input_arguments, "--by", "arm", *output_options)
        assert [round(group["d"]) for group in result["groups"]] == [2, 4]
        assert result["contrasts"][0]["probability"] == 1
        assert ((pd.read_csv(tmp_path / "points.csv")["d"] > 3) == (arm == "solid")).all()
        assert "<b>" not in (tmp_path / "report.html").read_text()


def test_by_option_accepts_rounded_measurements(tmp_path, capsys):
    load_iris(as_frame=True).frame.to_csv(tmp_path / "iris.csv", index=False)
    result = run_for_json(capsys, tmp_path / "iris.csv", "--by", "target")
    assert all(2 < group["d"] < 6 for group in result["groups"])


def test_max_points_applies_to_each_group_separately(tmp_path, capsys):
    table = make_table(np.random.default_rng(0).random((5000, 3)))
    table.assign(arm=["rare"] * 10 + ["usual"] * 4990).to_parquet(tmp_path / "a.parquet")
    options = ["--by", "arm", "--max-points", 200, "--points", tmp_path / "points.csv"]
    result = run_for_json(capsys, tmp_path / "a.parquet", *options)
    assert result["matched_size"] == 10
    assert [group["size"] for group in result["groups"]] == [10, 4990]
    assert pd.read_csv(tmp_path / "points.csv")["d"].notna().sum() == 5000


def test_select_variables_option_finds_the_generating_columns(tmp_path, capsys):
    a, b, noise = np.random.default_rng(0).normal(size=(3, 400))
    table = {"name": "x", "ab": a * b, "a": a, "wave": np.sin(a + b), "b": b, "noise": noise}
    pd.DataFrame(table).to_csv(tmp_path / "a.csv")
    options = ["--select-variables", "--report", tmp_path / "a.html"]
    result = run_for_json(capsys, tmp_path / "a.csv", *options)
    assert sorted(result["columns"]) == ["a", "b"]
    assert result["noise"] == ["noise"]


def test_unwritable_output_is_reported_before_the_input_is_read(tmp_path, capsys):
    (tmp_path / "a.csv").write_text("not even data")
    with pytest.raises(SystemExit, match="2"):
        run_command(tmp_path / "a.csv", "--report", tmp_path)
    assert "cannot be written" in capsys.readouterr().err


def test_one_manifold_prints_to_an_ascii_console_without_importing_numba(planar_points, tmp_path):
    make_table(planar_points).assign(Größe="a").to_csv(tmp_path / "a.csv")
    script = (
        "import sys, idbayes.cli; idbayes.cli.main(sys.argv[1:]); print('numba' in sys.modules)"
    )
    process = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "a.csv"],
        capture_output=True,
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
    )
    assert process.stderr == b""
    assert process.stdout.split()[-1] == b"False"
    assert rb"Gr\xf6\xdfe" in process.stdout


def test_several_manifolds_are_reported_without_importing_numba(tmp_path):
    rng = np.random.default_rng(0)
    X = np.vstack([rng.normal(size=(200, d)) @ rng.normal(size=(d, 12)) + 3 * d for d in (1, 3)])
    np.save(tmp_path / "a.npy", X + rng.normal(0, 0.1, X.shape))
    script = (
        "import sys, idbayes.cli; idbayes.cli.main(sys.argv[1:]); print('numba' in sys.modules)"
    )
    arguments = [tmp_path / "a.npy", "--points", tmp_path / "points.csv"]
    process = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True
    )
    assert "Manifold 1 Dimension 3, on 50% of the rows (200 points), with noise" in process.stdout
    assert process.stdout.split()[-1] == "False"
    assert pd.read_csv(tmp_path / "points.csv")["d"].tolist() == [1] * 200 + [3] * 200


def test_compilation_succeeds_without_a_cache_directory():
    function_without_source_file = eval("lambda x: x + 1")
    assert compile_cached()(function_without_source_file)(1) == 2


@pytest.mark.parametrize("file_name", ["matrix.zip", "line_breaks.csv", "wrapped_header.xlsx"])
def test_equivalent_sample_files_give_the_same_profile(capsys, file_name):
    expected = run_for_json(capsys, SAMPLE_DIRECTORY / "clean.csv")
    result = run_for_json(capsys, SAMPLE_DIRECTORY / file_name)
    assert result["d"] == 3
    assert result["profile"][0] == pytest.approx(expected["profile"][0])


def test_outlier_row_is_reported_by_line_number(capsys):
    result = run_for_json(capsys, SAMPLE_DIRECTORY / "one_outlier_row.csv")
    assert result["d"] == 3
    assert result["notes"] == ["Dropped as outliers, far beyond all the others: line 42."]


def test_serial_dates_are_excluded_and_a_percent_header_is_kept(tmp_path, capsys):
    points_path = tmp_path / "points.csv"
    dated = run_for_json(capsys, SAMPLE_DIRECTORY / "serial_dates.csv", "--points", points_path)
    assert dated["d"] == 2
    assert "'date'" in dated["notes"][0]
    assert pd.read_csv(points_path)["date"][0] == 45308

    undated = run_for_json(capsys, SAMPLE_DIRECTORY / "percent_header.csv", "--header")
    assert undated["d"] == 2
    assert undated["profile"] == dated["profile"]


@pytest.mark.parametrize(
    ("file_name", "expected"),
    [("correlations.csv", "matrix of correlations"), ("COLVAR", "Line 79")],
)
def test_file_that_is_not_a_table_of_points_is_a_data_error(capsys, file_name, expected):
    assert expected in run_for_error(capsys, SAMPLE_DIRECTORY / file_name)


def test_neighbor_graph_uses_the_metric_that_the_file_records(tmp_path, capsys):
    X = np.random.default_rng(0).normal(size=(800, 9))
    graph = kneighbors_graph(X, 15, mode="distance", metric="cosine")
    record = {"distances_key": "distances", "params": {"metric": "cosine"}}
    adata = anndata.AnnData(X, obsp={"distances": graph}, uns={"neighbors": record})
    adata.write_h5ad(tmp_path / "a.h5ad")
    result = run_for_json(capsys, tmp_path / "a.h5ad", "--distances")
    assert result["d"] == pytest.approx(8, rel=0.1)


def test_transpose_option_applies_to_anndata(planar_points, tmp_path, capsys):
    anndata.AnnData(planar_points.T.copy()).write_h5ad(tmp_path / "a.h5ad")
    points_path = tmp_path / "points.csv"
    result = run_for_json(capsys, tmp_path / "a.h5ad", "--transpose", "--points", points_path)
    assert result["d"] == 2
    assert len(pd.read_csv(points_path)) == 500
