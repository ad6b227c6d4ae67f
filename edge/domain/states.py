"""The current state of stations and cameras. `edge.alerting.camera_state` computes it from the database."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta, tzinfo
from enum import StrEnum

from edge.domain.records import Alert, Camera, Photo
from edge.system import clock

# The age at which a camera's latest photo, or a scanner's latest run, is stale. It is one day plus an hour's
# tolerance, so that a daily photo, upload or run is never late.
STALENESS_LIMIT = timedelta(hours=25)
# A fleet's station that has not synced for this long is out of contact.
STATION_CONTACT_TIMEOUT = timedelta(days=1)


class State(StrEnum):
    """What a camera or a station shows, from the most severe to the least."""

    BLAST = "blast"
    SUSPECTED = "suspected"
    NOT_WATCHING = "not_watching"
    NOTHING_SEEN = "nothing_seen"

    @property
    def rank(self) -> int:
        """The sort key, which is 0 for the most severe state."""
        return list(State).index(self)


class InactiveReason(StrEnum):
    """Why a camera yields no current results."""

    RETIRED = "retired"
    NO_SCANNER = "no_scanner"
    NO_CONTACT = "no_contact"  # the fleet's server has had no recent sync from the camera's station
    NO_PHOTOS = "no_photos"
    UNUSABLE = "unusable"


@dataclass(frozen=True)
class StationInfo:
    """A station whose results a database holds: the local station, or one of a fleet."""

    name: str
    timezone: tzinfo
    is_scanning: bool
    cameras: Mapping[str, Camera] = field(default_factory=dict)  # by camera id
    last_contact_at: datetime | None = None  # the time of its latest sync; None for the local station
    problems: tuple[str, ...] = ()

    @property
    def is_out_of_contact(self) -> bool:
        """Whether it is a fleet's station that has not synced within `STATION_CONTACT_TIMEOUT`."""
        if self.last_contact_at is None:
            return False
        return clock.now() - self.last_contact_at > STATION_CONTACT_TIMEOUT

    def get_camera_name(self, camera_id: str) -> str:
        """Return the display name of the camera `camera_id`, or the id itself if the camera is unknown."""
        camera = self.cameras.get(camera_id)
        return camera.display_name if camera else camera_id


@dataclass(frozen=True)
class CameraState:
    """A camera's current state, with the records that explain it."""

    camera: Camera
    state: State
    inactive_reason: InactiveReason | None  # also set when the state is more severe than NOT_WATCHING
    outbreak: Alert | None  # the ongoing outbreak
    latest_photo: Photo | None
    latest_usable_photo: Photo | None


def get_overall_state(camera_states: Iterable[CameraState]) -> State:
    """Return the most severe state among `camera_states`, or NOT_WATCHING if no camera counts.

    Retired cameras do not count. Neither does an idle occasional camera, such as a phone, because its silence does not
    affect what the fixed cameras see.
    """
    states = []
    for camera_state in camera_states:
        camera = camera_state.camera
        is_idle_scout = not camera.is_fixed and camera_state.state == State.NOT_WATCHING
        if not camera.is_retired and not is_idle_scout:
            states.append(camera_state.state)
    return min(states, key=lambda state: state.rank, default=State.NOT_WATCHING)
