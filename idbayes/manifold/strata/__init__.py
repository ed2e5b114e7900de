"""Each row's dimension under noise: the engine of the mixtures, `LocalDimension` and `analyze`.

A stratum is a set of rows that lie near manifolds of one dimension. `fit_strata` finds the strata,
each row's likelihood of belonging to each, and each stratum's likelihood of its dimension.
"""
