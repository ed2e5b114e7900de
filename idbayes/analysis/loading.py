"""Loading of the command's input file, with the rows and columns that its options select."""

from argparse import Namespace
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import pandas as pd
from scipy import sparse

from idbayes.diagnostics import Diagnostic
from idbayes.io.column_selection import find_columns, find_complete_rows
from idbayes.io.edge_lists import (
    find_edge_columns,
    find_endpoint_names,
    is_attribute_dictionary,
    is_edge_list,
    normalize_identifiers,
)
from idbayes.io.formats import ReadOptions, read_file
from idbayes.io.headers import UNNAMED_INDEX_COLUMN
from idbayes.io.number_parsing import check_stray_text
from idbayes.io.tables import TextTable
from idbayes.validation.containers import convert_container, is_anndata
from idbayes.validation.frames import is_symbolic, select_frame_columns
from idbayes.validation.resources import Resources

if TYPE_CHECKING:
    from anndata import AnnData

ROW_METADATA_OPTIONS = ("order", "runs", "by")  # Each names a column.
# The `measure` of `Neighbors.from_distances`, by the name of the metric in scanpy.
SCANPY_METRIC_MEASURES = {"cosine": "cosine", "correlation": "cosine", "sqeuclidean": "squared"}
MAX_EDGE_LIST_COLUMNS = 3  # Source, target and weight. A wider square table is an adjacency matrix.


@dataclass(frozen=True, eq=False)
class FileTable:
    """Every row and column of a file's table, and the text that it was parsed from, if any."""

    frame: pd.DataFrame
    text: TextTable | None = None

    @property
    def has_header(self) -> bool:
        return self.text is None or self.text.layout.has_header

    def read_verbatim(self, columns: list[Hashable]) -> pd.DataFrame:
        """Return `columns` as the file has them, without conversion of text to numbers."""
        if self.text is None or not columns:
            return self.frame[columns]
        return self.text.read_verbatim(columns).loc[self.frame.index]


@dataclass(frozen=True, eq=False, kw_only=True)
class LoadedData:
    """The data that the command analyzes.

    Attributes
    ----------
    X : any input of `analyze`, or a matrix of distances
        The selected rows and columns.
    kind : {"continuous", "discrete", "graph"} or None
        The kind of data, if the options or the file determine it.
    row_metadata : dict of Series
        For the rows of `X`, the column that each of `ROW_METADATA_OPTIONS` names.
    file_table : FileTable or None
        The table before the selection, if the file holds one.
    distance_measure : str or None
        For a neighbor graph, the `measure` that the file records.
    diagnostics : tuple of Diagnostic
        What was skipped, excluded or assumed.
    """

    X: Any
    kind: str | None
    row_metadata: Mapping[str, pd.Series] = field(default_factory=dict)
    file_table: FileTable | None = None
    distance_measure: Any = None
    diagnostics: tuple[Diagnostic, ...] = ()


def load_data(arguments: Namespace) -> LoadedData:
    """Read `arguments.file`, and apply the input options among the command's `arguments`."""
    read_options = ReadOptions(
        memory=Resources.from_options().memory,
        has_header=arguments.header,
        decimal_mark=arguments.decimal,
        encoding=arguments.encoding,
        key=arguments.key,
    )
    content = read_file(arguments.file, read_options)
    if is_anndata(content):
        return _load_anndata(content.T if arguments.transpose else content, arguments)

    text = None
    diagnostics: list[Diagnostic] = []
    if isinstance(content, TextTable):
        text = content
        content, diagnostics = text.parse_data()
    if arguments.transpose:
        if isinstance(content, pd.DataFrame):
            has_name_column = text is not None and text.layout.has_header
            content, transpose_diagnostics = _transpose_table(content, has_name_column)
            diagnostics += transpose_diagnostics
        else:
            content = content.T
        text = None
    if _has_selection_options(arguments) or _get_metadata_selectors(arguments):
        content = pd.DataFrame(content.toarray() if sparse.issparse(content) else content)
    if not isinstance(content, pd.DataFrame):
        return LoadedData(X=content, kind=arguments.kind, diagnostics=tuple(diagnostics))

    metadata_columns = _find_metadata_columns(content, arguments)
    if not content.index.is_unique:
        content = content.reset_index()
    loaded = _load_table(FileTable(content, text), metadata_columns, arguments)
    return replace(loaded, diagnostics=(*diagnostics, *loaded.diagnostics))


