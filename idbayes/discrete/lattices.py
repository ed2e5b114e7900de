"""`Lattice`: integer data as a set of occupied sites, and the counts in balls around them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from idbayes.diagnostics import Diagnostic, Remedy
from idbayes.discrete.scales import MAX_DISTANCE
from idbayes.exceptions import DataError
from idbayes.neighbors.metrics import choose_metric
from idbayes.preprocessing.neighbors import Neighbors
from idbayes.preprocessing.prepared_data import Prepared, get_neighbors
from idbayes.typing import Data, Period, Sequences
from idbayes.validation.discrete import read_discrete

# The step and the typical radii are estimated from this many centers.
PILOT_CENTER_COUNT = 32
# A typical radius is this quantile of the pilot centers' radii.
PILOT_RADIUS_QUANTILE = 0.75
# The number of comparisons, of one column for one pair, in one pass. They take a few seconds.
COMPARISON_BUDGET = 4e10
# Assigning a distance to its shell costs about as much as comparing this many columns.
SHELL_LOOKUP_COST = 96
# The default number of centers is at least this, whatever the budget.
MIN_CENTER_COUNT = 500
# A float32 represents every integer below this value exactly.
MAX_EXACT_FLOAT32_INTEGER = 2**24


class BallCounts(NamedTuple):
    """The counts around a set of centers. Centers at the same site share one row."""

    radii: np.ndarray  # In ascending order.
    counts: np.ndarray  # The other points within each radius, including the center's duplicates.
    row_of_center: np.ndarray  # Each center's row in `counts`.

    @property
    def totals(self) -> np.ndarray:
        """The count at each radius, summed over the centers."""
        return np.bincount(self.row_of_center) @ self.counts

    def get_counts(self, radius: int) -> np.ndarray:
        """Return each center's count at `radius`, which must be one of `radii`."""
        return self.counts[self.row_of_center, np.searchsorted(self.radii, radius)]


