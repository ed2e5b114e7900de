"""Sentences that explain a wide or bimodal posterior of the manifold's dimension."""

import numpy as np

from idbayes.manifold.debiased import Debiased

# An interval is sharp if its upper end is at most this many times its lower end.
MAX_SHARP_INTERVAL_RATIO = 1.5
# A second mode must have more than this probability.
MIN_SECOND_MODE_PROBABILITY = 0.025
# The standard deviations at the two modes must differ by more than this factor.
MIN_MODE_STD_RATIO = 2
# The report lists at most this many integers, each with more than this probability.
MAX_LISTED_DIMENSIONS = 3
MIN_LISTED_PROBABILITY = 0.01


def describe_bimodality(model: Debiased, ci_prob: float) -> str | None:
    """Describe a posterior with two modes, of which the lower treats some directions as noise.

    Returns None unless the `ci_prob` interval holds a second mode, separated from the first by an
    integer with less than half its probability, and the spectrum falls between the two.
    """
    estimate = model.estimate(ci_prob)
    probabilities = model.probabilities()
    first_mode, *other_dimensions = probabilities.index
    stds = np.sqrt(model.spectrum.curved.iloc[:, -1].dropna())
    for second_mode in other_dimensions:
        if not estimate.lower <= second_mode <= estimate.upper:
            continue
        if probabilities[second_mode] <= MIN_SECOND_MODE_PROBABILITY:
            continue
        low, high = sorted([first_mode, second_mode])
        min_between = probabilities.reindex(range(low + 1, high), fill_value=0).min()
        is_separated = min_between < probabilities[second_mode] / 2
        has_eigengap = high <= len(stds) and stds[low - 1] > MIN_MODE_STD_RATIO * stds[high - 1]
        if is_separated and has_eigengap:
            return (
                f"The dimension is {low} ({probabilities[low]:.0%}) if the low-variance "
                f"directions are noise, and {high} ({probabilities[high]:.0%}) if they are signal. "
                f"The standard deviation is {stds[0]:.2g} to {stds[low - 1]:.2g} along the "
                f"high-variance directions, and {stds[low]:.2g} to {stds[high - 1]:.2g} along the "
                "low-variance ones."
            )
    return None


def describe_uncertainty(model: Debiased, ci_prob: float) -> str | None:
    """List the likeliest integers, and say why the interval is wide. None if it holds only one."""
    estimate = model.estimate(ci_prob)
    if round(estimate.lower) == round(estimate.upper):
        return None
    likeliest = ", ".join(
        f"{d} ({probability:.0%})"
        for d, probability in model.probabilities().iloc[:MAX_LISTED_DIMENSIONS].items()
        if probability > MIN_LISTED_PROBABILITY
    )
    text = f"The likeliest integers are {likeliest}."
    if estimate.upper <= MAX_SHARP_INTERVAL_RATIO * estimate.lower:
        return text
    if model.gapless > 1 - ci_prob:
        return f"{text} The probability of no single dimension is {model.gapless:.0%}."
    return f"{text} No clear spectral gap separates the variables from noise or curvature."
