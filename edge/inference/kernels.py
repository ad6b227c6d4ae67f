"""The radial basis function (RBF) kernel, exp(-gamma * squared distance), for fitting and for applying heads."""

import numpy as np


def apply_rbf(squared_distances: np.ndarray, gamma: float, dtype: type[np.floating] | None = None) -> np.ndarray:
    """Return the kernel for precomputed `squared_distances`. `dtype` is the result's type, by default the input's."""
    return np.exp(-gamma * squared_distances, dtype=dtype)


def compute_rbf_kernel(first: np.ndarray, second: np.ndarray, gamma: float) -> np.ndarray:
    """Return the kernel between the rows of `first` (M, features) and `second` (N, features), shape (M, N)."""
    squared_distances = (first**2).sum(1)[:, None] + (second**2).sum(1) - 2 * first @ second.T
    return apply_rbf(squared_distances, gamma)


def compute_rbf_kernel_in_place(first: np.ndarray, second: np.ndarray, gamma: float) -> np.ndarray:
    """Return `compute_rbf_kernel` in float32, and allocate only one matrix, which may have thousands of rows.

    The result is rounded differently. `first` and `second` are not modified.
    """
    first = first.astype(np.float32)
    second = second.astype(np.float32)
    exponents = first @ (2 * gamma * second.T)
    exponents -= gamma * (first**2).sum(1, keepdims=True)
    exponents -= gamma * (second**2).sum(1)
    return np.asarray(np.exp(exponents, out=exponents))
