"""The user's reviews: giving a track a verdict, clearing a photo, marking a missed lesion, and undoing any of these.

Each review is stored and returns an id that `undo_review` accepts. A track's verdict is that of its latest review that
has not been undone, so undoing one review leaves all the others in effect. Repeating a review returns the same id.
"""

from collections.abc import Iterable
from dataclasses import replace

from sqlalchemy import Connection

from edge.alerting.intake import reevaluate_photos
from edge.alerting.originals import DECODE_LOCK, load_original_image
from edge.config.station import Station
from edge.domain.alert_policy import POLICIES
from edge.domain.detection import BLAST, NO_DAMAGE, Lesion
from edge.domain.records import Photo, Review, StoredLesion
from edge.i18n.translation import _
from edge.imaging.appearance import LesionObservation
from edge.imaging.pyramid import build_pyramid
from edge.imaging.rendering import crop_lesion, encode_jpeg
from edge.storage.database import Database
from edge.storage.evidence import write_crops
from edge.storage.photos import (
    add_lesions,
    get_photo,
    get_photos,
    list_blast_lesions,
    list_lesions,
    recount_lesions,
    update_photos,
)
from edge.storage.reviews import (
    add_review,
    get_photo_review,
    get_track_review,
    list_cleared_photo_ids,
    list_review_with_children,
    mark_reviews_undone,
)
from edge.storage.tracks import get_track, get_tracks, list_track_photo_ids, save_tracks, set_track_verdict
from edge.system.errors import UserError
from edge.tracking.tracker import create_track, update_establishment_times

_MIN_MARK_SIDE_PIXELS = 8


def record_verdict(database: Database, station: Station, track_id: int, verdict: str) -> int:
    """Give the track `track_id` a `verdict`, which applies to every photo that shows it, and return the review's id.

    `verdict` is a disease label, or NO_DAMAGE for a false detection. A verdict of blast also reopens any cleared photo
    that shows the track.

    Raises:
        UserError: If the track does not exist.
    """
    with database.write() as connection:
        return _add_track_review(connection, station, track_id, verdict)


def clear_photo(database: Database, station: Station, photo_id: str) -> int:
    """Declare the photo `photo_id` free of blast, and return the review's id.

    No other photo is affected, so only the tracks that appear in this photo alone receive a verdict.

    Raises:
        UserError: If the photo does not exist or is not usable.
    """
    with database.write() as connection:
        photo = _require_usable_photo(connection, photo_id)
        latest_review = get_photo_review(connection, photo.id)
        if photo.is_cleared and latest_review:
            return latest_review.id

        review_id = add_review(connection, NO_DAMAGE, photo_id=photo.id)
        track_ids = [lesion.track_id for lesion in list_blast_lesions(connection, photo)]
        for track in get_tracks(connection, track_ids):
            if track.photo_count == 1:
                add_review(connection, NO_DAMAGE, track_id=track.id, parent_id=review_id)
        _apply_reviews(connection, station, list_review_with_children(connection, review_id))
        return review_id


def mark_lesion(database: Database, station: Station, photo_id: str, x: float, y: float, size: float) -> int:
    """Record a blast lesion that the model missed, and return the review's id.

    If the mark coincides with a stored lesion, that lesion's track is confirmed instead of a new one being added.

    Args:
        database: The station's database.
        station: The local station.
        photo_id: The photo that shows the lesion.
        x: The horizontal position of the lesion's center, as a fraction of the photo's width.
        y: The vertical position of the lesion's center, as a fraction of the photo's height.
        size: The lesion's length, as a fraction of the photo's width.

    Raises:
        UserError: If a fraction is out of range, the photo is not usable, or its file is no longer available.
    """
    if not (0 <= x <= 1 and 0 <= y <= 1 and 0 < size <= 1):
        raise UserError(_("The mark lies outside the photo."))
    with DECODE_LOCK:
        with database.read() as connection:
            photo = _require_usable_photo(connection, photo_id)
            image = load_original_image(connection, photo)
        if image is None:
            raise UserError(_("This photo's file is no longer on the station, so it cannot be marked."))
        mark = _build_mark(x, y, size, image.size)
        observation = LesionObservation(mark, crop_lesion(build_pyramid(image), mark), image.size)

    with database.write() as connection:
        photo_lesions = list_lesions(connection, photo.id)
        coinciding_lesions = [lesion for lesion in photo_lesions if _is_same_lesion(mark, lesion.to_lesion())]
        track_id = coinciding_lesions[0].track_id if coinciding_lesions else None
        if not track_id:
            lesion_number = max((lesion.number for lesion in photo_lesions), default=-1) + 1
            track_id = _add_marked_lesion(connection, station, photo, lesion_number, observation)
        return _add_track_review(connection, station, track_id, BLAST)


