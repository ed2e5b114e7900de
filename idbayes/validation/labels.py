"""`RowMapping`, and the encoding of row labels for netCDF files and PyMC coordinates."""

import base64
import datetime
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import Decimal
from io import BytesIO, StringIO
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd

NO_POINT = -1

# The parser of each type of label that is stored as text. A subclass precedes its base class.
LABEL_PARSERS: dict[type, Callable[[str], Any]] = {
    pd.Timestamp: pd.Timestamp,
    datetime.datetime: datetime.datetime.fromisoformat,
    datetime.date: datetime.date.fromisoformat,
    datetime.time: datetime.time.fromisoformat,
    datetime.timedelta: pd.Timedelta,
    Decimal: Decimal,
    UUID: UUID,
    object: str,
}


@dataclass(frozen=True, eq=False)
class RowMapping:
    """The map between the input rows and the points that were kept.

    Several rows share a point if they were merged or thinned. A row has no point if it was dropped,
    or if it is not in the sample.

    Attributes
    ----------
    labels : Index
        The label of each row.
    point_of_row : ndarray
        The index of each row's point, or `NO_POINT`.
    row_of_point : ndarray
        The index of the row that each point was taken from.
    dropped_rows : ndarray
        The indices of the rows that were dropped as outliers or for their missing values.
    """

    labels: pd.Index
    point_of_row: np.ndarray
    row_of_point: np.ndarray
    dropped_rows: np.ndarray = field(default_factory=lambda: np.empty(0, dtype=np.intp))

    @classmethod
    def from_labels(cls, labels: pd.Index) -> RowMapping:
        """Return the mapping in which each row is a point."""
        return cls(labels, np.arange(len(labels)), np.arange(len(labels)))

    @classmethod
    def from_kept_rows(
        cls, labels: pd.Index, kept_rows: np.ndarray, dropped_rows: np.ndarray
    ) -> RowMapping:
        """Return the mapping in which each row at the indices `kept_rows` is a point."""
        point_of_row = np.full(len(labels), NO_POINT)
        point_of_row[kept_rows] = np.arange(len(kept_rows))
        return cls(labels, point_of_row, kept_rows, dropped_rows)

    @property
    def n_points(self) -> int:
        return len(self.row_of_point)

    @property
    def duplicate_count(self) -> int:
        """The number of rows that share the point of another row."""
        return int(np.count_nonzero(self.point_of_row != NO_POINT)) - self.n_points

    @property
    def kept_rows(self) -> np.ndarray:
        """The indices of the rows that have a point."""
        return np.flatnonzero(self.point_of_row != NO_POINT)

    @property
    def unsampled_rows(self) -> np.ndarray:
        """The indices of the rows that have no point, but were not dropped."""
        return np.setdiff1d(np.flatnonzero(self.point_of_row == NO_POINT), self.dropped_rows)

    def expand_to_rows(self, point_values: np.ndarray, fill_value: Any = np.nan) -> np.ndarray:
        """Return `point_values` for each row, with `fill_value` where a row has no point."""
        row_values = point_values[self.point_of_row]
        has_no_point = self.point_of_row == NO_POINT
        if has_no_point.any():
            row_values = row_values.astype(np.result_type(row_values, fill_value))
            row_values[has_no_point] = fill_value
        return row_values

    def compose(self, inner: RowMapping) -> RowMapping:
        """Return the mapping to the points of `inner`, whose rows are this mapping's points."""
        return RowMapping(
            labels=self.labels,
            point_of_row=self.expand_to_rows(inner.point_of_row, NO_POINT),
            row_of_point=self.row_of_point[inner.row_of_point],
            dropped_rows=self.dropped_rows,
        )

    def merge_points(self, representatives: np.ndarray) -> tuple[RowMapping, np.ndarray]:
        """Merge each point `i` into the point ``representatives[i]``.

        Returns the new mapping, and the former indices of the points that remain.
        """
        remains = representatives == np.arange(len(representatives))
        remaining_points = np.flatnonzero(remains)
        new_indices = np.cumsum(remains)[representatives] - 1
        merged = RowMapping(
            labels=self.labels,
            point_of_row=self.expand_to_rows(new_indices, NO_POINT),
            row_of_point=self.row_of_point[remaining_points],
            dropped_rows=self.dropped_rows,
        )
        return merged, remaining_points


