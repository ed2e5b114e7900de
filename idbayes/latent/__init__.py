"""Latent variable models: factor analysis, principal surfaces and column subset selection."""
