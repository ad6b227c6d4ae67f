"""Fitting an RBF SVM with scikit-learn, and converting it to the plain arrays of `SvmHead`."""

from collections.abc import Sequence

import numpy as np
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.svm import SVC

from edge.inference.kernels import apply_rbf
from edge.inference.svm_head import SvmHead

type Fold = tuple[np.ndarray, np.ndarray]  # training indices and validation indices

_COST_GRID = (0.5, 2.0, 8.0, 32.0)  # the SVM's C
_GAMMA_GRID = (0.125, 0.5, 2.0)  # in units of 1 / the number of features
_SEARCH_FOLD_COUNT = 3
_KERNEL_CACHE_MEGABYTES = 50


def split_folds_by_group(labels: np.ndarray, groups: np.ndarray, fold_count: int, seed: int = 0) -> list[Fold]:
    """Return up to `fold_count` folds that are stratified by the 0/1 `labels` and divide none of the `groups`.

    There are fewer folds if either label occurs in fewer groups, and none if it occurs in fewer than two.
    """
    group_counts = [len(set(groups[labels == label])) for label in (0, 1)]
    fold_count = min(fold_count, *group_counts)
    if fold_count < 2:
        return []
    folds = StratifiedGroupKFold(fold_count, shuffle=True, random_state=seed).split(labels, labels, groups)
    return [
        (training_indices, validation_indices)
        for training_indices, validation_indices in folds
        if len(validation_indices) and len(set(labels[training_indices])) == 2
    ]


def compute_scaling(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the float32 mean and scale that standardize each column of the (N, D) `features`."""
    deviation = features.std(0, dtype=np.float32)
    # The added terms stop a nearly constant feature from being amplified.
    scale = deviation + 0.1 * deviation.mean() + 1e-6
    return features.mean(0, dtype=np.float32), scale


def search_hyperparameters(
    features: np.ndarray, labels: np.ndarray, groups: np.ndarray, costs: Sequence[float] = _COST_GRID
) -> tuple[float, float]:
    """Return the C, from `costs`, and the gamma with the best ROC AUC in three-fold cross-validation by group.

    `features` has the shape (N, D); the 0/1 `labels` and the `groups` have the shape (N,).
    """
    mean, scale = compute_scaling(features)
    folds = split_folds_by_group(labels, groups, _SEARCH_FOLD_COUNT)
    squared_distances = euclidean_distances((features - mean) / scale, squared=True)
    auc_by_parameters = {}
    for relative_gamma in _GAMMA_GRID:
        gamma = relative_gamma / features.shape[1]
        kernel = apply_rbf(squared_distances, gamma, dtype=np.float64)
        for cost in costs:
            margins = np.zeros(len(labels))
            for training_indices, validation_indices in folds:
                classifier = SVC(C=cost, kernel="precomputed")
                classifier.fit(kernel[np.ix_(training_indices, training_indices)], labels[training_indices])
                validation_kernel = kernel[np.ix_(validation_indices, training_indices)]
                margins[validation_indices] = classifier.decision_function(validation_kernel)
            auc_by_parameters[cost, gamma] = roc_auc_score(labels, margins)
    return max(auc_by_parameters, key=auc_by_parameters.__getitem__)


def fit_svm_head(
    features: np.ndarray, labels: np.ndarray, cost: float, gamma: float, sample_weights: np.ndarray | None = None
) -> SvmHead:
    """Fit an RBF SVM with C = `cost` and `gamma` to the (N, D) `features`, standardized, and the 0/1 `labels`."""
    mean, scale = compute_scaling(features)
    scaled_features = ((features - mean) / scale).astype(np.float16)  # the precision of stored support vectors
    classifier = SVC(C=cost, gamma=gamma, cache_size=_KERNEL_CACHE_MEGABYTES)
    classifier.fit(scaled_features.astype(np.float64), labels, sample_weights)
    return SvmHead(
        support_vectors=classifier.support_vectors_.astype(np.float16),
        dual_coefficients=classifier.dual_coef_[0],
        intercept=float(classifier.intercept_[0]),
        gamma=gamma,
        feature_mean=mean,
        feature_scale=scale,
    )
