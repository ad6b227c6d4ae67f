"""A study's metrics, and their format in study.json."""

import json
from dataclasses import dataclass

import numpy as np
from sklearn.metrics import roc_auc_score

from edge.adaptation.svm import Fold
from train.baselines.study import FoldResult, LearningCurves, StudyConfig


@dataclass(frozen=True)
class MethodMetrics:
    """One method's cross-validation metrics, over all held-out patches and for each fold."""

    accuracy: float
    auc: float
    fold_accuracies: list[float]
    fold_costs: list[float]  # the SVM hyperparameters that each fold chose; empty for a CNN
    fold_gammas: list[float]

    def to_dict(self) -> dict[str, object]:
        """Return the metrics under their keys in study.json."""
        values: dict[str, object] = {"accuracy": self.accuracy, "auc": self.auc, "fold_accuracy": self.fold_accuracies}
        if self.fold_costs:
            values |= {"C": self.fold_costs, "gamma": self.fold_gammas}
        return values


@dataclass(frozen=True)
class StudySummary:
    """Everything that study.json records. The metrics are by method."""

    group_fold_metrics: dict[str, MethodMetrics]
    random_fold_metrics: dict[str, MethodMetrics]
    learning_curves: LearningCurves
    positive_count: int
    negative_count: int
    group_count: int
    config: StudyConfig

    def to_json(self) -> str:
        """Return the content of study.json."""
        content = {
            "methods": {method: metrics.to_dict() for method, metrics in self.group_fold_metrics.items()},
            "random_folds": {method: metrics.to_dict() for method, metrics in self.random_fold_metrics.items()},
            "learning_curves": self.learning_curves,
            "patches": {"positive": self.positive_count, "negative": self.negative_count},
            "groups": self.group_count,
            "plan": self.config.to_dict(),
        }
        return json.dumps(content, indent=2)


def collect_held_out_margins(folds: list[Fold], results: list[FoldResult]) -> np.ndarray:
    """Return each patch's margin, from the one of `results` whose fold held that patch out."""
    train_indices, test_indices = folds[0]
    margins = np.zeros(len(train_indices) + len(test_indices))
    for (_, test_indices), result in zip(folds, results):
        margins[test_indices] = result.margins
    return margins


def compute_method_metrics(labels: np.ndarray, folds: list[Fold], results: list[FoldResult]) -> MethodMetrics:
    """Score one method's `results`, which has one entry for each of `folds`, against the binary `labels`."""
    margins = collect_held_out_margins(folds, results)
    is_correct = (margins > 0) == labels
    return MethodMetrics(
        accuracy=float(is_correct.mean()),
        auc=float(roc_auc_score(labels, margins)),
        fold_accuracies=[float(is_correct[test_indices].mean()) for _, test_indices in folds],
        fold_costs=[result.cost for result in results if result.cost],
        fold_gammas=[result.gamma for result in results if result.gamma],
    )
