"""Diagnostics about the groups of a study, summarized so that many groups give few warnings."""

from collections.abc import Sequence
from dataclasses import replace

from idbayes.diagnostics import Diagnostic, Remedy
from idbayes.exceptions import format_items
from idbayes.studies.samples import GroupSample, attribute_to_group

# The smallest group makes the scale too coarse if it has under MIN_FINE_SCALE_POINTS points, and
# the largest has over MAX_GROUP_SIZE_RATIO times as many.
MIN_FINE_SCALE_POINTS = 50
MAX_GROUP_SIZE_RATIO = 4


def summarize_group_preprocessing(samples: Sequence[GroupSample]) -> list[Diagnostic]:
    """Return the diagnostics of the first sample that has any, and one that names the others."""
    changed = [sample for sample in samples if sample.diagnostics]
    if not changed:
        return []
    first, *others = changed
    diagnostics = [attribute_to_group(diagnostic, first.name) for diagnostic in first.diagnostics]
    if others:
        diagnostics.append(
            Diagnostic(
                kind="other_groups_preprocessed",
                message=f"Rows or columns were also changed in groups {_format_names(others)}.",
                values={"groups": [sample.name for sample in others]},
            )
        )
    return diagnostics


def summarize_dominant_columns(samples: Sequence[GroupSample]) -> list[Diagnostic]:
    """Return the first sample's diagnostic of dominant columns, which also names the others."""
    affected = [sample for sample in samples if sample.dominant_column_diagnostic is not None]
    if not affected:
        return []
    first, *others = affected
    assert first.dominant_column_diagnostic is not None
    diagnostic = attribute_to_group(first.dominant_column_diagnostic, first.name)
    if others:
        diagnostic = replace(
            diagnostic,
            message=f"{diagnostic.message} A few columns also dominate in {_format_names(others)}.",
            values={**diagnostic.values, "other_groups": [sample.name for sample in others]},
        )
    return [diagnostic]


def diagnose_sequential_groups(samples: Sequence[GroupSample]) -> Diagnostic:
    """Report that `samples` have sequential neighbors, and were not thinned."""
    return Diagnostic(
        kind="sequential_neighbors",
        message=(
            f"In groups {_format_names(samples)} most nearest neighbors are adjacent rows, as in "
            "a trajectory, so their estimates are too low."
        ),
        values={"groups": [sample.name for sample in samples]},
    )


def diagnose_coarse_scale(samples: Sequence[GroupSample]) -> list[Diagnostic]:
    """Return a diagnostic if a very small group sets the matched size of much larger ones."""
    smallest = min(samples, key=lambda sample: sample.pool_size)
    max_pool_size = max(sample.pool_size for sample in samples)
    if smallest.pool_size >= min(MIN_FINE_SCALE_POINTS, max_pool_size / MAX_GROUP_SIZE_RATIO):
        return []
    diagnostic = Diagnostic(
        kind="coarse_scale",
        message=(
            f"Group {smallest.name!r} has only {smallest.pool_size} points, so every group is "
            "searched in subsamples of that size, which is a coarse scale."
        ),
        values={"group": smallest.name, "matched_size": smallest.pool_size},
        remedy=Remedy(
            python="Exclude that group, or pass match=False.",
            command="Remove that group's rows from the file.",
        ),
    )
    return [diagnostic]


def check_matched_size(samples: Sequence[GroupSample], match: int) -> None:
    """Raise ValueError if any of `samples` has fewer than `match` points."""
    smallest = min(samples, key=lambda sample: sample.pool_size)
    if smallest.pool_size < match:
        raise ValueError(
            f"Group {smallest.name!r} has {smallest.pool_size} points, which is fewer than "
            f"match={match}. Exclude that group, or lower match."
        )


def _format_names(samples: Sequence[GroupSample]) -> str:
    return format_items([repr(sample.name) for sample in samples])
