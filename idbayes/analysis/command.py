"""Execution of the command: from its parsed arguments to a result and the output files."""

import warnings
from argparse import Namespace
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from idbayes.analysis.analyze import analyze
from idbayes.analysis.loading import LoadedData, load_data
from idbayes.analysis.result import Analysis
from idbayes.analysis.study_reports import StudyReport, build_group_report, build_selection_report
from idbayes.core.scalar_model import TooFewPointsWarning
from idbayes.diagnostics import Diagnostic
from idbayes.exceptions import IDBayesWarning, collect_warnings
from idbayes.io.csv_output import write_csv
from idbayes.preprocessing.neighbors import Neighbors
from idbayes.validation.frames import is_aligned

if TYPE_CHECKING:
    from idbayes.latent.embedding import Embedding


@dataclass(frozen=True, eq=False, kw_only=True)
class CommandRun:
    """A finished analysis, with the arguments and the input that its output files require."""

    arguments: Namespace
    loaded: LoadedData
    result: Analysis | StudyReport

    def write_output_files(self) -> None:
        """Write the files of --coordinates, --report and --points."""
        if isinstance(self.result, Analysis):
            self._write_analysis_files(self.result)
        else:
            self._write_study_files(self.result)

    def _write_analysis_files(self, result: Analysis) -> None:
        arguments = self.arguments
        embedding = None
        if arguments.coordinates or arguments.report:
            embedding = _fit_embedding(result, is_required=arguments.coordinates is not None)
        if arguments.coordinates:
            self._write_rows(result.coordinates(embedding), arguments.coordinates)
        if arguments.report:
            result.save(arguments.report, title=arguments.file.name, embedding=embedding)
        if arguments.points:
            self._write_rows(result.points(), arguments.points)

    def _write_study_files(self, result: StudyReport) -> None:
        arguments = self.arguments
        if arguments.report:
            result.save(arguments.report, title=arguments.file.name)
        if arguments.points and result.points is not None:
            self._write_rows(result.points, arguments.points)

    def _write_rows(self, row_results: pd.DataFrame, path: Path) -> None:
        write_csv(_join_metadata_columns(row_results, self.loaded), path)


def run_command(arguments: Namespace) -> CommandRun:
    """Load `arguments.file`, and run the analysis that `arguments` select."""
    loaded = load_data(arguments)
    warning_diagnostics: list[Diagnostic] = []
    with collect_warnings(warning_diagnostics, TooFewPointsWarning):
        result = _compute_result(loaded, arguments)
    diagnostics = dict.fromkeys([*loaded.diagnostics, *warning_diagnostics, *result.diagnostics])
    result = replace(result, diagnostics=tuple(diagnostics))
    return CommandRun(arguments=arguments, loaded=loaded, result=result)


def _compute_result(loaded: LoadedData, arguments: Namespace) -> Analysis | StudyReport:
    """Call `select_variables`, `Groups` or `analyze`, with the keywords that `arguments` set."""
    X = loaded.X
    groups = loaded.row_metadata.get("by")
    is_study = groups is not None or arguments.select_variables
    if is_study and (loaded.kind in ("graph", "discrete") or is_aligned(X)):
        raise ValueError(
            "--by and --select-variables require measurements, not graphs or sequences."
        )

    dependence_keywords: dict[str, Any] = {"independent": arguments.independent}
    for name in ("order", "runs"):
        if name in loaded.row_metadata:
            dependence_keywords[name] = loaded.row_metadata[name].array
    keywords: dict[str, Any] = {
        "columns": "all",  # `load_data` has excluded the metadata columns.
        "standardize": arguments.standardize,
        "period": arguments.period,
        "random_seed": arguments.seed,
    }
    if arguments.distances:
        X = Neighbors.from_distances(X, measure=loaded.distance_measure, **dependence_keywords)
    else:
        keywords |= dependence_keywords
    if arguments.select_variables:
        return build_selection_report(X, keywords)

    keywords["metric"] = arguments.metric
    keywords["max_points"] = "auto" if arguments.max_points is None else arguments.max_points
    if groups is not None:
        return build_group_report(X, groups, keywords)
    result = analyze(X, kind=loaded.kind, ignore_weights=arguments.ignore_weights, **keywords)
    return replace(result, interface="command")


def _fit_embedding(result: Analysis, *, is_required: bool) -> Embedding | None:
    """Return `result.embed()`. If the data has no embedding, return None unless `is_required`."""
    try:
        # Its warnings repeat the preprocessing notes, which are already printed.
        with warnings.catch_warnings(action="ignore", category=IDBayesWarning):
            return result.embed()
    except ValueError:
        if is_required:
            raise
        return None


def _join_metadata_columns(row_results: pd.DataFrame, loaded: LoadedData) -> pd.DataFrame:
    """Return each input row's label, its metadata columns as written, and its `row_results`.

    The results are NaN for a row that was dropped.
    """
    if loaded.kind == "graph":
        return row_results.reset_index(names="node")
    if loaded.file_table is None:
        return row_results.reset_index(names=row_results.index.name or "row")
    full_table = loaded.file_table.frame
    metadata_names = [name for name in full_table.columns if name not in loaded.X.columns]
    metadata = loaded.file_table.read_verbatim(metadata_names)
    is_scalar_column = [np.ndim(entry) == 0 for entry in metadata.iloc[0]]
    metadata = metadata.loc[:, is_scalar_column]
    colliding_names = {name: f"{name}_" for name in row_results.columns if name in metadata.columns}
    row_results = row_results.rename(columns=colliding_names).reindex(full_table.index)
    return pd.concat([metadata, row_results], axis=1).reset_index(allow_duplicates=True)
