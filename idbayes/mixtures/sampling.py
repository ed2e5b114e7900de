"""The sampling steps that the mixtures of ratios and of manifolds share."""

from collections.abc import Callable

import numpy as np

from idbayes.core.model import Draws, SampleOptions
from idbayes.diagnostics import Diagnostic
from idbayes.exceptions import warn
from idbayes.mixtures.sampler.chains import Chain, ChainDraws, run_chains
from idbayes.mixtures.summaries.draws import LabelledDraws, warn_if_chains_disagree
from idbayes.validation.resources import Resources


def sample_chains(
    create_chain: Callable[[np.random.Generator], Chain],
    options: SampleOptions,
    *,
    n_points: int,
    n_components: int,
) -> ChainDraws:
    """Run the chains that `options` requests, and warn if they were interrupted."""
    chain_count, draw_count = options.shape
    out = ChainDraws.from_shape(
        chains=chain_count, draws=draw_count, n_points=n_points, n_components=n_components
    )
    draws = run_chains(
        create_chain,
        out,
        tune=options.tune,
        rng=options.rng,
        n_jobs=Resources.from_options(options.n_jobs).n_jobs,
        progressbar=options.progressbar,
    )
    _warn_if_interrupted(draws, draw_count)
    return draws


def build_draws(
    draws: ChainDraws,
    *,
    prior_counts: np.ndarray | float,
    is_alpha_sampled: bool,
    rng: np.random.Generator,
) -> Draws:
    """Check the chains' agreement, and return the variables of a fit.

    The weights "p" are drawn from their Dirichlet posterior, whose prior has `prior_counts`.
    """
    warn_if_chains_disagree(LabelledDraws(z=draws.z, d=draws.d))
    n_points = draws.z.shape[-1]
    weights = rng.standard_gamma(draws.sizes + prior_counts)

    posterior: dict[str, tuple] = {"d_mean": ((), (draws.sizes * draws.d).sum(axis=-1) / n_points)}
    if is_alpha_sampled:
        posterior["alpha"] = ((), draws.alpha)
    posterior["d"] = (("component",), draws.d)
    posterior["p"] = (("component",), weights / weights.sum(axis=-1, keepdims=True))
    posterior["z"] = (("point",), draws.z)
    sample_stats = {"n_changed": ((), draws.n_changed), "n_jumps": ((), draws.n_jumps)}
    return Draws(posterior, sample_stats, coordinate_names=("z",))


def _warn_if_interrupted(draws: ChainDraws, requested_count: int) -> None:
    completed_count = draws.alpha.shape[1]
    if completed_count < requested_count:
        message = (
            f"Sampling was interrupted: each chain has {completed_count:,} of the "
            f"{requested_count:,} requested draws."
        )
        values = {"completed_draws": completed_count, "requested_draws": requested_count}
        warn(Diagnostic(kind="sampling_interrupted", message=message, values=values))
