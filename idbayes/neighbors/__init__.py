"""Exact nearest-neighbor search.

`indexes` is the interface: an index holds points, and returns a `NeighborTable` for a query.
`nearest` selects an algorithm for points in memory (a k-d tree, `gram`, `product` or brute force),
and `stream` and `dask_backend` apply it to one batch of a larger array at a time.
"""
