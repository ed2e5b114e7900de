"""`Analysis`: the result of `analyze`, with the methods that export and render it."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from idbayes.analysis import figures, report_html, report_text
from idbayes.analysis.record import AnalysisRecord
from idbayes.exceptions import IDBayesWarning
from idbayes.manifold.strata.coordinates import STRATA_STEPS
from idbayes.preprocessing.prepared_data import Prepared, prepare_data
from idbayes.typing import Axes
from idbayes.version import __version__

if TYPE_CHECKING:
    from idbayes.latent.embedding import Embedding


@dataclass(frozen=True, eq=False, repr=False)
class Analysis(AnalysisRecord):
    """The dimension of a data set. Print it, show it in a notebook, or `save` it as HTML.

    Printing, plotting and saving use only what `analyze` has computed, and fit nothing.

    Attributes
    ----------
    meaning : {"manifold", "scale"}
        Whether `d` is the dimension of a manifold or, if the data shows none, that at `radius`.
    d, lower, upper : float
        The dimension and its interval. With several manifolds, those of the largest.
    radius : float or None
        For "scale": the radius at which `d` was estimated.
    bounds : tuple of float or None
        For "scale": the interval in which a manifold's dimension would lie.
    noise : float or None
        For one manifold: the residual standard deviation in each column.
    probabilities : Series or None
        For one manifold: the posterior probability of each integer, in descending order.
    tiers : str or None
        For a bimodal posterior: both dimensions, with and without the low-variance directions.
    spectrum : CurvedSpectrum or None
        The evidence for or against one manifold, for `plot_spectrum`.
    manifolds : DataFrame
        A row for each of the `n_manifolds`: `d`, `lower`, `upper`, its `share` of the rows, its
        `size` in distinct sampled points, and its `noise`. That is NaN if d leaves no residual, and
        with several manifolds in counts it is in Pearson residuals. The shares sum to less than 1
        if some rows lie near no manifold.
    profile : DataFrame
        The scale profile. `plateau` holds the rows of its plateau, and is empty if it has none.
    linear : int or None
        The linear dimension: the number of factors that linear factor analysis finds.
    method : str
        The estimator that gave `d`.
    fits : dict of DataTree
        Every underlying fit, by model name. Several manifolds have "Manifold 0" and so on.
    notes : tuple of str
        The preprocessing steps that were applied, and the estimators' warnings.
    diagnostics : tuple of Diagnostic
        The same as typed records, each with its `kind` and `values`.

    Examples
    --------
    >>> import idbayes as idb
    >>> result = idb.analyze(idb.datasets.swiss_roll(500, random_seed=0).X)
    >>> result.d, result.points().columns.tolist()
    (2.0, ['manifold', 'probability', 'd', 'lower', 'upper'])
    """

    def points(self) -> pd.DataFrame:
        """Return each input row's `manifold`, its `probability`, and that manifold's dimension.

        A row outside the subsample is classified as a new row. A dropped row, such as an outlier,
        has NaN, and so has one that lies near none of several manifolds.
        """
        return self._assignments.join(self.manifolds[["d", "lower", "upper"]], on="manifold")

    def embed(
        self, n_components: int | float | None = None, *, manifold: int | None = None
    ) -> Embedding:
        """Fit an `Embedding` to the data, with the preprocessing that `analyze` chose.

        Parameters
        ----------
        n_components : int or float, optional
            As in `Embedding`. The default is the dimension of the manifold, or the highest of
            several. If the data shows no manifold, it is chosen on held-out entries.
        manifold : int, optional
            An index of `manifolds`. Only that manifold's rows are then fitted, and the default of
            `n_components` is its dimension.

        Returns
        -------
        Embedding
            Its `transform` gives each row's coordinates.
        """
        from idbayes.latent.embedding import Embedding  # Deferred: it imports scikit-learn.

        data = self._get_prepared_data()
        d = self.manifolds["d"].max()
        if manifold is not None:
            data = _prepare_rows(data, self._find_manifold_rows(manifold))
            d = self.manifolds["d"][manifold]
        if n_components is None and self.meaning == "manifold":
            n_components = max(round(d), 1)
        return Embedding(n_components).fit(data)

    def coordinates(
        self, embedding: Embedding | None = None, *, manifold: int | None = None
    ) -> pd.DataFrame:
        """Return each input row's coordinates, indexed by the rows' labels.

        Parameters
        ----------
        embedding : Embedding, optional
            The result of `embed`. By default ``embed(manifold=manifold)`` is fitted on the first
            call, and cached.
        manifold : int, optional
            An index of `manifolds`. The rows of the others then have NaN.

        Returns
        -------
        DataFrame
            The columns are "coordinate_0", "coordinate_1" and so on. A row whose values are all
            missing has NaN.
        """
        data = self._get_prepared_data()
        if embedding is None:
            embedding = self._get_default_embedding(manifold)
        if manifold is None:
            values = np.asarray(embedding.transform(data))
        else:
            row_indices = self._find_manifold_rows(manifold)
            values = np.full((data.table.row_count, embedding.n_components_), np.nan)
            values[row_indices] = embedding.transform(data.table.select_rows(row_indices))
        return pd.DataFrame(values, index=data.table.labels).add_prefix("coordinate_")

    def to_dict(self) -> dict[str, Any]:
        """Return the result as built-in types that `json.dumps` accepts."""
        plateau_radii = None
        if self.plateau_range is not None:
            plateau_radii = self.plateau["radius"].iloc[[0, -1]].tolist()
        return {
            "meaning": self.meaning,
            "d": self.d,
            "lower": self.lower,
            "upper": self.upper,
            "ci_prob": self.ci_prob,
            "radius": self.radius,
            "bounds": self.bounds,
            "noise": self.noise,
            "tiers": self.tiers,
            "kind": self.kind,
            "method": self.method,
            "n_manifolds": self.n_manifolds,
            "linear": self.linear,
            "manifolds": self.manifolds.replace({np.nan: None}).to_dict("records"),
            "probabilities": None if self.probabilities is None else self.probabilities.to_dict(),
            "plateau": plateau_radii,
            "profile": self.profile.to_dict("records"),
            "notes": list(self.notes),
            "version": __version__,
        }

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the main evidence for the estimate, and return the axes.

        For one manifold that is the curved spectrum or, if it has no clear gap, the posterior. For
        several it is the rows, colored by manifold. At a scale it is the scale profile.
        """
        return figures.list_figures(self)[0].draw(ax=ax)

    def plot_profile(self, ax: Axes | None = None) -> Axes:
        """Draw the scale profile with the plateau and the estimate marked, and return the axes."""
        return figures.draw_profile(self, ax)

    def save(
        self,
        path: str | PathLike[str],
        *,
        title: str = "Intrinsic dimension",
        embedding: Embedding | None = None,
    ) -> None:
        """Write a self-contained HTML report.

        Parameters
        ----------
        path : str or path
            The output file. It is replaced atomically.
        title : str
            The title of the HTML document.
        embedding : Embedding, optional
            The result of `embed`. It adds a plot of the coordinates, and their held-out accuracy.
        """
        report_html.write_document(path, title=title, body=self._render_html(embedding))

    def __repr__(self) -> str:
        return report_text.format_report(
            report_text.format_summary_line(self), report_text.build_sections(self)
        )

    def _repr_html_(self) -> str:
        return self._render_html(embedding=None)

    def _render_html(self, embedding: Embedding | None) -> str:
        report_figures = figures.list_figures(self)
        tables = {"Profile": self.profile}
        if self.n_manifolds > 1:
            tables = {"Manifolds": self.manifolds.reset_index(names="manifold")} | tables
        if embedding is not None:
            row_colors = self.points()["manifold"].array if self.n_manifolds > 1 else None
            report_figures.append(figures.build_embedding_figure(embedding, row_colors))
        return report_html.render_fragment(
            summary_line=report_text.format_summary_line(self),
            sections=report_text.build_sections(self, embedding),
            figures=report_figures,
            tables=tables,
        )

    def _get_prepared_data(self) -> Prepared:
        if self.prepared_data is None:
            raise ValueError(
                f"An embedding requires continuous measurements, but this data is of kind "
                f"{self.kind!r}."
            )
        return self.prepared_data

    def _find_manifold_rows(self, manifold: int) -> np.ndarray:
        """Return the indices of the input rows that lie on `manifold`."""
        if manifold not in range(self.n_manifolds):
            raise ValueError(
                f"manifold must be an index of manifolds, from 0 to {self.n_manifolds - 1}; got "
                f"{manifold!r}."
            )
        return np.flatnonzero(self._assignments["manifold"] == manifold)

    def _get_default_embedding(self, manifold: int | None) -> Embedding:
        if manifold not in self._default_embeddings:
            # Its warnings repeat the preprocessing notes of this result.
            with warnings.catch_warnings(action="ignore", category=IDBayesWarning):
                self._default_embeddings[manifold] = self.embed(manifold=manifold)
        return self._default_embeddings[manifold]

    @cached_property
    def _default_embeddings(self) -> dict[int | None, Embedding]:
        return {}

    @cached_property
    def _assignments(self) -> pd.DataFrame:
        return self.assign_rows()


def _prepare_rows(data: Prepared, row_indices: np.ndarray) -> Prepared:
    """Prepare the input rows at `row_indices`, with the metric and choice of scaling of `data`."""
    if data.unmet_embedding_requirement is not None:
        raise ValueError(f"Embedding needs {data.unmet_embedding_requirement}.")
    options = replace(
        data.preprocessor.options,
        standardize=data.preprocessor.column_scale is not None,
        order=None,
        runs=None,
        independent=True,
    )
    table = data.table.select_rows(row_indices)
    return prepare_data(table, options, np.random.default_rng(0), k=2, steps=STRATA_STEPS)
