"""The groups and variables of a fit, whether `Model.sample` or `pm.sample` produced it.

`pm.sample` cannot set the package's attribute on a tree, so summary functions read only the
groups. Every value that they need is therefore a constant, which `start_model` also registers.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from idbayes.validation import labels
from idbayes.validation.labels import RowMapping
from idbayes.validation.resources import make_batches
from idbayes.version import __version__

# The version of the schema. A change to what this module writes must increase it.
FORMAT = 3
# The attribute of a fit that holds its model, settings and versions, as JSON.
METADATA_ATTRIBUTE = "idbayes"
SAMPLE_DIMS = ("chain", "draw")
# The number of log likelihood entries that are computed in one batch.
BATCH_ENTRY_COUNT = 2**18

# A variable is a number or a pair (dims, values). The dims of draws omit chain and draw.
type Variables = Mapping[str, Any]


def build_fit(
    *,
    model: str,
    settings: Mapping[str, Any],
    rows: RowMapping,
    posterior: Variables,
    sample_stats: Variables,
    observed: Variables,
    constants: Variables,
    coordinate_names: Sequence[str] = (),
    coords: Mapping[str, Any] | None = None,
) -> xr.DataTree:
    """Assemble a fit.

    Parameters
    ----------
    model, settings : str and mapping
        The model's class name and arguments, which the fit's metadata records.
    rows : RowMapping
        The source of the "row" and "point" coordinates.
    posterior, sample_stats, observed, constants : mapping
        The variables of the four groups.
    coordinate_names : sequence of str
        The posterior variables to store as coordinates.
    coords : mapping, optional
        The labels of any dimension other than chain, draw, point and row.
    """
    all_coords = _build_coords(rows, coords)
    groups = {
        "posterior": _build_dataset(_add_sample_dims(posterior), all_coords).set_coords(
            coordinate_names
        ),
        "sample_stats": _build_dataset(_add_sample_dims(sample_stats), all_coords),
        "observed_data": _build_dataset(observed, all_coords),
        "constant_data": _build_dataset({**constants, **_build_row_constants(rows)}, all_coords),
    }
    fit = xr.DataTree.from_dict(groups)
    metadata = {
        "model": model,
        "settings": dict(settings),
        "version": __version__,
        "format": FORMAT,
    }
    fit.attrs[METADATA_ATTRIBUTE] = json.dumps(
        metadata, default=lambda value: np.asarray(value).tolist()
    )
    if "meaning" in settings:
        fit.attrs["meaning"] = settings["meaning"]
    return fit


def build_draw_dataset(fit: xr.DataTree, variables: Variables) -> xr.Dataset:
    """Return `variables`, which have a value for each draw, with the coordinates of `fit`."""
    coords = {
        str(dim): index for group in fit.children.values() for dim, index in group.indexes.items()
    }
    return _build_dataset(_add_sample_dims(variables), coords)


def build_pointwise_log_likelihood(
    fit: xr.DataTree, draws: np.ndarray, log_likelihood: Callable[[np.ndarray], np.ndarray]
) -> xr.Dataset:
    """Return the `log_likelihood` group of a fit with one observed variable.

    Parameters
    ----------
    fit : DataTree
        The source of the observed variable's name and coordinates.
    draws : ndarray of shape (chains, draws, ...)
        The parameters of the likelihood.
    log_likelihood : callable
        Maps a batch of draws, with one row each, to an array of shape (batch size, n_points).
    """
    ((name, observed),) = get_group(fit, "observed_data").items()
    n_points = len(observed)
    chain_count, draw_count = draws.shape[:2]
    stacked_draws = draws.reshape(chain_count * draw_count, -1)
    values = np.empty((len(stacked_draws), n_points))
    for batch in make_batches(len(stacked_draws), BATCH_ENTRY_COUNT / n_points):
        values[batch] = log_likelihood(stacked_draws[batch])
    values_by_chain = values.reshape(chain_count, draw_count, n_points)
    return build_draw_dataset(fit, {str(name): (("point",), values_by_chain)})


def start_model(
    rows: RowMapping, constants: Variables, coords: Mapping[str, Any] | None = None
) -> Any:
    """Return a `pm.Model` whose traces have the coordinates and constants of `build_fit`."""
    import pymc as pm

    with pm.Model(coords=_build_coords(rows, coords)) as model:
        for name, variable in {**constants, **_build_row_constants(rows)}.items():
            dims = variable[0] if isinstance(variable, tuple) else None
            values = np.array(get_variable_values(variable))
            # Only the weight enters the density, so `pm.set_data` may change nothing else.
            if name == "w" and np.any(values != 1):
                pm.Data(name, values, dims=dims)
            else:
                add_constant(name, values, dims=dims)
    return model


def add_constant(name: str, values: Any, dims: tuple[str, ...] | None = None) -> None:
    """Register `values` in the current model as data that `pm.set_data` cannot change."""
    import pymc as pm
    import pytensor.tensor as pt

    model = pm.modelcontext(None)
    if dims is not None:
        for dim, length in zip(dims, np.shape(values), strict=False):
            if dim not in model.coords:
                model.add_coord(dim, length=length)
    model.register_data_var(pt.constant(np.array(values), name=model.name_for(name)), dims=dims)


def get_variable_values(variable: Any) -> Any:
    """Return the values of `variable`, which is a number or a pair (dims, values)."""
    return variable[1] if isinstance(variable, tuple) else variable


def get_group(fit: xr.DataTree, name: str) -> xr.Dataset:
    """Return the group `name` of `fit`, after checking that this version can read the fit."""
    if not isinstance(fit, xr.DataTree):
        raise TypeError(
            f"Expected a fit, as .sample() or pm.sample returns; got {type(fit).__name__}."
        )
    metadata = json.loads(fit.attrs.get(METADATA_ATTRIBUTE, "{}"))
    fit_format = metadata.get("format", FORMAT)
    if fit_format > FORMAT:
        raise ValueError(
            f"This fit has format {fit_format}, from a newer idbayes; this version reads formats "
            f"up to {FORMAT}. Upgrade idbayes to read it."
        )
    if name not in fit.children:
        raise ValueError(f"This fit has no {name} group.")
    return fit[name].to_dataset()


def get_draws(fit: xr.DataTree, name: str) -> np.ndarray:
    """Return the draws of the posterior variable `name`, of shape (chains, draws, ...)."""
    return get_group(fit, "posterior")[name].values


def get_constant(fit: xr.DataTree, name: str, default: Any = None) -> Any:
    """Return the constant `name` as a number or an array, or `default` if `fit` lacks it."""
    if "constant_data" not in fit.children:
        return default
    constants = fit["constant_data"].to_dataset()
    # `observe` prefixes its variable's name, which leaves names such as "tau" to the user.
    candidate_names = [name] if name == "w" else [name, f"mu_{name}", f"k_inner_{name}"]
    for candidate_name in candidate_names:
        if candidate_name in constants:
            values = constants[candidate_name].values
            return values.item() if values.size == 1 else values
    return default


def get_observations(fit: xr.DataTree) -> dict[str, np.ndarray]:
    """Return the observed values by name, without empty balls, which carry no information."""
    observed_data = get_group(fit, "observed_data")
    observations = {str(name): array.values for name, array in observed_data.items()}
    k_outer = get_constant(fit, "k_outer")
    if "k_inner" in observations and observations["k_inner"].shape == (np.size(k_outer),):
        observations["k_inner"] = observations["k_inner"][k_outer > 0]
    return observations


def get_row_mapping(fit: xr.DataTree) -> RowMapping:
    """Return the map between input rows and points. In a user's model, each point is a row."""
    point_of_row = get_constant(fit, "point_of_row")
    if point_of_row is None:
        observed = next(iter(get_group(fit, "observed_data").values()))
        return RowMapping.from_labels(pd.Index(observed[observed.dims[0]].values))
    encoded_labels = get_constant(fit, "row_labels")
    if encoded_labels is None:
        row_labels = pd.Index(fit["constant_data"]["row"].values)
    else:
        row_labels = labels.decode_labels(encoded_labels)
    points, first_rows = np.unique(point_of_row, return_index=True)
    return RowMapping(row_labels, point_of_row, first_rows[points != labels.NO_POINT])


