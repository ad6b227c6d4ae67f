from datetime import timedelta

import pytest

from edge.daemon.discovery import read_file_version
from edge.daemon.watcher import ScanQueue
from tests.support.photos import write_photo


@pytest.mark.parametrize(("prioritize_recent", "expected_order"), [(True, "cdab"), (False, "abdc")])
def test_recent_photos_can_go_ahead_of_the_backlog(watch_directory, prioritize_recent, expected_order):
    queue = ScanQueue(settle_seconds=0, prioritize_recent=prioritize_recent)
    for name, age_hours, is_live in [("b", 30, False), ("a", 50, False), ("d", 0.5, False), ("c", 0, True)]:
        path = write_photo(watch_directory / f"{name}.jpg", age=timedelta(hours=age_hours))
        queue.add_file(path, read_file_version(path), is_live)

    assert "".join(path.stem for path, _ in iter(queue.pop_file, None)) == expected_order