def _has_selection_options(arguments: Namespace) -> bool:
    return bool(arguments.columns or arguments.exclude or arguments.drop_incomplete)


def _get_metadata_selectors(arguments: Namespace) -> dict[str, str]:
    """Return the value of each of `ROW_METADATA_OPTIONS` that is set."""
    selectors = {option: getattr(arguments, option) for option in ROW_METADATA_OPTIONS}
    return {option: selector for option, selector in selectors.items() if selector}


def _find_metadata_columns(table: pd.DataFrame, arguments: Namespace) -> dict[str, Hashable]:
    """Return the name of the column of `table` for each of `ROW_METADATA_OPTIONS` that is set."""
    selectors = _get_metadata_selectors(arguments)
    return {option: find_columns(table, selector)[0] for option, selector in selectors.items()}


def _load_anndata(adata: AnnData, arguments: Namespace) -> LoadedData:
    """Select the representation `arguments.key` or, with --distances, that neighbor graph."""
    if _has_selection_options(arguments):
        raise ValueError(
            "--columns, --exclude and --drop-incomplete do not apply to an AnnData. Save the "
            "subset of genes or cells as its own file."
        )
    metadata_columns = _find_metadata_columns(adata.obs, arguments)
    row_metadata = {option: adata.obs[name] for option, name in metadata_columns.items()}
    graph_key = arguments.key or "distances"
    if not (arguments.distances and graph_key in adata.obsp):
        X = convert_container(adata, arguments.key)
        return LoadedData(X=X, kind=arguments.kind, row_metadata=row_metadata)

    loaded = LoadedData(X=adata.obsp[graph_key], kind=arguments.kind, row_metadata=row_metadata)
    metric = _find_scanpy_metric(adata.uns, graph_key)
    if not metric:
        return loaded
    message = f"The graph holds {metric} distances, as the file records."
    return replace(
        loaded,
        distance_measure=SCANPY_METRIC_MEASURES.get(metric),
        diagnostics=(Diagnostic("recorded_metric", message, {"metric": metric}),),
    )


def _find_scanpy_metric(uns: Mapping[str, Any], graph_key: str) -> str | None:
    """Return the metric that scanpy recorded in `uns` for `graph_key`, or for its default graph."""
    for record in uns.values():
        is_graph_record = isinstance(record, Mapping) and record.get("distances_key") == graph_key
        if is_graph_record and record.get("params"):
            return record["params"].get("metric")
    return uns.get("neighbors", {}).get("params", {}).get("metric")


def _transpose_table(
    table: pd.DataFrame, has_name_column: bool
) -> tuple[pd.DataFrame, list[Diagnostic]]:
    """Transpose a table whose rows are variables, dropping the text columns that describe them.

    The variables' names come from the first column if `has_name_column`, and otherwise from the
    first text column.
    """
    descriptive_columns = list(table.select_dtypes(exclude="number").columns)
    for name in descriptive_columns:
        check_stray_text(table[name])
    if has_name_column:
        descriptive_columns.insert(0, table.columns[0])
    if not descriptive_columns:
        return table.T, []
    name_column = descriptive_columns[0]
    values = table.drop(columns=descriptive_columns).set_axis(table[name_column].astype(str))
    message = f"Took the variables' names from {name_column!r}."
    return values.T, [Diagnostic("transposed_names", message, {"column": name_column})]


def _load_table(
    file_table: FileTable, metadata_columns: dict[str, Hashable], arguments: Namespace
) -> LoadedData:
    """Apply --columns and --exclude, and load the rest as an edge list or as points."""
    table = file_table.frame.drop(columns=list(metadata_columns.values()))
    if arguments.columns:
        table = table[find_columns(table, arguments.columns)]
    if arguments.exclude:
        table = table.drop(columns=find_columns(table, arguments.exclude))
    if arguments.distances:
        return _load_points(file_table, table, metadata_columns, arguments)

    edge_table = table
    if table.shape[1] > 2:
        edge_table = table.drop(columns=UNNAMED_INDEX_COLUMN, errors="ignore")
    if arguments.kind == "graph":
        diagnostics = []
    elif arguments.kind is None and is_edge_list(
        edge_table, arguments.file, has_header=file_table.has_header
    ):
        message = "Read the file as a graph. If it holds points, pass --kind continuous."
        diagnostics = [Diagnostic("detected_edge_list", message)]
    else:
        return _load_points(file_table, table, metadata_columns, arguments)
    edges, edge_diagnostics = _select_edges(file_table, edge_table, arguments.drop_incomplete)
    return LoadedData(
        X=edges, kind="graph", file_table=file_table, diagnostics=(*diagnostics, *edge_diagnostics)
    )


