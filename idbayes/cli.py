"""Estimate the intrinsic dimension of a table, an array, aligned sequences or a graph."""

import argparse
import codecs
import gc
import io
import json
import lzma
import os
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from compression import zstd
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from idbayes.exceptions import DataError
from idbayes.version import __version__

if TYPE_CHECKING:
    from idbayes.analysis.command import CommandRun

EXIT_SUCCESS = 0
EXIT_DATA_ERROR = 1
EXIT_INTERRUPTED = 130  # 128 + SIGINT, as shells report it.
EXIT_CODE_HELP = (
    "Exit codes: 0 for a result, 1 for data that cannot be analyzed, 2 for a usage error."
)
FILE_ERRORS = (OSError, EOFError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, zstd.ZstdError)
MIN_MAX_POINTS = 100  # The lowest `max_points` that `analyze` accepts.


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with the arguments `argv`, and return its exit code."""
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            # The console's encoding may lack characters of a column's name.
            stream.reconfigure(errors="backslashreplace")
    parser = build_parser()
    arguments = parser.parse_args(argv)
    for message in _find_usage_errors(arguments):
        parser.error(message)
    try:
        run = _import_command()(arguments)
        if arguments.json:
            output = json.dumps(run.result.to_dict(), indent=2, default=str)
        else:
            output = str(run.result)
        # The result is printed even if a file fails, and the files are written even if the pipe
        # is closed.
        try:
            sys.stdout.write(f"{output}\n")
        finally:
            run.write_output_files()
    except (ValueError, MemoryError, ImportError, *FILE_ERRORS) as error:
        print(f"idbayes: {arguments.file}: {_format_error(error)}", file=sys.stderr)
        return EXIT_DATA_ERROR
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    return EXIT_SUCCESS


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("idbayes", description=__doc__, epilog=EXIT_CODE_HELP)
    parser.add_argument("file", type=Path, metavar="FILE")
    parser.add_argument("--version", action="version", version=__version__)
    _add_output_options(parser)
    _add_input_options(parser)
    _add_mode_options(parser)
    _add_analysis_options(parser)
    return parser


def _add_output_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("output")
    group.add_argument("--json", action="store_true", help="print the result as JSON")
    group.add_argument("--report", type=Path, metavar="HTML", help="save a self-contained report")
    group.add_argument(
        "--points", type=Path, metavar="CSV", help="save each row's dimension and manifold"
    )
    group.add_argument(
        "--coordinates", type=Path, metavar="CSV", help="save each row's embedding coordinates"
    )


def _add_input_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("input")
    group.add_argument(
        "--columns", metavar="LIST", help="use only these: names, patterns (x*) or positions (2-5)"
    )
    group.add_argument("--exclude", metavar="LIST", help="exclude these columns")
    group.add_argument(
        "--drop-incomplete",
        action="store_true",
        help="drop rows with missing values instead of imputing them",
    )
    group.add_argument(
        "--header", action=argparse.BooleanOptionalAction, help="whether the table has a header"
    )
    group.add_argument(
        "--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,"
    )
    group.add_argument("--encoding", type=_parse_encoding, help="the text encoding, such as cp1251")
    group.add_argument(
        "--key", metavar="NAME", help="the sheet, array, archive member or AnnData representation"
    )
    group.add_argument("--transpose", action="store_true", help="the points are the file's columns")
    group.add_argument("--distances", action="store_true", help="the file is a distance matrix")


def _add_mode_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("other analyses").add_mutually_exclusive_group()
    group.add_argument("--by", metavar="COLUMN", help="compare the groups that this column defines")
    group.add_argument(
        "--select-variables",
        action="store_true",
        help="find the columns from which the others can be reconstructed",
    )


def _add_analysis_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("analysis")
    group.add_argument(
        "--kind",
        choices=["continuous", "discrete", "graph"],
        help="the kind of data (default: inferred)",
    )
    group.add_argument(
        "--standardize",
        action=argparse.BooleanOptionalAction,
        help="whether to scale every column to a standard deviation of 1",
    )
    group.add_argument("--metric", help="euclidean (default), manhattan, cosine and others")
    group.add_argument("--period", type=float, help="the period of every column, such as 360")
    group.add_argument("--order", metavar="COLUMN", help="the column with each row's time")
    group.add_argument(
        "--runs", metavar="COLUMN", help="the column with each row's trajectory or chain"
    )
    group.add_argument(
        "--independent", action="store_true", help="declare the rows to be independent draws"
    )
    group.add_argument(
        "--ignore-weights", action="store_true", help="count each edge of a graph as one hop"
    )
    group.add_argument(
        "--max-points", type=int, metavar="N", help="subsample larger data to N rows"
    )
    group.add_argument("--seed", type=int, default=0, help="the random seed (default: 0)")


def _parse_encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError:
        raise argparse.ArgumentTypeError(f"unknown encoding {name!r}") from None


def _find_usage_errors(arguments: argparse.Namespace) -> Iterator[str]:
    """Yield a message for each invalid argument, and for each invalid combination."""
    if not arguments.file.is_file():
        yield f"there is no file {arguments.file}"
    if arguments.seed < 0:
        yield f"--seed must not be negative; got {arguments.seed}"
    if arguments.max_points is not None and arguments.max_points < MIN_MAX_POINTS:
        yield f"--max-points must be at least {MIN_MAX_POINTS}; got {arguments.max_points}"
    if arguments.select_variables and (arguments.points or arguments.distances):
        yield "--select-variables cannot be combined with --points or --distances"
    if arguments.coordinates and (
        arguments.by or arguments.select_variables or arguments.distances or arguments.period
    ):
        yield (
            "--coordinates cannot be combined with --by, --select-variables, --distances or "
            "--period"
        )
    if arguments.distances and (
        arguments.standardize or arguments.metric or arguments.period or arguments.max_points
    ):
        yield (
            "--distances cannot be combined with --standardize, --metric, --period or --max-points"
        )

    output_paths = [
        path for path in (arguments.report, arguments.points, arguments.coordinates) if path
    ]
    for output_path in output_paths:
        yield from _find_output_path_errors(output_path, arguments.file)
    if len({path.resolve() for path in output_paths}) < len(output_paths):
        yield "two of --report, --points and --coordinates name the same file"


def _find_output_path_errors(output_path: Path, input_path: Path) -> Iterator[str]:
    """Yield each reason why `output_path` cannot be written, so that no analysis is wasted."""
    if output_path.exists():
        if output_path.samefile(input_path):
            yield f"writing {output_path} would overwrite the input file"
        if output_path.is_dir() or not os.access(output_path, os.W_OK):
            yield f"{output_path} cannot be written"
        if not output_path.is_file():  # A pipe or a device needs no temporary file.
            return
    output_directory = output_path.resolve().parent
    if not output_directory.is_dir():
        yield f"there is no directory {output_path.parent}"
    elif not os.access(output_directory, os.W_OK):
        yield f"{output_path} cannot be written"


@cache
def _import_command() -> Callable[[argparse.Namespace], CommandRun]:
    """Import the analysis code. It is deferred so that --help and usage errors are immediate."""
    # Modules are never garbage, and scanning them takes a sixth of a short run.
    gc.disable()
    try:
        from idbayes.analysis.command import run_command
    finally:
        gc.freeze()
        gc.enable()
    return run_command


def _format_error(error: Exception) -> str:
    """Return the message of `error`, with any remedy in terms of command-line options."""
    if isinstance(error, DataError):
        return error.diagnostic.format_text("command")
    return str(error)
