"""The radii, the sampled centers and the choice of a scale, for both lattices and graphs."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from idbayes.binomial.likelihood import CountLikelihood
from idbayes.core.plateau import ProfileCurve
from idbayes.diagnostics import Diagnostic, Remedy
from idbayes.exceptions import warn
from idbayes.validation.arrays import MIN_POINTS
from idbayes.validation.parameters import check_count

# Distances are stored as int32.
MAX_DISTANCE = 2**31 - 1


class RadiusPair(NamedTuple):
    """The radii of two concentric balls. Pairs sort by the outer radius."""

    outer: int
    inner: int


class Scale(NamedTuple):
    """The counts at one pair of radii, and their calibration weight."""

    radii: RadiusPair
    likelihood: CountLikelihood
    w: float


def parse_radius_pair(radius: int, inner_radius: int | None = None) -> RadiusPair:
    """Validate a pair of radii. `inner_radius` defaults to ``radius // 2``."""
    outer = check_count("radius", radius)
    inner = outer // 2 if inner_radius is None else check_count("inner_radius", inner_radius, 0)
    if not inner < outer <= MAX_DISTANCE:
        raise ValueError(
            f"inner_radius must be below radius, and radius at most {MAX_DISTANCE:,}; got "
            f"inner_radius={inner} and radius={outer}."
        )
    return RadiusPair(outer=outer, inner=inner)


def parse_optional_radius_pair(radius: int | None, inner_radius: int | None) -> RadiusPair | None:
    """Validate the user's radii. Return None if the scale is to be chosen from the data."""
    if radius is not None:
        return parse_radius_pair(radius, inner_radius)
    if inner_radius is not None:
        raise ValueError(
            f"inner_radius={inner_radius!r} requires a radius. Pass both, only radius, or neither."
        )
    return None


def collect_unique_radii(pairs: Iterable[RadiusPair]) -> np.ndarray:
    """Return the distinct inner and outer radii of `pairs`, in ascending order."""
    return np.unique(list(pairs)).astype(np.int64)


def resolve_center_count(centers: int | None, *, default: int, n_points: int) -> int:
    """Return the user's number of `centers`, at most `n_points`, or `default` if it is None."""
    if centers is None:
        return default
    return min(check_count("centers", centers, MIN_POINTS), n_points)


def check_scale_counts(radii: RadiusPair, likelihood: CountLikelihood) -> None:
    """Raise a ValueError that names `radii`, unless `likelihood` gives a finite estimate."""
    likelihood.check_counts(f"At radius={radii.outer} and inner_radius={radii.inner}: ")


def select_most_stable_scale(scales: Sequence[Scale], profile_call: str) -> Scale:
    """Return the largest scale of the range over which the estimate changes least.

    If the estimate changes steeply even there, a warning refers the user to `profile_call`.
    """
    curve = ProfileCurve.from_estimates(
        radius=np.array([scale.radii.outer for scale in scales]),
        neighbor_count=np.array([scale.likelihood.k_outer.mean() for scale in scales]),
        d=np.array([scale.likelihood.compute_mle() for scale in scales]),
        log_d_error=np.array(
            [scale.likelihood.compute_relative_error(scale.w) for scale in scales]
        ),
    )
    stable_range = curve.find_most_stable_range()
    first_scale = scales[stable_range.first]
    last_scale = scales[stable_range.last]
    if curve.is_steep(stable_range):
        first_d = first_scale.likelihood.compute_mle()
        last_d = last_scale.likelihood.compute_mle()
        diagnostic = Diagnostic(
            kind="no_plateau",
            message=(
                "The estimate has no plateau. It changes least from radius "
                f"{first_scale.radii.outer} ({first_d:.3g}) to {last_scale.radii.outer} "
                f"({last_d:.3g}). The larger radius is used, and the estimate holds only there."
            ),
            values={
                "radii": (first_scale.radii.outer, last_scale.radii.outer),
                "d": (first_d, last_d),
            },
            remedy=Remedy(
                python=f"See {profile_call}.", command="See the scale profile in --report."
            ),
        )
        warn(diagnostic)
    return last_scale
