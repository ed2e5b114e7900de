"""Posterior summaries of a mixture: the dimensions of points, groups and manifolds."""
