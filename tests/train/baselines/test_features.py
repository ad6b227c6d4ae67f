from collections import Counter
from itertools import product

import numpy as np
import pytest

from train.baselines.features import compute_haar_features, compute_lbp_histograms


def test_haar_features_are_the_block_means_of_each_color():
    red = np.array([[1, 3, 10, 10], [5, 7, 20, 20], [0, 0, 8, 0], [0, 4, 0, 0]])
    patch = np.stack([red, 2 * red, np.full((4, 4), 9)], -1)
    np.testing.assert_allclose(compute_haar_features(patch, 1), [4, 8, 9, 15, 30, 9, 1, 2, 9, 2, 4, 9], rtol=1e-5)
    np.testing.assert_allclose(compute_haar_features(patch, 2), [5.5, 11, 9], rtol=1e-5)


def compute_reference_pattern(gray, row, column):
    """Compute one pixel's pattern by definition: compare it with eight bilinearly sampled points on a circle."""
    bits = []
    for angle in np.arange(8) * np.pi / 4:
        y = round(row - np.sin(angle), 5)
        x = round(column + np.cos(angle), 5)
        row_weights, column_weights = np.maximum(1 - np.abs(np.arange(len(gray)) - [[y], [x]]), 0)
        bits.append(bool(row_weights @ gray @ column_weights >= gray[row, column]))
    transition_count = sum(bits[index] != bits[index - 1] for index in range(8))
    return tuple(bits) if transition_count <= 2 else "not uniform"


@pytest.mark.parametrize("grid_size", [1, 2])
def test_lbp_histograms_count_the_uniform_patterns_of_each_block(grid_size):
    gray = np.random.default_rng(0).permutation(196).reshape(14, 14)
    block_side = 12 // grid_size

    histograms = compute_lbp_histograms(np.stack([gray] * 3, -1), grid_size).reshape(-1, 59)

    for block_index, histogram in enumerate(histograms):
        top = 1 + block_index // grid_size * block_side
        left = 1 + block_index % grid_size * block_side
        positions = product(range(top, top + block_side), range(left, left + block_side))
        expected_counts = Counter(compute_reference_pattern(gray, row, column) for row, column in positions)
        counts = histogram * block_side**2
        assert counts[58] == pytest.approx(expected_counts["not uniform"])
        assert sorted(counts[counts > 0]) == pytest.approx(sorted(expected_counts.values()))
