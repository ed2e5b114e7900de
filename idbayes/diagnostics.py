"""`Diagnostic`: a typed record of something that was found in the data or done to it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

type Interface = Literal["python", "command"]

# Every value of `Diagnostic.kind`, by the stage that reports it.
type DiagnosticKind = Literal[
    # Reading files.
    "blank_lines",
    "commented_header",
    "empty_file_columns",
    "incomplete_rows",
    "non_data_lines",
    "numeric_header",
    "title_lines",
    # Validation of the input.
    "ambiguous_vector_columns",
    "condensed_distance_matrix",
    "correlation_matrix",
    "directed_graph",
    "distance_matrix",
    "edge_list",
    "excluded_columns",
    "flattened_array",
    "graph_without_distances",
    "neighbor_graph",
    "non_square_distances",
    "possibly_squared_distances",
    "too_few_columns",
    "unordered_categories",
    "vector_column",
    "weighted_graph",
    # Preprocessing and the neighbor search.
    "closed_curve",
    "closed_loop",
    "constant_columns",
    "count_residuals",
    "derived_columns",
    "dithered_values",
    "duplicate_rows",
    "encoded_categories",
    "few_levels",
    "imputed_values",
    "many_periods_spanned",
    "mostly_missing_columns",
    "mostly_missing_rows",
    "mostly_missing_values",
    "new_outlier_rows",
    "non_recurrent_trajectory",
    "off_manifold_rows",
    "open_curve",
    "outlier_rows",
    "replicate_rows",
    "sampled_rows",
    "scale_imbalance",
    "search_too_long",
    "sentinel_value",
    "single_column",
    "standardized_columns",
    "standardized_periods",
    "thinned_rows",
    "tied_distances",
    "too_few_distinct_rows",
    "too_large_to_dither",
    "unsupported_metric",
    # Estimators of one dimension.
    "binding_neighbor_cap",
    "boundary_dominated_lattice",
    "disconnected_neighborhoods",
    "divergences",
    "dominant_columns",
    "iteration_not_converged",
    "lattice_too_large",
    "no_plateau",
    "not_converged",
    "out_of_distribution",
    "periodic_wrap",
    "regular_spacing",
    "scale_dependent_estimate",
    "too_few_points",
    # `analyze` and the command.
    "detected_edge_list",
    "inapplicable_option",
    "recorded_metric",
    "scaling_dependent_dimension",
    "transposed_names",
    # Studies.
    "coarse_scale",
    "inseparable_noise",
    "matched_noise",
    "other_groups_preprocessed",
    "sequential_neighbors",
    "size_confounding",
    # Latent variables.
    "component_limit",
    "constant_inlier_columns",
    "independent_columns",
    "noise_columns",
    "noise_weighting",
    "outlier_entries",
    "selected_columns",
    "selection_limit",
    # Mixtures.
    "components_saturated",
    "mixture_meaning",
    "mixture_not_converged",
    "pooled_groups",
    "sampling_interrupted",
    "stratum_without_manifold",
]


class Remedy(NamedTuple):
    """What the user can do, as a sentence for a Python caller and one for the command line."""

    python: str
    command: str


@dataclass(frozen=True)
class Diagnostic:
    """A note, a warning or the cause of an error.

    Code that needs to recognize a diagnostic compares its `kind`, and never its text.

    Parameters
    ----------
    kind : str
        The type of the finding, such as ``"outlier_rows"``.
        ``idbayes.diagnostics.DiagnosticKind`` lists them all.
    message : str
        What was found or done, in full sentences that hold for every interface.
    values : dict
        The quantities, columns or row labels that the message reports.
    remedy : Remedy or None
        What the user can do, if the wording depends on the interface.

    Examples
    --------
    >>> import idbayes as idb
    >>> X = idb.datasets.cube(200, d=3, random_seed=0).X
    >>> X[7] = 1e20
    >>> (diagnostic,) = idb.prepare(X).diagnostics
    >>> diagnostic.kind, diagnostic.values["rows"].tolist()
    ('outlier_rows', [7])
    """

    kind: DiagnosticKind
    message: str
    values: Mapping[str, Any] = field(default_factory=dict, compare=False)
    remedy: Remedy | None = None

    def format_text(self, interface: Interface = "python") -> str:
        """Return the message, followed by the remedy in the terms of `interface`."""
        if self.remedy is None:
            return self.message
        remedy_text = self.remedy.python if interface == "python" else self.remedy.command
        return f"{self.message} {remedy_text}".strip()

    def __str__(self) -> str:
        return self.format_text()


def format_notes(
    diagnostics: Iterable[Diagnostic], interface: Interface = "python"
) -> tuple[str, ...]:
    """Return the text of each diagnostic, as the public `notes` attributes hold it."""
    return tuple(diagnostic.format_text(interface) for diagnostic in diagnostics)
