"""Posterior summaries of which points lie on the same manifold."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy  # Its subpackages load on first use.
import xarray as xr
from numpy.typing import ArrayLike

from idbayes.core.schema import get_row_mapping
from idbayes.mixtures.summaries.draws import (
    LabelledDraws,
    get_labelled_draws,
)
from idbayes.mixtures.summaries.manifold_observations import find_manifold_observation
from idbayes.mixtures.summaries.merging import compute_manifold_labels
from idbayes.mixtures.summaries.points import build_row_table, summarize_draws
from idbayes.validation.labels import NO_POINT
from idbayes.validation.parameters import get_interval_levels
from idbayes.validation.progress import show_progress

MAX_COCLUSTERING_ROWS = 5000  # The matrix then takes 100 MB in float32.
# A manifold's dimension is computed from at most this many of its points.
MAX_AVERAGED_POINTS = 200
# The fraction trimmed from each tail, which removes points that a draw assigns to other manifolds.
TRIMMED_FRACTION = 0.1
CONSENSUS_ITERATIONS = 2


class ConsensusPartition(NamedTuple):
    """One partition that represents the posterior. Its labels increase with the dimension.

    Attributes
    ----------
    labels, probabilities : ndarray of shape (n_points,)
        Each point's manifold, and the posterior probability that it belongs to that manifold.
    d : ndarray of shape (chain, draw, n_manifolds)
        Draws of each manifold's dimension.
    """

    labels: np.ndarray
    probabilities: np.ndarray
    d: np.ndarray


@show_progress("Partitioning")
def partition(fit: xr.DataTree, *, merge: bool = True) -> pd.DataFrame:
    """Return each input row's manifold as `label`, and the `probability` that it belongs there.

    Components of indistinguishable dimension count as one manifold, even if they lie far apart.
    The partition has the most probable number of manifolds, numbered by increasing dimension.
    `manifold_summary` describes them, and `manifold_count` gives the posterior of their number.

    With `merge=False` every component counts, which gives the clusters that the papers report.
    Those need not differ in dimension. Their number is that with the least expected variation of
    information.

    Parameters
    ----------
    fit : DataTree
        From ``.sample()``, from `pm.sample` on ``.to_pymc()``, or from a file.
    merge : bool
        Whether to merge components of indistinguishable dimension, as described above.

    Returns
    -------
    DataFrame
        `label` and `probability`, indexed by the row labels. Both are NaN if preprocessing dropped
        the row.

    References
    ----------
    The variation of information is used as a loss by :cite:t:`wade2018`.

    Examples
    --------
    >>> import idbayes as idb
    >>> data = idb.datasets.five_gaussians(500, separation=3, random_seed=0)
    >>> fit = idb.Hidalgo(data.X[:200]).sample(100, random_seed=0, progressbar=False)
    >>> idb.partition(fit)["label"].iloc[[0, -1]].tolist()
    [0, 1]
    """
    consensus = _compute_consensus_partition(fit, merge=merge)
    table = pd.DataFrame({"label": consensus.labels, "probability": consensus.probabilities})
    return build_row_table(table, get_row_mapping(fit))


def manifold_summary(
    fit: xr.DataTree, *, merge: bool = True, ci_prob: float = 0.95
) -> pd.DataFrame:
    """Return a row for each label of `partition`, with the same `merge`.

    `d` is the manifold's posterior median dimension, between `lower` and `upper`. `size` counts
    its input rows, `share` is their fraction, and `probability` is the mean of their probabilities.

    Parameters
    ----------
    fit : DataTree
        From ``.sample()``, from `pm.sample` on ``.to_pymc()``, or from a file.
    merge : bool
        Whether to merge components of indistinguishable dimension, as in `partition`.
    ci_prob : float
        The probability mass of the interval.

    Returns
    -------
    DataFrame
        `d`, `lower`, `upper`, `size`, `share` and `probability`.

    Examples
    --------
    >>> import idbayes as idb
    >>> data = idb.datasets.five_gaussians(500, separation=3, random_seed=0)
    >>> fit = idb.Hidalgo(data.X[:200]).sample(100, random_seed=0, progressbar=False)
    >>> idb.manifold_summary(fit)["d"].round().tolist()
    [1.0, 2.0]
    """
    get_interval_levels(ci_prob)  # Validates ci_prob before the slow step.
    consensus = _compute_consensus_partition(fit, merge=merge)
    rows = get_row_mapping(fit)
    point_indices = rows.point_of_row[rows.kept_rows]
    row_manifolds = consensus.labels[point_indices]
    sizes = np.bincount(row_manifolds)
    probability_totals = np.bincount(row_manifolds, weights=consensus.probabilities[point_indices])

    table = summarize_draws(consensus.d, ci_prob)
    table = table.drop(columns="mean").rename(columns={"median": "d"})
    table["size"] = sizes
    table["share"] = sizes / sizes.sum()
    table["probability"] = probability_totals / sizes
    return table.rename_axis("label")


def manifold_count(fit: xr.DataTree, *, merge: bool = True) -> pd.Series:
    """Return the posterior probability of each number of manifolds, or of unmerged components.

    Parameters
    ----------
    fit : DataTree
        From ``.sample()``, from `pm.sample` on ``.to_pymc()``, or from a file.
    merge : bool
        Whether to merge components of indistinguishable dimension, as in `partition`.

    Returns
    -------
    Series
        The probabilities, indexed by the number.

    Examples
    --------
    >>> import idbayes as idb
    >>> data = idb.datasets.five_gaussians(500, separation=3, random_seed=0)
    >>> fit = idb.Hidalgo(data.X[:200]).sample(100, random_seed=0, progressbar=False)
    >>> int(idb.manifold_count(fit).idxmax())
    2
    """
    label_draws = compute_manifold_labels(fit, get_labelled_draws(fit), merge=merge)
    counts = pd.Series(label_draws.max(axis=1) + 1, name="n_manifolds")
    return counts.value_counts(normalize=True).sort_index().rename("probability")


def coclustering(
    fit: xr.DataTree, *, rows: ArrayLike | None = None, merge: bool = True
) -> pd.DataFrame:
    """Return the posterior probability that two input rows lie on the same manifold.

    Parameters
    ----------
    fit : DataTree
        From ``.sample()``, from `pm.sample` on ``.to_pymc()``, or from a file.
    rows : array-like, optional
        The indices of the rows to include, or a boolean mask. There may be at most 5,000.
    merge : bool
        With False, return the probability that they share a component, as the papers do.

    Returns
    -------
    DataFrame
        A square table of probabilities, indexed by the row labels.

    Examples
    --------
    >>> import idbayes as idb
    >>> data = idb.datasets.five_gaussians(500, separation=3, random_seed=0)
    >>> fit = idb.Hidalgo(data.X[:200]).sample(100, random_seed=0, progressbar=False)
    >>> idb.coclustering(fit, rows=[0, 1, 199]).round().loc[0].tolist()
    [1.0, 1.0, 0.0]
    """
    row_mapping = get_row_mapping(fit)
    row_indices = _parse_row_selection(rows, len(row_mapping.labels))
    label_draws = compute_manifold_labels(fit, get_labelled_draws(fit), merge=merge)
    point_indices = row_mapping.point_of_row[row_indices]
    label_draws = label_draws[:, point_indices]
    probabilities = np.zeros((len(row_indices), len(row_indices)), np.float32)
    for label in np.unique(label_draws):
        indicators = (label_draws == label).astype(np.float32)
        probabilities += indicators.T @ indicators
    probabilities /= len(label_draws)
    probabilities[point_indices == NO_POINT] = np.nan
    probabilities[:, point_indices == NO_POINT] = np.nan
    row_labels = row_mapping.labels[row_indices]
    return pd.DataFrame(probabilities, index=row_labels, columns=row_labels, copy=False)


def _parse_row_selection(rows: ArrayLike | slice | None, row_count: int) -> np.ndarray:
    """Return the indices that `rows` selects, of which `MAX_COCLUSTERING_ROWS` are allowed."""
    row_indices = np.arange(row_count)
    if rows is not None:
        indexer = rows if isinstance(rows, slice) else np.asarray(rows)
        try:
            row_indices = np.atleast_1d(row_indices[indexer])
        except IndexError as error:
            raise ValueError(
                f"rows must be indices below {row_count:,}, or a boolean mask of that length."
            ) from error
    selected_count = len(row_indices)
    if selected_count > MAX_COCLUSTERING_ROWS:
        raise ValueError(
            f"The coclustering of {selected_count:,} rows has {selected_count**2:,} entries; the "
            f"limit is {MAX_COCLUSTERING_ROWS:,} rows. Pass a subset, such as "
            f"rows=range(0, {row_count}, {row_count // 1000})."
        )
    return row_indices


def _compute_consensus_partition(fit: xr.DataTree, *, merge: bool) -> ConsensusPartition:
    """Return the partition that `partition` describes."""
    draws = get_labelled_draws(fit)
    label_draws = compute_manifold_labels(fit, draws, merge=merge)
    max_labels = label_draws.max(axis=1)
    if merge:
        candidate_max_labels = np.array([np.bincount(max_labels).argmax()])
    else:
        # Small components appear and vanish between draws, so the mode of their number is
        # unstable. Every number that occurs is a candidate, and the loss selects one.
        candidate_max_labels = np.unique(max_labels)
    candidates = [
        _compute_majority_labels(label_draws[max_labels == max_label])
        for max_label in candidate_max_labels
    ]
    labels = min(candidates, key=lambda labels: _compute_mean_variation(label_draws, labels))

    match_counts = _count_label_matches(label_draws, labels)
    probabilities = match_counts[np.arange(len(labels)), labels] / len(label_draws)
    compute_dimension = _compute_trimmed_mean_dimension
    if find_manifold_observation(fit) is not None:
        compute_dimension = _compute_median_dimension
    dimensions = [
        compute_dimension(_select_point_dimensions(draws, np.flatnonzero(labels == label)))
        for label in range(labels.max() + 1)
    ]
    d = np.stack(dimensions, axis=-1)
    dimension_order = np.argsort(np.median(d, axis=(0, 1)))
    return ConsensusPartition(
        labels=np.argsort(dimension_order)[labels],
        probabilities=probabilities,
        d=d[..., dimension_order],
    )


def _compute_majority_labels(label_draws: np.ndarray) -> np.ndarray:
    """Return each point's most frequent label, with the draws matched to a common numbering."""
    labels = label_draws[-1].astype(int)
    for _ in range(CONSENSUS_ITERATIONS):
        most_frequent = _count_label_matches(label_draws, labels).argmax(axis=1)
        _, labels = np.unique(most_frequent, return_inverse=True)
    return labels


