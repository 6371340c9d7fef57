"""Separable filters as sums of shifted copies of a padded array, in float64."""

import numpy as np

from tests.resample.reference import extended


def correlate(x, kernels, border="reflect", fill=0):
    """Along the last axes. A weight of 0 reads nothing."""
    kernels = [np.array([1.0] if each is None else each, float) for each in kernels]
    result = extended(x, [len(each) for each in kernels], border, fill)
    for axis, kernel in enumerate(kernels, -len(kernels)):
        indices = np.arange(x.shape[axis]) + len(kernel) - len(kernel) // 2
        terms = (weight * result.take(indices + k, axis) for k, weight in enumerate(kernel) if weight)
        result = sum(terms, np.zeros_like(result.take(indices, axis)))
    return result


def matrix(length, kernel, border):
    """Of one axis, without the weights that read the fill."""
    samples = extended(np.arange(length), [len(kernel)], border, length).astype(int)
    rows = (samples[i + len(kernel) - len(kernel) // 2 :][: len(kernel)] for i in range(length))
    return np.array([np.bincount(row, kernel, length + 1)[:length] for row in rows])


def gaussian_kernel(sigma, order=0, truncate=4.0):
    if not sigma:
        return None
    x = np.arange(-int(truncate * sigma + 0.5), int(truncate * sigma + 0.5) + 1)
    bell = np.exp(-0.5 * (x / sigma) ** 2)
    return bell / bell.sum() * [1, x / sigma**2, x**2 / sigma**4 - 1 / sigma**2][order]


def mean_of_present(x, kernels, nodata, min_valid, border="reflect"):
    """The result, and where the share of valid weight is too near `min_valid` to tell."""
    is_valid = ~np.isnan(x) if np.isnan(nodata) else x != nodata
    total, share = correlate(np.where(is_valid, x, 0), kernels, border), correlate(is_valid, kernels, border)
    is_kept = (share > 0) & (share >= min_valid)
    return np.where(is_kept, total / np.where(is_kept, share, 1), nodata), abs(share - min_valid) < 1e-4
