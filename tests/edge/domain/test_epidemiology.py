from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest, norm

from edge.domain.epidemiology import PhotoResult, compute_audpc, compute_wilson_interval, summarize_results
from edge.domain.severity import compute_ses_grade

HEALTHY = PhotoResult("ok", diagnosis="none", diseased_percent=0.0)
UNMEASURED_BLAST = PhotoResult("ok", diagnosis="blast", lesion_count=1)
MEASURED_BLAST = PhotoResult("ok", diagnosis="blast", lesion_count=2, diseased_percent=12, blast_percent=12)


def test_audpc_matches_the_worked_example_of_the_r_package_agricolae():
    curve = [(date(2026, 8, 28), 90), (date(2026, 8, 14), 40), (date(2026, 8, 21), 80)]
    assert compute_audpc(curve) == 1015


def test_audpc_weights_uneven_intervals_and_needs_two_dates():
    curve = [(date(2026, 8, 1), 0), (date(2026, 8, 3), 10), (date(2026, 8, 13), 20)]
    assert compute_audpc(curve) == 10 + 150
    assert compute_audpc(curve[:1]) is None


@given(st.integers(0, 500), st.integers(0, 500))
def test_incidence_has_the_wilson_interval_of_scipy(blast_count, healthy_count):
    total_count = max(blast_count + healthy_count, 1)
    summary = summarize_results([MEASURED_BLAST] * blast_count + [HEALTHY] * (total_count - blast_count))
    incidence = summary.compute_incidence("blast")
    expected = binomtest(blast_count, total_count).proportion_ci(method="wilson")
    assert incidence.percent == pytest.approx(100 * blast_count / total_count, abs=1e-4)
    assert incidence.lower_percent == pytest.approx(100 * expected.low, abs=1e-4)
    assert incidence.upper_percent == pytest.approx(100 * expected.high, abs=1e-4)


def test_z_score_sets_the_confidence_level():
    expected = binomtest(7, 20).proportion_ci(confidence_level=0.8, method="wilson")
    assert compute_wilson_interval(7, 20, z_score=norm.ppf(0.9)) == pytest.approx(tuple(expected))


def test_grades_change_at_the_irri_limits_and_are_never_under_four():
    percents = (0, 3.9, 4, 10, 10.1, 25, 25.1, 50, 50.1, 75, 75.1, 100)
    assert [compute_ses_grade(percent) for percent in percents] == [4, 4, 5, 5, 6, 6, 7, 7, 8, 8, 9, 9]


def test_unmeasured_damage_is_never_reported_as_zero():
    assert summarize_results([HEALTHY, UNMEASURED_BLAST]).diseased_percent is None
    summary = summarize_results([HEALTHY, HEALTHY, UNMEASURED_BLAST, MEASURED_BLAST, PhotoResult("unusable")])
    assert summary.diseased_percent == 6
    assert summary.grade == 5
    assert summary.compute_incidence("blast").percent == 50


def test_healthy_photos_have_no_grade():
    assert summarize_results([HEALTHY]).grade is None


def test_failed_photos_have_no_incidence():
    assert summarize_results([PhotoResult("failed")]).compute_incidence("blast") is None
