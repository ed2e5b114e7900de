"""The dimension at a scale: the GRIDE profile, its plateau, and the scale that is reported."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from idbayes.analysis.profiles import scale_profile
from idbayes.core.plateau import Plateau, find_profile_plateau, has_noise_below_plateau
from idbayes.linalg.eigenvalue_shrinkage import fit_noise_floor
from idbayes.linalg.pearson_residuals import compute_pearson_residuals, is_count_data
from idbayes.manifold.subsampling import sample_points
from idbayes.preprocessing.neighbors import Neighbors
from idbayes.preprocessing.prepared_data import search_points
from idbayes.ratios.estimators import GRIDE

# GRIDE's default n2. It is beyond near-duplicates, and still local.
TARGET_NEIGHBOR_RANK = 16
# In a small sample, the target rank is at most the number of points divided by this.
MIN_POINTS_PER_NEIGHBOR_RANK = 6
# Where the neighbors jump to another cluster, the profile falls below the first ratio of its
# previous value, and then rises above the second.
CLUSTER_JUMP_FALL_RATIO = 0.85
CLUSTER_JUMP_RISE_RATIO = 1.3


@dataclass(frozen=True, eq=False, kw_only=True)
class ScaleEstimate:
    """The scale profile of a data set, and the model at the reported scale.

    Attributes
    ----------
    neighbors : Neighbors
        The neighbors from which the profile was computed, after any denoising.
    profile : DataFrame
        GRIDE's estimate at each scale.
    plateau : Plateau or None
        The rows of `profile` over which the estimate is constant.
    radius : float
        The reported scale.
    model : GRIDE
        The model at `radius`.
    noise_fraction : float
        The fraction of the variance that denoising removed.
    """

    neighbors: Neighbors
    profile: pd.DataFrame
    plateau: Plateau | None
    radius: float
    model: GRIDE
    noise_fraction: float

    @classmethod
    def fit(cls, neighbors: Neighbors, *, ci_prob: float, denoise: bool) -> ScaleEstimate:
        """Compute the profile of `neighbors`, first removing any noise floor if `denoise`."""
        noise_fraction = 0.0
        if denoise:
            neighbors, noise_fraction = _search_denoised_points(neighbors)
        profile = scale_profile(neighbors, ci_prob=ci_prob)
        plateau = find_profile_plateau(_truncate_at_cluster_jump(profile), ci_prob)
        reported_row = _select_reported_row(profile, plateau, neighbors.n_pool)
        return cls(
            neighbors=neighbors,
            profile=profile,
            plateau=plateau,
            radius=float(reported_row["radius"]),
            model=GRIDE(neighbors, n2=int(reported_row["n2"])),
            noise_fraction=noise_fraction,
        )


def _search_denoised_points(neighbors: Neighbors) -> tuple[Neighbors, float]:
    """Return the neighbors after eigenvalue shrinkage, and the fraction of variance removed.

    `neighbors` is returned unchanged if its metric is not Euclidean, or it has no noise floor.
    """
    if neighbors.metric is None or not neighbors.metric.is_euclidean:
        return neighbors, 0.0
    points = sample_points(neighbors)
    if is_count_data(points):
        points = compute_pearson_residuals(points)
    noise_floor = fit_noise_floor(points)
    if noise_floor is None:
        return neighbors, 0.0
    return search_points(
        noise_floor.signal, neighbors.first_k, neighbors.resources
    ), noise_floor.noise_fraction


def _truncate_at_cluster_jump(profile: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `profile` before the first at which the neighbors leave their cluster."""
    d = profile["d"].to_numpy()
    is_fall = d[1:-1] < CLUSTER_JUMP_FALL_RATIO * d[:-2]
    is_followed_by_rise = d[2:] > CLUSTER_JUMP_RISE_RATIO * d[1:-1]
    jump_indices = np.flatnonzero(is_fall & is_followed_by_rise) + 1
    return profile.iloc[: jump_indices.min(initial=len(d))]


def _select_reported_row(
    profile: pd.DataFrame, plateau: Plateau | None, point_count: int
) -> pd.Series:
    """Return the row nearest to the target rank, within `plateau` if smaller scales are noise."""
    candidates = profile
    if plateau is not None and has_noise_below_plateau(profile, plateau):
        candidates = profile.iloc[plateau.first : plateau.last + 1]
    target_rank = min(TARGET_NEIGHBOR_RANK, point_count / MIN_POINTS_PER_NEIGHBOR_RANK)
    log_rank_distances = np.abs(np.log(candidates["n2"] / target_rank))
    return candidates.iloc[int(log_rank_distances.argmin())]
