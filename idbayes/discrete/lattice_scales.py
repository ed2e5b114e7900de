"""I3D's counts and weights on a lattice, at given radii or at radii chosen from the data."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from idbayes.binomial.calibration import binomial_weight
from idbayes.binomial.likelihood import CountLikelihood
from idbayes.diagnostics import Diagnostic, Remedy
from idbayes.discrete.lattices import BallCounts, Lattice
from idbayes.discrete.scales import (
    RadiusPair,
    Scale,
    check_scale_counts,
    collect_unique_radii,
    resolve_center_count,
    select_most_stable_scale,
)
from idbayes.discrete.volumes import LatticeVolumeRatio, compute_log_volume
from idbayes.exceptions import DataError, warn
from idbayes.validation.labels import RowMapping
from idbayes.validation.parameters import RandomSeed

# The default scale is searched for up to a mean outer count of this fraction of the rows, clipped
# to the two bounds that follow.
DEFAULT_SCALE_ROW_FRACTION = 1 / 8
MIN_COUNT_LIMIT = 4
MAX_COUNT_LIMIT = 256
# The maximum number of scales in a default profile.
MAX_SCALE_COUNT = 32
# In a box that is fewer sites wide, the estimate is too low by a fifth or more.
MIN_BOX_SIDE = 9
# The nearest rows must be closer than this fraction of the median distance.
MAX_NEAREST_DISTANCE_FRACTION = 0.6
# The minimum total inner count: three pairs, each counted from both ends.
MIN_INNER_TOTAL = 6
# An inner radius is too large if more than this fraction of the inner balls hold all the data.
MAX_SATURATED_BALL_FRACTION = 0.5
# If more duplicate pairs than this are expected and none is observed, duplicates are taken to be
# impossible. The false positive rate is exp(-10), or 1 in 20,000.
MIN_EXPECTED_DUPLICATE_PAIRS = 10


class LatticeScales:
    """The counts around one set of centers: every row, or a sample if that would take too long.

    `centers`, `random_seed` and `calibrate` are as in `I3D`.
    """

    def __init__(
        self, lattice: Lattice, *, centers: int | None, random_seed: RandomSeed, calibrate: bool
    ) -> None:
        center_count = resolve_center_count(
            centers, default=lattice.default_center_count, n_points=lattice.row_count
        )
        self.lattice = lattice
        self.metric = lattice.metric
        self.calibrate = calibrate
        self.centers = lattice.sample_rows(center_count, np.random.default_rng(random_seed))
        self.rows = RowMapping.from_labels(lattice.labels[self.centers])
        self.step = lattice.step if calibrate else 1

    def build_scales(self, pairs: Sequence[RadiusPair]) -> list[Scale]:
        """Return the counts and weights at `pairs`. Raise a ValueError if a pair is unusable."""
        ball_counts = self.lattice.count_balls(collect_unique_radii(pairs), self.centers)
        scales = []
        for radii in pairs:
            likelihood = self._build_likelihood(ball_counts, radii)
            check_scale_counts(radii, likelihood)
            self._check_inner_balls_not_saturated(radii, likelihood)
            scales.append(self._build_scale(radii, likelihood))
        self._warn_if_wrapped(max(pairs).outer)
        return scales

    def build_default_scales(self, max_count: float) -> list[Scale]:
        """Return geometrically spaced scales, up to balls of about `max_count` points."""
        max_steps = max(self.lattice.estimate_radius(max_count) // self.step, 2)
        radius_grid = _build_radius_grid(max_steps) * self.step
        ball_counts = self.lattice.count_balls(radius_grid, self.centers)
        pairs = self._select_radius_pairs(ball_counts)
        outer_radii = np.array([radii.outer for radii in pairs])
        target_radii = np.geomspace(outer_radii[0], outer_radii[-1], MAX_SCALE_COUNT).round()
        scales = []
        for index in np.unique(np.searchsorted(outer_radii, target_radii)):
            likelihood = self._build_likelihood(ball_counts, pairs[index])
            if likelihood.is_valid:
                scales.append(self._build_scale(pairs[index], likelihood))
        if not scales:
            return self.build_scales(pairs[:1])  # Raises the error that explains why.
        return scales

    def select_scale(self) -> Scale:
        """Return the scale at which the estimate changes least.

        All points share the radius, so a point's own counts do not determine its ball, and the
        dependence between pairs is known exactly.
        """
        max_count = np.clip(
            self.lattice.row_count * DEFAULT_SCALE_ROW_FRACTION, MIN_COUNT_LIMIT, MAX_COUNT_LIMIT
        )
        scales = self.build_default_scales(max_count)
        count_within_limit = sum(scale.likelihood.k_outer.mean() <= max_count for scale in scales)
        scales = scales[: max(count_within_limit, 2)]
        return select_most_stable_scale(scales, 'scale_profile(X, method="i3d")')

    def check_has_interior(self, scale: Scale) -> None:
        """Raise a DataError if nearly every row lies on the boundary, given the d at `scale`."""
        if not self.calibrate or self.lattice.periods.all():
            return
        median_distance = self.lattice.estimate_radius(self.lattice.row_count / 2)
        # Along each of the d axes of a box, two points are a third of its side apart on average.
        box_side = 3 * median_distance / self.step / scale.likelihood.compute_mle()
        max_nearest_distance = MAX_NEAREST_DISTANCE_FRACTION * median_distance
        if box_side < MIN_BOX_SIDE or self.lattice.estimate_radius(1) > max_nearest_distance:
            diagnostic = Diagnostic(
                kind="boundary_dominated_lattice",
                message=(
                    "Nearly every row lies on the data's boundary, as with independent columns of "
                    "few levels, and there the error of I3D can be 50%."
                ),
                values={"box_side": box_side, "median_distance": median_distance},
                remedy=Remedy(
                    python=(
                        "To treat such columns as rounded measurements, use "
                        'analyze(X, kind="continuous"). For I3D, calibrate=False gives the '
                        "published estimate."
                    ),
                    command="To treat such columns as rounded measurements, use --kind continuous.",
                ),
            )
            raise DataError(diagnostic)

    def _select_radius_pairs(self, ball_counts: BallCounts) -> list[RadiusPair]:
        """Pair each non-empty shell with its most informative inner radius.

        Pairs that wrap around a period are excluded. If all do, only the first is returned.
        """
        totals = ball_counts.totals
        pairs = []
        for outer_index in 1 + np.flatnonzero(np.diff(totals)):
            # Radius 0 holds only duplicates, which are often too frequent in real data.
            first_inner_index = 1 if outer_index > 1 else 0
            inner_indices = np.arange(first_inner_index, outer_index)
            inner_indices = inner_indices[totals[inner_indices] >= MIN_INNER_TOTAL]
            if len(inner_indices) == 0:
                continue
            p = totals[inner_indices] / totals[outer_index]
            information = p * np.log(p) ** 2 / (1 - p)
            inner_index = inner_indices[np.argmax(information)]
            outer_radius = int(ball_counts.radii[outer_index])
            pairs.append(RadiusPair(outer=outer_radius, inner=int(ball_counts.radii[inner_index])))
        if not pairs:
            raise ValueError(
                "No radius has points in both the inner ball and the shell around it: the rows are "
                "too few, or all about equally far apart. I3D requires rows with near neighbors."
            )
        max_radius = self.lattice.max_unwrapped_radius
        unwrapped_pairs = [radii for radii in pairs if radii.outer <= max_radius]
        if unwrapped_pairs:
            return unwrapped_pairs
        self._warn_if_wrapped(pairs[0].outer)
        return pairs[:1]

    def _build_likelihood(self, ball_counts: BallCounts, radii: RadiusPair) -> CountLikelihood:
        """Return the counts at `radii`, without the center's site if rows cannot be duplicates."""
        volume_ratio = LatticeVolumeRatio(
            radius=radii.outer, inner_radius=radii.inner, step=self.step
        )
        likelihood = CountLikelihood(
            observed=ball_counts.get_counts(radii.inner),
            k_outer=ball_counts.get_counts(radii.outer),
            volume_ratio=volume_ratio,
        )
        if self.calibrate and likelihood.is_valid and self._is_deduplicated(likelihood, radii):
            return replace(likelihood, volume_ratio=replace(volume_ratio, distinct=True))
        return likelihood

    def _build_scale(self, radii: RadiusPair, likelihood: CountLikelihood) -> Scale:
        """Return the valid counts `likelihood` with their weight."""
        w = 1.0
        if self.calibrate:
            w = binomial_weight(likelihood.observed, likelihood.k_outer, n=self.lattice.row_count)
        return Scale(radii=radii, likelihood=likelihood, w=w)

    def _check_inner_balls_not_saturated(
        self, radii: RadiusPair, likelihood: CountLikelihood
    ) -> None:
        """Raise a ValueError if most of the inner balls hold every other row."""
        is_saturated = likelihood.observed == self.lattice.row_count - 1
        if is_saturated.mean() > MAX_SATURATED_BALL_FRACTION:
            raise ValueError(
                f"Most balls of inner_radius={radii.inner} hold all the data, so their counts "
                "carry no information about its dimension. Use a smaller radius."
            )

    def _is_deduplicated(self, likelihood: CountLikelihood, radii: RadiusPair) -> bool:
        """Return whether there are no duplicate rows although many are expected, as on a grid."""
        if self.lattice.multiplicities.max() > 1:
            return False
        log_volume = compute_log_volume(
            radii.outer // self.step, np.array(likelihood.compute_mle())
        )
        neighbor_total = self.lattice.row_count * likelihood.k_outer.mean()
        expected_duplicate_pairs = neighbor_total * np.exp(-log_volume) / 2
        return expected_duplicate_pairs > MIN_EXPECTED_DUPLICATE_PAIRS

    def _warn_if_wrapped(self, radius: int) -> None:
        """Warn if a ball of `radius` wraps around a period."""
        max_radius = self.lattice.max_unwrapped_radius
        if radius > max_radius:
            message = (
                f"A ball of radius {radius} wraps around the period, which biases the estimate "
                f"downward. Balls are complete only up to radius {max_radius}."
            )
            values = {"radius": radius, "max_radius": int(max_radius)}
            warn(Diagnostic("periodic_wrap", message, values))


def _build_radius_grid(max_radius: int) -> np.ndarray:
    """Return every radius to 64, then 32 for each doubling, up to the first above `max_radius`."""
    octaves = [np.arange(33, 65) << shift for shift in range(1, 27)]
    radii = np.concatenate([np.arange(65), *octaves])
    return radii[: np.searchsorted(radii, max_radius, side="right") + 1]
