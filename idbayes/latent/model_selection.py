"""Selection of the number of components of an `Embedding`, from its validation errors.

Error arrays have a row for each validation row, and column ``d - 1`` is for `d` components.
"""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from idbayes.latent.holdout import CurvedFit, Holdout, ValidationErrors
from idbayes.validation.resources import Resources, track_progress

# The default model explains this fraction of the best held-out explained variance.
DEFAULT_EXPLAINED_FRACTION = 0.98
# An elbow needs only this fraction, if its error is below that of PCA with PCA_COMPONENT_MARGIN
# more components. The remainder is then the approximation error of the surface.
RELAXED_EXPLAINED_FRACTION = 0.85
PCA_COMPONENT_MARGIN = 10

# At an elbow, the log error drops by MIN_ELBOW_SHARPNESS times the sum of the largest later drop
# and LOG_DROP_OFFSET.
MIN_ELBOW_SHARPNESS = 1.5
LOG_DROP_OFFSET = 0.005
# The component after an elbow is kept if its drop is significant and this fraction of the elbow's.
MIN_DROP_FRACTION_AFTER_ELBOW = 0.01

# An error below this fraction of the variance is the approximation error of the surface.
APPROXIMATION_ERROR = 3e-4
# A model with a reconstruction error below this fraction of the variance counts as exact.
MAX_EXACT_FIT_ERROR = 3 * APPROXIMATION_ERROR
# An improvement is significant if it exceeds this many standard errors.
Z_THRESHOLD = 3
# A model or a component must explain at least this fraction of the variance to count.
MIN_EXPLAINED_FRACTION = 0.01

# A component that divides the reconstruction error per dimension by this factor is kept, even if it
# predicts no hidden entry. A surface that only winds through a solid achieves up to 8.
MIN_RECONSTRUCTION_DROP_RATIO = 10
# Such a drop counts only from a reconstruction error above this fraction of the variance.
MIN_ERROR_BEFORE_DROP = 10 * APPROXIMATION_ERROR
# The ratio of successive principal variances that makes an eigengap.
MIN_EIGENGAP_RATIO = 4

# With at most this many columns, a model may predict nothing until it has the true dimension, so
# every number of components is tried.
MAX_EXHAUSTIVE_COLUMNS = 32
# With more columns these are tried first, and then the neighbors of the selected number.
CURVED_COMPONENT_GRID = (1, 2, 3, 4, 6, 8, 11, 15, 20)


