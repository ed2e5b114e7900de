"""An analysis in words, for a reader who has not seen the manual."""

from typing import Any

import numpy as np

from idbayes.core.plateau import PLATEAU_TOLERANCE

type Finding = tuple[str, str]  # A topic, and what there is to say of it.


def headline(result: Any) -> str:
    if result.n_manifolds > 1:
        dimensions = ", ".join(f"{d:.3g}" for d in result.manifolds["d"])
        return f"{result.n_manifolds} manifolds, of intrinsic dimensions {dimensions}"
    interval = f"{100 * result.ci_prob:g}% interval {result.lower:.3g} to {result.upper:.3g}"
    if result.radius is None:
        return f"A manifold of intrinsic dimension {result.d:.3g}{_certainty(result, interval)}"
    answer = f"At radius {result.radius:,.4g}, the dimension is {result.d:.3g} ({interval})"
    return answer if result.bounds is None else f"The data shows no single dimension. {answer}"


def findings(result: Any, coordinates: str | None = None) -> list[Finding]:
    """What the answer means and how far to trust it, the evidence, and what to do next."""
    listed = [
        ("Meaning", _meaning(result)),
        ("Trust", _trust(result)),
        ("Data", result.description),
        ("Method", result.method),
        *_regions(result),
        ("Scale", _scale(result)),
        ("Noise", _noise(result)),
        ("Linear", _linear(result)),
        ("Coordinates", coordinates),
        ("Next", _next_step(result)),
        *(("Note", note) for note in result.notes),
    ]
    return [(topic, text) for topic, text in listed if text]


def size_to_keep(embedding: Any) -> str:
    row = embedding.path_.loc[d := embedding.n_components_]
    ours, flat = row["rebuilt"], row["pca_rebuilt"]
    text = f"Keep {d}: held-out rows are then rebuilt to {ours:.0%} of their variance"
    return f"{text}, against {flat:.0%} by PCA." if embedding.curved_ else f"{text}, by PCA."


def _certainty(result: Any, interval: str) -> str:
    """An interval that holds one whole number says less than that number's probability."""
    if result.probabilities is None:
        return ""
    likeliest, chance = result.probabilities.index[0], result.probabilities.iloc[0]
    told = "over 99%" if chance > 0.99 else f"{chance:.0%}"
    if result.lower == result.upper == likeliest:
        return f" (probability {told})"
    return f" ({interval})"


def _meaning(result: Any) -> str:
    if result.n_manifolds > 1:
        return "The rows fall into parts, each of which is made by its own number of variables."
    if result.meaning == "manifold":
        variables = "1 variable is" if result.d == 1 else f"{result.d:.3g} variables are"
        return f"{variables} enough to describe each row, apart from its noise."
    return (
        f"Around a row, its neighbours accumulate with distance as they would in {result.d:.3g} "
        "dimensions. At other distances the figure may differ."
    )


def _trust(result: Any) -> str:
    if result.meaning == "scale":
        return (
            "The interval holds sampling error alone. Use the figure to compare like data, and not "
            "as a count of hidden variables."
        )
    if not any(name.startswith("Debiased") for name in result.fits):
        return ""
    caveat = "The method learnt from simulated data, and can miss on data that is unlike any of it."
    return " ".join(filter(None, [result.tiers or result.doubt, caveat]))


def _regions(result: Any) -> list[Finding]:
    if result.n_manifolds == 1:
        return [("Regions", result.regions)]
    return [
        (
            f"Manifold {m.Index}",
            f"{m.d:.3g}{f' ({m.lower:.3g} to {m.upper:.3g})' * (m.lower < m.upper)}, "
            f"on {m.share:.0%} of the rows",
        )
        for m in result.manifolds.itertuples()
    ]


def _scale(result: Any) -> str:
    flat, profile = result.flat, result.profile
    shown = profile if flat is None else result.plateau
    radii = "radius {:.3g} to {:.3g}".format(*shown["radius"].iloc[[0, -1]])
    if flat is None:
        ends = "{:.3g} to {:.3g}".format(*shown["d"].iloc[[0, -1]])
        text = f"No plateau: from {radii}, the estimate from distances alone goes from {ends}."
    else:
        text = f"A plateau near {np.median(shown['d']):.3g} from {radii}, by distances alone."
    if flat is not None and flat.noisy:
        text += f" Smaller scales give up to {profile['d'][: flat.first].max():.3g}."
    if result.meaning == "manifold" and result.n_manifolds == 1:
        if (level := np.median(shown["d"])) > PLATEAU_TOLERANCE * result.upper:
            text += " That is higher because it counts noise and curvature."
        elif level < result.lower / PLATEAU_TOLERANCE:
            text += " That is lower because it misses thin directions and those at a boundary."
    return text


def _noise(result: Any) -> str:
    if result.noise is None:
        return ""
    return f"The manifold leaves a standard deviation of {result.noise:.2g} in each column."


def _linear(result: Any) -> str:
    if result.linear is None:
        return ""
    text = f"Factor analysis, which is linear, counts {result.linear} past each column's noise."
    if result.linear < result.manifolds["lower"].max():
        text += " What a column shares with no other is noise to that count."
    return text


def _next_step(result: Any) -> str:
    if result.data is None:
        return "Call plot() to see how far the figure depends on the radius."
    steps = ["For each row's manifold, call points()."] * (result.n_manifolds > 1)
    if not result.data.lacks_for_coordinates:
        is_known = result.meaning == "manifold"
        wanted = "these coordinates" if is_known else "coordinates, and how many to keep"
        steps.append(f"For {wanted}, call embed(), or give the command --coordinates.")
    return " ".join([*steps, "To compare groups, use Groups, or --by."])
