"""End-to-end tests of `edge survey`."""

import csv
import json
import os
import shutil

import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

from edge.inference.scanner import Scanner
from tests.support.commands import run_edge
from tests.support.leaves import write_survey_photo

BASE_POSITION = (14.1675, 121.2550)
NEARBY_POSITION = (14.1676, 121.2551)  # 15 m away
DISTANT_POSITION = (14.1700, 121.2600)  # 600 m to the north-east


@pytest.fixture
def photo_directory(tmp_path):
    return tmp_path / "walk"


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run_survey(photo_directory, output_directory):
    return lambda *options: run_edge("survey", photo_directory, "--out", output_directory, *options)


@pytest.fixture
def read_table(output_directory):
    def read_rows(name):
        with (output_directory / f"{name}.csv").open(encoding="utf-8-sig", newline="") as stream:
            return list(csv.DictReader(stream))

    return read_rows


def select_columns(rows, *columns):
    return [tuple(row[column] for column in columns) for row in rows]


def get_fields_by_path(photo_rows):
    return {row["path"]: row["field"] for row in photo_rows}


def get_field_or_note_by_path(photo_rows):
    return {row["path"]: row["field"] or row["note"] for row in photo_rows}


def test_directories_and_dates_give_incidence_severity_and_audpc_worst_first(photo_directory, run_survey, read_table):
    photos = [
        ("a clean/DCIM/100CANON", 0, "2026-08-01"),
        ("2026-08-01/north", 1, "2026-08-01"),
        ("2026-08-01/north", 0, "2026-08-01"),
        ("North 2026-08-11", 3, "2026-08-11"),
    ]
    for index, (directory, lesion_count, day) in enumerate(photos):
        write_survey_photo(photo_directory / directory / f"{index}.jpg", lesion_count, day, seed=index)
    assert run_survey("--mm-per-pixel", 0.2).stdout.startswith("north, 2026-08-11: blast in 1 of 1 photo")

    visit_rows = read_table("fields")
    assert select_columns(visit_rows, "field", "date", "photos") == [
        ("north", "2026-08-01", "2"),
        ("north", "2026-08-11", "1"),
        ("a clean", "2026-08-01", "1"),
    ]
    first_visit, second_visit, healthy_visit = visit_rows
    assert first_visit["blast_photos"] == "1"
    assert first_visit["blast_incidence"] == "50.0"
    assert first_visit["blast_low"] == "9.5"
    assert first_visit["blast_high"] == "90.5"
    percents = [float(row["diseased_percent"]) for row in visit_rows]
    assert percents == pytest.approx([3.7 / 2, 11, 0], rel=0.2)
    assert first_visit["audpc"] == ""
    assert float(second_visit["audpc"]) == pytest.approx(5 * (percents[0] + percents[1]), rel=1e-3)
    assert first_visit["grade"] == "4"
    assert healthy_visit["grade"] == ""

    lesion_rows = read_table("lesions")
    assert [float(row["length_mm"]) for row in lesion_rows] == pytest.approx([0.16 * 320 * 0.2] * 4, rel=0.15)
    for row in lesion_rows:
        assert float(row["area_mm2"]) == pytest.approx(float(row["area_px"]) * 0.04, rel=0.01)


def test_positions_form_fields_and_photos_without_one_are_listed(
    photo_directory, output_directory, run_survey, read_table
):
    for index, position in enumerate([BASE_POSITION, DISTANT_POSITION, NEARBY_POSITION, (0, 0), None]):
        write_survey_photo(photo_directory / f"{index}.jpg", position=position, seed=index)
    assert "2 photos in no field" in run_survey().stdout
    rows = read_table("photos")
    assert get_fields_by_path(rows) == {"0.jpg": "GPS 1", "2.jpg": "GPS 1", "1.jpg": "GPS 2", "3.jpg": "", "4.jpg": ""}
    assert {(row["note"], row["latitude"]) for row in rows if not row["field"]} == {("no position", "")}
    assert "3.jpg" in (output_directory / "survey.html").read_text()
    features = json.loads((output_directory / "fields.geojson").read_text())["features"]
    points_by_field = {feature["properties"]["field"]: feature["geometry"]["coordinates"] for feature in features}
    assert points_by_field["GPS 2"] == pytest.approx(DISTANT_POSITION[::-1], abs=1e-5)


