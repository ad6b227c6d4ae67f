import csv
import io
from contextlib import closing
from datetime import timedelta

import pytest
from sqlalchemy import update

from edge.alerting.reviews import record_verdict
from edge.daemon import main_loop
from edge.domain.filters import Period
from edge.domain.records import Camera
from edge.storage import summaries
from edge.storage.connections import open_fleet_database
from edge.storage.schema import photos, tracks
from edge.sync.client import set_up_server, sync_station
from edge.system import clock
from tests.support.commands import run_edge
from tests.support.history import make_lesions, make_recent_frames, store_frames
from tests.support.leaves import write_survey_photo
from tests.support.stations import override_config, read_rows


def parse_csv(text):
    return list(csv.DictReader(io.StringIO(text)))


def get_table(row_unit, *arguments):
    text = run_edge("report", "--since", "all", "--format", "csv", "--by", row_unit, *arguments).stdout
    assert text.startswith("\ufeffstation,camera,")
    return parse_csv(text.removeprefix("\ufeff"))


def select_columns(rows, *columns):
    return [tuple(row[column] for column in columns) for row in rows]


def test_a_name_that_looks_like_a_formula_is_escaped(database, station):
    store_frames(database, station, make_recent_frames(1, 2), '=cmd|"a",b')

    (row,) = parse_csv(run_edge("report", "--since", "all", "--format", "csv").stdout)

    assert row["camera"] == '\'=cmd|"a",b'
    assert row["ok"] == "2"
    assert row["lesions_per_photo"] == "1.5"
    assert row["worst_photo"].startswith("'=")


def test_a_station_and_a_survey_agree_on_the_same_photos(write_config, watch_directory, tmp_path):
    write_config("[cameras.east]\nmm_per_pixel = 0.2\n")
    for lesion_count in (0, 1, 3):
        path = watch_directory / f"east/{lesion_count}.jpg"
        write_survey_photo(path, lesion_count, day="2026-08-01", seed=lesion_count)
    run_edge("watch", "--once")
    run_edge("survey", watch_directory, "--out", tmp_path / "out", "--mm-per-pixel", 0.2)

    table_pairs = [("day", "fields.csv", 30), ("photo", "photos.csv", 15), ("lesion", "lesions.csv", 15)]
    for row_unit, survey_file_name, min_column_count in table_pairs:
        survey_rows = parse_csv((tmp_path / "out" / survey_file_name).read_text("utf-8-sig"))
        station_rows = get_table(row_unit)
        columns = sorted(survey_rows[0].keys() & station_rows[0].keys())
        assert len(columns) >= min_column_count
        assert sorted(select_columns(station_rows, *columns)) == sorted(select_columns(survey_rows, *columns))


def test_a_verdict_appears_on_its_track_and_changes_the_photos_measurements(station, watch_directory, database):
    write_survey_photo(watch_directory / "east/1.jpg", 2, day=f"{clock.now() - timedelta(days=2):%Y-%m-%d}")
    main_loop.watch_directory(station, watch_directory, once=True)
    first_track, second_track = read_rows(database, tracks)
    (original_row,) = get_table("photo")
    assert original_row["reviewed"] == "FALSE"

    record_verdict(database, station, first_track.id, "none")

    assert set(select_columns(get_table("lesion"), "track", "verdict", "counts_as")) == {
        (f"t{first_track.id}", "none", "none"),
        (f"t{second_track.id}", "", "blast"),
    }
    (reviewed_row,) = get_table("photo")
    assert reviewed_row["lesions"] == "1"
    assert reviewed_row["reviewed"] == "TRUE"
    expected_percent = float(original_row["diseased_percent"]) / 2
    assert float(reviewed_row["diseased_percent"]) == pytest.approx(expected_percent, rel=0.1)

    record_verdict(database, station, second_track.id, "brown_spot")

    assert select_columns(get_table("photo"), "diagnosis", "grade") == [("brown_spot", "")]
    assert select_columns(get_table("day"), "blast_photos", "brown_spot_photos") == [("0", "1")]


def test_days_count_each_track_once_and_filters_apply(station, database):
    store_frames(database, station, make_recent_frames(make_lesions(2), make_lesions(3), interval_hours=24), "=east")
    store_frames(database, station, make_recent_frames(0), "west", status="unusable")

    assert select_columns(get_table("day"), "camera", "judged", "distinct_lesions", "new_lesions") == [
        ("'=east", "1", "2", "2"),
        ("'=east", "1", "3", "1"),
        ("west", "0", "", ""),
    ]
    assert len(get_table("lesion", "--since", "2h")) == 3
    assert get_table("lesion", "--camera", "West") == []
    assert "needs --format csv" in run_edge("report", "--by", "day", exit_code=2).stderr


def test_pagination_yields_each_photo_once_and_holds_no_lock(station, database, monkeypatch):
    monkeypatch.setattr(summaries, "MAX_PHOTOS_PER_PAGE", 3)
    monkeypatch.setattr(summaries, "MAX_LESIONS_PER_PAGE", 3)
    store_frames(database, station, make_recent_frames(*[2] * 7))
    with database.write() as connection:
        connection.execute(update(photos).values(taken_at=clock.now()))  # a burst with one timestamp

    with database.read() as connection:
        stream = summaries.iter_photos_with_lesions(connection, Camera("east"), Period(None, None))
        items = [next(stream)]
        store_frames(database, station, make_recent_frames(0), "west")  # times out if the stream holds a lock
        items += stream

    assert len(items) == 7
    assert len({photo.id for photo, _ in items}) == 7
    assert {len(lesions) for _, lesions in items} == {2}


@pytest.mark.slow
def test_the_fleet_database_gives_the_same_tables_as_the_station(station, database, postgres, write_config):
    write_config()
    url = postgres.get_url(postgres.create_database())
    with closing(open_fleet_database(url)) as server:
        set_up_server(server)
    store_frames(database, station, make_recent_frames(make_lesions(2), make_lesions(3), interval_hours=24))
    record_verdict(database, station, read_rows(database, tracks)[0].id, "none")

    sync_station(override_config(station, sync={"url": url}), database)

    for row_unit in ("day", "photo", "lesion"):
        station_rows = get_table(row_unit)
        assert station_rows
        assert get_table(row_unit, "--db", url) == station_rows
