import json
from datetime import timedelta

import pytest

from edge.daemon.health import check_health
from edge.domain.problems import ProblemCode
from edge.i18n.translation import use_locale
from edge.reports.status import explain_inactive_cameras, load_status
from edge.storage.heartbeat import record_run
from tests.support.commands import run_edge
from tests.support.history import make_recent_frames, store_frames

with_two_languages = pytest.mark.parametrize("language", ["en", "ja"])


def mark_scanner_running(database):
    with database.write() as connection:
        record_run(connection)


def store_stale_photo(database, station, camera_id, age_hours=30):
    store_frames(database, station, make_recent_frames(0, age=timedelta(hours=age_hours)), camera_id)


def read_status(database, station):
    with database.read() as connection:
        return load_status(connection, station)


def summarize_problems(problems):
    return [(problem.code, problem.camera) for problem in problems]


def split_causes_and_problems(status, max_cause_count):
    cameras = [(camera_state, status.station_info) for camera_state in status.cameras]
    return explain_inactive_cameras(cameras, status.problems, max_cause_count)


@with_two_languages
def test_a_notice_replaces_the_problem_of_its_own_camera_only(database, station, language):
    mark_scanner_running(database)
    store_stale_photo(database, station, "north-east")
    with database.write() as connection:
        check_health(connection, station, 0, {})
        check_health(connection, station, 30 * 3600, {})
    store_stale_photo(database, station, "east")  # its name is a suffix of the other camera's

    with use_locale(language):
        problems = read_status(database, station).problems

    assert summarize_problems(problems) == [(ProblemCode.NOTICE, "north-east"), (ProblemCode.CAMERA_INACTIVE, "east")]


@with_two_languages
def test_a_stopped_scanner_is_explained_once(database, station, language):
    store_frames(database, station, make_recent_frames(0), "east")
    store_frames(database, station, make_recent_frames(0), "west")

    with use_locale(language):
        status = read_status(database, station)
        causes, remaining_problems = split_causes_and_problems(status, max_cause_count=3)

    assert summarize_problems(status.problems) == [(ProblemCode.SCANNER_STOPPED, None)]
    assert causes == [status.problems[0].text]
    assert remaining_problems == []


def test_a_camera_beyond_the_cause_limit_remains_a_problem(database, station):
    mark_scanner_running(database)
    store_stale_photo(database, station, "east", age_hours=30)
    store_stale_photo(database, station, "west", age_hours=40)

    causes, remaining_problems = split_causes_and_problems(read_status(database, station), max_cause_count=1)

    assert len(causes) == 1
    assert summarize_problems(remaining_problems) == [(ProblemCode.CAMERA_INACTIVE, "west")]


def test_the_json_status_keeps_its_keys_and_gives_problems_as_text(database, station):
    store_frames(database, station, make_recent_frames(0))

    status = json.loads(run_edge("status", "--json", exit_code=1).stdout)

    assert (
        " ".join(status) == "station state alive cameras backlog unsent_alerts free_mb clock_synchronised sync problems"
    )
    assert " ".join(status["cameras"]["east"]) == "name state cause last_photo_at status"
    assert status["problems"] == ["The scanner is not running, so no photos are being checked."]
