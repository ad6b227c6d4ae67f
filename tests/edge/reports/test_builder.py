"""The contents of `edge report`, as JSON and in the terminal."""

import json
import shutil
import subprocess
import sys
from datetime import timedelta

import pytest
from rich.cells import cell_len

from edge.daemon import main_loop
from edge.domain.filters import get_midnight
from edge.system import clock
from tests.support.commands import get_json_report, run_edge, scan_to_json
from tests.support.history import make_lesions, make_recent_frames, store_frames


def get_text_report(since="all"):
    return run_edge("report", "--since", since).stdout


def test_no_photos_no_usable_photos_and_no_lesions_have_different_headlines(database, station):
    assert "No photos were taken" in get_text_report("36h")

    store_frames(database, station, make_recent_frames(0), status="unusable")
    assert "No usable photo" in get_text_report("36h")

    store_frames(database, station, make_recent_frames(0, 0))
    assert "No blast lesions found in 2 photos" in get_text_report("36h")


def test_one_lesion_in_sixty_frames_is_reported_as_one_distinct_lesion(database, station):
    store_frames(database, station, make_recent_frames(*[make_lesions(1)] * 60))

    text = get_text_report()

    assert "1.0 a photo. 1 distinct lesion" in text
    assert "60 lesions" not in text
    assert "panicle" in text  # the note on what the cameras do not cover
    assert get_json_report()["lesions"] == 60


def test_today_is_in_the_stations_time_zone_even_without_its_configuration(database, station, watch_directory):
    zone = station.config.tzinfo
    midnight = get_midnight(clock.now().astimezone(zone).date(), zone)
    store_frames(database, station, [(midnight - timedelta(seconds=1), 2), (midnight, 1)])
    main_loop.watch_directory(station, watch_directory, once=True)  # saves the time zone in the database

    today = get_json_report("--since", "today")
    yesterday = get_json_report("--since", "yesterday", "--until", "yesterday")

    assert today["lesions"] == 1
    assert today["older_photos_scanned"] == 1
    assert "1 older photo, 1 with lesions" in today["notes"][0]
    assert yesterday["lesions"] == 2


def test_the_worst_camera_is_first_and_cameras_can_be_filtered(database, station):
    store_frames(database, station, make_recent_frames(1, 2, 1, 1, 2, 9, interval_hours=24), "west")
    store_frames(database, station, make_recent_frames(1, 1, 1, 1, 1, 1, interval_hours=24), "east")

    west, east = get_json_report()["cameras"]

    assert west["camera"] == "west"
    assert west["trend"] == "rising"
    assert west["alerts"] == 1
    assert west["worst"][0]["lesions"] == 9
    assert east["trend"] == "steady"
    assert east["alerts"] == 0
    assert get_json_report("--camera", "EAST")["alerts"] == []
    assert "Try: east" in run_edge("report", "--camera", "eats", exit_code=1).stderr


@pytest.mark.slow
def test_the_terminal_report_fits_80_columns_and_does_not_interpret_markup(database, station):
    for camera_id in ("[bold]x[/bold] :rice:", "田" * 70, "w" * 200):
        store_frames(database, station, make_recent_frames(*range(20), interval_hours=24), camera_id)

    text = get_text_report()

    assert max(map(cell_len, text.splitlines())) <= 80
    assert "[bold]x[/bold] :rice:" in text


@pytest.mark.parametrize("output_format", ["table", "html"])
def test_a_report_imports_no_heavy_library(database, station, output_format):
    store_frames(database, station, make_recent_frames(9, 9))
    script = (
        "import json, sys, edge.cli\n"
        f"edge.cli.main(['report', '--format', '{output_format}'], standalone_mode=False)\n"
        "json.dump(list(sys.modules), sys.stderr)"
    )

    result = subprocess.run([sys.executable, "-c", script], capture_output=True)

    assert not {"onnxruntime", "cv2", "torch", "alembic", "apprise"} & set(json.loads(result.stderr))


