"""The records that a station stores and passes between stages.

`edge.storage.schema` maps each field to its column.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Literal

from edge.domain.alert_policy import DEFAULT_POLICY
from edge.domain.detection import BLAST, NO_DAMAGE, Lesion

# The `station` of every row in a station's own database. Sync replaces it with the station's name.
LOCAL_STATION_ID = ""

# Kinds of alert about the field.
OUTBREAK = "outbreak"
SIGHTING = "sighting"
DAMAGE = "damage"

# Kinds of alert that follow up an outbreak.
ENDED = "ended"
WITHDRAWN = "withdrawn"

_ID_LENGTH = 24  # hexadecimal digits

type AlertDetails = Mapping[str, str | int | float | bool]

# "replaced" means that the photo no longer counts, for example because its file was repaired.
type PhotoStatus = Literal["ok", "unusable", "failed", "replaced"]

# "found" is a detection, "near" a subthreshold detection, and "marked" a lesion that the user added.
type LesionOrigin = Literal["found", "near", "marked"]


def make_id(*parts: str) -> str:
    """Return a deterministic id: the first 24 hexadecimal digits of the SHA-256 digest of `parts`."""
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:_ID_LENGTH]


@dataclass(frozen=True)
class Photo:
    """The stored result of scanning one photo."""

    id: str
    camera: str  # a Camera.id
    name: str  # the file's path, relative to the watched directory
    digest: str  # of the file's content
    status: PhotoStatus
    reason: str | None  # why the photo is unusable or failed
    taken_at: datetime
    day: date  # of `taken_at`, in the station's time zone
    time_source: str  # where `taken_at` came from, such as "exif" or "file"
    scanned_at: datetime
    is_clock_set: bool  # whether the station's clock was trusted at `scanned_at`
    model_version: str
    width: int | None  # pixels; None if the photo failed
    height: int | None
    score: float  # the highest blast score, even if it is below the threshold
    is_crowded: bool = False  # there were more candidates than could be classified
    diagnosis: str | None = None  # the model's; None if the photo was not classified, or if 0.2.0 scanned it
    plant_cover: float | None = None  # the fraction of the photo that shows plants
    diseased_percent: float | None = None
    mm_per_pixel: float | None = None
    fingerprint: bytes | None = field(default=None, repr=False)  # identifies duplicates and frozen frames
    camera_time: datetime | None = None  # the camera's own timestamp, whether or not it was trusted
    evidence_bytes: int = 0  # disk space of the evidence crops that may be pruned
    station: str = LOCAL_STATION_ID
    is_cleared: bool = False  # the user says that the photo is free of blast
    lesion_count: int = 0  # lesions that count as blast
    other_lesion_count: int = 0  # lesions that count as other or unsure damage
    revision: int = 0  # 0 until the row is edited

    @property
    def size(self) -> tuple[int, int]:
        """The width and height in pixels, or (0, 0) if the photo failed."""
        return self.width or 0, self.height or 0


@dataclass(frozen=True)
class StoredLesion:
    """One lesion in one photo. Its box is in pixels of the upright photo, from the top left corner."""

    photo_id: str
    number: int  # the lesion's index within its photo
    x: int
    y: int
    w: int
    h: int
    score: float
    disease: str = BLAST  # the model's class label
    origin: LesionOrigin = "found"
    margin: float | None = None  # logits above the model's blast threshold; None if classified as another disease
    area_pixels: float | None = None
    length_pixels: float | None = None
    track_id: int | None = None
    verdict: str | None = None  # the user's verdict on the lesion's track: a disease or NO_DAMAGE

    def to_lesion(self) -> Lesion:
        """Return this lesion as a detection, labelled with the user's verdict if there is one."""
        return Lesion(self.x, self.y, self.w, self.h, self.score, self.verdict or self.disease)

    def get_effective_disease(self, is_cleared: bool) -> str | None:
        """Return the disease that this lesion counts as, or None if it does not count.

        A verdict overrides the model's label, and a subthreshold detection counts only with a verdict. Blast does
        not count if the lesion's photo `is_cleared`.
        """
        if self.verdict:
            disease = self.verdict
        elif self.origin == "found":
            disease = self.disease
        else:
            return None
        if disease == NO_DAMAGE or (is_cleared and disease == BLAST):
            return None
        return disease