def is_plain_index(labels: pd.Index) -> bool:
    """Return whether a netCDF coordinate stores `labels` losslessly: unnamed numbers or text."""
    return _has_native_dtype(labels) and labels.dtype.kind != "M" and labels.name is None


def convert_to_coordinate(labels: pd.Index) -> np.ndarray:
    """Return `labels` as the numbers, dates or strings that a netCDF coordinate can store."""
    if _has_native_dtype(labels) and labels.dtype.kind in "iufM":
        return labels.to_numpy()
    return np.array([format_label(label) for label in labels], dtype=object)


def format_label(label: Any) -> str:
    """Return `label` as text. The NumPy scalars in a tuple are shown without their types."""
    if isinstance(label, tuple):
        return str(tuple(part.item() if isinstance(part, np.generic) else part for part in label))
    return str(label)


def encode_labels(labels: pd.Index) -> np.ndarray:
    """Return bytes from which `decode_labels` restores `labels`. Unlike a pickle, they are data."""
    levels = [labels.get_level_values(level) for level in range(labels.nlevels)]
    record = {
        "names": [_encode_label(name) for name in labels.names],
        "levels": [_encode_level(level) for level in levels],
        "nested": isinstance(labels, pd.MultiIndex),
    }
    return np.frombuffer(json.dumps(record).encode(), dtype=np.int8)


def decode_labels(encoded: np.ndarray) -> pd.Index:
    """Return the labels that `encode_labels` stored, in this or an earlier file format."""
    record = json.loads(encoded.astype(np.int8).tobytes())
    if "table" in record:  # File format 1.
        table = pd.read_json(StringIO(record["table"]), orient="table")
        return table.set_index(list(table)).index.set_names(record["names"])
    levels = [_decode_level(level) for level in record["levels"]]
    names = [_decode_label(name) for name in record["names"]]
    if record["nested"]:
        return pd.MultiIndex.from_arrays(levels, names=names)
    return levels[0].rename(names[0])


def _has_native_dtype(labels: pd.Index) -> bool:
    is_numeric = isinstance(labels.dtype, np.dtype) and labels.dtype.kind in "iufM"
    return is_numeric or (labels.inferred_type == "string" and not labels.hasnans)


def _encode_level(level: pd.Index) -> dict[str, Any]:
    """Encode with Arrow, except for mixed objects and categories, which it does not preserve."""
    if isinstance(level, pd.CategoricalIndex):
        return {
            "categories": _encode_level(level.categories),
            "codes": level.codes.tolist(),
            "ordered": bool(level.ordered),
        }
    if level.dtype == object:
        return {"objects": [_encode_label(label) for label in level]}
    buffer = BytesIO()
    pd.DataFrame({"level": level}).to_feather(buffer)
    return {"arrow": base64.b64encode(buffer.getvalue()).decode()}


def _decode_level(record: dict[str, Any]) -> pd.Index:
    if "categories" in record:
        categories = _decode_level(record["categories"])
        return pd.Index(pd.Categorical.from_codes(record["codes"], categories, record["ordered"]))
    if "objects" in record:
        labels = [_decode_label(label) for label in record["objects"]]
        return pd.Index(labels, dtype=object, tupleize_cols=False)
    frame = pd.read_feather(BytesIO(base64.b64decode(record["arrow"])))
    return pd.Index(frame["level"]).rename(None)


def _encode_label(label: Any) -> Any:
    """Return a JSON value. A type that JSON lacks becomes ``{type name: text}``."""
    if isinstance(label, np.number | np.bool_):
        label = label.item()
    if label is None or isinstance(label, str | int | float):
        return label
    if label is pd.NaT or label is pd.NA:
        return None
    if isinstance(label, tuple):
        return [_encode_label(part) for part in label]
    if isinstance(label, bytes):
        return {"bytes": label.hex()}
    label_type = next(candidate for candidate in LABEL_PARSERS if isinstance(label, candidate))
    return {label_type.__name__: str(label)}


def _decode_label(encoded: Any) -> Any:
    if isinstance(encoded, list):
        return tuple(_decode_label(part) for part in encoded)
    if not isinstance(encoded, dict):
        return encoded
    ((type_name, text),) = encoded.items()
    if type_name == "bytes":
        return bytes.fromhex(text)
    parsers = {label_type.__name__: parser for label_type, parser in LABEL_PARSERS.items()}
    return parsers[type_name](text)