def _build_coords(rows: RowMapping, extra_coords: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return the "row" and "point" coordinates, followed by `extra_coords`."""
    row_coordinate = labels.convert_to_coordinate(rows.labels)
    coords = {"row": row_coordinate, "point": row_coordinate[rows.row_of_point]}
    if extra_coords is not None:
        coords.update(extra_coords)
    return coords


def _build_row_constants(rows: RowMapping) -> dict[str, Any]:
    """Return the constants from which `get_row_mapping` restores `rows`."""
    constants: dict[str, Any] = {"point_of_row": (("row",), rows.point_of_row)}
    if not labels.is_plain_index(rows.labels):
        constants["row_labels"] = (("row_labels_dim_0",), labels.encode_labels(rows.labels))
    return constants


def _add_sample_dims(variables: Variables) -> Variables:
    """Prepend chain and draw to the dims of each variable."""
    return {name: ((*SAMPLE_DIMS, *dims), values) for name, (dims, values) in variables.items()}


def _build_dataset(variables: Variables, coords: Mapping[str, Any]) -> xr.Dataset:
    """Return a dataset whose dimensions are labeled by `coords`, or else numbered from 0."""
    dataset = xr.Dataset(variables)
    return dataset.assign_coords(
        {dim: coords.get(str(dim), np.arange(length)) for dim, length in dataset.sizes.items()}
    )
