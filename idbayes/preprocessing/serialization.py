"""Storage of a neighbor table in a netCDF file."""

from os import PathLike

import pandas as pd
import xarray as xr

from idbayes.io.atomic_write import write_atomically
from idbayes.neighbors.indexes import TableIndex
from idbayes.neighbors.table import NeighborTable
from idbayes.preprocessing.construction import SearchResult
from idbayes.validation.labels import (
    RowMapping,
    convert_to_coordinate,
    decode_labels,
    encode_labels,
    is_plain_index,
)

FORMAT_VERSION = 2


def save_search(path: str | PathLike[str], search: SearchResult) -> None:
    """Write the table, the row mapping and the labels of `search` to `path`."""
    rows = search.rows
    dataset = xr.Dataset(
        {
            "distances": (("point", "neighbor"), search.table.distances),
            "indices": (("point", "neighbor"), search.table.indices),
            "row_of_point": ("point", rows.row_of_point),
            "point_of_row": ("row", rows.point_of_row),
        },
        coords={"row": convert_to_coordinate(rows.labels)},
        attrs={"idbayes_neighbors_format": FORMAT_VERSION, "n_pool": search.n_pool},
    )
    if not is_plain_index(rows.labels):
        dataset["row_labels"] = ("byte", encode_labels(rows.labels))
    if search.centers is not None:
        dataset["centers"] = ("point", search.centers)
    with write_atomically(path) as temporary_path:
        dataset.to_netcdf(temporary_path, engine="h5netcdf")


def load_search(path: str | PathLike[str]) -> SearchResult:
    """Read a file that `save_search` wrote, in this or an earlier format."""
    dataset = xr.load_dataset(path, engine="h5netcdf")
    if dataset.attrs.get("idbayes_neighbors_format") not in range(1, FORMAT_VERSION + 1):
        raise ValueError(f"{path} was not written by Neighbors.save in this or an earlier idbayes.")
    table = NeighborTable(dataset["distances"].values, dataset["indices"].values)
    if "row_labels" in dataset:
        labels = decode_labels(dataset["row_labels"].values)
    else:
        labels = pd.Index(dataset["row"].values)
    return SearchResult(
        neighbor_index=TableIndex(table),
        table=table,
        rows=RowMapping(labels, dataset["point_of_row"].values, dataset["row_of_point"].values),
        n_pool=int(dataset.attrs["n_pool"]),
        centers=dataset["centers"].values if "centers" in dataset else None,
    )