@dataclass(frozen=True, eq=False)
class Lattice:
    """The occupied sites, sorted so that no result depends on the order of the rows.

    Attributes
    ----------
    columns : ndarray of shape (n_columns, n_sites)
        The non-negative coordinates of the sites, without the constant columns.
    periods : ndarray of shape (n_columns,)
        Each column's period, or 0 if it is not periodic.
    metric : str
        "manhattan" or "hamming".
    site_of_row : ndarray
        The site index of each input row.
    labels : Index
        The label of each input row.
    """

    columns: np.ndarray
    periods: np.ndarray
    metric: str
    site_of_row: np.ndarray
    labels: pd.Index

    @classmethod
    def from_data(cls, X: Data | Sequences, metric: str | None, period: Period | None) -> Lattice:
        """Validate and encode the data. The parameters are those of `I3D`."""
        if isinstance(X, Neighbors | Prepared):
            X, metric, period = _restore_input_rows(X, metric, period)
        table, metric = read_discrete(X, metric)
        periods = choose_metric(table, metric, None, period).period
        if periods is not None and (periods != np.round(periods)).any():
            raise ValueError(f"period must be an integer on a lattice; got {period!r}.")
        codes, periods = _encode_coordinates(table.values, periods, metric)
        row_bytes = codes.view(f"V{codes[0].nbytes}").ravel()
        _, row_of_site, site_of_row = np.unique(row_bytes, return_index=True, return_inverse=True)
        return cls(
            columns=np.ascontiguousarray(codes[row_of_site].T),
            periods=periods,
            metric=metric,
            site_of_row=site_of_row,
            labels=table.labels,
        )

    @property
    def row_count(self) -> int:
        """The number of input rows, including duplicates."""
        return len(self.site_of_row)

    @cached_property
    def multiplicities(self) -> np.ndarray:
        """The number of rows at each site."""
        return np.bincount(self.site_of_row)

    @property
    def max_unwrapped_radius(self) -> float:
        """The largest radius at which a ball does not wrap around a period."""
        if not self.periods.any():
            return np.inf
        return (np.min(self.periods[self.periods > 0]) - 1) // 2

    @property
    def default_center_count(self) -> int:
        """The number of centers that `COMPARISON_BUDGET` allows to compare with every site."""
        column_count, site_count = self.columns.shape
        max_centers = COMPARISON_BUDGET // (site_count * (column_count + SHELL_LOOKUP_COST))
        if site_count <= max_centers:
            return self.row_count
        return min(self.row_count, max(int(max_centers), MIN_CENTER_COUNT))

    @cached_property
    def step(self) -> int:
        """The greatest common divisor of the distances, such as 2 for one-hot columns."""
        divisors = [np.gcd.reduce(self._compute_distances(site)) for site in self._pilot_sites]
        return int(np.gcd.reduce(divisors))

    def estimate_radius(self, neighbor_count: float) -> int:
        """Return a radius at which most balls hold at least `neighbor_count` other points."""
        rank = min(int(np.ceil(neighbor_count)), self.row_count - 1)
        radii = []
        for site in self._pilot_sites:
            row_distances = self._compute_distances(site)[self.site_of_row]
            radii.append(np.partition(row_distances, rank)[rank])
        return int(np.quantile(radii, PILOT_RADIUS_QUANTILE))

    def count_balls(self, radii: np.ndarray, center_rows: np.ndarray) -> BallCounts:
        """Count the points within each of the ascending `radii` of the rows `center_rows`."""
        from idbayes.discrete.counting import count_lattice_balls

        center_sites, row_of_center = np.unique(self.site_of_row[center_rows], return_inverse=True)
        is_hamming = self.metric == "hamming"
        counts = count_lattice_balls(
            self.columns, self.periods, is_hamming, self.multiplicities, center_sites, radii
        )
        return BallCounts(radii=radii, counts=counts, row_of_center=row_of_center)

    def sample_rows(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return `count` random row indices, whose sites do not depend on the order of the rows."""
        return np.sort(rng.choice(np.argsort(self.site_of_row), count, replace=False))

    @cached_property
    def _pilot_sites(self) -> np.ndarray:
        """The sites of a fixed sample of the rows."""
        rows = self.sample_rows(min(PILOT_CENTER_COUNT, self.row_count), np.random.default_rng(0))
        return self.site_of_row[rows]

    def _compute_distances(self, site: int) -> np.ndarray:
        """Return the distance from `site` to every site."""
        from idbayes.discrete.counting import compute_site_distances

        return compute_site_distances(self.columns, self.periods, self.metric == "hamming", site)


def _restore_input_rows(
    X: Neighbors | Prepared, metric: Any, period: Period | None
) -> tuple[pd.DataFrame, Any, Period | None]:
    """Return the rows of `X`, with its metric and period. I3D counts the merged duplicates too."""
    neighbors = get_neighbors(X, k=1, metric=metric, period=period)
    if neighbors.has_centers or neighbors.metric is None:
        raise ValueError(
            "I3D requires the coordinates of every row, which a Neighbors with sampled centers or "
            "precomputed distances lacks. Pass the data itself as X."
        )
    points = neighbors.coordinates(neighbors.positions)
    if sparse.issparse(points):
        points = points.toarray()
    rows = pd.DataFrame(points[neighbors.rows.point_of_row], index=neighbors.labels)
    # "euclidean" is the default of Neighbors, so it stands for I3D's own default.
    metric_name = None if neighbors.metric.name == "euclidean" else neighbors.metric.name
    return rows, metric_name, neighbors.metric.period


def _encode_coordinates(
    values: np.ndarray, periods: np.ndarray | None, metric: str
) -> tuple[np.ndarray, np.ndarray]:
    """Shift each column to start at 0, drop the constant columns, and use a small integer dtype.

    Returns the codes, and the period of each remaining column, which is 0 if it has none.
    """
    if periods is None:
        periods = np.zeros(values.shape[1])
    else:
        values = np.where(periods > 0, values % np.maximum(periods, 1), values)
    minima = values.min(axis=0)
    ranges = values.max(axis=0).astype(float) - minima
    is_varying = ranges > 0
    if not is_varying.any():
        raise ValueError("Every row is the same, so there are no distances to count.")

    extents = np.maximum(ranges, periods)[is_varying]
    max_distance = extents.max() if metric == "hamming" else extents.sum()
    if max_distance > MAX_DISTANCE:
        diagnostic = Diagnostic(
            kind="lattice_too_large",
            message=(
                f"The values span {max_distance:.3g} steps, above the limit of {MAX_DISTANCE:,}, "
                "so they are effectively continuous."
            ),
            values={"max_distance": float(max_distance)},
            remedy=Remedy(
                python='Use BIDE or ABIDE on Neighbors(X, metric="manhattan").',
                command="Use --kind continuous.",
            ),
        )
        raise DataError(diagnostic)

    subtraction_dtype = values.dtype if ranges.max() < MAX_EXACT_FLOAT32_INTEGER else np.float64
    shifted = np.subtract(values[:, is_varying], minima[is_varying], dtype=subtraction_dtype)
    code_dtype = np.uint8 if ranges.max() <= np.iinfo(np.uint8).max else np.int32
    return np.ascontiguousarray(shifted, dtype=code_dtype), periods[is_varying].astype(np.int32)
