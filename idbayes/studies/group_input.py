"""Read the groups of `Groups` and `dimension_by_cloud`, in any of the forms that they accept."""

from collections.abc import Hashable
from copy import deepcopy
from typing import NamedTuple

import numpy as np
import pandas as pd

from idbayes.studies.matching import GroupMatcher
from idbayes.studies.samples import GroupSample, StudySamples
from idbayes.studies.splitting import (
    GroupedTable,
    check_group_count,
    concatenate_samples,
    preprocess_separately,
)
from idbayes.studies.strata import Strata, build_strata
from idbayes.typing import Covariates, DataSets, PerRow
from idbayes.validation.row_metadata import get_named_covariates
from idbayes.validation.stacking import iterate_datasets


class SearchedGroups(NamedTuple):
    """The group names, a searched sample for each stratum, and the description of the strata."""

    names: list[Hashable]
    study: StudySamples
    strata: Strata


def search_groups(
    X: DataSets,
    *,
    by: PerRow | None,
    subjects: PerRow | None = None,
    covariates: Covariates | None = None,
    matcher: GroupMatcher,
    rng: np.random.Generator,
) -> SearchedGroups:
    """Preprocess the groups, together if they have the same columns, and search their strata.

    `X`, `by`, `subjects` and `covariates` are as in `Groups`.
    """
    options = matcher.options
    named_covariates = {} if covariates is None else get_named_covariates(covariates)
    metadata_keys = [subjects, *named_covariates.values()]
    named_datasets = []
    if by is None:
        named_datasets = list(iterate_datasets(X))
        check_group_count(named_datasets)
        grouped_table = GroupedTable.from_datasets(
            named_datasets, metadata_keys=metadata_keys, options=options
        )
    else:
        grouped_table = GroupedTable.from_labels(
            X, by, metadata_keys=metadata_keys, options=options, rng=rng
        )
        check_group_count(grouped_table.names)

    if grouped_table is not None:
        names = grouped_table.names
        study, strata = build_strata(
            grouped_table, subjects=subjects, covariates=named_covariates, matcher=matcher, rng=rng
        )
    elif subjects is not None or named_covariates:
        raise ValueError(
            "subjects and covariates require groups with the same columns. Pass one table as X, "
            "with by=."
        )
    else:
        names = [name for name, _ in named_datasets]
        samples = []
        label_sets = []
        for name, dataset in named_datasets:
            sample, labels = preprocess_separately(name, dataset, options, rng)
            samples.append(sample)
            label_sets.append(labels)
        study = concatenate_samples(samples, label_sets)
        strata = Strata.from_group_count(len(names))

    matcher.search_samples(study.samples)
    return SearchedGroups(names=names, study=study, strata=strata)


def search_paired_groups(
    X: DataSets, *, matcher: GroupMatcher, rng: np.random.Generator
) -> SearchedGroups:
    """Search groups that have the same rows, and release each before the next is loaded."""
    samples: list[GroupSample] = []
    label_sets: list[pd.Index] = []
    for name, dataset in iterate_datasets(X):
        # Each group gets the same random stream, so that `max_points` selects the same rows.
        sample, labels = preprocess_separately(name, dataset, matcher.options, deepcopy(rng))
        if label_sets and not labels.equals(label_sets[0]):
            raise ValueError(
                f"paired=True requires the same rows in the same order, but the row count or the "
                f"row labels of group {name!r} differ from those of the first group."
            )
        matcher.search_samples([sample])
        matcher.release_data(sample)
        samples.append(sample)
        label_sets.append(labels)

    check_group_count(samples)
    return SearchedGroups(
        names=[sample.name for sample in samples],
        study=concatenate_samples(samples, label_sets),
        strata=Strata.from_group_count(len(samples)),
    )
