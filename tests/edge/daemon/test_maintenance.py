from datetime import timedelta

import pytest

from edge.daemon import main_loop
from edge.daemon.maintenance import SteadyClock
from edge.storage.key_values import get_value
from edge.system import clock
from tests.support.commands import get_json_report
from tests.support.photos import write_photo
from tests.support.stations import override_config


@pytest.mark.parametrize("jump", [timedelta(days=400), timedelta(days=-400)], ids=["forward", "backward"])
def test_a_clock_jump_raises_no_notice_and_deletes_no_photo(station, watch_directory, monkeypatch, jump):
    station = override_config(station, storage={"delete_photos_after_days": 30})
    path = write_photo(watch_directory / "1.jpg")
    monkeypatch.setattr(clock, "is_synchronized", lambda: False)
    main_loop.watch_directory(station, watch_directory, once=True)

    get_real_time = clock.now
    monkeypatch.setattr(clock, "now", lambda: get_real_time() + jump)
    main_loop.watch_directory(station, watch_directory, once=True)

    report = get_json_report()
    assert path.exists()
    assert report["notices"] == []
    assert report["photos"]["ok"] == 1
    assert any("not synchronised for 1 photo" in note for note in report["notes"])


@pytest.mark.parametrize(("is_synchronized", "expected_hours"), [(True, 5 * 24), (False, 14)])
def test_a_long_downtime_counts_in_full_only_with_a_synchronized_clock(
    database, monkeypatch, is_synchronized, expected_hours
):
    monkeypatch.setattr(clock, "is_synchronized", lambda: is_synchronized)
    with database.write() as connection:
        SteadyClock.load_state(connection).save_state(connection)
        restart_time = clock.now() + timedelta(days=5)
        monkeypatch.setattr(clock, "now", lambda: restart_time)

        elapsed_seconds = SteadyClock.load_state(connection).get_elapsed_seconds()

    assert elapsed_seconds == pytest.approx(expected_hours * 3600, abs=60)


def test_the_maintenance_state_keeps_its_stored_keys(scan_once, database):
    scan_once()

    with database.read() as connection:
        assert list(get_value(connection, "steady")) == ["seconds", "wall", "trusted", "synchronised"]
        assert isinstance(get_value(connection, "backed_up"), float)
        assert isinstance(get_value(connection, "in_backup"), list)
        assert get_value(connection, "backed_up_as") == "north"
