"""The types of the public arguments. They are aliases, so importing one loads no other library."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    import matplotlib.axes
    import numpy as np
    import pandas as pd
    import xarray as xr
    from numpy.typing import ArrayLike
    from pytensor.tensor import TensorVariable


class HasShape(Protocol):
    """A sparse matrix, an AnnData, a tensor, another library's table, or an array on disk."""

    @property
    def shape(self) -> tuple[int, ...]: ...


class HasLabels(Protocol):
    """A `Neighbors`, or the result of `prepare`."""

    @property
    def labels(self) -> pd.Index: ...


class Network(Protocol):
    """A networkx graph."""

    def is_directed(self) -> bool: ...


type Data = ArrayLike | pd.DataFrame | xr.Dataset | xr.DataTree | HasShape | HasLabels
type DataSets = Data | Mapping[Hashable, Data] | Iterable[Data]
type Sequences = Iterable[str] | Mapping[Hashable, str]
type Graph = Network | Data | Iterable[tuple[Hashable, Hashable]]
type PerRow = str | ArrayLike | pd.Series  # A value for each row, or the name of their column.
type Covariates = PerRow | Sequence[str] | pd.DataFrame | Mapping[str, PerRow]
type Period = float | Sequence[float | None] | Mapping[Hashable, float] | np.ndarray
type Distribution = TensorVariable  # What pm.X.dist(...) returns.
type Tensor = TensorVariable | ArrayLike  # Numbers, or an expression in a PyMC model.
type Variable = TensorVariable
type Axes = matplotlib.axes.Axes