def test_a_plot_table_assigns_by_directory_and_then_by_position(photo_directory, run_survey, read_table, tmp_path):
    write_survey_photo(photo_directory / "Plot_07/a.jpg", position=BASE_POSITION)
    write_survey_photo(photo_directory / "b.jpg", position=NEARBY_POSITION, seed=1)
    write_survey_photo(photo_directory / "2026/08/07/c.jpg", position=DISTANT_POSITION, seed=2)
    table_path = tmp_path / "plots.csv"
    table_path.write_text(
        "Plot;Lat;Long;Variety;date;N\n7;;;Tám thơm;May;-5\nA;14,1675;121,255;=1+1;June;\nbare;;;IR64;;\n"
    )
    run_survey("--plots", table_path)
    assert get_fields_by_path(read_table("photos")) == {"Plot_07/a.jpg": "7", "b.jpg": "A", "2026/08/07/c.jpg": ""}
    assert select_columns(read_table("fields"), "field", "Variety", "plot_date", "N", "photos") == [
        ("7", "Tám thơm", "May", "-5", "1"),
        ("A", "'=1+1", "June", "", "1"),
        ("bare", "IR64", "", "", "0"),
    ]
    assert read_table("photos")[-1]["note"] == "outside every plot"


@pytest.mark.slow
def test_a_second_run_scans_only_new_and_changed_photos(
    photo_directory, output_directory, run_survey, read_table, monkeypatch
):
    calls = []
    original_analyze_photo = Scanner.analyze_photo

    def record_call(*arguments):
        calls.append(arguments)
        return original_analyze_photo(*arguments)

    def count_scans_in_run():
        calls.clear()
        run_survey()
        return len(calls)

    monkeypatch.setattr(Scanner, "analyze_photo", record_call)
    for index in range(3):
        write_survey_photo(photo_directory / f"east/{index}.jpg", 1, seed=index)
    assert count_scans_in_run() == 3

    first_outputs = {path: path.read_bytes() for path in output_directory.glob("[a-z]*")}
    assert count_scans_in_run() == 0
    assert {path: path.read_bytes() for path in first_outputs} == first_outputs

    (photo_directory / "east").rename(photo_directory / "west")
    (photo_directory / "west/0.jpg").unlink()
    write_survey_photo(photo_directory / "west/1.jpg", 0)
    assert count_scans_in_run() == 1
    assert select_columns(read_table("photos"), "path", "lesions") == [("west/1.jpg", "0"), ("west/2.jpg", "1")]

    for finding_path in (output_directory / ".scans").glob("?" * 64 + ".json"):
        finding_path.write_bytes(finding_path.read_bytes()[:20])
    assert count_scans_in_run() == 2


def test_duplicates_and_corrupt_files_are_listed_but_not_counted(photo_directory, run_survey, read_table):
    original_path = write_survey_photo(photo_directory / "a.jpg", 1)
    shutil.copy(original_path, photo_directory / "a (1).jpg")
    (photo_directory / os.fsdecode(b"=cut\xff.jpg")).write_bytes(original_path.read_bytes()[:900])
    (photo_directory / "gone.jpg").symlink_to(photo_directory / "nowhere")
    run_survey()
    assert {row["path"]: (row["status"], row["counted"], row["lesions"]) for row in read_table("photos")} == {
        "a.jpg": ("ok", "TRUE", "1"),
        "a (1).jpg": ("ok", "FALSE", "1"),
        "'=cut\\xff.jpg": ("failed", "FALSE", ""),
        "gone.jpg": ("failed", "FALSE", ""),
    }
    assert select_columns(read_table("fields"), "photos", "judged", "failed") == [("4", "1", "2")]


