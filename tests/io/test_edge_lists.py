from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from idbayes.io.edge_lists import is_edge_list
from tests.io.support import load_content

INTEGER_PAIRS = pd.DataFrame({"a": [5, 1, 2], "b": [1, 2, 7]})
RING_EDGES = [(10**18 + index, 10**18 + (index + 1) % 50) for index in range(50)]


def test_file_name_identifies_an_edge_list_unless_the_values_are_fractional():
    assert is_edge_list(INTEGER_PAIRS, Path("roads.edgelist"), has_header=True)
    assert not is_edge_list(INTEGER_PAIRS / 3, Path("graph.csv"), has_header=True)


def test_integer_measurements_are_not_an_edge_list():
    rng = np.random.default_rng(0)
    diastolic = rng.integers(60, 100, 500)
    systolic = diastolic + rng.integers(10, 50, 500)
    pressures = pd.DataFrame({"diastolic": diastolic, "systolic": systolic})
    assert not is_edge_list(pressures, Path("clinic.csv"), has_header=True)


@pytest.mark.parametrize("table", [INTEGER_PAIRS, INTEGER_PAIRS.assign(weight=1)])
def test_ambiguous_integer_pairs_require_the_kind_option(table):
    with pytest.raises(ValueError, match="--kind"):
        is_edge_list(table, Path("a.txt"), has_header=False)


def test_three_text_columns_require_the_columns_option(tmp_path):
    content = "a,type,b\n" + "".join(f"p{i},binds,p{(i + 1) % 50}\n" for i in range(50))
    with pytest.raises(ValueError, match="--columns"):
        load_content(tmp_path, content, name="edges.csv")
    assert load_content(tmp_path, content, "--columns", "a,b", name="edges.csv").X.shape == (50, 2)


@pytest.mark.parametrize(
    "content",
    [
        "\n\n".join(f"{source} {target}" for source, target in RING_EDGES),
        "Made,today\nsource,target\n"
        + "".join(f"n{source} ,n{target}\n" for source, target in RING_EDGES),
    ],
    ids=["integers beyond float precision", "padded names"],
)
def test_node_identifiers_are_neither_merged_nor_split(tmp_path, content):
    assert load_content(tmp_path, content, name="edges.txt").X.stack().nunique() == 50