@dataclass(eq=False)
class ComponentSearch:
    """The search over numbers of components.

    Attributes
    ----------
    holdout : Holdout
    curved_fits : dict
        The curved model for each number of components that was tried, or None if it was rejected.
    """

    holdout: Holdout
    curved_fits: dict[int, CurvedFit | None] = field(default_factory=dict)

    def try_curved_model(self, d: int, *, allow_distortion: bool = False) -> bool:
        """Fit and record a curved model of `d` components, and return whether it beats PCA.

        A distorted surface beats PCA but is no evidence of the dimension, so it is recorded only
        with `allow_distortion`.
        """
        fit = self.holdout.fit_curved_model(d)
        is_rejected = fit is not None and fit.is_distorted and not allow_distortion
        self.curved_fits[d] = None if is_rejected else fit
        return fit is not None

    def select_component_count(self, explained_fraction: float | None) -> int:
        """Fit curved models as needed, and return the number of components to keep.

        That is the smallest number that reaches `explained_fraction` of the best explained
        variance or, if it is None, the elbow of the prediction error.
        """
        linear_count = self._select_from_errors(explained_fraction)
        is_exhaustive = self.holdout.column_count <= MAX_EXHAUSTIVE_COLUMNS
        if is_exhaustive:
            max_count = min(self.holdout.column_count, CURVED_COMPONENT_GRID[-1])
            counts = list(range(1, max_count + 1))
        else:
            # With many columns, curvature can only lower the number that PCA needs.
            max_count = min(linear_count, CURVED_COMPONENT_GRID[-1])
            counts = [d for d in CURVED_COMPONENT_GRID if d <= max_count]

        for d in track_progress(
            Resources.from_options(), counts, len(counts), "Selecting n_components"
        ):
            beats_linear = self.try_curved_model(d)
            if d >= linear_count and not beats_linear:
                break
            can_stop_early = not is_exhaustive or self._is_exact(d)
            if can_stop_early and self._select_from_errors(explained_fraction) < d:
                break

        while True:
            selected = self._select_from_errors(explained_fraction)
            nearby = (selected, selected - 1, selected + 1, selected + 2)
            untried = [d for d in nearby if 0 < d <= max_count and d not in self.curved_fits]
            if not untried:
                return selected
            self.try_curved_model(untried[0])

    def has_predictive_model(self) -> bool:
        """Return whether any model predicts hidden entries significantly better than the means."""
        baseline = self.holdout.baseline_errors[:, None]
        errors = self._compute_cumulative_best_errors().prediction
        # Relative improvements are bounded, so that a few rows of large norm do not dominate.
        improvements = (baseline - errors) / (baseline + errors + 1e-300)
        explains_enough = errors.mean(axis=0) < 1 - MIN_EXPLAINED_FRACTION
        return bool((_is_significantly_positive(improvements) & explains_enough).any())

    def build_path_table(self, selected_count: int) -> pd.DataFrame:
        """Return the table `Embedding.path_`, with a row for each number of components."""
        errors = self._collect_errors()
        linear = self.holdout.linear_errors
        counts = pd.RangeIndex(1, errors.prediction.shape[1] + 1, name="n_components")
        table = pd.DataFrame(
            {
                "predicted": 1 - errors.prediction.mean(axis=0),
                "predicted_se": self._compute_ratio_standard_error(errors.prediction),
                "pca_predicted": 1 - linear.prediction.mean(axis=0),
                "pca_predicted_se": self._compute_ratio_standard_error(linear.prediction),
                "rebuilt": 1 - errors.reconstruction.mean(axis=0),
                "pca_rebuilt": 1 - linear.reconstruction.mean(axis=0),
                "curved": [self.curved_fits.get(d) is not None for d in counts],
            },
            index=counts,
        )
        # A linear model that is worse than a smaller curved one says nothing about a curved model
        # of its own size.
        was_tried = counts.isin([selected_count, *self.curved_fits])
        is_best_so_far = table["rebuilt"] >= table["rebuilt"].cummax()
        table.loc[~(was_tried | is_best_so_far), ["predicted", "predicted_se", "rebuilt"]] = np.nan
        return table

    def _compute_ratio_standard_error(self, errors: np.ndarray) -> np.ndarray:
        """Return the delta-method standard error of the mean of `errors` over the baseline's."""
        baseline = self.holdout.baseline_errors[:, None]
        return _compute_standard_error(errors - baseline * errors.mean(axis=0))

    def _is_exact(self, d: int) -> bool:
        return self._collect_errors().reconstruction[:, d - 1].mean() < MAX_EXACT_FIT_ERROR

    def _select_from_errors(self, explained_fraction: float | None) -> int:
        """Return the number of components to keep, given the models that were fitted so far."""
        prediction, reconstruction = self._compute_cumulative_best_errors()
        is_predictive = self.has_predictive_model()
        if explained_fraction is not None:
            errors = prediction if is_predictive else reconstruction
            return _find_sufficient_count(errors, explained_fraction)

        drop_count = _find_last_sharp_drop(reconstruction.mean(axis=0), self.holdout.column_count)
        if is_predictive:
            return max(self._select_from_prediction_errors(prediction), drop_count)
        # Columns that do not predict each other are all needed, unless some have little variance.
        if drop_count > 0:
            return drop_count
        eigengap_count = _find_last_eigengap(self.holdout.linear_errors.reconstruction.mean(axis=0))
        return eigengap_count if eigengap_count > 0 else reconstruction.shape[1]

    def _select_from_prediction_errors(self, errors: np.ndarray) -> int:
        """Return the elbow of `errors` or, without one, the smallest sufficient count."""
        counts = np.arange(1, errors.shape[1] + 1)
        linear_means = self.holdout.linear_errors.prediction.mean(axis=0)
        larger_pca_means = linear_means.take(counts + PCA_COMPONENT_MARGIN - 1, mode="clip")
        beats_larger_pca = errors.mean(axis=0) < larger_pca_means
        default_count = _find_sufficient_count(errors, DEFAULT_EXPLAINED_FRACTION)
        relaxed_count = _find_sufficient_count(errors, RELAXED_EXPLAINED_FRACTION)
        is_allowed = counts >= np.where(beats_larger_pca, relaxed_count, default_count)
        elbow = _find_elbow(np.column_stack([self.holdout.baseline_errors, errors]), is_allowed)
        return default_count if elbow is None else elbow

    def _collect_errors(self) -> ValidationErrors:
        """Return the errors of the accepted curved models, and those of PCA elsewhere."""
        prediction = self.holdout.linear_errors.prediction.copy()
        reconstruction = self.holdout.linear_errors.reconstruction.copy()
        for d, fit in self.curved_fits.items():
            if fit is not None:
                prediction[:, d - 1] = fit.errors.prediction
                reconstruction[:, d - 1] = fit.errors.reconstruction
        return ValidationErrors(prediction=prediction, reconstruction=reconstruction)

    def _compute_cumulative_best_errors(self) -> ValidationErrors:
        """Return, for each `d`, the errors of the best model with at most `d` components."""
        errors = self._collect_errors()
        linear = self.holdout.linear_errors
        return ValidationErrors(
            prediction=_take_cumulative_best(errors.prediction, linear.prediction),
            reconstruction=_take_cumulative_best(errors.reconstruction, linear.reconstruction),
        )


