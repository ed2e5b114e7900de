"""`Manifolds`: the strata that `analyze` reports, with their fits and the rows' assignments."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from idbayes.core import schema
from idbayes.linalg.pca import compute_leading_axes
from idbayes.manifold.local_membership import MembershipModel
from idbayes.manifold.spectrum import fit_curved_spectrum
from idbayes.manifold.strata.segmentation import NEIGHBOR_COUNT
from idbayes.manifold.strata.stratification import StrataSample, Stratification
from idbayes.manifold.strata.stratum import Stratum
from idbayes.manifold.summaries import drop_constant_columns
from idbayes.neighbors.nearest import find_nearest_neighbors
from idbayes.neighbors.table import NeighborTable
from idbayes.preprocessing.prepared_data import Prepared
from idbayes.validation.labels import RowMapping
from idbayes.validation.resources import make_batches

SAMPLE_SHAPE = (4, 1000)  # The chains and draws that every model has by default.
BATCH_ENTRIES = 2**24  # For the input rows that are outside the subsample.


@dataclass(frozen=True, eq=False)
class Manifolds:
    """The strata of a data set that show a manifold.

    Attributes
    ----------
    sample : StrataSample
    strata : tuple of Stratum
        In ascending order of dimension.
    membership_model : MembershipModel
        It may have one more stratum, which shows no manifold.
    """

    sample: StrataSample
    strata: tuple[Stratum, ...]
    membership_model: MembershipModel

    @classmethod
    def from_stratification(cls, sample: StrataSample, stratification: Stratification) -> Manifolds:
        """`stratification` is the result of ``fit_strata(sample)``."""
        table = sample.data.neighbors.table(NEIGHBOR_COUNT)
        return cls(
            sample=sample,
            strata=tuple(stratum for stratum in stratification.strata if stratum.shows_a_manifold),
            membership_model=MembershipModel.fit(sample, stratification, table),
        )

    @property
    def labels(self) -> np.ndarray:
        """Each point's index into `strata`, or their number if it lies near no manifold."""
        return self.membership_model.training_membership.argmax(axis=1)

    @property
    def sizes(self) -> np.ndarray:
        """The number of points on each manifold."""
        return np.bincount(self.labels, minlength=len(self.strata))[: len(self.strata)]

    @property
    def has_counts(self) -> bool:
        """Whether the strata were found among the Pearson residuals of counts."""
        return self.sample.coordinates.count_transform is not None

    def summarize(self, ci_prob: float) -> pd.DataFrame:
        """Return each manifold's `d`, `lower`, `upper`, `share`, `size` and `noise`."""
        estimates = pd.DataFrame([stratum.estimate(ci_prob) for stratum in self.strata])
        return estimates.assign(
            share=self.sizes / len(self.labels),
            size=self.sizes,
            noise=np.array([self._estimate_noise(stratum) for stratum in self.strata], dtype=float),
        )

    def sample_fits(self, rng: np.random.Generator) -> dict[str, xr.DataTree]:
        """Return a fit with exact draws of each manifold's dimension, by name."""
        fits = {}
        for index, stratum in enumerate(self.strata):
            draws = rng.choice(stratum.dimensions, SAMPLE_SHAPE, p=stratum.compute_probabilities())
            core_labels = self.sample.data.labels[self.sample.indices[stratum.core_indices]]
            fits[f"Manifold {index}"] = schema.build_fit(
                model="Stratum",
                settings={"meaning": "manifold"},
                rows=RowMapping.from_labels(core_labels),
                posterior={"d": ((), draws.astype(float))},
                sample_stats={},
                observed={},
                constants={"p_manifold": stratum.p_manifold},
            )
        return fits

    def project_points(self) -> pd.DataFrame:
        """Return the sample's first two principal components "x" and "y", and its "manifold"."""
        values = self.sample.values
        centered = (values - values.mean(axis=0)) / abs(values).max()
        x, y = (centered @ compute_leading_axes(centered, 2)).T
        return pd.DataFrame({"x": x, "y": y, "manifold": self.labels[self.sample.indices]})

    def assign_rows(self) -> pd.DataFrame:
        """Return each input row's "manifold" and its "probability", or NaN if it has none."""
        data = self.sample.data
        rows = data.rows
        membership = rows.expand_to_rows(self.membership_model.training_membership)
        indices = rows.unsampled_rows
        if len(indices) > 0:
            for batch in make_batches(len(indices), BATCH_ENTRIES / data.table.column_count):
                membership[indices[batch]] = self._predict_membership(data, indices[batch])
        labels = membership.argmax(axis=1)
        probabilities = membership.max(axis=1)
        has_manifold = (labels < len(self.strata)) & ~np.isnan(probabilities)
        assignments = pd.DataFrame({"manifold": labels, "probability": probabilities}, rows.labels)
        return assignments.where(np.broadcast_to(has_manifold[:, None], assignments.shape))

    def _predict_membership(self, data: Prepared, row_indices: np.ndarray) -> np.ndarray:
        """Return the membership of the input rows at `row_indices`, or NaN for an unusable row."""
        metric = data.neighbors.metric
        assert metric is not None
        rows = data.preprocessor.transform(data.preprocessor.read_input_rows(row_indices))
        distances, indices = find_nearest_neighbors(
            rows.values, data.X, NEIGHBOR_COUNT, metric, data.neighbors.resources
        )
        table = NeighborTable(metric.convert_distances(distances), indices)
        membership = self.membership_model.predict(rows.values, table, is_missing=None)
        # A row in the tail of every stratum's density takes the membership of its nearest point.
        is_outlier = ~membership.any(axis=1)
        membership[is_outlier] = self.membership_model.training_membership[indices[is_outlier, 0]]
        membership[~rows.is_usable] = np.nan
        return membership

    def _estimate_noise(self, stratum: Stratum) -> float | None:
        core = drop_constant_columns(self.sample.values[stratum.core_indices])
        return fit_curved_spectrum(core).noise(stratum.estimate().d)
