"""The Review tab: the queue of lesions, recording and undoing reviews, and adapting the model to them."""

from collections.abc import Callable
from dataclasses import dataclass

from flask import Blueprint, abort, g, render_template, request, session, url_for
from flask.typing import ResponseReturnValue
from sqlalchemy import Connection

from edge.adaptation.labels import get_readiness, is_model_out_of_date
from edge.adaptation.status import AdaptationOutcome, get_last_outcome, start_adaptation
from edge.alerting import reviews as review_actions
from edge.config import settings
from edge.config.station import Station
from edge.domain.detection import DISEASES, NO_DAMAGE
from edge.domain.records import LOCAL_STATION_ID, Photo, Review
from edge.i18n.translation import _
from edge.inference.registry import get_active_model_path, roll_back_model
from edge.storage import reviews
from edge.storage.photos import get_photo
from edge.storage.reviews import ReviewItem
from edge.web.context import confirm_action, get_page_offset, get_site, require_local_site

_ITEMS_PER_PAGE = 12
_MAX_PENDING_COUNT = 1000  # Counting stops here, and the page shows "1,000+".
_MAX_ROW_ID = 2**53  # A much larger integer would overflow the database's 64-bit ids.
_SESSION_REVIEW_IDS_KEY = "steps"
_MAX_SESSION_REVIEW_IDS = 100  # The session is a cookie. Older reviews can be undone from the list of verdicts.

blueprint = Blueprint("review", __name__)


@dataclass(frozen=True)
class _HistoryEntry:
    """A review with its subject: `item` for a verdict on a track, or `cleared_photo` for clearing a photo."""

    review: Review
    item: ReviewItem | None
    cleared_photo: Photo | None


@blueprint.get("/review", endpoint="queue")
def show_queue() -> str:
    """Render one page of the tracks that await a verdict.

    The page puts the ids of its tracks in its URL, as `card` parameters, so that the same tracks stay on display after
    a verdict, a refresh or the Back button.
    """
    site = require_local_site()
    offset = get_page_offset()
    track_ids = request.args.getlist("card", type=_parse_row_id)[:_ITEMS_PER_PAGE]
    with site.database.read() as connection:
        if track_ids:
            requested_items = [reviews.get_review_item(connection, track_id) for track_id in track_ids]
            items = [item for item in requested_items if item]
        else:
            items = reviews.list_pending_items(connection, _ITEMS_PER_PAGE, offset)
        # A reviewed track leaves the queue, so the offset advances by the unreviewed ones only.
        unreviewed_count = sum(1 for item in items if item.track.verdict is None)
        next_offset = offset + unreviewed_count
        has_next_page = bool(reviews.list_pending_items(connection, 1, next_offset))
        return render_template(
            "review.html",
            station_info=site.load_stations(connection)[LOCAL_STATION_ID],
            items=items,
            unreviewed_count=unreviewed_count,
            canonical_url=url_for("review.queue", card=[item.track.id for item in items], skip=offset or None),
            pending_count=reviews.count_pending_items(connection, _MAX_PENDING_COUNT),
            max_pending_count=_MAX_PENDING_COUNT,
            next_page_url=url_for("review.queue", skip=next_offset or None) if has_next_page else None,
            readiness=get_readiness(site.station, connection),
        )


@blueprint.get("/verdicts", endpoint="history")
def show_history() -> str:
    """Render one page of reviews, newest first. The `before` query parameter is an exclusive upper bound on ids."""
    site = require_local_site()
    before_id = request.args.get("before", type=_parse_row_id)
    with site.database.read() as connection:
        recent_reviews = reviews.list_recent_reviews(connection, _ITEMS_PER_PAGE + 1, before_id)
        page_reviews = recent_reviews[:_ITEMS_PER_PAGE]
        has_more = len(recent_reviews) > _ITEMS_PER_PAGE
        return render_template(
            "verdicts.html",
            station_info=site.load_stations(connection)[LOCAL_STATION_ID],
            entries=[_load_history_entry(connection, review) for review in page_reviews],
            earlier_url=url_for("review.history", before=page_reviews[-1].id) if has_more else None,
        )


def _parse_row_id(text: str) -> int:
    return min(max(int(text), 0), _MAX_ROW_ID)


def _load_history_entry(connection: Connection, review: Review) -> _HistoryEntry:
    item = reviews.get_review_item(connection, review.track_id) if review.track_id else None
    cleared_photo = get_photo(connection, review.photo_id) if review.photo_id else None
    return _HistoryEntry(review, item, cleared_photo)


@blueprint.post(f"/tracks/<int(max={_MAX_ROW_ID}):track_id>", endpoint="record_verdict")
def record_verdict(track_id: int) -> ResponseReturnValue:
    """Record the form's `verdict`, a disease label or NO_DAMAGE, for the track `track_id`."""
    site = require_local_site()
    verdict = request.form["verdict"]
    if verdict not in (*DISEASES, NO_DAMAGE):
        abort(400)
    return _apply_review(lambda: review_actions.record_verdict(site.database, site.station, track_id, verdict))


