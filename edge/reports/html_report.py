"""The report as one HTML file with embedded images, to send to an extension officer."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

from sqlalchemy import Connection

from edge.alerting.originals import render_annotated_photo
from edge.config.station import Station
from edge.domain.filters import Period
from edge.domain.messages import format_full_text
from edge.domain.records import Inspection, Photo, StoredLesion
from edge.domain.reports import CameraReport, Report
from edge.imaging.rendering import get_box_in_crop
from edge.reports import phrases
from edge.reports.builder import MAX_HISTORY_DAYS, MIN_HISTORY_DAYS
from edge.reports.chart import Chart
from edge.reports.templating import create_template_environment, encode_data_url
from edge.storage.alerts import list_camera_inspections
from edge.storage.evidence import read_crop
from edge.storage.history import get_confirmed_lesions
from edge.storage.photos import list_blast_lesions
from edge.storage.schema import EPOCH
from edge.system import clock

# These limits keep the file small enough to send by email.
_MAX_ILLUSTRATED_CAMERAS = 12
_MAX_CROPS_PER_ROW = 8
_MAX_PHOTO_SIDE_PIXELS = 900


@dataclass(frozen=True)
class _CameraSection:
    camera: CameraReport
    chart: Chart | None
    confirmed_lesions: Sequence[StoredLesion]
    inspections: Sequence[Inspection]


def render_report(connection: Connection, station: Station, report: Report) -> str:
    """Render `report` as an HTML document, reading its images through `connection` and from `station`'s files."""
    periods = {entry.station_info.name: entry.period for entry in report.stations}
    sections = [_build_section(connection, camera, periods[camera.station_info.name]) for camera in report.cameras]
    zone = report.stations[0].station_info.timezone if report.stations else None
    environment = create_template_environment(trim_blocks=True, lstrip_blocks=True)
    return environment.get_template("report.html").render(
        report=report,
        sections=sections,
        generated_at=clock.now().astimezone(zone),
        max_illustrated_cameras=_MAX_ILLUSTRATED_CAMERAS,
        load_photo_url=partial(_load_photo_url, connection),
        load_crop_urls=partial(_load_crop_urls, connection, station),
        list_blast_lesions=partial(list_blast_lesions, connection),
        get_box_in_crop=get_box_in_crop,
        format_full_text=format_full_text,
        phrases=phrases,
    )


def _build_section(connection: Connection, camera_report: CameraReport, period: Period) -> _CameraSection:
    camera = camera_report.camera_state.camera
    zone = camera_report.station_info.timezone
    first_day = period.since.astimezone(zone).date() if period.since else EPOCH.date()
    period_end = period.until - timedelta(seconds=1) if period.until else clock.now()
    inspections = list_camera_inspections(connection, camera, first_day, period_end.astimezone(zone).date(), zone)
    return _CameraSection(
        camera=camera_report,
        chart=_build_chart(camera_report, inspections) if camera_report.days else None,
        confirmed_lesions=get_confirmed_lesions(connection, camera, period)
        if camera_report.totals.lesion_count
        else [],
        inspections=inspections,
    )


def _build_chart(camera_report: CameraReport, inspections: Sequence[Inspection]) -> Chart:
    """Chart the camera's days, extending the axis to the `inspections` within a season of its last day."""
    days = camera_report.days
    zone = camera_report.station_info.timezone
    inspection_days = {inspection.inspected_at.astimezone(zone).date() for inspection in inspections}
    inspection_days = {day for day in inspection_days if abs(day - days[-1].day) < timedelta(days=MAX_HISTORY_DAYS)}
    last_day = max([days[-1].day, *inspection_days])
    first_day = min([days[0].day, last_day - timedelta(days=MIN_HISTORY_DAYS - 1), *inspection_days])
    return Chart(days, first_day, last_day, inspection_days)


def _load_photo_url(connection: Connection, photo: Photo) -> str | None:
    """Return `photo` with its lesions marked as a data URL, or None if its file is missing or has changed."""
    jpeg = render_annotated_photo(connection, photo, _MAX_PHOTO_SIDE_PIXELS)
    return encode_data_url(jpeg) if jpeg else None


def _load_crop_urls(
    connection: Connection, station: Station, lesions: Sequence[StoredLesion]
) -> list[tuple[StoredLesion, str]]:
    """Pair one row's worth of `lesions` with the data URLs of their evidence crops, omitting deleted crops."""
    crop_urls = []
    for lesion in lesions[:_MAX_CROPS_PER_ROW]:
        jpeg = read_crop(connection, station, lesion.photo_id, lesion.number)
        if jpeg:
            crop_urls.append((lesion, encode_data_url(jpeg)))
    return crop_urls
