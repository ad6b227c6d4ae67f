"""The study's plots. Each function returns a PNG as a data URL, for embedding in the report."""

import base64
from io import BytesIO
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from sklearn.manifold import TSNE
from sklearn.metrics import roc_curve

from edge.adaptation.svm import compute_scaling
from train.baselines.study import LearningCurves

_MAX_PERPLEXITY = 30
_CLASS_STYLES: dict[int, dict[str, Any]] = {  # by binary label
    0: {"label": "no lesion", "color": "tab:blue", "marker": "o"},
    1: {"label": "blast", "color": "tab:red", "marker": "x"},
}


def plot_roc_curves(labels: np.ndarray, margins_by_panel: dict[str, dict[str, np.ndarray]]) -> str:
    """Plot ROC curves against the binary `labels`. `margins_by_panel` is keyed by panel title and then by method."""
    figure = _create_figure(len(margins_by_panel))
    for axes, (title, margins_by_method) in zip(figure.axes, margins_by_panel.items()):
        for method, margins in margins_by_method.items():
            false_positive_rates, true_positive_rates, _ = roc_curve(labels, margins)
            axes.plot(false_positive_rates, true_positive_rates, label=method)
        axes.plot([0, 1], [0, 1], ":", color="grey")
        axes.set(title=title, xlabel="false positive rate", ylabel="true positive rate")
        axes.legend(loc="lower right")
    return _encode_figure(figure)


def plot_tsne_maps(labels: np.ndarray, features_by_title: dict[str, np.ndarray], seed: int) -> str:
    """Plot a t-SNE map of each standardised feature matrix in `features_by_title`, coloured by the binary `labels`."""
    figure = _create_figure(len(features_by_title))
    perplexity = min(_MAX_PERPLEXITY, (len(labels) - 1) / 3)
    for axes, (title, features) in zip(figure.axes, features_by_title.items()):
        mean, scale = compute_scaling(features)
        points = TSNE(perplexity=perplexity, init="random", random_state=seed).fit_transform((features - mean) / scale)
        for label, style in _CLASS_STYLES.items():
            xs, ys = points[labels == label].T
            axes.scatter(xs, ys, s=14, alpha=0.7, **style)
        axes.set(title=title, xticks=[], yticks=[])
    figure.axes[0].legend()
    return _encode_figure(figure)


def plot_learning_curves(curves: LearningCurves) -> str:
    """Plot the mean and standard deviation of the accuracies in `curves`, with a panel for each architecture."""
    figure = _create_figure(len(curves))
    for axes, (architecture, accuracies_by_size) in zip(figure.axes, curves.items()):
        sizes = list(accuracies_by_size)
        percents = np.array(list(accuracies_by_size.values())) * 100  # (sizes, repeats, 2)
        for index, label in enumerate(("training", "held out")):
            series = percents[..., index]
            axes.errorbar(sizes, series.mean(1), series.std(1), marker="o", capsize=3, label=label)
        y_limits = (min(45, percents.min() - 5), 101)
        axes.set(title=architecture, xlabel="training patches", ylabel="accuracy, %", ylim=y_limits)
        axes.legend(loc="lower right")
    return _encode_figure(figure)


def _create_figure(panel_count: int) -> Figure:
    figure = Figure(figsize=(10, 4 if panel_count < 3 else 3.4), layout="constrained")
    figure.subplots(1, panel_count)
    return figure


def _encode_figure(figure: Figure) -> str:
    buffer = BytesIO()
    figure.savefig(buffer, format="png", dpi=100)
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
