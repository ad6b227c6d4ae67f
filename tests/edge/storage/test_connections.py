import sqlite3
from contextlib import closing

import pytest

from edge.storage.connections import open_station_database
from edge.system.errors import UserError


def test_database_from_a_newer_release_is_refused(database, station):
    with closing(sqlite3.connect(station.database_path, isolation_level=None)) as connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(UserError, match="newer Blastwatch"):
        open_station_database(station)
