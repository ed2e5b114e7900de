"""Validation of keyword parameters."""

from numbers import Integral, Real
from typing import Any

import numpy as np

type RandomSeed = int | np.random.Generator | None


def check_count(name: str, value: object, minimum: int = 1) -> int:
    """Return the parameter `name` as an int. Raise unless it is an integer >= `minimum`."""
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}; got {value!r}.")
    return int(value)


def check_positive(name: str, value: Any, below: float = np.inf) -> float:
    """Return the parameter `name` as a float. Raise unless it lies strictly in (0, `below`)."""
    if not isinstance(value, Real) or isinstance(value, bool) or not 0 < float(value) < below:
        requirement = "be a positive number" if np.isinf(below) else f"lie between 0 and {below:g}"
        raise ValueError(f"{name} must {requirement}; got {value!r}.")
    return float(value)


def check_orders(n1: int, n2: int) -> None:
    """Raise unless `n1` and `n2` are neighbor ranks with ``n1 < n2``."""
    if check_count("n2", n2, 2) <= check_count("n1", n1):
        raise ValueError(f"n1 must be below n2; got n1={n1} and n2={n2}.")


def resolve_orders(n1: int | None, n2: int | None, default: int) -> tuple[int, int]:
    """Return both neighbor ranks. A missing one keeps n2 = 2 n1; with neither, n2 is `default`."""
    if n2 is None:
        n2 = default if n1 is None else 2 * n1
    if n1 is None:
        n1 = n2 // 2
    check_orders(n1, n2)
    return int(n1), int(n2)


def get_interval_levels(ci_prob: float) -> tuple[float, float]:
    """Return the quantile levels of the equal-tailed interval with probability `ci_prob`."""
    if not 0 < ci_prob < 1:
        raise ValueError(f"ci_prob must lie between 0 and 1, such as 0.95; got {ci_prob!r}.")
    return (1 - ci_prob) / 2, (1 + ci_prob) / 2
