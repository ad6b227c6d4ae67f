"""How well the scanner's diseased percentage agrees with references, and how stable it is under transforms."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from edge.domain.detection import BLAST, Detection
from edge.domain.severity import compute_ses_grade
from edge.imaging.pyramid import build_pyramid
from edge.inference.scanner import Scanner
from edge.inference.segmentation.measurement import measure_severity
from train.data.severity_references import INVARIANCE_TRANSFORMS, SeverityReference

_MAX_HEALTHY_PERCENT = 0.5
_MAX_RELATIVE_CHANGE = 0.15  # of a leaf's diseased percentage, under a transform
_MIN_MEASURED_COUNT = 3
_BOOTSTRAP_SAMPLE_COUNT = 2000


def evaluate_references(title: str, references: Sequence[SeverityReference], scanner: Scanner) -> Iterator[str]:
    """Yield the lines of a report, headed `title`, on how `scanner` measures `references`."""
    scanned_percents = [_scan_diseased_percent(scanner, reference.pixels) for reference in references]
    yield f"{len(references)} {title}"
    yield f"  as scanned: {_format_agreement(scanned_percents, references)}"
    oracle_percents = [_measure_with_true_boxes(reference) for reference in references]
    yield f"  given the true boxes: {_format_agreement(oracle_percents, references)}"

    for transform_name, transform in INVARIANCE_TRANSFORMS.items():
        relative_changes = []
        for percent, reference in zip(scanned_percents, references):
            if percent:
                transformed_percent = _scan_diseased_percent(scanner, transform(reference.pixels)) or 0
                relative_changes.append(abs(transformed_percent / percent - 1))
        stable_count = sum(1 for change in relative_changes if change <= _MAX_RELATIVE_CHANGE)
        yield (
            f"  {transform_name}: {stable_count} of {len(relative_changes)} within {_MAX_RELATIVE_CHANGE:.0%},"
            f" median change {np.median(relative_changes):.0%}"
        )


def evaluate_healthy_photos(paths: Iterable[Path], scanner: Scanner) -> str:
    """Summarise in one line the diseased percentages that `scanner` measures in the healthy photos at `paths`."""
    results = [scan.severity.diseased_percent for _, scan in scanner.scan_files(paths)]
    percents = np.array([percent for percent in results if percent is not None])
    return (
        f"{(percents < _MAX_HEALTHY_PERCENT).sum()} of {len(results)} under {_MAX_HEALTHY_PERCENT}%,"
        f" no number {len(results) - len(percents)}, mean {percents.mean():.2f}%, worst {percents.max():.1f}%"
    )


def _scan_diseased_percent(scanner: Scanner, pixels: np.ndarray) -> float | None:
    return scanner.analyze_photo(scanner.prepare_photo(Image.fromarray(pixels))).severity.diseased_percent


def _measure_with_true_boxes(reference: SeverityReference) -> float | None:
    detection = Detection(1, reference.list_lesions(), diagnosis=BLAST)
    return measure_severity(build_pyramid(Image.fromarray(reference.pixels)), detection).diseased_percent


def _format_agreement(percents: Sequence[float | None], references: Sequence[SeverityReference]) -> str:
    """Summarise how the measured `percents` agree with `references`, with a bootstrap interval for the concordance.

    Damage that the detector missed is measured as 0%. A photo with no measurement (None) is counted separately.
    """
    pairs = [
        (percent, reference.diseased_percent) for percent, reference in zip(percents, references) if percent is not None
    ]
    if len(pairs) < _MIN_MEASURED_COUNT:
        return f"only {len(pairs)} of {len(references)} got a number"
    measured, expected = np.array(pairs).T
    resamples = np.random.default_rng(0).integers(len(pairs), size=(_BOOTSTRAP_SAMPLE_COUNT, len(pairs)))
    lower, upper = np.nanpercentile(_compute_concordance(measured[resamples], expected[resamples]), (2.5, 97.5))
    grade_errors = np.array([abs(compute_ses_grade(first) - compute_ses_grade(second)) for first, second in pairs])
    return (
        f"concordance {_compute_concordance(measured, expected):.2f} ({lower:.2f}-{upper:.2f}), "
        f"median error {np.median(abs(measured - expected)):.1f} points, "
        f"mean {measured.mean():.1f}% against {expected.mean():.1f}%, "
        f"same grade {(grade_errors == 0).sum()}, within one {(grade_errors <= 1).sum()}, "
        f"no damage found {(measured == 0).sum()}, no number {len(references) - len(pairs)}"
    )


def _compute_concordance(measured: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Return Lin's concordance correlation along the last axis. It is 1 only for equal, not just correlated, values."""
    covariance = (measured * expected).mean(-1) - measured.mean(-1) * expected.mean(-1)
    bias = measured.mean(-1) - expected.mean(-1)
    return 2 * covariance / (measured.var(-1) + expected.var(-1) + bias**2)
