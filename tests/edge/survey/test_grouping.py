from pathlib import PurePosixPath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.imaging.metadata import Position
from edge.survey.geodesy import cluster_positions, compute_median_position, compute_offset_meters
from edge.survey.grouping import extract_field_directories, unify_spellings


@pytest.mark.parametrize(
    ("directory", "expected_names"),
    [
        ("2026/08/01/north", ["north"]),
        ("north/week 2/DCIM/100APPLE", ["north"]),
        ("farm/north_2026-08-01", ["farm", "north"]),
        ("14 DAI/101", ["101"]),
        ("101east/2", ["101east", "2"]),
        ("Aug 2026/9 Aug/May", ["May"]),
        ("2026 Aug/aug2026/north", ["north"]),
        ("2026-08/north", ["north"]),
        ("trial/2026", ["trial", "2026"]),
        (".", []),
    ],
)
def test_date_and_camera_directories_are_not_field_names(directory, expected_names):
    assert extract_field_directories(PurePosixPath(directory)) == expected_names


@given(st.floats(-70, 70), st.sampled_from([-179.9999, -60.0, 0.0001, 121.0, 179.9999]))
def test_positions_cluster_by_distance_at_any_latitude_and_longitude(latitude, longitude):
    origin = Position(latitude, longitude)
    north = Position(latitude + 0.001, longitude)
    east = Position(latitude, (longitude + 180.0002) % 360 - 180)  # 8 to 22 m away
    assert cluster_positions([origin, north, east], gap_meters=30) == [1, 2, 1]
    assert compute_offset_meters(origin, north) == pytest.approx((0, 111.2), abs=0.1)
    east_meters, _north_meters = compute_offset_meters(origin, compute_median_position([origin, east]))
    assert 3 < east_meters < 12


def test_names_that_differ_only_in_spelling_are_one_field():
    assert unify_spellings(["plot 2", "Plot_02", "PLOT2", "Sông", "So\u0302ng"]) == ["plot 2"] * 3 + ["Sông"] * 2
    distinct_names = ["1-1", "11", "1.1", "1.01", "101", "N+", "N-", "N"]
    assert unify_spellings(distinct_names) == distinct_names
