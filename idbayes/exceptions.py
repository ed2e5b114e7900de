"""The package's warning and error types, and the helpers that issue and collect them."""

import os
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice

from idbayes.diagnostics import Diagnostic

PACKAGE_DIRECTORY = os.path.dirname(__file__)


class IDBayesWarning(UserWarning):
    """Something about the data or the fit that the user should know before quoting a result.

    Its first argument is a `Diagnostic`.

    Examples
    --------
    >>> import warnings, idbayes as idb
    >>> with warnings.catch_warnings(action="ignore", category=idb.IDBayesWarning):
    ...     model = idb.TwoNN(idb.datasets.cube(100, d=30, random_seed=0).X)
    """


class DataError(ValueError):
    """A ValueError for input that cannot be analyzed, with a typed cause.

    Parameters
    ----------
    diagnostic : Diagnostic
        The cause and the remedy. It is also an attribute.

    Examples
    --------
    >>> import idbayes as idb, numpy as np
    >>> try:
    ...     idb.prepare(1 - np.eye(10))
    ... except idb.DataError as error:
    ...     print(error.diagnostic.kind)
    distance_matrix
    """

    def __init__(self, diagnostic: Diagnostic) -> None:
        super().__init__(diagnostic)
        self.diagnostic = diagnostic


def warn(diagnostic: Diagnostic, category: type[IDBayesWarning] = IDBayesWarning) -> None:
    """Issue a warning at the caller's line. The warning's first argument is `diagnostic`."""
    warnings.warn(category(diagnostic), skip_file_prefixes=(PACKAGE_DIRECTORY,))


def warn_each(diagnostics: Iterable[Diagnostic]) -> None:
    """Issue a warning for each diagnostic, where there is no printed result to hold it."""
    for diagnostic in diagnostics:
        warn(diagnostic)


@contextmanager
def collect_warnings(
    diagnostics: list[Diagnostic], ignored_category: type[IDBayesWarning]
) -> Iterator[None]:
    """Append the package's warnings to `diagnostics`, and reissue other packages' warnings.

    Warnings of `ignored_category` are discarded.
    """
    with warnings.catch_warnings(record=True) as records:
        warnings.simplefilter("always", IDBayesWarning)
        warnings.simplefilter("ignore", ignored_category)
        yield
    for record in records:
        if isinstance(record.message, IDBayesWarning):
            diagnostics.append(record.message.args[0])
        else:
            warnings.warn(record.message, stacklevel=4)


def format_items(items: Collection, limit: int = 5) -> str:
    """Join the first `limit` of `items` with commas, and state how many more there are."""
    listing = ", ".join(str(item) for item in islice(items, limit))
    return listing if len(items) <= limit else f"{listing} and {len(items) - limit:,} more"
