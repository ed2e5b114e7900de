"""Search for the neighbors of groups that are matched in noise and then denoised.

Eigenvalue shrinkage leaves more noise in a noisier group. So the cleaner groups are first given as
much noise as the noisiest, and every group then loses the same fraction of its noise floor. The
result depends on the number of rows, so each group is denoised in batches of the matched size.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from idbayes.diagnostics import Diagnostic
from idbayes.exceptions import format_items
from idbayes.linalg.eigenvalue_shrinkage import (
    MIN_NOISE_FRACTION,
    NoiseSpectrum,
    fit_noise_spectrum,
)
from idbayes.neighbors.indexes import find_nearest_rows
from idbayes.neighbors.table import NeighborTable
from idbayes.preprocessing.construction import SearchResult
from idbayes.studies.estimand import NeighborOrders
from idbayes.studies.noise_matching import (
    NOISE_FRACTION_TOLERANCE,
    NoiseAdjustment,
    NoiseMeasurement,
    match_noise_level,
    measure_group_noise,
    read_coordinates_with_order,
)
from idbayes.studies.samples import GroupSample
from idbayes.studies.size_matching import (
    average_over_subsamples,
    build_search_result,
    search_in_batches,
)
from idbayes.validation.resources import Resources, track_progress

# Among many small groups, this many decide whether the noise of all of them is measured.
SCREENED_GROUP_COUNT = 3
# The default orders after denoising are n1 and 2 * n1. They are those of `analyze`, except that a
# small group needs POINTS_PER_INNER_ORDER * n1 points.
MIN_INNER_ORDER = 2
MAX_INNER_ORDER = 8
POINTS_PER_INNER_ORDER = 12
# The variance of log d is estimated from this many pairs of random halves in the whole study.
HALF_PAIR_COUNT = 32
MIN_HALF_PAIRS_PER_GROUP = 4
MAX_HALF_POINTS = 250
MIN_POINTS_PER_OUTER_ORDER = 4  # A group is halved only if it has more points than this times n2.
# A random search is repeated within a compute budget: on the matrix entries of all repetitions, on
# the searches of all groups, and on the searches of one group.
MAX_SEARCHED_ENTRIES = 2**22
MAX_TOTAL_SEARCHES = 256
MAX_REPETITIONS = 32


@dataclass(frozen=True, kw_only=True)
class DenoisingResult:
    """The fraction of the variance that was removed, and the orders of the new neighbor tables.

    `orders` is None if the tables were not replaced.
    """

    noise_fraction: float = 0.0
    orders: NeighborOrders | None = None
    diagnostics: tuple[Diagnostic, ...] = ()


def denoise_samples(
    samples: Sequence[GroupSample],
    *,
    orders: NeighborOrders | None,
    has_shared_columns: bool,
    screen_first: bool,
    resources: Resources,
) -> DenoisingResult:
    """Replace each sample's search result by one after denoising, if the groups have noise.

    Parameters
    ----------
    samples : sequence of GroupSample
        Their `search_result`, `matched_size` and `log_d_variance` are updated in place.
    orders : tuple of int or None
        The neighbor orders, or None to choose them from the matched size.
    has_shared_columns : bool
        Whether the groups are different rows of the same columns. Only then does a difference in
        their small eigenvalues count as noise when no group has a flat noise floor.
    screen_first : bool
        Whether to stop if none of `SCREENED_GROUP_COUNT` groups has a noise floor.
    resources : Resources

    Returns
    -------
    DenoisingResult
    """
    if not all(sample.has_euclidean_metric for sample in samples):
        return DenoisingResult()
    if screen_first:
        screened = samples[:: math.ceil(len(samples) / SCREENED_GROUP_COUNT)]
        measurements = measure_group_noise(screened, has_shared_columns=False, resources=resources)
        if not _has_any_noise_floor(measurements):
            return DenoisingResult()

    measurements = measure_group_noise(
        samples, has_shared_columns=has_shared_columns, resources=resources
    )
    has_noise_floor = _has_any_noise_floor(measurements)
    names_without_signal = [
        adjustment.sample.name for adjustment, level in measurements if not level.has_signal
    ]
    if names_without_signal and has_noise_floor:
        return DenoisingResult(diagnostics=(_diagnose_inseparable_noise(names_without_signal),))
    if names_without_signal:
        return DenoisingResult()

    noisiest = max(measurements, key=lambda measurement: measurement.level.fraction)
    max_fraction = noisiest.level.fraction
    min_fraction = min(measurement.level.fraction for measurement in measurements)
    is_counts = noisiest.adjustment.is_counts
    is_unequal = min_fraction < (1 - NOISE_FRACTION_TOLERANCE) * max_fraction - MIN_NOISE_FRACTION
    if not (has_noise_floor or is_counts or (has_shared_columns and is_unequal)):
        return DenoisingResult()

    # The fraction of the noise floor to remove: its flat part, or the part that the cleanest lacks.
    shrinkage = 0.0
    if max_fraction > 0:
        shrinkage = max(noisiest.level.flatness, 1 - min_fraction / max_fraction)
    if orders is None:
        orders = _choose_orders(min(adjustment.matched_size for adjustment, _ in measurements))
    settings = _SearchSettings(
        shrinkage=shrinkage,
        orders=orders,
        repetition_count=_choose_repetition_count(samples),
        resources=resources,
    )
    _update_samples(measurements, noisiest, settings, has_shared_columns=has_shared_columns)

    noise_fraction = shrinkage * max_fraction
    diagnostics: tuple[Diagnostic, ...] = ()
    if is_unequal and not is_counts:
        diagnostics = (_diagnose_matched_noise(noisiest.adjustment.sample, noise_fraction),)
    return DenoisingResult(noise_fraction=noise_fraction, orders=orders, diagnostics=diagnostics)


class _SearchSettings(NamedTuple):
    """The settings that the denoised searches of all groups share."""

    shrinkage: float  # The fraction of the noise floor that is removed.
    orders: NeighborOrders
    repetition_count: int
    resources: Resources


def _has_any_noise_floor(measurements: Sequence[NoiseMeasurement]) -> bool:
    return any(measurement.level.has_noise_floor for measurement in measurements)


def _choose_orders(matched_size: int) -> NeighborOrders:
    n1 = int(np.clip(matched_size // POINTS_PER_INNER_ORDER, MIN_INNER_ORDER, MAX_INNER_ORDER))
    return n1, 2 * n1


def _choose_repetition_count(samples: Sequence[GroupSample]) -> int:
    point_sets = [sample.get_points() for sample in samples]
    entry_count = sum(len(points.positions) * (points.n_columns or 1) for points in point_sets)
    limit = min(
        MAX_SEARCHED_ENTRIES // entry_count, MAX_TOTAL_SEARCHES // len(samples), MAX_REPETITIONS
    )
    return max(limit, 1)


def _update_samples(
    measurements: Sequence[NoiseMeasurement],
    noisiest: NoiseMeasurement,
    settings: _SearchSettings,
    *,
    has_shared_columns: bool,
) -> None:
    """Match each sample's noise to that of `noisiest`, and store its denoised search in it."""
    group_count = len(measurements)
    min_halved_size = MIN_POINTS_PER_OUTER_ORDER * settings.orders[1]
    scaled_variances: list[float] = []
    steps = track_progress(settings.resources, measurements, group_count, "Matching noise")
    for measurement in steps:
        adjustment = measurement.adjustment
        is_matched_by_thinning = has_shared_columns and adjustment.is_counts
        if measurement is not noisiest and not is_matched_by_thinning:
            adjustment = match_noise_level(
                measurement, noisiest.level, has_shared_columns=has_shared_columns
            )

        half_pair_count = 0
        if len(scaled_variances) < HALF_PAIR_COUNT and adjustment.matched_size > min_halved_size:
            half_pair_count = max(HALF_PAIR_COUNT // group_count, MIN_HALF_PAIRS_PER_GROUP)
        result, group_variances = _search_denoised(adjustment, settings, half_pair_count)
        adjustment.sample.search_result = result
        adjustment.sample.matched_size = adjustment.matched_size
        scaled_variances.extend(group_variances)

    if scaled_variances:
        mean_scaled_variance = float(np.mean(scaled_variances))
        for measurement in measurements:
            sample = measurement.adjustment.sample
            sample.log_d_variance = mean_scaled_variance / sample.get_search_result().n_pool


def _search_denoised(
    adjustment: NoiseAdjustment, settings: _SearchSettings, half_pair_count: int
) -> tuple[SearchResult, list[float]]:
    """Find one group's neighbors after denoising, averaged over random batches and noise draws.

    Also return `half_pair_count` estimates of n times the variance of log d, from the first batch
    that has a noise spectrum.
    """
    values, value_order = read_coordinates_with_order(adjustment.sample)
    values = values[value_order]
    point_count = len(value_order)
    matched_size = adjustment.matched_size
    rng = np.random.default_rng(1)
    scaled_variances: list[float] = []

    def search_batch(indices: np.ndarray) -> NeighborTable:
        rows = adjustment.transform_rows(values[indices], rng)
        spectrum = fit_noise_spectrum(rows, adjustment.is_isotropic)
        if spectrum is not None:
            if not scaled_variances:
                for _ in range(half_pair_count):
                    scaled_variances.append(_estimate_scaled_variance(spectrum, settings, rng))
            rows = spectrum.subtract_noise_edge(settings.shrinkage)
        return _find_neighbors(rows, settings)

    is_random = adjustment.is_random or matched_size < point_count
    repetition_count = settings.repetition_count if is_random else 1
    tables = [
        search_in_batches(search_batch, rng.permutation(point_count), matched_size)
        for _ in range(repetition_count)
    ]
    sorted_table = average_over_subsamples(
        tables, pool_size=matched_size, matched_size=matched_size, orders=settings.orders
    )
    distances, sorted_indices = sorted_table.select_rows(value_order.argsort())
    table = NeighborTable(distances, value_order[sorted_indices])
    row_mapping = adjustment.sample.get_points().rows
    result = build_search_result(table, row_mapping, point_count, np.arange(point_count))
    return result, scaled_variances


def _estimate_scaled_variance(
    spectrum: NoiseSpectrum, settings: _SearchSettings, rng: np.random.Generator
) -> float:
    """Estimate n times the variance of log d, from two random halves of n points each.

    The set of principal components above the noise edge is random, which adds a variance that the
    distribution of the ratios omits.
    """
    row_count = len(spectrum.centered)
    half_size = min(row_count // 2, MAX_HALF_POINTS)
    halves = rng.permutation(row_count)[: 2 * half_size].reshape(2, half_size)
    inner_order = settings.orders[0]
    log_mean_log_ratios = []  # Each is a constant minus log d.
    for half in halves:
        rows = spectrum.select_rows(half).subtract_noise_edge(settings.shrinkage)
        distances = _find_neighbors(rows, settings).distances
        log_ratios = np.log(distances[:, -1] / distances[:, inner_order - 1])
        log_mean_log_ratios.append(np.log(log_ratios.mean()))
    first, second = log_mean_log_ratios
    return float((first - second) ** 2 / 2 * half_size)


def _find_neighbors(rows: np.ndarray, settings: _SearchSettings) -> NeighborTable:
    return find_nearest_rows(
        rows, settings.orders[1], resources=settings.resources.disable_progressbar()
    )


def _diagnose_inseparable_noise(group_names: list[Hashable]) -> Diagnostic:
    listed_names = format_items([repr(name) for name in group_names])
    return Diagnostic(
        kind="inseparable_noise",
        message=(
            f"In {listed_names}, no principal component is significantly above the others, so the "
            "noise cannot be separated from the signal. No group was denoised."
        ),
        values={"groups": group_names},
    )


def _diagnose_matched_noise(noisiest: GroupSample, noise_fraction: float) -> Diagnostic:
    return Diagnostic(
        kind="matched_noise",
        message=(
            f"Group {noisiest.name!r} is the noisiest. The other groups were given as much noise, "
            f"and noise removal then discarded {noise_fraction:.0%} of the variance."
        ),
        values={"group": noisiest.name, "noise_fraction": noise_fraction},
    )
