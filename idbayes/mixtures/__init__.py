"""Mixture models for data that lies on several manifolds: `Hidalgo` and `HidalgoDP`."""
