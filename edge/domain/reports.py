"""The contents of `edge report` and `edge status`, independent of the output format."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from datetime import datetime
from typing import Literal

from edge.domain.filters import Period, ReportQuery
from edge.domain.problems import Problem
from edge.domain.records import Alert, DailyTotals, Photo
from edge.domain.states import CameraState, State, StationInfo

type Trend = Literal["rising", "steady", "falling"]


@dataclass(frozen=True)
class Totals:
    """Counts over a period. A field counts photos unless its name says lesions."""

    ok_count: int = 0
    unusable_count: int = 0
    failed_count: int = 0
    lesion_count: int = 0  # of blast; a lesion counts once for each photo that shows it
    other_lesion_count: int = 0
    flagged_count: int = 0  # with at least one blast lesion
    crowded_count: int = 0  # with more candidates than the detector checks
    clock_unset_count: int = 0  # scanned while the station's clock was not trusted
    undated_count: int = 0  # dated by the file time or the scan time
    distinct_lesion_count: int = 0  # a lesion counts once, however many photos show it
    new_lesion_count: int = 0  # distinct lesions that no photo before the period shows
    late_count: int = 0  # taken before the period but scanned during it
    late_flagged_count: int = 0  # late, and with at least one blast lesion

    def __add__(self, other: Totals) -> Totals:
        return Totals(*(first + second for first, second in zip(astuple(self), astuple(other))))

    @property
    def photo_count(self) -> int:
        """The number of photos of any status."""
        return self.ok_count + self.unusable_count + self.failed_count

    @property
    def lesions_per_photo(self) -> float | None:
        """The mean number of blast lesions in a usable photo, or None if there is no usable photo."""
        return self.lesion_count / self.ok_count if self.ok_count else None


@dataclass(frozen=True)
class CameraReport:
    """One camera's results over the period of a report."""

    station_info: StationInfo
    camera_state: CameraState
    totals: Totals
    failure_reasons: Mapping[str, str]  # the most common reason for the statuses "unusable" and "failed"
    other_damage_counts: Mapping[str, int]  # photos by disease, for diseases other than blast
    trend: Trend | None
    days: Sequence[DailyTotals]
    worst_photos: Sequence[Photo]
    outbreak_count: int  # outbreak alerts that are neither withdrawn nor void

    @property
    def name(self) -> str:
        """The camera's display name, prefixed with the station's name in a fleet."""
        camera_name = self.camera_state.camera.display_name
        if self.station_info.last_contact_at:
            return f"{self.station_info.name}/{camera_name}"
        return camera_name


@dataclass(frozen=True)
class StationReport:
    """The sum of one station's camera reports."""

    station_info: StationInfo
    state: State
    period: Period
    totals: Totals
    outbreak_count: int


@dataclass(frozen=True)
class Report:
    """The contents of `edge report`.

    States are the current ones, whatever the period. Each list starts with its worst or latest item.
    """

    query: ReportQuery
    is_fleet: bool
    state: State
    totals: Totals
    station_infos: Mapping[str, StationInfo]  # by station id
    outbreaks: Sequence[Alert]
    sightings: Sequence[Alert]
    notices: Sequence[Alert]
    cameras: Sequence[CameraReport]
    stations: Sequence[StationReport]
    notes: Sequence[str]  # caveats about the numbers, in the reader's language


@dataclass(frozen=True)
class SyncLag:
    """The rows that a station has not yet sent to the fleet database."""

    photo_count: int
    alert_count: int
    oldest_at: datetime | None  # of the oldest unsent photo
    synced_at: datetime | None  # of the last successful sync
    error: str | None


@dataclass(frozen=True)
class StationStatus:
    """The contents of `edge status`."""

    station_info: StationInfo
    state: State
    cameras: Sequence[CameraState]
    is_daemon_alive: bool
    backlog_count: int  # photos waiting to be scanned
    unsent_counts: Mapping[str, int]  # alerts, by destination name
    free_mb: int
    is_clock_synchronised: bool
    sync_lag: SyncLag | None  # None if sync is not configured
    problems: Sequence[Problem]
