"""The alert pages: the list, an alert with its evidence, acknowledgement, inspections and the inspection guide."""

from flask import Blueprint, abort, render_template, request, url_for
from flask.typing import ResponseReturnValue
from sqlalchemy import Connection

from edge.domain.alert_policy import DEFAULT_POLICY
from edge.domain.records import Alert, Inspection, make_id
from edge.i18n.translation import _
from edge.reports.phrases import get_action_labels, get_finding_labels
from edge.storage import alerts
from edge.storage.files import find_original_path
from edge.storage.history import get_supporting_photos
from edge.storage.photos import get_photo
from edge.system import clock
from edge.system.errors import UserError
from edge.web.action_items import load_alert_item
from edge.web.context import (
    confirm_action,
    get_local_date,
    get_page_offset,
    get_site,
    require_local_site,
    require_station_info,
)

_ALERTS_PER_PAGE = 20
_EVIDENCE_PHOTOS_PER_PAGE = 6
_MAX_NOTE_LENGTH = 1000

blueprint = Blueprint("alerts", __name__)


@blueprint.get("/alerts", endpoint="list")
def show_alert_list() -> str:
    """Render one page of all alerts, newest first."""
    site = get_site()
    offset = get_page_offset()
    page_end = offset + _ALERTS_PER_PAGE
    with site.database.read() as connection:
        station_infos = site.load_stations(connection)
        newest_alerts = alerts.list_newest_alerts(connection, page_end + 1, list(station_infos))
    return render_template(
        "alerts.html",
        alerts=newest_alerts[offset:page_end],
        station_infos=station_infos,
        offset=offset,
        page_size=_ALERTS_PER_PAGE,
        has_more=len(newest_alerts) > page_end,
    )


@blueprint.get("/alerts/<id:alert_id>", endpoint="detail")
def show_alert(alert_id: str) -> str:
    """Render the alert `alert_id` with its inspections and one page of its supporting photos."""
    site = get_site()
    offset = get_page_offset()
    with site.database.read() as connection:
        alert = _require_alert(connection, alert_id)
        item = load_alert_item(connection, alert, require_station_info(connection, alert))
        photo = get_photo(connection, alert.photo_id) if alert.photo_id else None
        supporting_photos = []
        if photo:
            supporting_photos = get_supporting_photos(
                connection, alert, DEFAULT_POLICY.window_duration, _EVIDENCE_PHOTOS_PER_PAGE + 1, offset
            )
        return render_template(
            "alert.html",
            item=item,
            photo=photo,
            has_image=photo is not None and find_original_path(connection, photo.id) is not None,
            supporting_photos=supporting_photos[:_EVIDENCE_PHOTOS_PER_PAGE],
            inspections=alerts.list_alert_inspections(connection, alert.id),
            advice=site.station.config.alerts.advice,
            max_note_length=_MAX_NOTE_LENGTH,
            offset=offset,
            page_size=_EVIDENCE_PHOTOS_PER_PAGE,
            has_more=len(supporting_photos) > _EVIDENCE_PHOTOS_PER_PAGE,
        )


@blueprint.post("/alerts/<id:alert_id>/ack", endpoint="acknowledge")
def acknowledge_alert(alert_id: str) -> ResponseReturnValue:
    """Acknowledge the alert `alert_id`, which stops its delivery."""
    with require_local_site().database.write() as connection:
        alert = _require_alert(connection, alert_id)
        alerts.acknowledge_alerts(connection, [alert.id])
    undo_url = url_for("alerts.reopen", alert_id=alert_id)
    return confirm_action(_("Acknowledged. This alert will not be sent again."), undo_url)


@blueprint.post("/alerts/<id:alert_id>/reopen", endpoint="reopen")
def reopen_alert(alert_id: str) -> ResponseReturnValue:
    """Undo the acknowledgement of the alert `alert_id`."""
    with require_local_site().database.write() as connection:
        alert = _require_alert(connection, alert_id)
        alerts.reopen_alert(connection, alert.id)
    return confirm_action(_("Undone."))


@blueprint.post("/alerts/<id:alert_id>/inspections", endpoint="record_inspection")
def record_inspection(alert_id: str) -> ResponseReturnValue:
    """Store the form's `found`, `action` and `note` as an inspection that followed the alert `alert_id`.

    Raises:
        UserError: The note is too long.
    """
    diagnosis = request.form["found"]
    action = request.form["action"]
    note = request.form.get("note", "").replace("\r\n", "\n").replace("\0", "").strip()
    if diagnosis not in get_finding_labels() or action not in get_action_labels():
        abort(400)
    if len(note) > _MAX_NOTE_LENGTH:
        raise UserError(_("A note may have %(count)s characters.", count=_MAX_NOTE_LENGTH))
    with require_local_site().database.write() as connection:
        alert = _require_alert(connection, alert_id)
        today = get_local_date(require_station_info(connection, alert))
        # The id is derived from the content, so submitting the same form again on the same day is idempotent.
        inspection_id = make_id(alert.id, str(today), diagnosis, action, note)
        inspection = Inspection(inspection_id, alert.camera, alert.id, clock.now(), diagnosis, action, note)
        alerts.add_inspection(connection, inspection)
    return confirm_action(_("Saved."), url_for("alerts.undo_inspection", inspection_id=inspection_id))


@blueprint.post("/inspections/<id:inspection_id>/undo", endpoint="undo_inspection")
def undo_inspection(inspection_id: str) -> ResponseReturnValue:
    """Hide the inspection `inspection_id`. Its row is kept, so that it can be restored."""
    with require_local_site().database.write() as connection:
        alerts.set_inspection_undone(connection, inspection_id, is_undone=True)
    return confirm_action(_("Undone."), url_for("alerts.restore_inspection", inspection_id=inspection_id))


@blueprint.post("/inspections/<id:inspection_id>/restore", endpoint="restore_inspection")
def restore_inspection(inspection_id: str) -> ResponseReturnValue:
    """Show the undone inspection `inspection_id` again."""
    with require_local_site().database.write() as connection:
        alerts.set_inspection_undone(connection, inspection_id, is_undone=False)
    return confirm_action(_("Saved."))


@blueprint.get("/guide", endpoint="guide")
def show_guide() -> str:
    """Render the guide to recognizing blast and inspecting a field."""
    return render_template("guide.html")


def _require_alert(connection: Connection, alert_id: str) -> Alert:
    return alerts.get_alert(connection, alert_id) or abort(404)
