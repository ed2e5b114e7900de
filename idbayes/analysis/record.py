"""The values that `analyze` computes. `Analysis` adds the methods that present them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from idbayes.core.model import Estimate
from idbayes.core.plateau import Plateau
from idbayes.diagnostics import Diagnostic, Interface, format_notes
from idbayes.manifold.spectrum import CurvedSpectrum
from idbayes.preprocessing.prepared_data import Prepared


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AnalysisRecord:
    """The fields of an `Analysis`, whose docstring describes the public ones."""

    kind: str
    meaning: str
    method: str
    ci_prob: float
    manifolds: pd.DataFrame
    profile: pd.DataFrame
    fits: Mapping[str, xr.DataTree]
    diagnostics: tuple[Diagnostic, ...]
    linear: int | None = None
    radius: float | None = None
    bounds: tuple[float, float] | None = None
    noise: float | None = None
    probabilities: pd.Series | None = None
    tiers: str | None = None
    spectrum: CurvedSpectrum | None = None

    # The size of the input, as a sentence.
    data_description: str
    # The range of rows of `profile` that form its plateau.
    plateau_range: Plateau | None
    # Returns each input row's "manifold" and its "probability". It may search for neighbors.
    assign_rows: Callable[[], pd.DataFrame]
    # The likeliest integers in the interval, and why it is wide.
    uncertainty_note: str | None = None
    # The outcome of the search for several manifolds, as a sentence.
    manifold_search_note: str = "Not examined: that needs continuous measurements."
    # With several manifolds: "x" and "y" on two principal components, and "manifold", which is
    # `n_manifolds` for a point near none.
    projection: pd.DataFrame | None = None
    # Whether the manifolds' noise is that of the Pearson residuals of counts.
    has_count_noise: bool = False
    # The preprocessed input. It is None for discrete data and graphs.
    prepared_data: Prepared | None = None
    # Whether remedies and next steps name Python calls or command-line options.
    interface: Interface = "python"

    @property
    def d(self) -> float:
        return float(self._largest_manifold["d"])

    @property
    def lower(self) -> float:
        return float(self._largest_manifold["lower"])

    @property
    def upper(self) -> float:
        return float(self._largest_manifold["upper"])

    @property
    def n_manifolds(self) -> int:
        return len(self.manifolds)

    @property
    def plateau(self) -> pd.DataFrame:
        if self.plateau_range is None:
            return self.profile.iloc[:0]
        return self.profile.iloc[self.plateau_range.first : self.plateau_range.last + 1]

    @property
    def notes(self) -> tuple[str, ...]:
        return format_notes(self.diagnostics, self.interface)

    @property
    def _largest_manifold(self) -> pd.Series:
        return self.manifolds.iloc[int(self.manifolds["share"].argmax())]


def assign_to_one_manifold(labels: pd.Index) -> pd.DataFrame:
    """Return the assignment of every row in `labels` to manifold 0, with probability 1."""
    return pd.DataFrame({"manifold": 0, "probability": 1.0}, index=labels)


def tabulate_one_manifold(estimate: Estimate, size: int, noise: float | None) -> pd.DataFrame:
    """Return `AnalysisRecord.manifolds` for an `estimate` that holds for all `size` points."""
    table = pd.DataFrame([estimate])
    return table.assign(share=1.0, size=size, noise=np.nan if noise is None else noise)
