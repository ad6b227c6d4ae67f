"""The Upload tab: scanning photos that a phone sends, and saving them as a named survey."""

import io
from dataclasses import dataclass
from importlib.resources import files

from flask import Blueprint, Response, abort, redirect, render_template, request, send_file, url_for
from flask.typing import ResponseReturnValue
from werkzeug.datastructures import FileStorage

from edge.alerting.originals import DECODE_LOCK
from edge.domain.detection import Detection
from edge.domain.severity import Severity
from edge.i18n.translation import _
from edge.imaging import rendering
from edge.imaging.reasons import translate_reason
from edge.inference.registry import load_model
from edge.inference.scanner import Scan, Scanner
from edge.reports.survey import WRITERS_BY_FILE_NAME, write_survey_sheet
from edge.reports.templating import encode_data_url
from edge.survey import saved_surveys
from edge.survey.saved_surveys import SavedSurvey
from edge.system import clock
from edge.system.errors import UserError
from edge.web.context import MAX_UPLOAD_BYTES, require_local_site

_MAX_UPLOAD_PIXELS = 65_000_000  # An upload is scanned while the daemon runs, on a Raspberry Pi with 2 GB.
_MAX_PHOTOS_PER_REQUEST = 50  # The page's script sends one photo per request, so this does not limit it.
_LARGE_PREVIEW_SIDE_PIXELS = 1200
_SMALL_PREVIEW_SIDE_PIXELS = 600
_MAX_CROP_COUNT = 24

blueprint = Blueprint("upload", __name__, url_prefix="/upload")


@dataclass(frozen=True)
class _UploadResult:
    """The scan of one uploaded photo. Its images are data URLs, because an upload is not stored."""

    file_name: str
    status: str
    translated_reason: str
    detection: Detection
    severity: Severity
    preview_url: str | None
    crop_urls: list[str]


@blueprint.route("", methods=["GET", "POST"], endpoint="form")
def handle_upload() -> ResponseReturnValue:
    """Render the upload form and, for a POST, the scan of each `photo`. The status is 400 if every photo failed.

    A `survey` value saves the photos under that name. With the `part` query parameter, only the results are rendered.

    Raises:
        UserError: The request has no photo or too many, or the survey is at a limit.
    """
    station = require_local_site().station
    survey_name = saved_surveys.sanitize_name(request.values.get("survey", ""))
    survey = saved_surveys.get_survey_by_name(station, survey_name) if survey_name else None
    results = _scan_uploads(survey) if request.method == "POST" else []
    page = render_template(
        "upload_results.html" if "part" in request.args else "upload.html",
        results=results,
        survey=saved_surveys.find_survey(station, survey.id) if survey else None,
        surveys=saved_surveys.list_surveys(station),
        max_upload_bytes=MAX_UPLOAD_BYTES,
        max_name_length=saved_surveys.MAX_NAME_LENGTH,
    )
    has_only_failures = bool(results) and all(result.status == "failed" for result in results)
    return page, 400 if has_only_failures else 200


def _scan_uploads(survey: SavedSurvey | None) -> list[_UploadResult]:
    uploads = [upload for upload in request.files.getlist("photo") if upload.filename]
    if not uploads:
        raise UserError(_("Choose a photo first."))
    if len(uploads) > _MAX_PHOTOS_PER_REQUEST:
        raise UserError(_("Send at most %(count)s photos at a time.", count=_MAX_PHOTOS_PER_REQUEST))
    scanner = Scanner(load_model(require_local_site().station), thread_count=1)
    is_single_photo = len(uploads) == 1 and "many" not in request.form  # The script sets `many` within a batch.
    return [_scan_upload(scanner, upload, survey, is_single_photo) for upload in uploads]


