"""The command's reports for --by and --select-variables."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from os import PathLike
from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr

import idbayes as idb  # Its names are imported on first use, so `analyze` alone loads no study.
from idbayes.analysis import report_html
from idbayes.analysis.figures import ReportFigure
from idbayes.analysis.report_text import Section, format_report
from idbayes.diagnostics import Diagnostic, format_notes
from idbayes.exceptions import IDBayesWarning
from idbayes.typing import Data
from idbayes.version import __version__

if TYPE_CHECKING:
    from idbayes.studies.groups import Groups

# With more groups than this, each is contrasted with the first one only.
MAX_GROUPS_FOR_ALL_PAIRS = 5


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class StudyReport:
    """A result that the command prints and saves as it does an `Analysis`.

    Attributes
    ----------
    summary_line, interpretation, method : str
        The first line of the report, and its sections "Meaning" and "Method".
    values : dict
        The top-level fields of the JSON output, apart from `tables`.
    tables : dict of DataFrame
        The tables of the report, by their key in the JSON output.
    figure : ReportFigure
        The figure of the HTML report.
    points : DataFrame or None
        Each input row's dimension, for --points.
    diagnostics : tuple of Diagnostic
        The preprocessing steps that were applied, and the estimators' warnings.
    """

    summary_line: str
    interpretation: str
    method: str
    values: Mapping[str, Any]
    tables: Mapping[str, pd.DataFrame]
    figure: ReportFigure
    points: pd.DataFrame | None = None
    diagnostics: tuple[Diagnostic, ...]

    @property
    def notes(self) -> tuple[str, ...]:
        return format_notes(self.diagnostics, "command")

    def to_dict(self) -> dict[str, Any]:
        records = {name: table.to_dict("records") for name, table in self.tables.items()}
        return {**self.values, **records, "notes": list(self.notes), "version": __version__}

    def save(self, path: str | PathLike[str], *, title: str) -> None:
        body = report_html.render_fragment(
            summary_line=self.summary_line,
            sections=self._build_sections(),
            figures=[self.figure],
            tables={name.capitalize(): table for name, table in self.tables.items()},
            expand_tables=True,
        )
        report_html.write_document(path, title=title, body=body)

    def __repr__(self) -> str:
        parts = [format_report(self.summary_line, self._build_sections())]
        for table in self.tables.values():
            parts.append(table.to_string(index=False, float_format="{:.3g}".format))
        return "\n\n".join(parts)

    def _build_sections(self) -> list[Section]:
        return [
            Section("Meaning", self.interpretation),
            Section("Method", self.method),
            *(Section("Note", note) for note in self.notes),
        ]


def build_group_report(X: Data, groups: pd.Series, keywords: Mapping[str, Any]) -> StudyReport:
    """Compare the dimensions of the `groups` of rows of `X`. `keywords` go to `Groups`."""
    # The model's diagnostics hold the same warnings.
    with warnings.catch_warnings(action="ignore", category=IDBayesWarning):
        model = idb.Groups(X, by=groups.array, **keywords)
    fit = model.sample(random_seed=keywords["random_seed"])
    estimates = idb.dimension_by_group(fit).drop(columns="mean").rename(columns={"median": "d"})

    summary_line = f"The dimension of {len(estimates):,} groups by {groups.name!r}"
    if model.meaning == "scale":
        matched_size = int(model.likelihood.size.min())
        summary_line += ", at a matched scale"
        interpretation = (
            "Each d is the rate at which a row's neighbors accumulate with distance. It is for "
            "comparing these groups, and is not a count of latent variables."
        )
        method = _describe_matched_scale(model, matched_size)
    else:
        matched_size = None
        summary_line += ", as manifolds"
        interpretation = (
            "Each d is the number of variables that describe a group's rows, apart from noise."
        )
        method = "Debiased on each group, which allows for noise, curvature and high dimension."

    row_mapping = model.likelihood.rows
    group_of_row = model.likelihood.group[row_mapping.point_of_row]
    return StudyReport(
        summary_line=summary_line,
        interpretation=(
            f"{interpretation} Two groups differ if the interval of their contrast excludes 0."
        ),
        method=(
            f"{method} Intervals are 95%, and each probability is that of a difference above 0, "
            "with ties counting half."
        ),
        values={"meaning": model.meaning, "matched_size": matched_size},
        tables={
            "groups": estimates.reset_index(),
            "contrasts": _compute_contrasts(fit, estimates.index.tolist()),
        },
        figure=ReportFigure(
            "Each group's dimension, with its interval.", partial(idb.plot_groups, fit)
        ),
        points=estimates.drop(columns="size").iloc[group_of_row].set_axis(row_mapping.labels),
        diagnostics=model.diagnostics,
    )


def _describe_matched_scale(model: Groups, matched_size: int) -> str:
    text = (
        f"Neighbors {model.settings['n1']} and {model.settings['n2']} among {matched_size:,} points"
    )
    if model.noise_share:
        text += f", after removing noise with {model.noise_share:.0%} of the variance"
    return f"{text}."


def _compute_contrasts(fit: xr.DataTree, group_names: list[Any]) -> pd.DataFrame:
    """Return a row for each compared pair: the dimension of "group" minus that of "less"."""
    if len(group_names) <= MAX_GROUPS_FOR_ALL_PAIRS:
        pairs = list(combinations(group_names, 2))
    else:
        pairs = [(group_names[0], name) for name in group_names[1:]]
    rows = []
    for reference, group in pairs:
        contrast = idb.contrast(fit, group, reference)
        rows.append({"group": group, "less": reference, **contrast._asdict()})
    return pd.DataFrame(rows)


def build_selection_report(X: Data, keywords: Mapping[str, Any]) -> StudyReport:
    """Find the columns of `X` that predict the others. `keywords` go to `select_variables`."""
    selection = idb.select_variables(X, **keywords)
    return StudyReport(
        summary_line=selection.headline,
        interpretation=(
            "The selected columns predict the others, so they can replace the table. They are not "
            "shown to be causes. A low frequency means that other columns would do as well."
        ),
        method=(
            "Polynomial regression on the selected columns. The fraction explained is that of the "
            "other columns' variance in held-out rows. The frequency is over random halves of the "
            "rows."
        ),
        values={"columns": selection.columns, "noise": selection.noise},
        tables={"path": selection.path.reset_index()},
        figure=ReportFigure(
            "The variance explained as each column is added, from left to right.", selection.plot
        ),
        diagnostics=selection.diagnostics,
    )
