"""The analysis of lattices, aligned sequences and graphs, with I3D."""

from functools import partial
from typing import cast

import numpy as np

from idbayes.analysis.profiles import scale_profile
from idbayes.analysis.record import assign_to_one_manifold, tabulate_one_manifold
from idbayes.analysis.result import Analysis
from idbayes.core.plateau import find_profile_plateau
from idbayes.diagnostics import Diagnostic, Remedy
from idbayes.discrete.i3d import I3D
from idbayes.exceptions import DataError
from idbayes.preprocessing.options import PreprocessOptions
from idbayes.typing import Data, Graph, Sequences
from idbayes.validation.data_kind import read_discrete_input
from idbayes.validation.graphs import read_graph


def analyze_discrete(
    X: Data | Sequences | Graph,
    options: PreprocessOptions,
    *,
    kind: str,
    ignore_weights: bool,
    ci_prob: float,
    rng: np.random.Generator,
) -> Analysis:
    """Analyze `X`, whose `kind` is "discrete" or "graph". The arguments are those of `analyze`.

    I3D counts integer steps, so the data is not imputed, scaled or deduplicated.
    """
    _check_options(options, kind)
    data, labels, diagnostics = read_discrete_input(
        X,
        kind,
        metadata_keys=(options.order, options.runs),
        exclude_metadata=options.columns == "auto",
        representation=options.representation,
    )
    if kind == "graph":
        adjacency, labels = read_graph(data, ignore_weights)
        model = I3D.from_graph(adjacency, random_seed=rng)
        profile = scale_profile(adjacency, method="graph", ci_prob=ci_prob, random_seed=rng)
        description = f"A graph of {len(labels):,} nodes and {adjacency.nnz // 2:,} edges."
    else:
        assert labels is not None
        metric = cast("str | None", options.metric)  # I3D rejects a callable.
        model = I3D(data, metric=metric, period=options.period, random_seed=rng)
        profile = scale_profile(
            data,
            method="i3d",
            metric=metric,
            period=options.period,
            ci_prob=ci_prob,
            random_seed=rng,
        )
        description = f"{len(labels):,} rows of discrete data; duplicate rows count as data."
    return Analysis(
        kind=kind,
        meaning="scale",
        radius=model.radius,
        data_description=description,
        method=(
            f"I3D within a radius of {model.radius} ({model.settings['metric']}). The interval "
            "does not include the bias from boundaries, which is downward."
        ),
        ci_prob=ci_prob,
        manifolds=tabulate_one_manifold(model.estimate(ci_prob), len(labels), noise=None),
        profile=profile,
        plateau_range=find_profile_plateau(profile, ci_prob),
        fits={"I3D": model.sample(random_seed=rng)},
        diagnostics=tuple(diagnostics),
        assign_rows=partial(assign_to_one_manifold, labels),
    )


def _check_options(options: PreprocessOptions, kind: str) -> None:
    """Raise DataError for an option that would change the integer distances of `kind`."""
    if kind == "graph" and (
        options.standardize or options.metric is not None or options.period is not None
    ):
        diagnostic = Diagnostic(
            kind="inapplicable_option",
            message="A graph's distances are hop counts: it takes no metric or scaling.",
            remedy=Remedy(
                python="Omit standardize, metric and period.",
                command="Omit --standardize, --metric and --period.",
            ),
        )
        raise DataError(diagnostic)
    if options.standardize:
        diagnostic = Diagnostic(
            kind="inapplicable_option",
            message="Discrete data cannot be standardized, because I3D counts integer steps.",
            remedy=Remedy(
                python='Omit standardize, or pass kind="continuous".',
                command="Omit --standardize, or pass --kind continuous.",
            ),
        )
        raise DataError(diagnostic)
