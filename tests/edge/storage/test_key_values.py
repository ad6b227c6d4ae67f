from edge.storage import key_values
from edge.storage.key_values import SavedStation


def test_keys_are_stable():
    keys = {name: value for name, value in vars(key_values).items() if name.endswith(("_KEY", "_KEY_PREFIX"))}
    assert keys == {
        "STATION_KEY": "station",
        "HEALTH_KEY": "health",
        "DESTINATIONS_KEY": "destinations",
        "STEADY_CLOCK_KEY": "steady",
        "BACKUP_TIME_KEY": "backed_up",
        "BACKUP_SIGNATURE_KEY": "in_backup",
        "BACKUP_STATION_NAME_KEY": "backed_up_as",
        "RUNS_KEY": "runs",
        "SYNC_KEY": "sync",
        "CAMERA_CLOCK_KEY_PREFIX": "clock/",
        "FAILURE_COUNT_KEY_PREFIX": "failures/",
    }


def test_station_is_saved_with_stable_keys(database):
    saved_station = SavedStation(name="north", timezone="Asia/Manila", watched_directory="/photos")
    with database.write() as connection:
        assert key_values.get_saved_station(connection) == SavedStation(None, None, None)
        key_values.save_station(connection, saved_station)
        stored = key_values.get_value(connection, "station")
        assert stored == {"name": "north", "timezone": "Asia/Manila", "folder": "/photos"}
        assert key_values.get_saved_station(connection) == saved_station
