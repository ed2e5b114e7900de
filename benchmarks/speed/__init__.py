"""The time and memory of every feature, each beside a peer or a lower bound."""

from collections.abc import Callable, Iterator
from typing import Any

# The name of each row of a table, and the function that measures its columns.
type Measurements = Iterator[tuple[str, Callable[[], dict[str, Any]]]]
