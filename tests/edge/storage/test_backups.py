import json
import sqlite3

import pytest

from edge.storage import backups
from edge.storage.database import is_corruption_error

PAGE_BYTES = 4096


def test_corrupt_database_never_displaces_an_intact_backup(database, station):
    for _ in range(3):
        backups.create_routine_backup(station)
    intact_paths = backups.list_routine_backups(station)
    assert [path.name for path in intact_paths] == ["000002.db", "000003.db"]

    with station.database_path.open("r+b") as stream:
        stream.seek(3 * PAGE_BYTES)
        stream.write(b"\xff" * 20_000)
    with pytest.raises(sqlite3.DatabaseError) as error_info:
        backups.create_routine_backup(station)

    assert is_corruption_error(error_info.value)
    assert backups.list_routine_backups(station) == intact_paths


def test_recovery_is_stored_with_stable_keys_until_it_is_reported(database, station):
    backups.create_routine_backup(station)
    with backups.lock_data_directory(station):
        backups.restore_database(station, "damaged")

    assert json.loads((station.data_directory / "rescued").read_text()) == {"cause": "damaged", "backup": "000001.db"}
    assert backups.read_unreported_recovery(station) == backups.Recovery("damaged", "000001.db")
    backups.mark_recovery_reported(station)
    assert backups.read_unreported_recovery(station) is None


@pytest.mark.parametrize("content", ["", '{"cause": "dam', '{"cause": 7, "backup": null}', "[]"])
def test_invalid_recovery_file_is_ignored(database, station, content):
    (station.data_directory / "rescued").write_text(content)
    assert backups.read_unreported_recovery(station) is None
