import pytest

from edge.daemon import main_loop
from edge.storage.schema import photos
from tests.support.stations import read_rows


@pytest.fixture
def scan_once(station, watch_directory, database):
    """A function that runs a single pass, and returns the rows of the photos that count, sorted by name."""

    def run_single_pass():
        main_loop.watch_directory(station, watch_directory, once=True)
        rows = [row for row in read_rows(database, photos) if row.status != "replaced"]
        return sorted(rows, key=lambda row: row.name)

    return run_single_pass