def test_a_file_that_no_survey_wrote_is_not_overwritten(photo_directory):
    write_survey_photo(photo_directory / "a.jpg")
    (photo_directory / "fields.csv").write_text("field\nnorth\n")
    assert "would be overwritten" in run_edge("survey", photo_directory, "--out", photo_directory, exit_code=1).stderr
    assert (photo_directory / "fields.csv").read_text() == "field\nnorth\n"


@pytest.mark.slow
def test_the_sheet_shows_its_map_and_thumbnails_offline(photo_directory, output_directory, run_survey, find_program):
    write_survey_photo(photo_directory / "<b>bad/1.jpg", 1, position=BASE_POSITION)
    write_survey_photo(photo_directory / "<b>bad/2.jpg", 3, "2026-08-09", position=NEARBY_POSITION)
    write_survey_photo(photo_directory / "alpha/1.jpg", 0, position=DISTANT_POSITION)
    run_survey()
    requested_urls = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=find_program("chromium")).new_page(offline=True)
        page.on("request", lambda request: requested_urls.append(request.url))
        page.goto((output_directory / "survey.html").as_uri())
        assert page.locator("section h2").all_inner_texts() == ["1 <b>bad", "2 alpha"]
        base_marker = page.locator('.map a[href="#field-1"]').bounding_box()
        north_east_marker = page.locator('.map a[href="#field-2"]').bounding_box()
        assert north_east_marker["x"] > base_marker["x"]
        assert north_east_marker["y"] < base_marker["y"]
        assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [320, 320]
        assert page.locator(".curve circle").count() == 2
        assert [url for url in requested_urls if not url.startswith(("file:", "data:"))] == []


def test_position_does_not_assign_a_photo_of_an_unlisted_plot_or_break_a_tie(
    photo_directory, run_survey, read_table, tmp_path
):
    positions = {"x/1/a": BASE_POSITION, "x/17/b": BASE_POSITION, "x/c": BASE_POSITION, "d": DISTANT_POSITION}
    for index, (name, position) in enumerate(positions.items()):
        write_survey_photo(photo_directory / f"{name}.jpg", position=position, seed=index)
    table_path = tmp_path / "plots.csv"
    table_path.write_text("plot,folder,lat,lon\nA,x\\1,14.1675,121.255\nB,,14.17,121.26\nC,,14.17,121.26\n")
    run_survey("--plots", table_path)
    assert get_field_or_note_by_path(read_table("photos")) == {
        "x/1/a.jpg": "A",
        "x/17/b.jpg": "its folder is not in the table of plots",
        "x/c.jpg": "A",
        "d.jpg": "as near to one plot as to another",
    }


def test_undated_and_corrupt_files_create_no_visit_and_blast_has_its_own_audpc(photo_directory, run_survey, read_table):
    write_survey_photo(photo_directory / "north/2026-08-01/a.jpg", 0, "2026-08-01")
    latest_path = write_survey_photo(photo_directory / "north/2026-08-11/b.jpg", 3, "2026-08-11")
    latest_path.with_name("a cut.jpg").write_bytes(latest_path.read_bytes()[:900])
    Image.open(latest_path).save(photo_directory / "north/sent.jpg")  # without EXIF
    run_survey()
    assert get_field_or_note_by_path(read_table("photos"))["north/sent.jpg"].startswith("no date of its own")
    first_visit, second_visit = read_table("fields")
    assert first_visit["failed"] == "0"
    assert first_visit["blast_percent"] == "0.0"
    assert second_visit["failed"] == "1"
    assert second_visit["date"] == "2026-08-11"
    blast_percent = float(second_visit["blast_percent"])
    assert float(second_visit["blast_audpc"]) == pytest.approx(5 * blast_percent, rel=1e-3)
    assert blast_percent == pytest.approx(11, rel=0.2)


def test_the_gap_option_groups_by_position_even_in_directories(photo_directory, run_survey, read_table):
    write_survey_photo(photo_directory / "phone/a.jpg", position=BASE_POSITION)
    run_survey("--gap", 10)
    assert get_fields_by_path(read_table("photos")) == {"phone/a.jpg": "GPS 1"}
