import pytest

from edge.imaging.dates import is_date_only
from edge.imaging.path_patterns import find_camera_name

DATE_ONLY_NAMES = [
    "2026-08-14",
    "20260814",
    "14 Aug 2026",
    "2026-08-14 09.30.00",
    "2026-08",
    "2026_08",
    "08-2026",
    "Aug 2026",
    "2026 August",
    "Jan 2000",
    "2026-W33",
    "2026年8月",
]


@pytest.mark.parametrize("name", DATE_ONLY_NAMES)
def test_a_date_a_month_or_a_week_is_date_only(name):
    assert is_date_only(name)


@pytest.mark.parametrize("name", DATE_ONLY_NAMES)
def test_a_date_only_directory_is_not_a_camera(name):
    assert find_camera_name([name, "east"]) == "east"


@pytest.mark.parametrize(
    "name", ["", "north", "may", "12", "2026", "202608", "12-03-24", "2026-13", "plot 2026-08", "north 2026-08-14"]
)
def test_a_name_or_a_possible_plot_number_is_not_date_only(name):
    assert not is_date_only(name)
