"""A valid correlation matrix from correlations that were fitted pair by pair."""

import numpy as np

from mmdapps.core.arrays import Array

SINGULAR = 1e-6
WEIGHTED_ROUNDS = 50


def symmetric(upper: Array, size: int) -> Array:
    """The matrix with a unit diagonal and these entries above it, row by row."""
    matrix = np.eye(size)
    rows, columns = np.triu_indices(size, 1)
    matrix[rows, columns] = matrix[columns, rows] = upper
    return matrix


def _projected(matrix: Array, floor: float) -> Array:
    eigenvalues, vectors = np.linalg.eigh(matrix)
    root = vectors * np.sqrt(np.maximum(eigenvalues, floor))
    root /= np.linalg.norm(root, axis=1, keepdims=True)
    return root @ root.T


def valid_correlation(upper: Array, rows: Array, held: Array, size: int) -> tuple[Array, list[str]]:
    """Fill in NaN entries and make the matrix positive definite.

    The entries that are known best, from the most `rows`, move least. Those in `held` stay.
    """
    matrix, notes = symmetric(upper, size), []
    unknown, known = np.isnan(matrix), np.nan_to_num(matrix)
    for i, j in np.argwhere(np.triu(unknown)):
        through = known[i] * known[j]
        matrix[i, j] = matrix[j, i] = through[np.abs(through).argmax()]
    if unknown.any():
        notes.append(
            f"{unknown.sum() // 2} pair(s) share too few rows to be fitted. Each got the "
            "correlation that it has through the asset that links the two best."
        )
    least = np.linalg.eigvalsh(matrix)[0]
    if least > SINGULAR:
        return matrix, notes
    # How far below 0 the least eigenvalue is measures the noise, so smaller ones mean nothing.
    floor = min(max(-least / 4, 10 * SINGULAR), 1e-3)
    precision = np.nan_to_num(rows / (1 - upper**2) ** 2)
    pull = precision / (precision + np.median(precision[precision > 0]))
    pull, fixed, repaired = (
        symmetric(np.where(held, 1, pull), size),
        symmetric(held, size) > 0,
        matrix,
    )
    for attempt in range(500):
        # First the estimates pull each entry back by their precision; then only fixed ones do.
        target = repaired + (pull if attempt < WEIGHTED_ROUNDS else fixed) * (matrix - repaired)
        repaired = np.where(fixed, matrix, _projected(target, floor))
        if attempt >= WEIGHTED_ROUNDS and np.linalg.eigvalsh(repaired)[0] > SINGULAR:
            moved = np.abs(repaired - matrix)[~unknown].max()
            note = f"The correlations were moved by at most {moved:.2g} to make a valid matrix."
            return (repaired + repaired.T) / 2, [*notes, note]
    raise ValueError("No valid correlation matrix has the correlations given in fixed.")
