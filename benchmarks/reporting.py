"""Formatting and timing that several benchmarks share."""

import time
from collections.abc import Callable
from typing import Any

import pandas as pd

# The standard normal quantile of a two-sided 95% interval.
Z_95 = 1.96


def get_summary_line(result: object) -> str:
    """Return the first line of the text of an `analyze` result."""
    return str(result).splitlines()[0]


def append_mean_row(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with a last row, "mean", that holds its column means."""
    return pd.concat([table, table.mean().to_frame("mean").T])


def compute_false_positive_percentage(z_scores: pd.Series) -> float:
    """Return the percentage of `z_scores` that are significant at the 5% level."""
    return 100 * (abs(z_scores) > Z_95).mean()


def measure_seconds(function: Callable, *arguments: Any, **keywords: Any) -> float:
    """Call `function` once, and return the elapsed wall-clock seconds."""
    start = time.perf_counter()
    function(*arguments, **keywords)
    return time.perf_counter() - start
