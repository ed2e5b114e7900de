"""The numba decorators of the sampler."""

from numba.extending import register_jitable

from idbayes.validation.numba_cache import compile_cached

# For functions that Python calls. They release the GIL, and their machine code is cached on disk.
compile_entry_point = compile_cached(nogil=True, error_model="numpy", no_cfunc_wrapper=True)

# For functions that compiled code calls. They remain ordinary Python functions, and are compiled
# as part of an entry point, which avoids the time that a Python wrapper takes to compile.
compile_subroutine = register_jitable(error_model="numpy")
