"""The stations whose results a database holds: the local station, or every station that syncs to a fleet."""

from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import datetime, tzinfo
from zoneinfo import ZoneInfo

from sqlalchemy import Connection

from edge.config.schema import Config
from edge.config.station import Station
from edge.domain.problems import format_duplicate_name_problem
from edge.domain.records import LOCAL_STATION_ID, Camera
from edge.domain.states import STATION_CONTACT_TIMEOUT, StationInfo
from edge.storage.cameras import list_cameras
from edge.storage.database import load_records, select_records
from edge.storage.heartbeat import is_scanning
from edge.storage.key_values import get_saved_station
from edge.storage.schema import stations
from edge.system import clock

# Two devices that synced under one name within this time of each other are both taken to be in use.
_DUPLICATE_NAME_WINDOW = 7 * STATION_CONTACT_TIMEOUT


@dataclass(frozen=True)
class DeviceStatus:
    """What a device told a fleet's server in its last sync under one station name."""

    station: str
    device: str  # identifies the hardware and the data directory
    timezone: str
    last_sync_at: datetime
    batch_count: int  # batches that the server has received from the device
    problems: list[str]
    scanning_until: datetime | None  # without another sync by then, the device is taken to have stopped scanning


SELECT_DEVICE_STATUSES = select_records(stations, DeviceStatus)


def load_stations(connection: Connection, station: Station) -> dict[str, StationInfo]:
    """Return each station in the database, keyed by the `station` value of its rows.

    That is only the local `station` for an SQLite database, and every station that has synced for a fleet's.
    """
    if connection.dialect.name == "sqlite":
        return {LOCAL_STATION_ID: load_local_station(connection, station)}
    return _load_fleet_stations(connection)


def load_local_station(connection: Connection, station: Station) -> StationInfo:
    """Return the name, time zone, cameras and scanning state of the local `station`.

    Where the configuration sets no name or time zone, or could not be read, the daemon's last values are used.
    """
    config = station.config
    saved_station = get_saved_station(connection)

    name = config.station_name
    if name == Config().station_name and saved_station.name is not None:
        name = saved_station.name

    timezone: tzinfo
    if saved_station.timezone and not config.timezone_name:
        timezone = ZoneInfo(saved_station.timezone)
    else:
        timezone = config.tzinfo

    cameras_by_id = {}
    for camera in list_cameras(connection):
        is_occasional = camera.is_occasional or config.get_camera(camera.id).is_occasional
        cameras_by_id[camera.id] = replace(camera, is_occasional=is_occasional)
    return StationInfo(name, timezone, is_scanning(connection, station), cameras_by_id)


def _load_fleet_stations(server: Connection) -> dict[str, StationInfo]:
    devices_by_station = defaultdict(list)
    for device in load_records(server, DeviceStatus, SELECT_DEVICE_STATUSES.order_by(stations.c.last_sync_at)):
        devices_by_station[device.station].append(device)
    cameras_by_station: dict[str, dict[str, Camera]] = defaultdict(dict)
    for camera in list_cameras(server):
        cameras_by_station[camera.station][camera.id] = camera
    return {
        name: _build_station_info(devices, cameras_by_station[name]) for name, devices in devices_by_station.items()
    }


def _build_station_info(devices: list[DeviceStatus], cameras_by_id: dict[str, Camera]) -> StationInfo:
    """Combine the `devices` that have synced under one name, ordered by their last sync, into one station."""
    *earlier_devices, latest_device = devices
    active_devices = [latest_device]
    for device in earlier_devices:
        if latest_device.last_sync_at - device.last_sync_at < _DUPLICATE_NAME_WINDOW:
            active_devices.append(device)

    problems = []
    if len(active_devices) > 1:
        problems.append(format_duplicate_name_problem(len(active_devices)))
    for device in active_devices:
        problems += device.problems

    scanning_until = latest_device.scanning_until or latest_device.last_sync_at + STATION_CONTACT_TIMEOUT
    return StationInfo(
        name=latest_device.station,
        timezone=clock.parse_timezone(latest_device.timezone),
        is_scanning=clock.now() < scanning_until,
        cameras=cameras_by_id,
        last_contact_at=latest_device.last_sync_at,
        problems=tuple(problems),
    )
