"""Health notices: the station's alerts about itself, so that a dead camera is not mistaken for a healthy field.

A condition raises one notice when it begins, and can raise another only after it has ended. Times in this module are
in the elapsed seconds of `maintenance.SteadyClock`, so a jump of the system clock raises no notice.
"""

import logging
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import Connection

from edge.alerting.intake import sync_camera_config
from edge.config.station import Station
from edge.daemon.disk_space import BYTES_PER_MB, RESERVED_DISK_BYTES, get_capacity_bytes, get_free_bytes
from edge.domain.messages import format_full_text
from edge.domain.records import Alert, AlertDetails, make_id
from edge.domain.states import STALENESS_LIMIT
from edge.storage.alerts import add_alert
from edge.storage.key_values import HEALTH_KEY, get_value, set_value
from edge.storage.stations import load_local_station
from edge.storage.summaries import PhotoCounts, count_photos_by_camera
from edge.system import clock

_SECONDS_PER_DAY = 86400
_STALENESS_SECONDS = STALENESS_LIMIT.total_seconds()
# A failed photo adds 1 to its camera's failure score and a readable photo subtracts the credit, down to 0.
_FAILURE_SCORE_THRESHOLD = 5
_READABLE_PHOTO_CREDIT = 2.5
_LOW_DISK_BYTES = 500 * BYTES_PER_MB
_LOW_DISK_HYSTERESIS = 1.5  # the condition ends only at this multiple of the threshold
log = logging.getLogger(__name__)


class Condition(NamedTuple):
    """Something that a notice reports. `kind` is the notice's kind, and `camera_id` is empty for the whole station."""

    kind: str
    camera_id: str = ""

    @property
    def key(self) -> str:
        """The stored form, which is also hashed into the notice's id."""
        return f"{self.kind}/{self.camera_id}"


type Conditions = dict[Condition, AlertDetails]  # each with the details of its notice

LOW_DISK = Condition("disk")
INVALID_MODEL = Condition("model")
INVALID_SETTINGS = Condition("settings")
DATABASE_RECOVERED = Condition("database")
_NO_PHOTOS_EVER = Condition("silent")
_ALIVE = Condition("alive")


@dataclass(frozen=True)
class _CameraActivity:
    """What a camera had sent by the last health check."""

    photo_counts: PhotoCounts
    last_photo_seconds: float
    last_usable_seconds: float
    failure_score: float

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> _CameraActivity:
        return cls(PhotoCounts(*stored["counts"]), stored["heard"], stored["usable"], stored["failures"])

    def to_dict(self) -> dict[str, Any]:
        return {
            "counts": list(self.photo_counts),
            "heard": self.last_photo_seconds,
            "usable": self.last_usable_seconds,
            "failures": self.failure_score,
        }


@dataclass
class _HealthState:
    """What one health check stores for the next. `edge.alerting.problems` reads the "open" entry too."""

    activity_by_camera: dict[str, _CameraActivity]
    open_notice_ids: dict[str, str]  # by `Condition.key`
    last_alive_seconds: float  # when the last "alive" notice was raised
    last_alive_photo_count: int  # the lifetime total at that time

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> _HealthState:
        return cls(
            activity_by_camera={key: _CameraActivity.from_dict(entry) for key, entry in stored["cameras"].items()},
            open_notice_ids={key: entry["id"] for key, entry in stored["open"].items()},
            last_alive_seconds=stored["alive_at"],
            last_alive_photo_count=stored["alive_photos"],
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "cameras": {key: activity.to_dict() for key, activity in self.activity_by_camera.items()},
            "open": {key: {"id": notice_id} for key, notice_id in self.open_notice_ids.items()},
            "alive_at": self.last_alive_seconds,
            "alive_photos": self.last_alive_photo_count,
        }


def check_health(
    connection: Connection, station: Station, elapsed_seconds: float, extra_conditions: Conditions
) -> None:
    """Raise a notice for each condition that has begun since the last check, and the "alive" notice if it is due.

    Args:
        connection: A write transaction on the station's database.
        station: The local station.
        elapsed_seconds: The current time of the steady clock.
        extra_conditions: Conditions that the caller has detected, such as `INVALID_MODEL`.
    """
    stored = get_value(connection, HEALTH_KEY)
    state = _HealthState.from_dict(stored) if stored else _HealthState({}, {}, elapsed_seconds, 0)
    state.activity_by_camera = {
        camera_id: _update_activity(state.activity_by_camera.get(camera_id), photo_counts, elapsed_seconds)
        for camera_id, photo_counts in count_photos_by_camera(connection).items()
    }
    conditions = extra_conditions | detect_low_disk(station, was_low=LOW_DISK.key in state.open_notice_ids)
    conditions |= _detect_camera_conditions(connection, station, state.activity_by_camera, elapsed_seconds)

    open_notice_ids = {}
    for condition, details in conditions.items():
        notice_id = state.open_notice_ids.get(condition.key)
        open_notice_ids[condition.key] = notice_id or raise_notice(connection, station, condition, details)
    state.open_notice_ids = open_notice_ids
    _raise_alive_notice_if_due(connection, station, state, elapsed_seconds)
    set_value(connection, HEALTH_KEY, state.to_dict())


