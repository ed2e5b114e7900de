"""Ridge regression that can be extended with more terms, and gives leave-one-out errors.

`terms` has the shape (..., n_terms, n_points), where leading axes hold separate regressions, and
`penalties` has a value for each term. The terms are converted to a basis B for which ``B.T @ B`` is
the hat matrix. So terms can be added in one pass, and the leverages give every point's
leave-one-out residual without refitting.
"""

import numpy as np


def extend_basis(
    terms: np.ndarray, penalties: np.ndarray, basis: np.ndarray | None = None
) -> np.ndarray:
    """Return the rows that `terms` add to the `basis` of the earlier terms, if there is one."""
    residual_terms = terms if basis is None else terms - terms @ basis.mT @ basis
    gram = _compute_penalized_gram(residual_terms, terms, penalties)
    return np.linalg.inv(np.linalg.cholesky(gram)) @ residual_terms


def fit_ridge_coefficients(
    terms: np.ndarray, penalties: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    """Return the coefficients: a row for each term, and a column for each column of `targets`."""
    return np.linalg.solve(_compute_penalized_gram(terms, terms, penalties), terms @ targets)


def compute_leverages(basis: np.ndarray) -> np.ndarray:
    """Return the diagonal of the hat matrix of `basis`."""
    return np.einsum("...ti,...ti->...i", basis, basis)


def _compute_penalized_gram(
    residual_terms: np.ndarray, terms: np.ndarray, penalties: np.ndarray
) -> np.ndarray:
    gram = residual_terms @ terms.mT
    diagonal = np.einsum("...ii->...i", gram)  # A writable view.
    diagonal += penalties
    return gram
