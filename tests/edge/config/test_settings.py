import json

import pytest

from edge.config.settings import (
    get_setting_source,
    load_station,
    reload_station,
    update_destinations,
    update_settings,
)
from edge.system.errors import UserError


@pytest.fixture
def configured_station(tmp_path, write_config):
    """A station that was loaded from a configuration file."""
    config_path = write_config('[alerts]\nurls = ["json://localhost/file"]\n[cameras."No. 1"]\noccasional = true\n')
    return load_station(tmp_path / "data", config_path)


def test_change_reaches_a_running_station_and_a_new_command(configured_station):
    assert reload_station(configured_station) is configured_station
    values = {"language": "vi", "alerts.sensitivity": "high", "cameras.no. 1.ignore": [[0, 0, 1, 0.5]]}
    update_settings(configured_station, values)

    reloaded_station = reload_station(configured_station)
    new_station = load_station(configured_station.data_directory, configured_station.config_path)
    for station in (reloaded_station, new_station):
        assert station.config.station_name == "north"
        assert station.config.language == "vi"
        assert station.config.alerts.sensitivity == "high"
        assert station.config.get_camera("No. 1").ignore_zones == [[0, 0, 1, 0.5]]
        assert station.config.get_camera("No. 1").is_occasional
        assert reload_station(station) is station


def test_stored_files_use_configuration_keys(configured_station):
    update_settings(configured_station, {"station": "hill", "cameras.No. 1.occasional": False, "language": "ja"})
    update_destinations(configured_station, add="json://localhost/page")
    data_directory = configured_station.data_directory
    assert json.loads((data_directory / "settings.json").read_text()) == {
        "station": {"value": "hill", "instead_of": "north"},
        "cameras.no. 1.occasional": {"value": False, "instead_of": True},
        "language": {"value": "ja", "instead_of": None},
    }
    assert json.loads((data_directory / "destinations.json").read_text()) == ["json://localhost/page"]


def test_each_value_reports_its_source(configured_station):
    station = update_settings(configured_station, {"timezone": "asia/dhaka"})
    assert get_setting_source(station, "timezone") == "page"
    assert get_setting_source(station, "station") == "file"
    assert get_setting_source(station, "language") == "default"
    assert get_setting_source(station, "cameras.No. 1.occasional") == "file"
    assert station.config.timezone_name == "Asia/Dhaka"

    station = update_settings(station, {"timezone": None})
    assert station.config.timezone_name == "Asia/Manila"
    assert get_setting_source(station, "timezone") == "file"


def test_later_change_wins_whether_on_the_page_or_in_the_file(configured_station):
    station = update_settings(configured_station, {"station": "by the river", "timezone": "Asia/Dhaka"})
    config_path = configured_station.config_path
    config_path.write_text(config_path.read_text().replace('"north"', '"south"'))
    station = reload_station(station)
    assert station.config.station_name == "south"
    assert station.config.timezone_name == "Asia/Dhaka"
    assert update_settings(station, {"station": "hill"}).config.station_name == "hill"


def test_station_without_a_file_reverts_to_its_original_config(station):
    renamed_station = update_settings(station, {"station": "hill"})
    assert renamed_station.config.station_name == "hill"
    assert update_settings(renamed_station, {"station": None}) == station


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("alerts.command", ["/bin/true"]),
        ("watch.folder", "/"),
        ("storage.delete_photos_after_days", 1),
        ("serve.host", "0.0.0.0"),
        ("timezone", "Mars"),
        ("station", " "),
        ("alerts.advice", "a" * 301),
        ("cameras.east.mm_per_pixel", 0),
        ("cameras.east.ignore", [[0, 0, 2, 1]]),
    ],
)
def test_invalid_or_file_only_value_changes_nothing(configured_station, key, value):
    with pytest.raises(UserError, match=key):
        update_settings(configured_station, {"language": "ja", key: value})
    assert reload_station(configured_station) is configured_station


def test_page_adds_destinations_that_other_users_cannot_read(configured_station):
    station = update_destinations(configured_station, add="json://localhost/SECRET")
    assert station.config.alerts.urls == ["json://localhost/file", "json://localhost/SECRET"]
    secret_paths = [path for path in station.data_directory.iterdir() if b"SECRET" in path.read_bytes()]
    assert len(secret_paths) == 1
    assert secret_paths[0].stat().st_mode & 0o077 == 0
    assert "SECRET" not in repr(station)
    assert update_destinations(station, remove="json://localhost/SECRET") == configured_station


@pytest.mark.parametrize(
    ("file_name", "content"),
    [
        ("settings.json", ""),
        ("settings.json", "[]"),
        ("settings.json", '{"language": "vi"}'),
        ("settings.json", '{"alerts.command": {"value": ["SECRET"], "instead_of": 0}}'),
        ("settings.json", '{"language": {"value": "SECRET", "instead_of": null}}'),
        ("settings.json", '{"cameras.east.mm_per_pixel": {"value": null, "instead_of": null}}'),
        ("destinations.json", '["json://SECRET"'),
        ("destinations.json", '"json://SECRET"'),
    ],
)
def test_corrupt_file_is_named_and_not_quoted(configured_station, file_name, content):
    configured_station.data_directory.mkdir()
    (configured_station.data_directory / file_name).write_text(content)
    with pytest.raises(UserError) as error_info:
        reload_station(configured_station)
    assert file_name in error_info.value.message
    error = error_info.value
    while error is not None:
        assert "SECRET" not in repr(error) + repr(vars(error))
        error = error.__context__