def _compute_mean_variation(label_draws: np.ndarray, labels: np.ndarray) -> float:
    """Return the mean variation of information (Meila 2007) between `labels` and the draws."""
    variations = []
    for draw_labels in label_draws:
        contingency = _build_contingency_table(draw_labels, labels)
        joint_entropy = scipy.stats.entropy(contingency.ravel())
        reference_entropy = scipy.stats.entropy(contingency.sum(axis=0))
        draw_entropy = scipy.stats.entropy(contingency.sum(axis=1))
        variations.append(2 * joint_entropy - reference_entropy - draw_entropy)
    return float(np.mean(variations))


def _select_point_dimensions(draws: LabelledDraws, points: np.ndarray) -> np.ndarray:
    """Return the draws of the dimension of at most `MAX_AVERAGED_POINTS` of `points`."""
    step = len(points) // MAX_AVERAGED_POINTS + 1
    return draws.get_point_dimensions(points[::step])


def _compute_trimmed_mean_dimension(point_dimensions: np.ndarray) -> np.ndarray:
    """Return the trimmed geometric mean along the last axis."""
    return np.exp(scipy.stats.trim_mean(np.log(point_dimensions), TRIMMED_FRACTION, axis=-1))


def _compute_median_dimension(point_dimensions: np.ndarray) -> np.ndarray:
    """Return the lower median along the last axis, which keeps an integer dimension exact."""
    return np.quantile(point_dimensions, 0.5, axis=-1, method="lower").astype(float)


def _count_label_matches(label_draws: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Count the draws in which each point has each label of `reference`.

    Each draw's labels are first matched to those of `reference`, for the greatest overlap. The
    result has the shape (point, reference label).
    """
    n_points = len(reference)
    label_count = reference.max() + 1
    column_count = label_count + 1  # The last column counts the labels that have no match.
    counts = np.zeros(n_points * column_count, int)
    row_offsets = np.arange(n_points) * column_count
    for draw_labels in label_draws:
        contingency = _build_contingency_table(draw_labels, reference)
        matched_labels, reference_labels = scipy.optimize.linear_sum_assignment(
            contingency, maximize=True
        )
        columns = np.full(len(contingency), label_count)
        columns[matched_labels] = reference_labels
        counts[row_offsets + columns[draw_labels]] += 1
    return counts.reshape(n_points, column_count)[:, :label_count]


def _build_contingency_table(labels: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Count the points with each pair of a label (row) and a `reference` label (column)."""
    row_count = int(labels.max()) + 1
    column_count = reference.max() + 1  # A NumPy integer, so that int8 labels are promoted.
    counts = np.bincount(labels * column_count + reference, minlength=row_count * column_count)
    return counts.reshape(row_count, column_count)
