"""Input validation: any container becomes an `InputTable`, or raises an error that names the cause.

This is the only package that knows containers such as DataFrames, AnnData objects and tensors.
"""
