"""Downloads of the report, the CSV tables and a database backup.

Each file is written completely before the response starts, so a failure never produces a truncated download.
"""

import logging
import os
import sqlite3
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

from flask import Blueprint, abort, render_template, request, send_file
from werkzeug.wrappers import Response

from edge.i18n.translation import _
from edge.storage.backups import write_snapshot
from edge.system.tables import BYTE_ORDER_MARK
from edge.web.context import get_site
from edge.web.settings.general import get_station_time

_ALLOWED_PERIODS = ("7d", "30d", "all")
_REPORT_TIMEOUT_SECONDS = 600

log = logging.getLogger(__name__)
blueprint = Blueprint("downloads", __name__)
_export_lock = threading.Lock()


@blueprint.get("/settings/downloads", endpoint="form")
def show_downloads() -> str:
    """Render the download buttons."""
    return render_template("settings/downloads.html")


@blueprint.get("/download/report", endpoint="report")
def download_report() -> Response:
    """Send the HTML report for the period in the `since` query parameter."""
    return _send_export("report.html", lambda path: _append_report(path, "--format", "html"))


@blueprint.get("/download/<any(camera, day, photo, lesion):row_unit>", endpoint="table")
def download_table(row_unit: str) -> Response:
    """Send the CSV table with one row per `row_unit`, for the period in the `since` query parameter."""

    def write_table(path: Path) -> None:
        if row_unit == "camera":
            # Spreadsheets need the byte order mark, which `edge report` omits from this table for the sake of scripts.
            path.write_text(BYTE_ORDER_MARK, encoding="utf-8")
        _append_report(path, "--format", "csv", "--by", row_unit)

    return _send_export(f"by-{row_unit}.csv", write_table)


@blueprint.get("/download/backup", endpoint="backup")
def download_backup() -> Response:
    """Send a snapshot of the station's database."""
    return _send_export("backup.db", lambda path: write_snapshot(get_site().station, path))


def _append_report(path: Path, *options: str) -> None:
    """Append the output of `edge report` with `options` to `path`. A subprocess returns its memory when it exits."""
    station = get_site().station
    period = request.args.get("since", "all")
    if period not in _ALLOWED_PERIODS:
        abort(404)
    command = [sys.executable, "-P", "-m", "edge", "report", "--since", period, *options]
    command += ["--data-dir", str(station.data_directory)]
    if station.config_path:
        command += ["--config", str(station.config_path)]
    with path.open("ab") as output:
        subprocess.run(command, stdout=output, check=True, timeout=_REPORT_TIMEOUT_SECONDS)


def _send_export(file_name: str, write_file: Callable[[Path], None]) -> Response:
    """Call `write_file` with a temporary path, and send the result as `STATION-DATE-file_name`, or abort with 503."""
    station_name = get_site().station.config.station_name
    with _export_lock, tempfile.TemporaryDirectory(dir=_get_temporary_root()) as directory:
        path = Path(directory, file_name)
        try:
            write_file(path)
        except (subprocess.SubprocessError, sqlite3.Error) as error:
            log.error("Cannot create %s: %s", file_name, error)
            abort(503, _("The file could not be made. The station's memory card may be full."))
        download_name = f"{station_name}-{get_station_time().date()}-{file_name}"
        # The open file remains readable after its directory is deleted.
        response = send_file(path.open("rb"), as_attachment=True, download_name=download_name)
        response.content_length = path.stat().st_size
    response.headers["Cache-Control"] = "no-store"
    return response


def _get_temporary_root() -> str | None:
    """Return /var/tmp if it is writable, and otherwise None for the default directory.

    /tmp may be in memory, whereas /var/tmp is on disk, and the system removes what a power cut leaves in it.
    """
    return "/var/tmp" if os.access("/var/tmp", os.W_OK) else None
