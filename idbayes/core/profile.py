"""The neighbor search and the table rows that all scale profiles share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from idbayes.core.scalar_model import ScalarModel
from idbayes.neighbors.metrics import MetricName
from idbayes.preprocessing.neighbors import Neighbors
from idbayes.preprocessing.prepared_data import get_neighbors
from idbayes.typing import Data, Period
from idbayes.validation.parameters import check_count

# By default, a profile's largest neighbor order is at most this number, and at most this fraction
# of the points.
MAX_ORDER = 256
MAX_PROFILE_ORDER_FRACTION = 1 / 4


def search_orders(
    X: Data,
    *,
    max_order: int | None,
    orders: Sequence[int] | None,
    metric: MetricName | None,
    period: Period | None,
    calibrate: bool,
) -> tuple[Neighbors, list[int]]:
    """Search once for all the neighbor orders of a profile.

    Returns the neighbors, and the ascending orders: `orders`, or else 2, 4, 8, ... up to
    `max_order`. The other parameters are those of `TwoNN`.
    """
    if orders is not None:
        orders = sorted({check_count("each order", order, 2) for order in orders})
        max_order = max(orders, default=0)
    neighbors, max_order = search_to_order(
        X,
        max_order=max_order,
        max_point_fraction=MAX_PROFILE_ORDER_FRACTION,
        metric=metric,
        period=period,
        calibrate=calibrate,
    )
    if orders is None:
        orders = [2**exponent for exponent in range(1, max_order.bit_length())]
    return neighbors, list(orders)


def search_to_order(
    X: Data,
    *,
    max_order: int | None,
    max_point_fraction: float,
    metric: MetricName | None = None,
    period: Period | None = None,
    calibrate: bool = True,
) -> tuple[Neighbors, int]:
    """Search for `max_order` neighbors of each point, and return them with the order used.

    If `max_order` is None, the order is the smaller of `MAX_ORDER` (256) and `max_point_fraction`
    of the points. The other parameters are those of `TwoNN`.
    """
    order = MAX_ORDER if max_order is None else check_count("max_order", max_order, 2)
    neighbors = get_neighbors(X, k=order, metric=metric, period=period, calibrate=calibrate)
    if max_order is None:
        # With sampled centers, extending the first table would read all the data again.
        available_order = neighbors.first_k if neighbors.has_centers else neighbors.max_k
        order = max(2, min(order, available_order, int(max_point_fraction * neighbors.n_pool)))
    neighbors.table(order)  # Caches the largest table, from which the smaller ones are sliced.
    return neighbors, order


def build_profile_row(radius: float, model: ScalarModel, ci_prob: float) -> dict[str, float]:
    """Return the columns `radius`, `d`, `lower` and `upper` for `model`."""
    return {"radius": radius, **model.estimate(ci_prob)._asdict()}


def parse_radius_list(radii: Any) -> list[Any]:
    """Return `radii` as a list, or raise a ValueError if it is empty or not iterable."""
    radius_list = list(radii) if np.iterable(radii) else []
    if not radius_list:
        raise ValueError(f"radii must list at least one radius; got {radii!r}.")
    return radius_list