def _scan_upload(
    scanner: Scanner, upload: FileStorage, survey: SavedSurvey | None, is_single_photo: bool
) -> _UploadResult:
    """Scan `upload`, add it to `survey` if one is given, and render its images. A single photo also gets crops."""
    file_name = saved_surveys.sanitize_name((upload.filename or "").rpartition("/")[2])
    with DECODE_LOCK:
        if survey:
            saved_surveys.check_capacity(require_local_site().station, survey)
        content = upload.read()
        scan = scanner.scan(content, max_pixels=_MAX_UPLOAD_PIXELS)
        if survey:
            modified_timestamp = request.form.get("modified", clock.now().timestamp(), type=int)
            field_name = request.form.get("field", "")
            saved_surveys.add_photo(survey, field_name, file_name, modified_timestamp, content, scan)
        return _UploadResult(
            file_name=file_name,
            status=scan.status,
            translated_reason=translate_reason(scan.reason or ""),
            detection=scan.detection,
            severity=scan.severity,
            preview_url=_render_preview_url(scan, is_single_photo),
            crop_urls=_render_crop_urls(scan) if is_single_photo else [],
        )


def _render_preview_url(scan: Scan, is_single_photo: bool) -> str | None:
    """Return a large preview of a single photo. In a batch, return a small one, and only if the photo has lesions."""
    lesions = (*scan.detection.lesions, *scan.detection.other_lesions)
    if not scan.levels or not (is_single_photo or lesions):
        return None
    image = scan.levels[0]
    side_pixels = _LARGE_PREVIEW_SIDE_PIXELS if is_single_photo else _SMALL_PREVIEW_SIDE_PIXELS
    return encode_data_url(rendering.render_preview(image, lesions, side_pixels, image.width, scan.severity))


def _render_crop_urls(scan: Scan) -> list[str]:
    lesions = (*scan.detection.lesions, *scan.detection.other_lesions)
    crops = (rendering.crop_lesion(scan.levels, lesion) for lesion in lesions[:_MAX_CROP_COUNT])
    return [encode_data_url(rendering.encode_jpeg(crop)) for crop in crops]


@blueprint.get("/surveys/<survey_id>", endpoint="survey")
def show_survey(survey_id: str) -> ResponseReturnValue:
    """Render the summary of the survey `survey_id`."""
    survey = _require_survey(survey_id)
    result = saved_surveys.load_survey_result(require_local_site().station, survey)
    return render_template("survey.html", survey=survey, result=result, file_names=list(WRITERS_BY_FILE_NAME))


@blueprint.get("/surveys/<survey_id>/sheet", endpoint="survey_sheet")
def show_survey_sheet(survey_id: str) -> ResponseReturnValue:
    """Render the printable sheet of the survey `survey_id`, without its map."""
    result = saved_surveys.load_survey_result(require_local_site().station, _require_survey(survey_id))
    stream = io.StringIO()
    write_survey_sheet(result, stream, url_for("upload.survey_stylesheet"))
    return stream.getvalue()


@blueprint.get("/sheet.css", endpoint="survey_stylesheet")
def send_survey_stylesheet() -> ResponseReturnValue:
    """Send the sheet's CSS as a file, because the Content-Security-Policy forbids inline styles."""
    return Response(files("edge.reports").joinpath("templates/survey.css").read_bytes(), mimetype="text/css")


@blueprint.get("/surveys/<survey_id>/files/<file_name>", endpoint="survey_file")
def download_survey_file(survey_id: str, file_name: str) -> ResponseReturnValue:
    """Send the export `file_name` of the survey `survey_id`. No other response contains GPS positions."""
    survey = _require_survey(survey_id)
    write_file = WRITERS_BY_FILE_NAME.get(file_name) or abort(404)
    stream = io.TextIOWrapper(io.BytesIO(), "utf-8", newline="")
    write_file(saved_surveys.load_survey_result(require_local_site().station, survey), stream)
    stream.seek(0)
    return send_file(stream.detach(), as_attachment=True, download_name=f"{survey.name} {file_name}")


@blueprint.post("/surveys/<survey_id>/delete", endpoint="delete_survey")
def delete_survey(survey_id: str) -> ResponseReturnValue:
    """Delete the survey `survey_id` permanently."""
    with DECODE_LOCK:  # An upload holds this lock while it adds a photo to a survey.
        saved_surveys.delete_survey(_require_survey(survey_id))
    return redirect(url_for("upload.form"), 303)


def _require_survey(survey_id: str) -> SavedSurvey:
    survey = saved_surveys.find_survey(require_local_site().station, survey_id)
    return survey or abort(404, _("There is no such survey."))
