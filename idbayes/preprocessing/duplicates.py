"""The steps that merge duplicate rows and replicates, composed with the neighbor search."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd

from idbayes.diagnostics import Diagnostic, Remedy
from idbayes.exceptions import DataError
from idbayes.neighbors.indexes import (
    StreamedIndex,
    SubsettableIndex,
    TableIndex,
    query_with_sorted_ties,
)
from idbayes.neighbors.table import NeighborTable
from idbayes.preprocessing import construction
from idbayes.preprocessing.construction import SearchResult
from idbayes.preprocessing.near_duplicates import (
    EXAMINED_NEIGHBORS,
    MAX_SPACING_RANK,
    find_near_duplicate_groups,
    find_near_duplicate_pairs,
    find_replicate_groups,
    get_spacing_rank,
)
from idbayes.preprocessing.query_sample import CenterIndex
from idbayes.validation.arrays import MIN_POINTS
from idbayes.validation.labels import RowMapping
from idbayes.validation.parameters import RandomSeed

MIN_REPLICATE_COUNT = 3  # One or two close pairs occur by chance.


def search_distinct_rows(index: SubsettableIndex, labels: pd.Index, k: int) -> SearchResult:
    """Merge the exact duplicates in `index`, find `k` neighbors, then merge the near-duplicates."""
    rows, distinct = RowMapping.from_labels(labels).merge_points(index.find_first_duplicates())
    _check_distinct_count(rows)
    if len(distinct) < index.n_points:
        index = index.select_points(distinct)
    search = construction.search_index(index, rows, k)
    search = merge_points(search, find_near_duplicate_groups(index, search.table))
    count = search.rows.duplicate_count
    if not count:
        return search
    message = (
        f"{count:,} of {len(labels):,} rows repeat an earlier row, exactly or very nearly. Each "
        "distinct point counts once, and duplicates share its results."
    )
    return search.with_diagnostic(Diagnostic("duplicate_rows", message, {"count": count}))


def search_distinct_centers(
    pool: StreamedIndex, centers: Any, k: int, random_seed: RandomSeed
) -> SearchResult:
    """Find `k` neighbors of the `centers`, which are as in `Neighbors`, and merge duplicates."""
    positions = construction.select_centers(pool.n_points, centers, random_seed)
    required_bytes = len(positions) * construction.BYTES_PER_NEIGHBOR * max(k, MAX_SPACING_RANK)
    pool.resources.check_memory(
        required_bytes, f"Searching from {len(positions):,} centers", "Use fewer"
    )
    k = min(k, pool.max_k)
    spacing_rank = get_spacing_rank(pool.n_points, pool.max_k)
    search_k = min(max(k, spacing_rank, EXAMINED_NEIGHBORS), pool.max_k)
    with_self = pool.query_with_self(search_k, positions)
    first_rows = with_self.indices[:, 0].copy()  # Each center's earliest exact duplicate.
    table = NeighborTable(with_self.distances[:, 1:], with_self.indices[:, 1:])

    index = CenterIndex(pool, positions)
    spacing = np.median(np.nan_to_num(table.distances[:, spacing_rank - 1], posinf=0))
    pairs = find_near_duplicate_pairs(index, table, spacing)
    np.minimum.at(first_rows, pairs.points, pairs.neighbors)
    _, first_centers, groups = np.unique(first_rows, return_index=True, return_inverse=True)
    rows = RowMapping.from_labels(pool.get_labels(positions))
    rows, distinct = rows.merge_points(first_centers[groups])
    _check_distinct_count(rows)

    tolerance = 2 * pairs.distances.max(initial=0)
    index = replace(index, positions=positions[distinct], tolerance=tolerance)
    table = index.query(k) if tolerance else table.select_rows(distinct).truncate_columns(k)
    search = SearchResult(
        index, table.truncate_columns(TableIndex(table).max_k), rows, pool.n_points, index.positions
    )
    count = int((first_rows != positions).sum())
    if not count:
        return search
    message = (
        f"{count:,} of the {len(positions):,} centers repeat an earlier row, exactly or very "
        "nearly. Each distinct point counts once, as a center and as a neighbor."
    )
    return search.with_diagnostic(Diagnostic("duplicate_rows", message, {"count": count}))


def merge_replicates(search: SearchResult) -> SearchResult:
    """Merge each small group of significantly close points into a random one of its members."""
    groups = find_replicate_groups(search.neighbor_index, search.table)
    count = int(np.count_nonzero(groups != np.arange(len(groups))))
    if count < MIN_REPLICATE_COUNT:
        return search
    # Keeping the first member would favor early rows, and so bias a covariate.
    shuffled_points = np.random.default_rng(0).permutation(len(groups))
    member_of_group = np.empty_like(groups)
    member_of_group[groups[shuffled_points]] = shuffled_points
    message = (
        f"{count:,} rows lie significantly closer to another than the spacing of the data, as "
        "replicates do. Each such group counts as one point."
    )
    merged = merge_points(search, member_of_group[groups])
    return merged.with_diagnostic(Diagnostic("replicate_rows", message, {"count": count}))


def merge_points(search: SearchResult, representatives: np.ndarray) -> SearchResult:
    """Merge each point `i` into ``representatives[i]``, and replace the neighbors that are lost."""
    rows, kept = search.rows.merge_points(representatives)
    if len(kept) == len(representatives):
        return search
    _check_distinct_count(rows)
    index = cast(SubsettableIndex, search.neighbor_index).select_points(kept)
    table = TableIndex(search.table).select_points(kept).table.truncate_columns(index.max_k)
    incomplete = np.flatnonzero(np.isinf(table.distances).any(axis=1))
    if len(incomplete):
        table.set_rows(incomplete, query_with_sorted_ties(index, table.k, incomplete))
    return SearchResult(index, table, rows, index.n_points, None, search.diagnostics)


def _check_distinct_count(rows: RowMapping) -> None:
    if rows.n_points < MIN_POINTS:
        message = (
            f"Only {rows.n_points} of the {len(rows.labels):,} rows are distinct; estimating a "
            f"dimension needs at least {MIN_POINTS}."
        )
        remedy = Remedy(
            python="For discrete data, use I3D.", command="For discrete data, pass --kind discrete."
        )
        raise DataError(
            Diagnostic("too_few_distinct_rows", message, {"count": rows.n_points}, remedy)
        )
