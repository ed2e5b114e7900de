"""Comparisons between groups, covariates and times."""
