"""`Model`, the base class: an immutable record of observations and priors that can be sampled."""

from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn

import numpy as np
import xarray as xr

from idbayes.core import schema
from idbayes.core.priors import Prior
from idbayes.core.seeds import create_model_generator
from idbayes.validation.labels import RowMapping
from idbayes.validation.parameters import RandomSeed, check_count
from idbayes.validation.progress import show_progress
from idbayes.validation.resources import Resources


class Estimate(NamedTuple):
    """A dimension `d`, and the `lower` and `upper` bounds of its interval."""

    d: float
    lower: float
    upper: float


class SampleOptions(NamedTuple):
    """The validated arguments of `Model.sample`. `shape` is (chains, draws)."""

    shape: tuple[int, int]
    tune: int
    rng: np.random.Generator
    progressbar: bool
    n_jobs: int | None


class Draws(NamedTuple):
    """A sampler's output.

    The posterior variables in `coordinate_names` are stored as coordinates, which follow a
    selection of draws but are excluded from ArviZ's summaries.
    """

    posterior: schema.Variables
    sample_stats: schema.Variables
    coordinate_names: tuple[str, ...] = ()


class Model:
    """The base class of every model.

    A subclass sets the fields below with `_set_fields`, and implements `_build_model`. It may
    override the other private methods with faster implementations.
    """

    likelihood: Any  # It has a `name`, the `observed` value of each point, and `constants`.
    w: Any  # The power to which the likelihood is raised.
    prior: Prior
    rows: RowMapping
    settings: Mapping[str, Any]  # The arguments that the repr and the fit record.

    @show_progress("Sampling")
    def sample(
        self,
        draws: int = 1000,
        *,
        tune: int = 250,
        chains: int = 4,
        random_seed: RandomSeed = None,
        log_likelihood: bool = False,
        progressbar: bool = True,
        n_jobs: int | None = None,
    ) -> xr.DataTree:
        """Draw from the posterior, by the model's own sampler if it has one, or else by NUTS.

        Parameters
        ----------
        draws, chains : int
            The number of draws in each chain, and the number of independent chains. A warning is
            issued if the chains have not converged.
        tune : int
            The number of warm-up steps of a Markov chain. Exact samplers ignore it.
        random_seed : int or Generator, optional
            The seed of the draws.
        log_likelihood : bool
            Add the log likelihood and the log prior, which LOO, `compare` and `for_psense` need.
        progressbar : bool
            Show progress, in a terminal or a notebook, once sampling has taken a few seconds.
        n_jobs : int, optional
            The number of threads for the chains of a mixture. Ctrl-C keeps their completed draws.

        Returns
        -------
        DataTree
            The fit, with ArviZ's groups.
        """
        shape = (check_count("chains", chains), check_count("draws", draws))
        if log_likelihood:
            _check_log_likelihood_memory(n_draws=chains * draws, n_points=self.rows.n_points)
        options = SampleOptions(
            shape=shape,
            tune=check_count("tune", tune, 0),
            rng=self._create_generator(random_seed),
            progressbar=progressbar,
            n_jobs=n_jobs,
        )
        samples = self._sample_posterior(options)
        fit = schema.build_fit(
            model=type(self).__name__,
            settings={**self.settings, "prior": self.prior.description},
            rows=self.rows,
            posterior=samples.posterior,
            sample_stats=samples.sample_stats,
            observed=self._observed,
            constants=self._constants,
            coordinate_names=samples.coordinate_names,
            coords=self._coords,
        )
        if log_likelihood:
            fit["log_likelihood"] = self._compute_log_likelihood(fit)
            fit["log_prior"] = self._compute_log_prior(fit)
        return fit

    def to_pymc(self) -> Any:
        """Return a `pm.Model` with the same posterior, to pass to `pm.sample` or to extend."""
        with schema.start_model(self.rows, self._constants, self._coords) as model:
            self._build_model()
        return model

    def __repr__(self) -> str:
        # The repr is part of the seed, so a change of its format changes every seeded draw.
        arguments = [self._size_description]
        for name, value in self.settings.items():
            if value is not None:
                arguments.append(f"{name}={value!r}")
        return f"{type(self).__name__}({', '.join(arguments)})"

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError(
            f"{type(self).__name__} is frozen. Create a new instance to change {name}."
        )

    def _set_fields(self, **fields: Any) -> None:
        """Set attributes during construction, which `__setattr__` does not allow."""
        vars(self).update(fields)

    def _create_generator(self, random_seed: RandomSeed) -> np.random.Generator:
        """Return a generator that depends on `random_seed`, the settings and the observations."""
        observed_arrays = [
            np.asarray(schema.get_variable_values(variable)) for variable in self._observed.values()
        ]
        return create_model_generator(
            random_seed, descriptions=[repr(self), self.prior.description], arrays=observed_arrays
        )

    def _build_model(self) -> None:
        """Add the priors and the likelihood to the current PyMC model."""
        raise NotImplementedError

    def _build_nuts_model(self) -> tuple[Any, dict[str, Any]]:
        """Return the PyMC model for NUTS, and a `Reparameterization` for any of its variables.

        An override may replace the likelihood with a cheaper function of summary statistics.
        """
        return self.to_pymc(), {}

    def _sample_posterior(self, options: SampleOptions, /) -> Draws:
        """Return the posterior draws and the sampler's statistics."""
        from idbayes.core.nuts import sample_by_nuts

        model, reparameterizations = self._build_nuts_model()
        chains, draws = options.shape
        posterior, sample_stats = sample_by_nuts(
            model,
            reparameterizations,
            chains=chains,
            draws=draws,
            tune=options.tune,
            rng=options.rng,
            progressbar=options.progressbar,
        )
        return Draws(posterior=posterior, sample_stats=sample_stats)

    def _compute_log_likelihood(self, fit: xr.DataTree) -> xr.Dataset:
        """Return the `log_likelihood` group for the draws in `fit`."""
        import pymc as pm

        return pm.compute_log_likelihood(
            fit, model=self.to_pymc(), extend_inferencedata=False, progressbar=False
        )

    def _compute_log_prior(self, fit: xr.DataTree) -> xr.Dataset:
        """Return the `log_prior` group for the draws in `fit`."""
        import pymc as pm

        model, _ = self._build_nuts_model()
        return pm.stats.compute_log_prior(
            fit, model=model, extend_inferencedata=False, progressbar=False
        )

    @property
    def _size_description(self) -> str:
        """The size of the data, as the repr shows it."""
        return f"{self.rows.n_points:,} points"

    @property
    def _observed(self) -> schema.Variables:
        """The variables of the fit's `observed_data` group."""
        return {self.likelihood.name: (("point",), self.likelihood.observed.copy())}

    @property
    def _constants(self) -> schema.Variables:
        """The variables of the fit's `constant_data` group."""
        return {**self.likelihood.constants, "w": self.w}

    @property
    def _coords(self) -> Mapping[str, Any]:
        """The labels of any dimension other than chain, draw, point and row."""
        return {}


def _check_log_likelihood_memory(n_draws: int, n_points: int) -> None:
    """Raise a MemoryError if a float64 for each draw and point exceeds the memory budget."""
    byte_count = 8 * n_draws * n_points
    if byte_count > Resources.from_options().memory:
        raise MemoryError(
            f"The log likelihood of {n_points:,} points at {n_draws:,} draws requires "
            f"{byte_count / 1e9:.1f} GB, which is over half of the available memory. Take fewer "
            "draws."
        )
