"""The plot of recall against false alarms as the lesion threshold varies."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from edge.inference.postprocessing import SUBTHRESHOLD_MARGIN_LOGITS
from edge.inference.scores import apply_sigmoid, to_logit
from edge.system.errors import UserError
from train.evaluation.metrics import PhotoOutcome, SetMetrics, compute_metrics_by_set

_MAX_OFFSET_LOGITS = 4  # above the model's threshold
_THRESHOLD_COUNT = 56


def plot_recall_curves(outcomes: Sequence[PhotoOutcome], threshold: float, output_path: Path) -> None:
    """Save a plot of `outcomes` with a panel for each set without blast, and in it a curve for each set with boxes.

    A dot on each curve marks the model's own `threshold`.

    Raises:
        UserError: There is no set with blast boxes, or no set without blast.
    """
    operating_point = compute_metrics_by_set(outcomes, threshold)
    boxed_sets = [name for name, metrics in operating_point.items() if metrics.boxed_count]
    negative_sets = [name for name in operating_point if not name.endswith("/blast")]
    if not boxed_sets or not negative_sets:
        raise UserError("The plot needs blast photos with boxes, and photos without blast.")
    offsets = np.linspace(-SUBTHRESHOLD_MARGIN_LOGITS, _MAX_OFFSET_LOGITS, _THRESHOLD_COUNT)
    sweep = [compute_metrics_by_set(outcomes, float(value)) for value in apply_sigmoid(to_logit(threshold) + offsets)]

    figure = Figure(figsize=(3 * len(negative_sets), 3.2), layout="constrained")
    panels = figure.subplots(1, len(negative_sets), sharey=True, squeeze=False)[0]
    for axes, negative_set in zip(panels, negative_sets):
        for boxed_set in boxed_sets:
            flagged_percents = [_get_flagged_percent(point[negative_set]) for point in sweep]
            located_percents = [_get_located_percent(point[boxed_set]) for point in sweep]
            (line,) = axes.plot(flagged_percents, located_percents, label=boxed_set)
            x = _get_flagged_percent(operating_point[negative_set])
            y = _get_located_percent(operating_point[boxed_set])
            axes.plot(x, y, "o", color=line.get_color())
        axes.set(xlabel=f"{negative_set} flagged, %", ylim=(0, 100))
        axes.grid(alpha=0.3)
    panels[0].set_ylabel("blast photos located, %")
    panels[0].legend()
    figure.savefig(output_path, dpi=80)


def _get_flagged_percent(metrics: SetMetrics) -> float:
    return 100 * metrics.flagged_count / metrics.photo_count


def _get_located_percent(metrics: SetMetrics) -> float:
    return 100 * (metrics.located_count or 0) / (metrics.boxed_count or 1)
