import numpy as np
import pandas as pd
import pytest

import idbayes as idb
from idbayes.ratios.dominance import diagnose_dominant_columns

COLUMNS = pd.Index([f"x{index}" for index in range(40)])


def sample_points(column_scale):
    """Return 600 rows of 40 normal columns, with column 7 multiplied by `column_scale`."""
    X = np.random.default_rng(0).normal(size=(600, len(COLUMNS)))
    X[:, 7] *= column_scale
    return X


@pytest.mark.parametrize(("columns", "expected_names"), [(COLUMNS, ["x7"]), (None, [7])])
def test_diagnostic_names_the_dominant_column_and_both_remedies(columns, expected_names):
    neighbors = idb.Neighbors(sample_points(100), independent=True)
    diagnostic = diagnose_dominant_columns(neighbors, columns, 4, 8)
    assert diagnostic.kind == "dominant_columns"
    assert diagnostic.values["columns"] == expected_names
    assert diagnostic.values["variance_fraction"] == pytest.approx(1e4 / (1e4 + 39), abs=0.002)
    assert "standardize=True" in diagnostic.format_text("python")
    assert "--standardize" in diagnostic.format_text("command")


def test_columns_of_equal_variance_give_no_diagnostic():
    assert diagnose_dominant_columns(idb.Neighbors(sample_points(1)), COLUMNS, 4, 8) is None