def test_a_report_before_the_first_scan_explains_that_and_creates_no_files(station):
    assert "Nothing has been scanned" in run_edge("report").stdout
    assert not station.data_directory.exists()


@pytest.mark.slow
def test_the_report_on_real_close_ups_matches_their_scans_and_has_an_alert(shared_data_directory, watch_directory):
    for path in sorted((shared_data_directory / "lesions/images/test").iterdir())[::6]:
        shutil.copy(path, watch_directory)
    run_edge("watch", watch_directory, "--once")
    paths_by_content = {path.read_bytes(): path for path in watch_directory.iterdir()}
    scans = scan_to_json(*paths_by_content.values())

    report = get_json_report()

    assert report["photos"]["ok"] == sum(scan["status"] == "ok" for scan in scans)
    assert report["lesions"] == sum(len(scan["lesions"]) for scan in scans)
    assert report["alerts"]


def test_a_lesion_is_new_only_if_no_earlier_photo_shows_it(database, station):
    contents = [make_lesions(count) for count in (2, 2, 3, 3)]
    store_frames(database, station, make_recent_frames(*contents, interval_hours=12))

    report = get_json_report("--since", "20h")

    assert report["lesions"] == 6
    assert report["distinct_lesions"] == 3
    assert report["new_lesions"] == 1


@pytest.mark.parametrize(
    ("daily_lesion_counts", "expected_trend"),
    [((0, 1, 3, 7, 5, 3, 2), "falling"), ((7, 0, 0, 1, 3, 5), "rising"), ((2, 3, 2, 2, 3), "steady")],
)
def test_the_trend_is_the_direction_of_the_latest_change(database, station, daily_lesion_counts, expected_trend):
    first_noon = get_midnight(clock.now().date() - timedelta(days=9), station.config.tzinfo) + timedelta(hours=12)
    for day_index, lesion_count in enumerate(daily_lesion_counts):
        noon = first_noon + timedelta(days=day_index)
        store_frames(database, station, [(noon, lesion_count), (noon + timedelta(hours=1), lesion_count)])

    assert get_json_report()["cameras"][0]["trend"] == expected_trend


def test_an_alert_agrees_with_the_worst_photo_and_precedes_a_backlogs_alert(database, station):
    store_frames(database, station, make_recent_frames(0, 9, 12, 0, 3))
    store_frames(database, station, make_recent_frames(20, 20, age=timedelta(days=40)), "backlog")

    alerts = get_json_report("--since", "today")["alerts"]
    worst_photo = get_json_report()["cameras"][0]["worst"][0]

    assert [alert["camera"] for alert in alerts] == ["east", "backlog"]
    assert f"up to {worst_photo['lesions']} lesions" in alerts[0]["text"]


def test_the_json_report_keeps_its_keys(database, station):
    store_frames(database, station, make_recent_frames(9))
    totals_keys = "photos lesions lesions_per_photo distinct_lesions new_lesions other_lesions older_photos_scanned"

    report = get_json_report()

    (camera,) = report["cameras"]
    assert " ".join(report) == f"asked fleet state {totals_keys} alerts sightings notices cameras stations notes"
    assert " ".join(camera) == (
        f"station camera name state cause last_photo_at {totals_keys} reasons photos_with_lesions "
        "photos_with_other_damage trend alerts days worst older_photos_with_lesions crowded_photos "
        "photos_dated_by_file photos_with_clock_unset"
    )
    assert " ".join(camera["days"][0]) == "day photos lesions_per_photo"
    assert " ".join(camera["worst"][0]) == "id name taken_at lesions"
    assert " ".join(report["stations"][0]) == (
        f"station state timezone since until {totals_keys} alerts heard_at silent problems"
    )
    assert " ".join(report["alerts"][0]) == (
        "id kind station camera at until ended_at level urgent text full_text details photo_id track acknowledged "
        "withdrawn"
    )
