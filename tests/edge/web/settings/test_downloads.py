import csv
import io

import pytest

from edge.config import settings
from tests.support.commands import get_json_report
from tests.support.history import make_recent_frames, store_frames


@pytest.mark.slow
def test_report_and_table_are_downloaded(client, database, station):
    store_frames(database, station, make_recent_frames(1, 2))
    settings.update_settings(station, {"station": "川の田"})
    with client.get("/download/report?since=7d") as report:
        assert "川の田" in report.text
        assert "attachment" in report.headers["Content-Disposition"]
    with client.get("/download/camera?since=all") as table:
        (row,) = csv.DictReader(io.StringIO(table.text))
    assert row["\ufeffstation"] == "川の田"
    assert row["ok"] == "2"
    assert client.get("/download/report?since=--help").status_code == 404


def test_backup_contains_the_results_but_no_secret(client, database, station, tmp_path):
    store_frames(database, station, make_recent_frames(1, 2))
    settings.update_destinations(station, add="json://localhost/SECRET")
    restored_directory = tmp_path / "restored"
    restored_directory.mkdir()
    with client.get("/download/backup") as backup:
        (restored_directory / "blastwatch.db").write_bytes(backup.data)
    assert b"SECRET" not in backup.data
    assert get_json_report("--data-dir", restored_directory)["lesions"] == 3
