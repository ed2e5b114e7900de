"""The base class of `Hidalgo` and `HidalgoDP`: one joint density, with two samplers."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from idbayes.core import schema
from idbayes.core.model import Draws, Model, SampleOptions
from idbayes.core.priors import Prior, parse_prior
from idbayes.core.scalar_model import warn_if_too_few_points
from idbayes.diagnostics import Diagnostic, format_notes
from idbayes.exceptions import warn_each
from idbayes.mixtures.density import MixtureDensity
from idbayes.mixtures.meaning import Meaning, choose_meaning, prepare_points, resolve_meaning
from idbayes.mixtures.neighborhood_prior import (
    build_neighborhood_priors,
    compute_likelihood_power,
)
from idbayes.mixtures.strata_density import StrataDensity
from idbayes.mixtures.summaries.draws import with_log_likelihood
from idbayes.mixtures.tied_dimensions import TiedDimensionPrior, discretize_prior
from idbayes.preprocessing.neighbors import Neighbors
from idbayes.preprocessing.options import PreprocessOptions
from idbayes.preprocessing.prepared_data import Prepared
from idbayes.ratios.likelihood import RatioLikelihood
from idbayes.typing import Data, Distribution
from idbayes.validation.parameters import RandomSeed, check_positive
from idbayes.validation.resources import Resources

# The default prior of d is truncated at this multiple of the number of columns, because a
# component of outliers would be estimated far above that number. The margin allows for TwoNN's
# error, so that an interval can contain the number of columns.
MAX_DIMENSION_FACTOR = 1.2
# The memory that one draw needs for each component. It also needs one byte for each point.
BYTES_PER_COMPONENT = 32


class Mixture(Model):
    """A mixture of the strata's manifolds or of the ratios. A subclass calls `_initialize_model`.

    `sample` runs compiled Markov chains, and its log likelihood has each point's own label
    marginalized. In `to_pymc` the weights are integrated out, and PyMC assigns the labels to
    `LabelStep`. With ``xi=0.5`` the labels are marginalized instead, and NUTS samples every
    variable.
    """

    density: MixtureDensity | StrataDensity
    w: float
    diagnostics: tuple[Diagnostic, ...]

    @property
    def meaning(self) -> Meaning:
        """The estimand: "manifold" or "scale"."""
        return self.settings["meaning"]

    @property
    def notes(self) -> tuple[str, ...]:
        """The text of each of the `diagnostics`: what was found in the data, or done to it."""
        return format_notes(self.diagnostics)

    def _initialize_model(
        self,
        X: Data,
        options: PreprocessOptions,
        *,
        random_seed: RandomSeed,
        meaning: Meaning | None,
        is_dirichlet_process: bool,
        n_components: int,
        alpha: float | Prior,
        q: int | None,
        xi: float | None,
        coupling: float | None,
        prior: Distribution | None,
        max_dimension: float | None,
        point_mass: float,
        calibrate: bool,
    ) -> None:
        """Validate the arguments that `Hidalgo` and `HidalgoDP` share, and set the fields."""
        max_dimension = _check_dimension_bound(max_dimension, point_mass)
        meaning = resolve_meaning(meaning, xi=xi, point_mass=point_mass, calibrate=calibrate)
        d_prior = parse_prior(prior, allow_discrete=meaning == "manifold")
        data = prepare_points(X, options, random_seed=random_seed, calibrate=calibrate)
        if not isinstance(X, Prepared):
            warn_each(data.diagnostics)
        neighbors = data.neighbors
        neighborhood, default_neighborhood = build_neighborhood_priors(
            neighbors, q=q, xi=xi, coupling=coupling
        )
        choice = choose_meaning(data, meaning, is_search=isinstance(X, Neighbors))

        density: MixtureDensity | StrataDensity
        if choice.likelihood is None:
            if calibrate and prior is None and max_dimension is None and neighbors.n_columns:
                max_dimension = round(MAX_DIMENSION_FACTOR * neighbors.n_columns, 1)
            likelihood = RatioLikelihood.from_neighbors(neighbors, 1, 2)
            warn_if_too_few_points(likelihood.rough_d, neighbors.n_pool)
            power = 1.0
            if calibrate:
                power = compute_likelihood_power(likelihood, neighbors, default_neighborhood)
            density = MixtureDensity(
                is_dirichlet_process=is_dirichlet_process,
                n_components=n_components,
                alpha=alpha,
                likelihood=likelihood,
                likelihood_power=power,
                neighborhood=neighborhood,
                initialization_neighborhood=default_neighborhood,
                d_prior=d_prior,
                max_dimension=max_dimension,
                point_mass=point_mass,
            )
        else:
            stratum_count, column_count = choice.likelihood.stratum_log_likelihood.shape
            dimension_prior = TiedDimensionPrior(
                stratum_count=stratum_count,
                log_probabilities=discretize_prior(d_prior, column_count, max_dimension),
                is_dirichlet_process=is_dirichlet_process,
                n_components=n_components,
                alpha=alpha,
            )
            density = StrataDensity(
                likelihood=choice.likelihood,
                neighborhood=neighborhood.remove_growth_statistics(),
                dimension_prior=dimension_prior,
            )

        # The settings appear in `repr`, which seeds the draws, so their order matters.
        count_keyword = "max_components" if is_dirichlet_process else "n_components"
        settings = {
            "meaning": choice.meaning,
            count_keyword: n_components,
            "alpha": alpha.description if isinstance(alpha, Prior) else alpha,
            "q": neighborhood.neighbors.shape[1],
            "xi": xi,
            "coupling": coupling,
        }
        if max_dimension is not None:
            settings["max_dimension"] = max_dimension
            settings["point_mass"] = point_mass
        settings["calibrate"] = calibrate
        self._set_fields(
            density=density,
            likelihood=density.likelihood,
            prior=d_prior,
            w=density.likelihood_power,
            rows=data.rows,
            diagnostics=(*data.diagnostics, *choice.diagnostics),
            settings=settings,
        )

    def _create_generator(self, random_seed: RandomSeed) -> np.random.Generator:
        """Omit the meaning from the seed, so that a seed gives the same draws in every release."""
        model = copy.copy(self)
        model._set_fields(settings={**self.settings, "meaning": None})
        return Model._create_generator(model, random_seed)

    def _build_model(self) -> None:
        from idbayes.mixtures.pymc_model import add_mixture_variables
        from idbayes.mixtures.strata_pymc_model import add_strata_variables

        if isinstance(self.density, StrataDensity):
            add_strata_variables(self.density)
        else:
            add_mixture_variables(self.density)

    def _sample_posterior(self, options: SampleOptions) -> Draws:
        chain_count, draw_count = options.shape
        self._check_draws_fit_in_memory(
            chain_count * draw_count, Resources.from_options(options.n_jobs)
        )
        return self.density.sample_posterior(options)

    def _compute_log_likelihood(self, fit: xr.DataTree) -> xr.Dataset:
        return with_log_likelihood(fit)["log_likelihood"].to_dataset()

    def _compute_log_prior(self, fit: xr.DataTree) -> xr.Dataset:
        log_priors = self.density.compute_log_prior(fit["posterior"].to_dataset())
        return schema.build_draw_dataset(fit, log_priors)

    @property
    def _constants(self) -> schema.Variables:
        return self.density.constants

    @property
    def _coords(self) -> Mapping[str, Any]:
        return self.density.coords

    def _check_draws_fit_in_memory(self, total_draw_count: int, resources: Resources) -> None:
        n_points = self.rows.n_points
        bytes_per_draw = n_points + BYTES_PER_COMPONENT * self.density.n_components
        byte_count = total_draw_count * bytes_per_draw
        if byte_count > resources.memory:
            raise MemoryError(
                f"{total_draw_count:,} draws of {n_points:,} labels require {byte_count / 1e9:.1f} "
                "GB, which is over half of the available memory. Request fewer draws."
            )


def _check_dimension_bound(max_dimension: float | None, point_mass: float) -> float | None:
    """Return `max_dimension`, after validating it and `point_mass`."""
    if not 0 <= point_mass < 1 or (point_mass > 0 and max_dimension is None):
        raise ValueError(
            "point_mass is the prior probability that d equals max_dimension, so it requires "
            f"max_dimension and must be at least 0 and below 1; got {point_mass!r}."
        )
    return None if max_dimension is None else check_positive("max_dimension", max_dimension)
