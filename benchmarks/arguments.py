"""The command-line parser that all benchmarks share."""

import argparse
from collections.abc import Collection
from pathlib import Path
from typing import Any

# The keywords of `add_argument` for each option. An underscore in a name becomes a hyphen.
OPTIONS: dict[str, dict[str, Any]] = {
    "seed": {"type": int, "help": "the random seed"},
    "seeds": {"type": int, "help": "the number of random seeds"},
    "first_seed": {"type": int, "help": "the first of the consecutive random seeds"},
    "repeats": {"type": int, "help": "the number of repetitions of each case"},
    "splits": {"type": int, "help": "the number of random splits of each data set"},
    "only": {"metavar": "TEXT", "help": "run only the cases whose name contains TEXT"},
    "results": {"type": Path, "metavar": "FILE", "help": "a JSON file to save to and resume from"},
    "cache": {"metavar": "DIRECTORY", "help": "a cache directory to save to and resume from"},
    "methods": {"nargs": "+", "metavar": "METHOD", "help": "the methods to score"},
    "per_case": {"action": "store_true", "help": "also print the scores of each case"},
    "peers": {"action": argparse.BooleanOptionalAction, "help": "also run other packages"},
    "intrinsic": {"action": argparse.BooleanOptionalAction, "help": "also run intRinsic"},
    "intrinsic_seeds": {"type": int, "help": "the number of seeds for intRinsic (minutes each)"},
    "loo": {"action": "store_true", "help": "on the first seed, add LOO and a second run"},
    "output": {"type": Path, "metavar": "FILE", "help": "the JSON file to write"},
    "checkout": {"type": Path, "metavar": "DIRECTORY", "help": "import idbayes from DIRECTORY"},
    "compare": {"type": Path, "nargs": 2, "metavar": ("OLD", "NEW"), "help": "compare two files"},
    "tolerance": {"type": float, "help": "the largest relative difference that counts as equal"},
}


def parse_arguments(
    description: str | None, *, parts: Collection[str] = (), **defaults: Any
) -> argparse.Namespace:
    """Parse the command line of a benchmark.

    Parameters
    ----------
    description : str
        The text that `--help` prints.
    parts : collection of str
        The valid positional arguments. If it is empty, the command takes none.
    **defaults
        The default value of each option in `OPTIONS` that the command accepts. The default of an
        option that takes several values is also its list of valid values.

    Returns
    -------
    Namespace
        An attribute for each option, and `parts`: those on the command line, or else all.
    """
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    if parts:
        parser.add_argument("parts", nargs="*", choices=list(parts), help="default: all")
    for name, default in defaults.items():
        keywords = dict(OPTIONS[name])
        if keywords.get("nargs") == "+":
            keywords["choices"] = default
        if default not in (None, ""):
            keywords["help"] += " (default: %(default)s)"
        parser.add_argument("--" + name.replace("_", "-"), default=default, **keywords)
    arguments = parser.parse_args()
    if parts and not arguments.parts:
        arguments.parts = list(parts)
    return arguments
