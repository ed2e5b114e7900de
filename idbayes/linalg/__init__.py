"""PCA, ridge regression, noise models and outlier rules, as functions of arrays."""
