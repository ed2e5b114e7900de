"""Bayesian estimation of intrinsic dimension.

The public names are listed in `__init__.pyi`. They load on first use, so that the exact samplers
never import PyMC, ArviZ or numba.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
