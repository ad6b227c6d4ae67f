"""The report for a terminal, within 80 columns."""

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from edge.domain.records import Alert
from edge.domain.reports import CameraReport, Report
from edge.domain.states import State
from edge.i18n.translation import _, format_number
from edge.imaging.reasons import translate_reason
from edge.reports import phrases

_LINE_WIDTH = 80
_INDENT = "  "
_MAX_CAMERAS_WITH_WORST_PHOTOS = 10
_SPARKLINE_BARS = "▁▂▃▄▅▆▇█"
_SPARKLINE_DAYS = 10
_MIN_SPARKLINE_MAXIMUM = 5  # lesions per photo, so that a healthy camera's false positives stay low
_STATE_COLORS = {
    State.BLAST: "red",
    State.SUSPECTED: "yellow",
    State.NOT_WATCHING: "yellow",
    State.NOTHING_SEEN: "green",
}


def print_report(report: Report) -> None:
    """Print `report` to standard output. Empty sections are omitted."""
    # Camera and file names are user input, so Rich must not interpret markup or emoji codes in them.
    console = Console(width=_LINE_WIDTH, markup=False, highlight=False, emoji=False)
    console.print(phrases.format_title(report), style="bold")
    console.print(phrases.format_report_advice(report), style=f"bold {_STATE_COLORS[report.state]}")
    console.print(phrases.format_headline(report.totals))
    _print_alerts(console, _("Alerts"), report.outbreaks, report, ongoing_style="red")
    _print_alerts(console, _("Sightings"), report.sightings, report)
    if report.cameras:
        console.print()
        console.print(_build_camera_table(report, show_sparklines=console.encoding.startswith("utf")))
    _print_section(console, _("Worst photos"), _format_worst_photos(report))
    _print_section(console, _("Other damage"), _format_other_damage(report))
    _print_section(console, _("Not watching"), _format_inactive_cameras(report))
    _print_section(console, _("Not judged"), _format_unassessed_photos(report))
    _print_alerts(console, _("Notices"), report.notices, report)
    _print_section(console, _("Notes"), report.notes)


def _print_section(console: Console, heading: str, lines: Sequence[str]) -> None:
    if lines:
        console.print(f"\n{heading}", style="bold")
    for line in lines:
        _print_indented(console, line)


def _print_alerts(
    console: Console, heading: str, alerts: Sequence[Alert], report: Report, ongoing_style: str = ""
) -> None:
    if alerts:
        console.print(f"\n{heading}", style="bold")
    for alert in alerts:
        is_ongoing = alert.is_valid and not alert.ended_at
        line = phrases.format_alert_line(alert, report.station_infos[alert.station])
        _print_indented(console, line, style=ongoing_style if is_ongoing else "")


def _print_indented(console: Console, line: str, style: str = "") -> None:
    for wrapped_line in Text(line).wrap(console, _LINE_WIDTH - len(_INDENT)):
        console.print(_INDENT + wrapped_line.plain.rstrip(), style=style)


def _build_camera_table(report: Report, show_sparklines: bool) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column(_("Camera"), overflow="fold")
    table.add_column(_("Now"), no_wrap=True)
    for heading in (_("Photos"), _("Lesions a photo"), _("Distinct (new)")):
        table.add_column(heading, justify="right", overflow="fold", max_width=9)
    table.add_column(_("Trend"), no_wrap=True)
    for camera in report.cameras:
        totals = camera.totals
        state = camera.camera_state.state
        table.add_row(
            camera.name,
            Text(phrases.format_state(state), _STATE_COLORS[state]),
            format_number(totals.ok_count),
            phrases.format_lesion_rate(totals.lesions_per_photo),
            f"{format_number(totals.distinct_lesion_count)} ({format_number(totals.new_lesion_count)})",
            _format_trend_cell(camera, show_sparklines),
        )
    return table


def _format_trend_cell(camera: CameraReport, show_sparkline: bool) -> str:
    if not camera.trend:
        return "-"
    label = phrases.format_trend(camera.trend)
    return f"{_draw_sparkline(camera)} {label}" if show_sparkline else label


def _draw_sparkline(camera: CameraReport) -> str:
    rates = [totals.lesion_count / totals.ok_count for totals in camera.days[-_SPARKLINE_DAYS:]]
    maximum = max(_MIN_SPARKLINE_MAXIMUM, *rates)
    last_index = len(_SPARKLINE_BARS) - 1
    return "".join(_SPARKLINE_BARS[round(rate / maximum * last_index)] for rate in rates)


def _format_worst_photos(report: Report) -> list[str]:
    lines = []
    for camera in report.cameras[:_MAX_CAMERAS_WITH_WORST_PHOTOS]:
        station_prefix = f"{camera.station_info.name}: " if report.is_fleet else ""
        for photo in camera.worst_photos:
            lesions = phrases.format_lesion_count(photo.lesion_count)
            taken_at = phrases.format_local_time(photo.taken_at, camera.station_info)
            lines.append(f"{lesions:>11}  {taken_at}  {station_prefix}{photo.name}")
    return lines


def _format_other_damage(report: Report) -> list[str]:
    return [
        f"{camera.name}: {phrases.format_other_damage(camera)}"
        for camera in report.cameras
        if camera.other_damage_counts
    ]


def _format_inactive_cameras(report: Report) -> list[str]:
    return [
        f"{camera.name}: {phrases.format_inactive_reason(camera.camera_state, camera.station_info)}"
        for camera in report.cameras
        if camera.camera_state.inactive_reason
    ]


def _format_unassessed_photos(report: Report) -> list[str]:
    """Return a line for each camera's unusable photos and one for its failed photos, with the most common reason."""
    lines = []
    for camera in report.cameras:
        counts = {"unusable": camera.totals.unusable_count, "failed": camera.totals.failed_count}
        for status, reason in camera.failure_reasons.items():
            text = _(
                "%(photos)s not judged, most often: %(reason)s",
                photos=phrases.format_photo_count(counts[status]),
                reason=translate_reason(reason),
            )
            lines.append(f"{camera.name}: {text}")
    return lines
