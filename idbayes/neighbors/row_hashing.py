"""Hashes of rows, which find exact duplicates without a neighbor search."""

from typing import Any

import numpy as np
from scipy import sparse

from idbayes.validation.resources import make_batches

HASH_BATCH_ENTRIES = 2**16


def hash_rows(rows: np.ndarray | sparse.csr_array) -> np.ndarray:
    """Return a 64-bit hash of each row: the sum of its 32-bit words times fixed multipliers.

    Dense `rows` are float32 or float64, and sparse `rows` are float64.
    """
    if isinstance(rows, np.ndarray):
        multipliers = _generate_multipliers(rows.shape[1] * rows.itemsize // 4)
        hashes = np.empty(len(rows), dtype=np.uint64)
        for batch in make_batches(len(rows), HASH_BATCH_ENTRIES / rows.shape[1]):
            # Adding zero converts -0.0 to 0.0, so that equal values have equal bits.
            words = np.add(rows[batch], 0, order="C").view(np.uint32)
            hashes[batch] = np.einsum("ij,j->i", words.astype(np.uint64), multipliers)
        return hashes

    column_multipliers = _generate_multipliers(2 * rows.shape[1]).reshape(-1, 2)
    words = rows.data.view(np.uint32).reshape(-1, 2)
    entry_hashes = (words * column_multipliers[rows.indices]).sum(axis=1)
    return np.diff(np.cumulative_sum(entry_hashes, include_initial=True)[rows.indptr])


def find_first_duplicates(rows: Any, hashes: np.ndarray) -> np.ndarray:
    """Return, for each row, the index of the first row that equals it, which may be its own.

    Parameters
    ----------
    rows : array-like
        Any object that returns rows when it is indexed by an array. It is read only to confirm
        that rows with equal hashes are equal.
    hashes : ndarray
        The hash of each row.
    """
    row_indices = np.arange(len(hashes))
    if np.diff(np.sort(hashes)).all():
        return row_indices
    _, first_index_of_hash, hash_ids = np.unique(hashes, return_index=True, return_inverse=True)
    first_indices = first_index_of_hash[hash_ids]
    candidates = np.flatnonzero(first_indices != row_indices)
    is_collision = (rows[candidates] != rows[first_indices[candidates]]).sum(axis=1) > 0
    collisions = candidates[is_collision]
    first_indices[collisions] = collisions
    return first_indices


def _generate_multipliers(count: int) -> np.ndarray:
    """Return `count` odd pseudorandom 64-bit integers, which are the same in every call."""
    return np.random.default_rng(0).integers(2**64, size=count, dtype=np.uint64) | np.uint64(1)