def _update_activity(previous: _CameraActivity | None, counts: PhotoCounts, elapsed_seconds: float) -> _CameraActivity:
    """Advance `previous` to a camera's current lifetime `counts`, which can also fall, when photos are moved."""
    if previous is None:
        previous = _CameraActivity(PhotoCounts(0, 0, 0), elapsed_seconds, elapsed_seconds, failure_score=0)
    new_ok_count = counts.ok_count - previous.photo_counts.ok_count
    new_unusable_count = counts.unusable_count - previous.photo_counts.unusable_count
    new_failed_count = counts.failed_count - previous.photo_counts.failed_count
    has_new_photo = max(new_ok_count, new_unusable_count, new_failed_count) > 0
    credit = _READABLE_PHOTO_CREDIT * max(new_ok_count + new_unusable_count, 0)
    return _CameraActivity(
        photo_counts=counts,
        last_photo_seconds=elapsed_seconds if has_new_photo else previous.last_photo_seconds,
        last_usable_seconds=elapsed_seconds if new_ok_count > 0 else previous.last_usable_seconds,
        failure_score=max(previous.failure_score + new_failed_count - credit, 0),
    )


def _detect_camera_conditions(
    connection: Connection, station: Station, activity_by_camera: dict[str, _CameraActivity], elapsed_seconds: float
) -> Conditions:
    conditions: Conditions = {}
    if not activity_by_camera and elapsed_seconds > _STALENESS_SECONDS:
        conditions[_NO_PHOTOS_EVER] = {}
    for camera_id, activity in activity_by_camera.items():
        camera = sync_camera_config(connection, station, camera_id)
        if camera.is_retired:
            continue
        is_failing = activity.failure_score >= _FAILURE_SCORE_THRESHOLD
        if is_failing:
            conditions[Condition("failures", camera_id)] = {}
        if not camera.is_fixed:  # an occasional camera may send nothing for any length of time
            continue
        if elapsed_seconds - activity.last_photo_seconds > _STALENESS_SECONDS:
            conditions[Condition("silent", camera_id)] = {}
        elif not is_failing and elapsed_seconds - activity.last_usable_seconds > _STALENESS_SECONDS:
            conditions[Condition("unusable", camera_id)] = {}
    return conditions


def detect_low_disk(station: Station, was_low: bool = False) -> Conditions:
    """Return `LOW_DISK` with its details if the data disk of `station` is nearly full, and otherwise no condition.

    With `was_low` the threshold is higher, so that the notice is not repeated while free space hovers around it.
    """
    free_bytes = get_free_bytes(station.data_directory)
    small_disk_threshold_bytes = max(get_capacity_bytes(station.data_directory) / 10, 2 * RESERVED_DISK_BYTES)
    threshold_bytes = min(_LOW_DISK_BYTES, small_disk_threshold_bytes)
    if was_low:
        threshold_bytes *= _LOW_DISK_HYSTERESIS
    if free_bytes >= threshold_bytes:
        return {}
    return {LOW_DISK: {"free_mb": free_bytes // BYTES_PER_MB}}


def _raise_alive_notice_if_due(
    connection: Connection, station: Station, state: _HealthState, elapsed_seconds: float
) -> None:
    """Report the number of photos scanned, every `alerts.alive_days`, and record that in `state`."""
    interval_seconds = station.config.alerts.alive_days * _SECONDS_PER_DAY
    waited_seconds = elapsed_seconds - state.last_alive_seconds
    if not interval_seconds or waited_seconds < interval_seconds:
        return
    photo_count = sum(sum(activity.photo_counts) for activity in state.activity_by_camera.values())
    details = {
        "photos": max(photo_count - state.last_alive_photo_count, 0),
        "days": round(waited_seconds / _SECONDS_PER_DAY),
    }
    raise_notice(connection, station, _ALIVE, details)
    state.last_alive_seconds = elapsed_seconds
    state.last_alive_photo_count = photo_count


def raise_notice(connection: Connection, station: Station, condition: Condition, details: AlertDetails) -> str:
    """Store and log a notice of `condition` with `details`, and return its id. The delivery workers send it."""
    now = clock.now()
    notice = Alert(
        id=make_id(station.config.station_name, condition.key, now.isoformat()),
        kind=condition.kind,
        camera=condition.camera_id,
        occurred_at=now,
        created_at=now,
        details=details,
    )
    add_alert(connection, notice)
    text = format_full_text(notice, load_local_station(connection, station))
    log.log(logging.INFO if condition == _ALIVE else logging.WARNING, "NOTICE %s", text)
    return notice.id
