"""Held-out benchmark cases, written without sight of the estimator."""
