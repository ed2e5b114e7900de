"""The quantity that a study estimates: the dimension of manifolds, or the dimension at a scale."""

from dataclasses import dataclass
from typing import Literal

from idbayes.validation.parameters import check_count, resolve_orders

type Meaning = Literal["manifold", "scale"]
type NeighborOrders = tuple[int, int]  # n1 and n2.

# Orders 2 and 4 carry twice the information of TwoNN, and are still local in a small point cloud.
DEFAULT_OUTER_ORDER = 4


@dataclass(frozen=True, kw_only=True)
class Estimand:
    """The validated arguments that define what a study estimates.

    Attributes
    ----------
    meaning : {"manifold", "scale"} or None
        None if the data decides.
    orders : tuple of int
        The neighbor orders `n1` and `n2`.
    match : bool or int
        The matched size. True is the size of the smallest group, and False disables matching.
    calibrate : bool
        Whether the ratio likelihood is calibrated.
    has_explicit_orders : bool
        Whether the caller chose `orders`. If not, denoising may replace them.
    """

    meaning: Meaning | None
    orders: NeighborOrders
    match: bool | int
    calibrate: bool
    has_explicit_orders: bool

    @classmethod
    def from_arguments(
        cls,
        *,
        meaning: Meaning | None,
        n1: int | None,
        n2: int | None,
        calibrate: bool,
        match: bool | int | None = None,
    ) -> Estimand:
        """Validate a study's arguments. Any argument that defines a scale implies "scale"."""
        if meaning not in (None, "manifold", "scale"):
            raise ValueError(f'meaning must be "manifold", "scale" or None; got {meaning!r}.')
        orders = resolve_orders(n1, n2, DEFAULT_OUTER_ORDER)
        if match is None:
            match = calibrate
        if not isinstance(match, bool):
            match = check_count("match", match, orders[1] + 1)

        has_explicit_orders = n1 is not None or n2 is not None
        if has_explicit_orders or match is not True or not calibrate:
            if meaning == "manifold":
                raise ValueError(
                    'n1, n2, match and calibrate choose a scale, so meaning="manifold" requires '
                    f"their defaults; got n1={n1}, n2={n2}, match={match}, calibrate={calibrate}."
                )
            meaning = "scale"
        return cls(
            meaning=meaning,
            orders=orders,
            match=match,
            calibrate=calibrate,
            has_explicit_orders=has_explicit_orders,
        )

    @property
    def outer_order(self) -> int:
        """The neighbor order `n2`, which is the number of neighbors that each point requires."""
        return self.orders[1]

    @property
    def is_noise_matched(self) -> bool:
        """Whether groups that are compared at a scale are matched in noise and denoised."""
        return self.calibrate and self.match is not False