def undo_review(database: Database, station: Station, review_id: int) -> None:
    """Undo the review `review_id` and the reviews that it implied. Undoing it again has no further effect.

    Raises:
        UserError: If the review does not exist.
    """
    with database.write() as connection:
        reviews = list_review_with_children(connection, review_id)
        if not reviews:
            raise UserError(_("There is no such step."))
        mark_reviews_undone(connection, reviews)
        _apply_reviews(connection, station, reviews)


def _add_track_review(connection: Connection, station: Station, track_id: int, verdict: str) -> int:
    """Do the work of `record_verdict` within the caller's transaction."""
    if get_track(connection, track_id) is None:
        raise UserError(_("There is no such lesion."))
    photo_ids_to_reopen = list_cleared_photo_ids(connection, track_id) if verdict == BLAST else []
    latest_review = get_track_review(connection, track_id)
    # A verdict that only follows from clearing a photo is not a repeat: the new one must survive an undo of that.
    if latest_review and latest_review.verdict == verdict and not latest_review.parent_id and not photo_ids_to_reopen:
        return latest_review.id

    review_id = add_review(connection, verdict, track_id=track_id)
    for photo_id in photo_ids_to_reopen:
        add_review(connection, None, photo_id=photo_id, parent_id=review_id)
    _apply_reviews(connection, station, list_review_with_children(connection, review_id))
    return review_id


def _require_usable_photo(connection: Connection, photo_id: str) -> Photo:
    photo = get_photo(connection, photo_id)
    if photo is None or photo.status != "ok":
        raise UserError(_("Only a photo that was scanned can be reviewed."))
    return photo


def _build_mark(x: float, y: float, size: float, photo_size: tuple[int, int]) -> Lesion:
    """Convert the fractions that `mark_lesion` takes to a square in pixels, shifted to lie within the photo."""
    width, height = photo_size
    side = max(round(size * width), _MIN_MARK_SIDE_PIXELS)
    side = min(side, width, height)
    left = min(max(round(x * width - side / 2), 0), width - side)
    top = min(max(round(y * height - side / 2), 0), height - side)
    return Lesion(left, top, side, side, score=1.0)


def _is_same_lesion(first: Lesion, second: Lesion) -> bool:
    """Return whether each lesion's center lies within the square around the other."""
    x_distance = abs(first.x + first.w / 2 - second.x - second.w / 2)
    y_distance = abs(first.y + first.h / 2 - second.y - second.h / 2)
    shorter_length = min(max(first.w, first.h), max(second.w, second.h))
    return max(x_distance, y_distance) <= shorter_length / 2


def _add_marked_lesion(
    connection: Connection, station: Station, photo: Photo, lesion_number: int, observation: LesionObservation
) -> int:
    """Store the user's mark as a lesion of `photo`, with its evidence crop and a new track, and return the track's id.

    Like a subthreshold detection, the lesion counts only while its track has a verdict. It never enters the review
    queue.
    """
    mark = observation.lesion
    lesion = StoredLesion(photo.id, lesion_number, mark.x, mark.y, mark.w, mark.h, mark.score, origin="marked")
    track = create_track(photo, lesion, observation)
    save_tracks(connection, [replace(track, review_priority=None)])
    add_lesions(connection, [replace(lesion, track_id=track.id)])
    write_crops(station, photo.id, [encode_jpeg(observation.crop)], first_number=lesion_number)
    return track.id


def _apply_reviews(connection: Connection, station: Station, reviews: Iterable[Review]) -> None:
    """Update the tracks and photos that the new or undone `reviews` concern, and then the alerts."""
    changed_photo_ids = set()
    for review in reviews:
        if review.track_id is not None:
            _refresh_track_verdict(connection, review.track_id)
            changed_photo_ids.update(list_track_photo_ids(connection, review.track_id))
        elif review.photo_id:
            _refresh_photo_clearance(connection, station, review.photo_id)
            changed_photo_ids.add(review.photo_id)
    reevaluate_photos(connection, station, get_photos(connection, changed_photo_ids), is_review=True)


def _refresh_track_verdict(connection: Connection, track_id: int) -> None:
    """Set the verdict of the track `track_id` from its latest review that has not been undone."""
    latest_review = get_track_review(connection, track_id)
    set_track_verdict(connection, track_id, latest_review.verdict if latest_review else None)


def _refresh_photo_clearance(connection: Connection, station: Station, photo_id: str) -> None:
    """Set `is_cleared` from the photo's latest review that has not been undone, and update what depends on it."""
    latest_review = get_photo_review(connection, photo_id)
    is_cleared = latest_review is not None and latest_review.verdict is not None
    update_photos(connection, [photo_id], is_cleared=is_cleared)
    recount_lesions(connection, [photo_id])
    photo = _require_usable_photo(connection, photo_id)
    policy = POLICIES[station.config.alerts.sensitivity]
    update_establishment_times(connection, photo, list_lesions(connection, photo_id), policy)
