import pandas as pd
import pytest

from idbayes.io.column_selection import find_columns

TABLE = pd.DataFrame(columns=["Name", "gene_1", "gene_2", "Age"])


def test_selection_accepts_names_patterns_and_positions():
    assert find_columns(TABLE, "AGE, gene_*") == ["Age", "gene_1", "gene_2"]
    assert find_columns(TABLE, "2-3") == ["gene_1", "gene_2"]


def test_selector_without_a_match_raises():
    with pytest.raises(ValueError, match="No column matches 'weight'"):
        find_columns(TABLE, "weight")
