"""Compilation with numba, cached on disk where possible. Importing this module loads numba."""

from collections.abc import Callable
from functools import cache
from hashlib import blake2b
from pathlib import Path
from typing import Any

import numba

from idbayes.version import __version__

SOURCE_ROOT = Path(__file__).parents[2]


def compile_cached(**options: Any) -> Callable[[Callable], Any]:
    """Return a decorator that applies `numba.njit` with these `options`, and caches the result."""

    def compile_function(function: Callable) -> Any:
        # numba invalidates its cache when the function's own file changes, but not when a callee's
        # does. It names the cache file after the function, so the name gets the package's digest.
        package_directory = SOURCE_ROOT.joinpath(*function.__module__.split(".")[:2])
        function.__qualname__ += f"_{_compute_source_digest(package_directory)}"
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:  # Neither the installation nor the home directory is writable.
            return numba.njit(**options)(function)

    return compile_function


@cache
def _compute_source_digest(package_directory: Path) -> str:
    sources = b"".join(path.read_bytes() for path in sorted(package_directory.rglob("*.py")))
    return blake2b(__version__.encode() + sources, digest_size=6).hexdigest()
