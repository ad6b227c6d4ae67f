"""Building a camera's stored history from synthetic lesions, without image files or the model."""

from dataclasses import dataclass, replace
from datetime import timedelta

import numpy as np
from PIL import Image

from edge.alerting.intake import UNSURE_MARGIN_LOGITS, record_photo
from edge.domain.detection import Lesion
from edge.domain.records import Photo, StoredLesion, make_id
from edge.imaging.appearance import LesionObservation
from edge.system import clock

_PHOTO_WIDTH = 4608
_PHOTO_HEIGHT = 2592


def make_photo_record(station, camera, taken_at, status="ok", **overrides):
    """Return the record of a photo whose id is derived from `camera` and `taken_at`. `overrides` replace its fields."""
    digest = make_id(camera, taken_at.isoformat())
    photo = Photo(
        id=make_id(station.config.station_name, digest),
        camera=camera,
        name=f"{camera}/{taken_at:%Y%m%d-%H%M%S}.jpg",
        digest=digest,
        status=status,
        reason=None if status == "ok" else "too dark to judge",
        taken_at=taken_at,
        day=taken_at.astimezone(station.config.tzinfo).date(),
        time_source="exif",
        scanned_at=clock.now(),
        is_clock_set=True,
        model_version="blastwatch-00000000",
        width=_PHOTO_WIDTH,
        height=_PHOTO_HEIGHT,
        score=0.9,
    )
    return replace(photo, **overrides)


@dataclass(frozen=True)
class SyntheticLesion:
    """A detection whose position and texture are random, with `identity` as the seed."""

    identity: int
    margin: float = 3.0  # logits; a negative margin makes it a subthreshold detection
    disease: str = "blast"
    length: int = 30  # pixels
    offset: tuple[int, int] = (0, 0)  # pixels from its usual position

    def make_observation(self, photo_id, lesion_index):
        """Return its `StoredLesion` and its `LesionObservation` in the photo `photo_id`."""
        rng = np.random.default_rng(self.identity)
        position = rng.integers(200, 2300, 2) * (1.8, 1) + self.offset
        x, y = position.astype(int).tolist()
        lesion = Lesion(x, y, self.length, self.length * 2 // 3, 0.9, self.disease)
        texture = Image.fromarray(rng.integers(0, 256, (24, 24, 3), np.uint8))
        crop = texture.resize((96, 96), Image.Resampling.BICUBIC)
        margin_by_disease = {"blast": self.margin, "unsure": UNSURE_MARGIN_LOGITS}
        stored_lesion = StoredLesion(
            photo_id=photo_id,
            number=lesion_index,
            x=lesion.x,
            y=lesion.y,
            w=lesion.w,
            h=lesion.h,
            score=lesion.score,
            disease=lesion.disease,
            origin="found" if self.margin >= 0 else "near",
            margin=margin_by_disease.get(self.disease),
        )
        return stored_lesion, LesionObservation(lesion, crop, (_PHOTO_WIDTH, _PHOTO_HEIGHT))


def make_lesions(count, first_identity=0, **overrides):
    """Return `count` synthetic lesions with consecutive identities. Equal calls return the same lesions."""
    return [SyntheticLesion(identity, **overrides) for identity in range(first_identity, first_identity + count)]


def make_recent_frames(*contents, interval_hours=1, age=timedelta(0)):
    """Return a frame for `store_frames` with each of `contents`, `interval_hours` apart, the last of them `age` ago."""
    last_taken_at = clock.now() - age
    frames = []
    for index, content in enumerate(contents):
        later_frame_count = len(contents) - 1 - index
        frames.append((last_taken_at - timedelta(hours=interval_hours * later_frame_count), content))
    return frames


def store_frames(database, station, frames, camera="east", **overrides):
    """Store `frames` as photos of `camera`, in the given order, as the daemon does.

    A frame is a pair of a capture time and its content. The content is either a list of `SyntheticLesion`, or a number
    of lesions that appear in no other photo. `overrides` are passed to `make_photo_record`.
    """
    with database.write() as connection:
        for taken_at, content in frames:
            photo = make_photo_record(station, camera, taken_at, **overrides)
            lesions = content
            if isinstance(content, int):
                lesions = make_lesions(content, first_identity=int(photo.id[:12], 16))
            observed_lesions = [lesion.make_observation(photo.id, index) for index, lesion in enumerate(lesions)]
            record_photo(connection, station, photo, observed_lesions)