@blueprint.post("/photos/<id:photo_id>/clear", endpoint="clear_photo")
def clear_photo(photo_id: str) -> ResponseReturnValue:
    """Record that the photo `photo_id` shows no blast."""
    site = require_local_site()
    return _apply_review(lambda: review_actions.clear_photo(site.database, site.station, photo_id))


@blueprint.post("/photos/<id:photo_id>/mark", endpoint="mark_lesion")
def mark_lesion(photo_id: str) -> ResponseReturnValue:
    """Add a missed blast lesion to the photo `photo_id`, at the form's `x`, `y` and `size` (fractions of the photo)."""
    site = require_local_site()
    # A missing or malformed value becomes -1, which is rejected as out of range.
    x, y, size = (request.form.get(name, -1.0, type=float) for name in ("x", "y", "size"))
    return _apply_review(lambda: review_actions.mark_lesion(site.database, site.station, photo_id, x, y, size))


@blueprint.post(f"/reviews/<int(max={_MAX_ROW_ID}):review_id>/undo", endpoint="undo")
def undo_review(review_id: int) -> ResponseReturnValue:
    """Undo the review `review_id`."""
    site = require_local_site()
    review_actions.undo_review(site.database, site.station, review_id)
    return confirm_action(_("Undone."))


def _apply_review(store_review: Callable[[], int]) -> ResponseReturnValue:
    """Call `store_review`, which returns a review id, and offer to undo that review if this client created it.

    Repeating a review returns the id of the existing one, which may belong to another client.
    """
    with require_local_site().database.read() as connection:
        latest_reviews = reviews.list_recent_reviews(connection, 1)
    previous_latest_id = latest_reviews[0].id if latest_reviews else 0
    review_id = store_review()
    session_review_ids = session.get(_SESSION_REVIEW_IDS_KEY, [])
    if review_id > previous_latest_id:
        session_review_ids = [*session_review_ids, review_id][-_MAX_SESSION_REVIEW_IDS:]
        session[_SESSION_REVIEW_IDS_KEY] = session_review_ids
    undo_url = build_undo_url(review_id) if review_id in session_review_ids else None
    return confirm_action(_("Saved."), undo_url)


def build_undo_url(review_id: int) -> str:
    """Return the URL that undoes the review `review_id`."""
    return url_for("review.undo", review_id=review_id)


def find_session_undo_url(track_id: int) -> str | None:
    """Return the URL that undoes this client's latest verdict on the track `track_id`, or None if it gave none.

    Later verdicts of other clients make no difference. The lookup is cached for the request.
    """
    if "review_ids_by_track_id" not in g:
        with get_site().database.read() as connection:
            session_reviews = reviews.get_active_reviews(connection, session.get(_SESSION_REVIEW_IDS_KEY, []))
            g.review_ids_by_track_id = {review.track_id: review.id for review in session_reviews}
    review_id = g.review_ids_by_track_id.get(track_id)
    return None if review_id is None else build_undo_url(review_id)


@blueprint.get("/learn", endpoint="adaptation")
def show_adaptation() -> str:
    """Render whether there are enough reviews to adapt the model, and the outcome of the last adaptation."""
    site = require_local_site()
    outcome = get_last_outcome(site.station)
    is_out_of_date = is_model_out_of_date(site.station)
    with site.database.read() as connection:
        return render_template(
            "learn.html",
            station_info=site.load_stations(connection)[LOCAL_STATION_ID],
            readiness=get_readiness(site.station, connection),
            outcome=outcome,
            is_out_of_date=is_out_of_date,
            is_adapted_model_active=_is_adapted_model_active(site.station, outcome),
        )


@blueprint.post("/learn", endpoint="start_adaptation")
def request_adaptation() -> ResponseReturnValue:
    """Start adapting the model in a background process."""
    start_adaptation(require_local_site().station)
    return confirm_action(AdaptationOutcome("running").format_message())


@blueprint.post("/learn/undo", endpoint="undo_adaptation")
def undo_adaptation() -> ResponseReturnValue:
    """Roll back the last adapted model if it is still active, so that a repeated request changes nothing."""
    station = require_local_site().station
    with settings.write_lock:
        if _is_adapted_model_active(station, get_last_outcome(station)):
            roll_back_model(station)
    return confirm_action(_("Undone."))


def _is_adapted_model_active(station: Station, outcome: AdaptationOutcome | None) -> bool:
    """Return whether the active model is the one that `outcome` installed or retained."""
    if outcome is None:
        return False
    return get_active_model_path(station).name in (outcome.installed_file_name, outcome.retained_file_name)