def _take_cumulative_best(curved_errors: np.ndarray, linear_errors: np.ndarray) -> np.ndarray:
    """Replace each column by the one of least mean, in either array, at or before its index."""
    is_curved_better = curved_errors.mean(axis=0) < linear_errors.mean(axis=0)
    errors = np.where(is_curved_better, curved_errors, linear_errors)
    means = errors.mean(axis=0)
    is_new_minimum = means == np.minimum.accumulate(means)
    best_indices = np.maximum.accumulate(np.where(is_new_minimum, np.arange(len(means)), 0))
    return errors[:, best_indices]


def _find_sufficient_count(errors: np.ndarray, explained_fraction: float) -> int:
    """Return the fewest components that reach `explained_fraction` of the best explained."""
    explained = 1 - errors.mean(axis=0)
    return int((explained >= explained_fraction * explained.max()).argmax()) + 1


def _find_elbow(errors: np.ndarray, is_allowed: np.ndarray) -> int | None:
    """Return the number of components at the sharpest elbow of the log error, if there is one.

    Parameters
    ----------
    errors : ndarray of shape (n_rows, max_count + 1)
        Column `d` is for `d` components, starting from 0.
    is_allowed : ndarray of bool, of shape (max_count,)
        Whether each number of components, starting from 1, may be the elbow.
    """
    log_drops = -np.diff(np.log(errors.mean(axis=0) + APPROXIMATION_ERROR))
    next_drops = np.append(log_drops[1:], 0)
    max_later_drops = np.maximum.accumulate(next_drops[::-1])[::-1]
    significant_drops = log_drops * _is_significantly_positive(-np.diff(errors))
    sharpness = significant_drops / (max_later_drops + LOG_DROP_OFFSET) * is_allowed
    elbow_index = int(sharpness.argmax())
    if sharpness[elbow_index] <= MIN_ELBOW_SHARPNESS:
        return None
    next_drop = np.append(significant_drops, 0)[elbow_index + 1]
    if next_drop > MIN_DROP_FRACTION_AFTER_ELBOW * significant_drops[elbow_index]:
        return elbow_index + 2
    return elbow_index + 1


def _find_last_sharp_drop(mean_errors: np.ndarray, column_count: int) -> int:
    """Return the last component that sharply lowers the error per remaining dimension, or 0."""
    errors = np.append(1, mean_errors[: column_count - 1])
    errors_per_dimension = errors / (column_count - np.arange(len(errors)))
    is_sharp = errors_per_dimension[:-1] > MIN_RECONSTRUCTION_DROP_RATIO * errors_per_dimension[1:]
    return _count_through_last_true(is_sharp & (errors[:-1] > MIN_ERROR_BEFORE_DROP))


def _find_last_eigengap(mean_linear_errors: np.ndarray) -> int:
    """Return the last principal component with far more variance than the next one, or 0."""
    variances = -np.diff(mean_linear_errors, prepend=1)
    thresholds = np.maximum(MIN_EIGENGAP_RATIO * variances[1:], MIN_EXPLAINED_FRACTION)
    return _count_through_last_true(variances[:-1] > thresholds)


def _count_through_last_true(mask: np.ndarray) -> int:
    return int(np.flatnonzero(mask).max(initial=-1)) + 1


def _is_significantly_positive(values: np.ndarray) -> np.ndarray:
    """Return whether the mean of each column exceeds `Z_THRESHOLD` standard errors."""
    return values.mean(axis=0) > Z_THRESHOLD * _compute_standard_error(values)


def _compute_standard_error(values: np.ndarray) -> np.ndarray:
    return values.std(axis=0) / np.sqrt(max(len(values) - 1, 1))
