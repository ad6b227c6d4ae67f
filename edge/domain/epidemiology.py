"""Plant disease statistics: incidence with its confidence interval, mean severity, and AUDPC."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import pairwise

from edge.domain.detection import BLAST, NO_DAMAGE
from edge.domain.severity import compute_ses_grade

_Z_SCORE_95_PERCENT = 1.959964


@dataclass(frozen=True, slots=True)
class PhotoResult:
    """The result of one photo, as a table row reports it."""

    status: str  # "ok" if the photo was assessed; otherwise `reason` gives the cause
    reason: str | None = None
    width: int | None = None
    height: int | None = None
    score: float | None = None
    diagnosis: str | None = None
    lesion_count: int = 0  # blast lesions
    other_lesion_count: int = 0
    diseased_percent: float | None = None  # of the leaf area; None if it was not measured
    blast_percent: float | None = None  # the part of `diseased_percent` from which the SES grade is computed


@dataclass(frozen=True)
class Incidence:
    """The percentage of assessed photos that show a disease, with its 95% Wilson score interval."""

    percent: float
    lower_percent: float
    upper_percent: float


@dataclass(frozen=True)
class DiseaseSummary:
    """Totals over the photos of one field or camera on one date."""

    photo_count: int  # including duplicates
    assessed_count: int  # photos with the status "ok"
    unusable_count: int
    failed_count: int
    counts_by_disease: Mapping[str, int]  # assessed photos that show each disease
    lesion_count: int  # blast lesions
    damaged_count: int  # assessed photos with any damage
    measured_count: int  # damaged photos that have a `diseased_percent`
    diseased_percent_sum: float
    graded_count: int  # damaged photos that have a `blast_percent`
    blast_percent_sum: float

    def compute_incidence(self, disease: str) -> Incidence | None:
        """Return the incidence of `disease`, or None if no photo was assessed."""
        if not self.assessed_count:
            return None
        diseased_count = self.counts_by_disease.get(disease, 0)
        lower, upper = compute_wilson_interval(diseased_count, self.assessed_count)
        return Incidence(100 * diseased_count / self.assessed_count, 100 * lower, 100 * upper)

    @property
    def diseased_percent(self) -> float | None:
        """The mean diseased leaf area of the assessed photos, or None if it is unknown.

        A damaged photo that could not be measured is imputed the mean of the measured ones.
        """
        if not self.damaged_count:
            return 0.0 if self.assessed_count else None
        if not self.measured_count:
            return None
        mean_of_damaged = self.diseased_percent_sum / self.measured_count
        return mean_of_damaged * self.damaged_count / self.assessed_count

    @property
    def blast_percent(self) -> float | None:
        """The mean leaf area with blast, imputed in the same way as `diseased_percent`."""
        if self.assessed_count and not self.counts_by_disease.get(BLAST):
            return 0.0
        if not self.graded_count:
            return None
        mean_of_graded = self.blast_percent_sum / self.graded_count
        return mean_of_graded * self.counts_by_disease[BLAST] / self.assessed_count

    @property
    def grade(self) -> int | None:
        """The SES grade of `blast_percent`, or None if no photo has a grade."""
        return compute_ses_grade(self.blast_percent or 0) if self.graded_count else None


def summarize_results(results: Sequence[PhotoResult], duplicate_count: int = 0) -> DiseaseSummary:
    """Aggregate `results`. A photo counts towards its diagnosis, and also towards blast if it has a blast lesion.

    Args:
        results: One result for each distinct photo.
        duplicate_count: The number of further copies of those photos. They count only in `photo_count`.
    """
    status_counts = Counter(result.status for result in results)
    assessed = [result for result in results if result.status == "ok"]
    damaged = [result for result in assessed if _has_damage(result)]
    diseased_percents = [result.diseased_percent for result in damaged if result.diseased_percent is not None]
    blast_percents = [result.blast_percent for result in damaged if result.blast_percent is not None]
    counts_by_disease = Counter(result.diagnosis for result in damaged if result.diagnosis)
    counts_by_disease[BLAST] = sum(1 for result in damaged if result.lesion_count > 0 or result.diagnosis == BLAST)
    return DiseaseSummary(
        photo_count=len(results) + duplicate_count,
        assessed_count=len(assessed),
        unusable_count=status_counts["unusable"],
        failed_count=status_counts["failed"],
        counts_by_disease=counts_by_disease,
        lesion_count=sum(result.lesion_count for result in assessed),
        damaged_count=len(damaged),
        measured_count=len(diseased_percents),
        diseased_percent_sum=sum(diseased_percents),
        graded_count=len(blast_percents),
        blast_percent_sum=sum(blast_percents),
    )


def _has_damage(result: PhotoResult) -> bool:
    return result.diagnosis not in (NO_DAMAGE, None) or result.lesion_count > 0 or result.other_lesion_count > 0


def compute_wilson_interval(
    success_count: int, total_count: int, z_score: float = _Z_SCORE_95_PERCENT
) -> tuple[float, float]:
    """Return the lower and upper bounds, from 0 to 1, of the Wilson score interval for a binomial proportion.

    Args:
        success_count: The numerator of the proportion.
        total_count: Its denominator, which must be positive.
        z_score: The standard normal quantile of the confidence level. The default gives 95%.
    """
    failure_count = total_count - success_count
    denominator = total_count + z_score**2
    center = (success_count + z_score**2 / 2) / denominator
    half_width = z_score * math.sqrt(success_count * failure_count / total_count + z_score**2 / 4) / denominator
    # Rounding could otherwise put a bound slightly outside [0, 1].
    lower = center - half_width if success_count else 0.0
    upper = min(center + half_width, 1.0)
    return lower, upper


def compute_audpc(curve: Iterable[tuple[date, float]]) -> float | None:
    """Return the area under the disease progress `curve`, in percent-days, by the trapezoid rule.

    `curve` holds pairs of a date and a percentage, in any order. The result is None for fewer than two pairs.
    """
    areas = [
        (end_day - start_day).days * (start_percent + end_percent) / 2
        for (start_day, start_percent), (end_day, end_percent) in pairwise(sorted(curve))
    ]
    return sum(areas) if areas else None