def _load_points(
    file_table: FileTable,
    table: pd.DataFrame,
    metadata_columns: dict[str, Hashable],
    arguments: Namespace,
) -> LoadedData:
    """Return the data columns of `table`, in the rows that are complete or can be imputed."""
    kind = arguments.kind
    time = None
    diagnostics: list[Diagnostic] = []
    if not arguments.distances:
        selection = select_frame_columns(
            convert_container(table), kind, exclude_metadata=not arguments.columns
        )
        table = selection.table
        kind = selection.kind
        time = selection.time
        diagnostics += selection.diagnostics
    elif table.shape[1] == len(table) + 1:  # The first column holds the points' names.
        table = table.iloc[:, 1:]

    will_impute = (
        kind in (None, "continuous")
        and not arguments.distances
        and not arguments.drop_incomplete
        and arguments.metric != "hamming"
        and not is_symbolic(table)
    )
    metadata = file_table.frame[list(dict.fromkeys(metadata_columns.values()))]
    required_values = _reduce_to_missingness(metadata)
    if not will_impute:
        required_values = pd.concat([table, required_values], axis=1)
    row_labels, row_diagnostics = find_complete_rows(
        required_values, drop_incomplete=arguments.drop_incomplete
    )
    if table.shape[1] == 0:
        raise ValueError("No columns are left to analyze. Check --columns and --exclude.")

    row_metadata = {} if time is None else {"order": time.loc[row_labels]}
    for option, name in metadata_columns.items():
        row_metadata[option] = metadata.loc[row_labels, name]
    if "by" in metadata_columns and file_table.text is not None:
        group_names = file_table.read_verbatim([metadata_columns["by"]]).loc[row_labels]
        row_metadata["by"] = normalize_identifiers(group_names).iloc[:, 0]
    return LoadedData(
        X=table.loc[row_labels],
        kind=kind,
        row_metadata=row_metadata,
        file_table=file_table,
        diagnostics=(*diagnostics, *row_diagnostics),
    )


def _select_edges(
    file_table: FileTable, table: pd.DataFrame, drop_incomplete: bool
) -> tuple[pd.DataFrame, list[Diagnostic]]:
    """Return an adjacency matrix, or the source, the target and any column of weights."""
    row_count, column_count = table.shape
    # An adjacency matrix is square, apart from an optional first column of node names.
    if column_count > MAX_EDGE_LIST_COLUMNS and column_count - row_count in (0, 1):
        return table.iloc[:, -row_count:], []
    if find_edge_columns(table):
        table = select_frame_columns(table, "graph", exclude_metadata=True).table
    named_endpoints = find_endpoint_names(table.columns)
    endpoint_columns = named_endpoints if named_endpoints else list(table.columns[:2])
    other_columns = table.drop(columns=endpoint_columns)
    text_entries = other_columns.select_dtypes(exclude="number").iloc[0]
    has_other_names = len(text_entries) > 0 and not is_attribute_dictionary(text_entries.iloc[0])
    if has_other_names and not named_endpoints:
        raise ValueError(
            "More than two columns hold names. Select the source and the target with --columns."
        )

    endpoints = table[endpoint_columns]
    if file_table.text is not None:
        endpoints = normalize_identifiers(file_table.read_verbatim(endpoint_columns))
    is_varying = other_columns.nunique(dropna=False).to_numpy() > 1
    weights = other_columns.loc[:, is_varying].iloc[:, :1]
    row_labels, diagnostics = find_complete_rows(
        _reduce_to_missingness(endpoints), drop_incomplete=drop_incomplete
    )
    return pd.concat([endpoints, weights], axis=1).loc[row_labels], diagnostics


def _reduce_to_missingness(identifiers: pd.DataFrame) -> pd.DataFrame:
    """Return 1.0 for each present value, and NaN for each missing one.

    Identifiers may mix numbers and text, which `find_complete_rows` would report as an error.
    """
    is_present = identifiers.notna()
    return is_present.where(is_present).astype(float)
