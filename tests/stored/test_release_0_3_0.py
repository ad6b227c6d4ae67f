"""What release 0.3.0 stored opens whole. 0.3.0/make.py describes the station."""

import gzip
import json
import tarfile
from contextlib import closing
from datetime import datetime
from pathlib import Path

import pytest

from edge.config.settings import load_station
from edge.storage.connections import open_station_database
from edge.system import clock
from edge.web.app import create_app
from edge.web.context import Site
from tests.support.commands import get_json_report, run_edge, scan_to_json

RELEASE_DIRECTORY = Path(__file__).with_name("0.3.0")
EXPECTED = json.loads((RELEASE_DIRECTORY / "expected.json").read_text())
SAME_ORIGIN = {"Origin": "http://localhost"}


@pytest.fixture(scope="module")
def archive_entries():
    with tarfile.open(RELEASE_DIRECTORY / "station.tar.xz") as archive:
        return {entry.name: archive.extractfile(entry).read() for entry in archive if entry.isfile()}


@pytest.fixture
def station(archive_entries, tmp_path, monkeypatch):
    """The stored station, with the clock set to the time at which it was created."""
    for name, content in archive_entries.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    monkeypatch.setenv("EDGE_CONFIG", str(tmp_path / "config.toml"))
    monkeypatch.setattr(clock, "now", lambda: datetime.fromisoformat(EXPECTED["created_at"]))
    return load_station(tmp_path / "data", tmp_path / "config.toml")


@pytest.fixture
def client(station):
    with closing(open_station_database(station)) as database:
        yield create_app(Site(station, database)).test_client()


@pytest.fixture
def signed_in_client(client):
    client.set_cookie(client.application.config["TOKEN_COOKIE"], EXPECTED["token"])
    return client


def select_keys(actual, expected):
    """Return `actual` without the JSON keys that `expected` lacks, because later releases may add keys."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        return {key: select_keys(actual[key], expected[key]) for key in expected if key in actual}
    if isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        return [select_keys(*pair) for pair in zip(actual, expected)]
    return actual


def test_report_is_unchanged(station):
    assert select_keys(get_json_report(), EXPECTED["report"]) == EXPECTED["report"]


@pytest.mark.parametrize("row_kind", EXPECTED["tables"])
def test_csv_table_is_unchanged(station, row_kind):
    table = run_edge("report", "--since", "all", "--format", "csv", "--by", row_kind).stdout
    assert table == EXPECTED["tables"][row_kind]


def test_alerts_and_their_deliveries_are_unchanged(station):
    expected_alerts = json.loads(EXPECTED["alerts"])
    alerts = json.loads(run_edge("alerts", "list", "--json").stdout)
    assert select_keys(alerts, expected_alerts) == expected_alerts


def test_settings_from_the_page_apply(station):
    assert station.config.alerts.sensitivity == "high"
    assert station.config.alerts.advice == "Call the cooperative's office"
    assert station.config.alerts.urls == ["json://127.0.0.1:9/hook"]
    assert station.config.get_camera("west").ignore_zones == [[0, 0, 0.02, 0.02]]


def test_password_signs_in(client):
    assert client.post("/login", data={"password": "another password"}, headers=SAME_ORIGIN).status_code == 401
    assert client.post("/login", data={"password": EXPECTED["password"]}, headers=SAME_ORIGIN).status_code == 303


@pytest.mark.parametrize(("token_key", "expected_status"), [("token", 200), ("revoked_token", 302)])
def test_sign_in_tokens_keep_their_validity(client, token_key, expected_status):
    client.set_cookie(client.application.config["TOKEN_COOKIE"], EXPECTED[token_key])
    assert client.get("/").status_code == expected_status


def test_inspection_is_shown(signed_in_client):
    assert "Lesions by the bund" in signed_in_client.get(f"/alerts/{EXPECTED['inspected_alert_id']}").text


def test_verdict_can_be_undone(signed_in_client):
    """The first review rejected a track of the camera `west`."""
    assert signed_in_client.post("/reviews/1/undo", headers=SAME_ORIGIN).status_code == 303
    assert get_json_report()["lesions"] > EXPECTED["report"]["lesions"]


@pytest.mark.parametrize("file_name", EXPECTED["survey_files"])
def test_kept_survey_is_unchanged(signed_in_client, file_name):
    response = signed_in_client.get(f"/upload/surveys/{EXPECTED['survey_id']}/files/{file_name}")
    assert response.text == EXPECTED["survey_files"][file_name]


def test_adapted_model_is_in_use(station):
    description = json.loads(run_edge("model", "show", "--json").stdout)
    assert description["version"] == EXPECTED["model"]["version"]
    assert description["training"] == EXPECTED["model"]["training"]


@pytest.mark.parametrize("photo_name", EXPECTED["scans"])
def test_adapted_model_finds_the_same_lesions(station, tmp_path, photo_name):
    (scan,) = scan_to_json(tmp_path / photo_name)
    expected_scan = EXPECTED["scans"][photo_name]
    assert scan["diagnosis"] == expected_scan["diagnosis"]
    assert len(scan["lesions"]) == len(expected_scan["lesions"])
    assert scan["score"] == pytest.approx(expected_scan["score"], abs=0.02)  # int8 rounding differs by processor


def test_result_of_adapting_is_shown(signed_in_client):
    assert 'action="/learn/undo"' in signed_in_client.get("/learn").text


@pytest.mark.slow
def test_fleet_dump_gives_the_same_report(station, postgres):
    database_name = postgres.create_database()
    postgres.execute(database_name, gzip.decompress((RELEASE_DIRECTORY / "fleet.sql.gz").read_bytes()).decode())
    url = postgres.get_url(database_name)
    station.config_path.write_text(f'[sync]\nurl = "{url}"')
    run_edge("sync", "--set-up")
    assert select_keys(get_json_report("--db", url), EXPECTED["fleet_report"]) == EXPECTED["fleet_report"]