@dataclass(frozen=True)
class Track:
    """One physical lesion, followed across all the photos that show it."""

    id: int
    camera: str
    photo_id: str  # with `lesion_number`, identifies the lesion whose evidence crop represents the track
    lesion_number: int
    first_seen_at: datetime
    last_seen_at: datetime
    first_appearance: bytes = field(repr=False)  # appearance descriptors, for matching earlier and later photos
    last_appearance: bytes = field(repr=False)
    photo_count: int = 1
    established_at: datetime | None = None  # when it had recurred often enough to count as possible blast
    review_priority: float | None = None  # the highest is reviewed first; None keeps it out of the review queue
    verdict: str | None = None

    @property
    def is_established(self) -> bool:
        """Whether the track has recurred often enough to count as possible blast."""
        return self.established_at is not None


@dataclass(frozen=True)
class Review:
    """One action of the user's: a verdict on a track, or clearing a photo of blast."""

    id: int
    created_at: datetime
    track_id: int | None
    photo_id: str | None
    verdict: str | None  # None removes a track's verdict, or reopens a cleared photo
    parent_id: int | None  # the review that caused this one
    is_undone: bool


@dataclass(frozen=True)
class Alert:
    """An alert about the field, or a notice about the station. `edge.domain.messages` formats its text."""

    id: str
    kind: str
    camera: str
    occurred_at: datetime  # for an alert about the field, when the photo that triggered it was taken
    created_at: datetime
    details: AlertDetails = field(default_factory=dict)
    level: float | None = None  # lesions per photo
    last_evidence_at: datetime | None = None  # when the latest supporting photo was taken; None for a notice
    ended_at: datetime | None = None
    photo_id: str | None = None  # the worst supporting photo
    track_id: int | None = None  # set for a sighting
    is_reviewed: bool = False  # the user has given a verdict on some of its lesions
    is_withdrawn: bool = False  # no evidence for it is left
    is_muted: bool = False  # not to be sent, because it has a verdict or another alert covers it
    is_void: bool = False  # before it was sent, late photos showed it to be part of another alert
    acknowledged_at: datetime | None = None
    legacy_text: str = ""  # the whole message, set only if 0.2.0 stored the alert
    station: str = LOCAL_STATION_ID

    @property
    def last_seen_at(self) -> datetime:
        """`last_evidence_at`, or `occurred_at` if the alert has no supporting photo."""
        return self.last_evidence_at or self.occurred_at

    @property
    def is_valid(self) -> bool:
        """Whether the alert is neither withdrawn nor void. An outbreak that has ended is still valid."""
        return not (self.is_withdrawn or self.is_void)

    def is_urgent(self, now: datetime) -> bool:
        """Return whether this is a valid, ongoing outbreak that was last seen within the urgency window of `now`."""
        if self.kind != OUTBREAK or not self.is_valid or self.ended_at:
            return False
        return now - self.last_seen_at < DEFAULT_POLICY.urgency_window


@dataclass(frozen=True)
class Inspection:
    """What the user found and did during a visit to the field."""

    id: str
    camera: str
    alert_id: str | None
    inspected_at: datetime
    diagnosis: str
    action: str
    note: str


@dataclass(frozen=True)
class Camera:
    """A source of photos, which is one subdirectory of the watched directory."""

    id: str  # the name of the camera's directory
    station: str = LOCAL_STATION_ID
    label: str | None = None  # the name that the user gave it
    is_occasional: bool = False  # it sends photos on no schedule, as a scout's phone does
    retired_at: datetime | None = None
    crop_started_at: datetime | None = None  # no track or outbreak continues across this time
    suspected_until: datetime | None = None  # until then, a recurring lesion is waiting for a verdict

    @property
    def display_name(self) -> str:
        """The user's label, or the directory's name if there is none."""
        return self.label or self.id

    @property
    def is_retired(self) -> bool:
        """Whether the user has taken the camera out of service."""
        return self.retired_at is not None

    @property
    def is_fixed(self) -> bool:
        """Whether the camera is expected to keep sending photos."""
        return not (self.is_occasional or self.is_retired)


@dataclass(frozen=True, slots=True)
class Frame:
    """One usable photo, reduced to what the alert rule reads."""

    photo_id: str
    taken_at: datetime
    lesion_count: int
    recurring_track_ids: tuple[int, ...] = ()  # the established tracks that it shows, even below the threshold
    is_confirmed: bool = False  # it shows a lesion that the user has confirmed
    is_close_up: bool = False  # it shows, at close range, a lesion that no earlier photo shows

    @property
    def effective_lesion_count(self) -> int:
        """The number of lesions or of recurring tracks, whichever is larger."""
        return max(self.lesion_count, len(self.recurring_track_ids))


@dataclass(frozen=True)
class DailyTotals:
    """The number of usable photos that one camera took on one day, and of their lesions."""

    day: date
    ok_count: int
    lesion_count: int
    other_lesion_count: int
