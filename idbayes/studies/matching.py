"""`GroupMatcher`: determine the estimand that the groups support, and search them at one scale."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from scipy import sparse

from idbayes.diagnostics import Diagnostic
from idbayes.manifold.estimation import ManifoldEstimate
from idbayes.manifold.normalization import select_evenly_spaced_indices
from idbayes.manifold.subsampling import get_max_row_count
from idbayes.neighbors.metrics import choose_metric
from idbayes.preprocessing.neighbors import Neighbors
from idbayes.preprocessing.options import PreprocessOptions
from idbayes.preprocessing.prepared_data import search_rows
from idbayes.preprocessing.rounding import check_distance_ties
from idbayes.ratios.dominance import diagnose_dominant_columns
from idbayes.studies.denoising import denoise_samples
from idbayes.studies.estimand import Estimand
from idbayes.studies.group_diagnostics import (
    check_matched_size,
    diagnose_coarse_scale,
    diagnose_sequential_groups,
    summarize_dominant_columns,
    summarize_group_preprocessing,
)
from idbayes.studies.manifold_strategy import estimate_manifolds
from idbayes.studies.samples import (
    GroupSample,
    StudySamples,
    check_point_count,
    prefix_group_errors,
)
from idbayes.studies.size_matching import search_at_matched_size
from idbayes.studies.small_groups import (
    PointCloud,
    has_sequential_neighbors,
    is_small_group,
    search_point_cloud,
)
from idbayes.validation.labels import RowMapping
from idbayes.validation.resources import Resources, make_batches, run_tasks

# A few small groups among many have sequential neighbors, as repetitive texts do. If a larger
# fraction of the groups has them, they are treated as trajectories, and thinned.
MAX_SEQUENTIAL_GROUP_FRACTION = 0.1
# With more small groups than this, they are searched as `PointCloud`s and compared at a scale.
MAX_FULLY_CHECKED_SMALL_GROUPS = 50
POINT_CLOUDS_PER_TASK = 16


@dataclass(eq=False, kw_only=True)
class GroupMatcher:
    """The state of the matching of one study's samples, which it updates in place.

    Call `search_samples` once with all the samples or, for paired groups, once with each. Then call
    `finalize`.

    Attributes
    ----------
    estimand : Estimand
        `finalize` replaces its `orders` if it denoises at other orders.
    options : PreprocessOptions
    paired : bool
        Whether the groups have the same rows, and so need no size matching.
    manifolds : list of ManifoldEstimate or None
        An entry for each sample so far, or None once the groups must be compared at a scale.
    noise_fraction : float
        The fraction of the variance that `finalize` removed as noise.
    """

    estimand: Estimand
    options: PreprocessOptions
    paired: bool = False
    manifolds: list[ManifoldEstimate] | None = field(init=False)
    noise_fraction: float = field(init=False, default=0.0)
    _resources: Resources = field(init=False)
    _diagnostics: list[Diagnostic] = field(init=False, default_factory=list)
    _uses_point_clouds: bool = field(init=False, default=False)

    def __post_init__(self) -> None:
        self.manifolds = None if self.estimand.meaning == "scale" else []
        self._resources = self.options.get_resources()

    def build_neighbors(self, samples: Sequence[GroupSample]) -> None:
        """Give a `Neighbors` to each sample without points, which merges and thins its rows."""
        self._mark_small_groups(samples)
        self._build_missing_neighbors(samples)

    def search_samples(self, samples: Sequence[GroupSample]) -> None:
        """Search `samples` at the matched size, and estimate their manifolds while all show one."""
        requires_manifolds = self.estimand.meaning == "manifold"
        small_groups = self._mark_small_groups(samples)
        has_many_small_groups = len(small_groups) > MAX_FULLY_CHECKED_SMALL_GROUPS
        self._uses_point_clouds = has_many_small_groups and not requires_manifolds
        if self._uses_point_clouds:
            _apply_to_each(self._build_point_cloud, small_groups)

        self.match_sizes(samples)
        if not self.options.independent:
            self._check_sequential_groups(samples)

        if self.manifolds is not None:
            manifolds = estimate_manifolds(
                samples, is_required=requires_manifolds, resources=self._resources
            )
            self.manifolds = None if manifolds is None else self.manifolds + manifolds

        # Dominant columns matter only at a scale, which a later paired group may still require.
        may_use_scale = self.manifolds is None or self.paired
        if may_use_scale and not self._uses_point_clouds:
            for sample in samples:
                sample.dominant_column_diagnostic = diagnose_dominant_columns(
                    sample.get_points(),
                    sample.column_names,
                    *self.estimand.orders,
                    resources=self._resources,
                )

    def match_sizes(self, samples: Sequence[GroupSample]) -> None:
        """Give each sample a `search_result` at the size that `estimand.match` specifies.

        A `PointCloud` with near-duplicates is replaced by a `Neighbors`, which may have fewer
        points and so lower the matched size. The loop repeats until no sample changes.
        """
        while True:
            self._build_missing_neighbors(samples)
            for sample, size in zip(samples, self._get_matched_sizes(samples), strict=True):
                if sample.matched_size != size:
                    sample.matched_size = size
                    sample.search_result = None
            pending = [sample for sample in samples if sample.search_result is None]
            if not pending:
                return
            self._search_pending(pending)

    def release_data(self, sample: GroupSample) -> None:
        """Free the memory of a paired group that has been searched.

        If a later group may require noise matching, a subsample is kept in a temporary file.
        """
        points = sample.get_points()
        may_need_denoising = self.estimand.is_noise_matched and sample.has_euclidean_metric
        sample.preprocessed = None
        sample.points = _copy_to_temporary_file(points) if may_need_denoising else None

    def finalize(self, study: StudySamples) -> tuple[Diagnostic, ...]:
        """Denoise the samples if they are compared at a scale. Return the study's diagnostics."""
        samples = study.samples
        diagnostics = [
            *study.diagnostics,
            *summarize_group_preprocessing(samples),
            *self._diagnostics,
        ]
        if self.manifolds is not None:
            return tuple(diagnostics)

        if self.estimand.is_noise_matched and all(sample.points is not None for sample in samples):
            result = denoise_samples(
                samples,
                orders=self.estimand.orders if self.estimand.has_explicit_orders else None,
                has_shared_columns=study.has_shared_columns and not self.paired,
                screen_first=self._uses_point_clouds,
                resources=self._resources,
            )
            self.noise_fraction = result.noise_fraction
            if result.orders is not None:
                self.estimand = replace(self.estimand, orders=result.orders)
            diagnostics.extend(result.diagnostics)

        diagnostics.extend(summarize_dominant_columns(samples))
        if not self.paired and self.estimand.match is True:
            diagnostics.extend(diagnose_coarse_scale(samples))
        elif not self.paired and self.estimand.match is not False:
            check_matched_size(samples, self.estimand.match)
        return tuple(diagnostics)

    def _mark_small_groups(self, samples: Sequence[GroupSample]) -> list[GroupSample]:
        """Set `is_assumed_independent` for the small samples without points, and return them."""
        small_groups = []
        for sample in samples:
            if sample.points is None and is_small_group(sample.get_preprocessed_rows()):
                sample.is_assumed_independent = True
                small_groups.append(sample)
        return small_groups

    def _check_sequential_groups(self, samples: Sequence[GroupSample]) -> None:
        """Thin the small groups with sequential neighbors or, if they are few, report them."""
        sequential_groups = [
            sample
            for sample in samples
            if sample.is_assumed_independent and sample.has_sequential_neighbors
        ]
        if len(sequential_groups) > MAX_SEQUENTIAL_GROUP_FRACTION * len(samples):
            for sample in sequential_groups:
                sample.points = None
                sample.is_assumed_independent = False
            self.match_sizes(samples)
        elif sequential_groups:
            self._diagnostics.append(diagnose_sequential_groups(sequential_groups))

    def _get_matched_sizes(self, samples: Sequence[GroupSample]) -> list[int]:
        """Return the number of points among which each sample's neighbors are searched."""
        pool_sizes = [sample.pool_size for sample in samples]
        match = self.estimand.match
        if self.paired or match is False:
            return pool_sizes
        target_size = min(pool_sizes) if match is True else match
        return [min(pool_size, target_size) for pool_size in pool_sizes]

    def _build_point_cloud(self, sample: GroupSample) -> None:
        table = sample.get_preprocessed_rows().table
        metric = choose_metric(table, self.options.metric or "euclidean", None, self.options.period)
        sample.points = PointCloud(
            values=metric.transform_rows(table.values, table.labels),
            rows=RowMapping.from_labels(table.labels),
            metric=metric,
        )

    def _build_missing_neighbors(self, samples: Sequence[GroupSample]) -> None:
        pending = [sample for sample in samples if sample.points is None]
        _apply_to_each(self._build_sample_neighbors, pending)

    def _build_sample_neighbors(self, sample: GroupSample) -> None:
        neighbors = search_rows(
            sample.get_preprocessed_rows(),
            self.options,
            self.estimand.outer_order,
            thin=not sample.is_assumed_independent,
        )
        neighbors.dependence.check_recurrent()
        sample.points = neighbors
        sample.search_result = None
        sample.search_diagnostics = neighbors.diagnostics
        sample.has_sequential_neighbors = has_sequential_neighbors(neighbors.table(1))

    def _search_pending(self, samples: Sequence[GroupSample]) -> None:
        """Search point clouds in parallel batches, and each `Neighbors` on its own threads."""
        with_neighbors = [sample for sample in samples if isinstance(sample.points, Neighbors)]
        with_clouds = [sample for sample in samples if isinstance(sample.points, PointCloud)]
        batches = [
            with_clouds[batch] for batch in make_batches(len(with_clouds), POINT_CLOUDS_PER_TASK)
        ]
        run_tasks(
            self._resources.disable_progressbar(),
            partial(_apply_to_each, self._search_sample),
            batches,
        )
        _apply_to_each(self._search_sample, with_neighbors)

    def _search_sample(self, sample: GroupSample) -> None:
        """Set `sample.search_result`, or discard a `PointCloud` that has near-duplicates."""
        points = sample.get_points()
        orders = self.estimand.orders
        n1, n2 = orders
        check_point_count(sample.pool_size, min_count=n2 + 1)
        sample.n_columns = points.n_columns
        matched_size = max(sample.matched_size, n2 + 1)
        if isinstance(points, Neighbors):
            check_distance_ties(points.table(n2).distances, n1)
            sample.search_result = search_at_matched_size(points, matched_size, orders)
            return

        single_thread = Resources(n_jobs=1, memory=self._resources.memory)
        search = search_point_cloud(
            points, matched_size=matched_size, orders=orders, resources=single_thread
        )
        if search is None:
            sample.points = None
            return
        check_distance_ties(search.result.table.distances, n1)
        sample.search_result = search.result
        sample.has_sequential_neighbors = search.has_sequential_neighbors


def _apply_to_each(step: Callable[[GroupSample], None], samples: Sequence[GroupSample]) -> None:
    """Call `step` on each of `samples`, and add the group's name to any ValueError."""
    for sample in samples:
        with prefix_group_errors(sample.name):
            step(sample)


def _copy_to_temporary_file(points: Neighbors | PointCloud) -> PointCloud:
    """Return as many of `points` as denoising uses, memory-mapped unless they are sparse."""
    assert points.metric is not None
    max_row_count = get_max_row_count(points.n_columns or 1)
    kept_indices = select_evenly_spaced_indices(len(points.positions), max_row_count)
    values = points.coordinates(points.positions[kept_indices])
    if not sparse.issparse(values):
        with tempfile.TemporaryFile() as file:
            values.tofile(file)
            values = np.memmap(file, values.dtype, "r", shape=values.shape)

    # A row whose point was not kept is mapped to the next point that was.
    point_of_row = np.searchsorted(kept_indices, points.rows.point_of_row)
    point_of_row = point_of_row.clip(0, len(kept_indices) - 1)
    rows = RowMapping(points.rows.labels, point_of_row, points.rows.row_of_point[kept_indices])
    return PointCloud(values=values, rows=rows, metric=points.metric)
