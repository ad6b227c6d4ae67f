"""`edge doctor`: checks of everything that a station depends on. Each failure says how to fix it."""

import os
import re
import shutil
import stat
import subprocess
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from sqlalchemy.exc import DBAPIError

from edge.adaptation.labels import is_model_out_of_date
from edge.config.station import Station
from edge.daemon.discovery import get_camera_id, iter_photo_files
from edge.daemon.disk_space import BYTES_PER_MB, get_free_bytes
from edge.daemon.health import detect_low_disk
from edge.inference import registry
from edge.notifications.transports import is_valid_apprise_url
from edge.storage.backups import find_corruption, is_database_lost
from edge.storage.connections import open_fleet_database, open_station_database, require_current_schema
from edge.storage.database import describe_error
from edge.storage.summaries import get_last_scanned_photo
from edge.system import clock
from edge.system.errors import UserError
from edge.system.files import find_existing_ancestor
from edge.system.text import escape_unprintable, format_count


@dataclass(frozen=True)
class CheckResult:
    """One line of `edge doctor`. A "problem" makes the command exit with status 1."""

    level: Literal["ok", "warning", "problem"]
    text: str


def run_checks(station: Station) -> Iterator[tuple[str, CheckResult]]:
    """Run every check on `station`, and yield each result with its subject. An exception becomes a problem."""
    checks: dict[str, Callable[[Station], Iterator[CheckResult]]] = {
        "configuration": _check_configuration,
        "data folder": _check_data_directory,
        "cameras": _check_cameras,
        "clock": _check_clock,
        "model": _check_model,
        "database": _check_database,
        "alerts": _check_alerts,
        "sync": _check_sync,
        "system": check_system,
    }
    for subject, check in checks.items():
        try:
            for result in check(station):
                yield subject, result
        except Exception as error:  # one broken component must not hide the state of the others
            yield subject, CheckResult("problem", describe_error(error))


def _check_configuration(station: Station) -> Iterator[CheckResult]:
    path = station.config_path
    if not path:
        yield CheckResult("ok", "There is no file, so the defaults apply.")
        return
    yield CheckResult("ok", f"{path} is valid.")
    has_secrets = station.config.alerts.urls or station.config.sync.url
    if has_secrets and path.stat().st_mode & stat.S_IROTH:
        yield CheckResult("warning", f"Anyone on this machine can read its tokens. Run: chmod o-r {path}")


def _check_data_directory(station: Station) -> Iterator[CheckResult]:
    directory = find_existing_ancestor(station.data_directory)
    if not (directory.is_dir() and os.access(directory, os.W_OK | os.X_OK)):
        yield CheckResult(
            "problem",
            f"Cannot write in {directory}. Join its group and log in again, or choose another with --data-dir.",
        )
    elif detect_low_disk(station):
        yield CheckResult(
            "problem", "Its card is nearly full. Move photos off it, or set storage.delete_photos_below_free_mb."
        )
    else:
        free_mb = get_free_bytes(station.data_directory) // BYTES_PER_MB
        yield CheckResult("ok", f"{station.data_directory}, with {free_mb:,} MB free.")


def _check_cameras(station: Station) -> Iterator[CheckResult]:
    directory = station.config.watch.directory
    if directory is None:
        yield CheckResult("warning", "No folder is set. Add `folder` under [watch], or give one to `edge watch`.")
        return
    errors: list[str] = []
    paths = [Path(path) for path, _ in iter_photo_files(station, directory, errors)]
    errors += [f"{escape_unprintable(path)}: Permission denied" for path in paths if not os.access(path, os.R_OK)]
    camera_ids = {get_camera_id(directory, path).casefold() for path in paths}
    if errors:
        yield CheckResult("problem", f"Cannot read {errors[0]}. Create or mount it, and run: chmod -R a+rX {directory}")
    else:
        photos = format_count(len(paths), "photo")
        cameras = format_count(len(camera_ids), "camera")
        yield CheckResult("ok", f"{directory} holds {photos} from {cameras}.")
    for name in station.config.cameras:
        if name.casefold() not in camera_ids:
            section = f"[cameras.{escape_unprintable(name)}]"
            yield CheckResult("warning", f"{section} matches no camera. Name it after the camera's subfolder.")


def _check_clock(station: Station) -> Iterator[CheckResult]:
    zone = station.config.tzinfo
    text = f"It is {clock.now().astimezone(zone):%Y-%m-%d %H:%M} in {clock.get_timezone_name(zone)}."
    if clock.is_trusted():
        yield CheckResult("ok", text)
    else:
        yield CheckResult(
            "warning", f"{text} Neither a network nor a hardware clock vouches for it. Connect or fit one."
        )


def _check_model(station: Station) -> Iterator[CheckResult]:
    try:
        model = registry.load_model(station)
        registry.verify_model(model, registry.get_active_model_path(station))
        yield CheckResult("ok", f"{model.version} scans a trial photo.")
        if registry.is_shipped_model_newer(station):
            yield CheckResult("warning", "The shipped model is newer than the one in use. Run `edge model upgrade`.")
        elif _is_adaptation_out_of_date(station):
            yield CheckResult("warning", "Your labels have changed since the model learnt from them. Run `edge adapt`.")
    except UserError as error:
        yield CheckResult("problem", f"{error.message} Run `edge model rollback`, or install Blastwatch again.")


def _is_adaptation_out_of_date(station: Station) -> bool:
    """Return the result of `is_model_out_of_date`, or False if the database has a fault, which has its own check."""
    try:
        return not is_database_lost(station) and is_model_out_of_date(station)
    except DBAPIError, UserError:
        return False


def _check_database(station: Station) -> Iterator[CheckResult]:
    path = station.database_path
    corruption = find_corruption(path) if path.exists() else None
    if corruption:
        yield CheckResult(
            "problem", f"It is damaged ({corruption}). Restart `edge watch`, which sets it aside and restores a backup."
        )
    elif is_database_lost(station):
        yield CheckResult("problem", "It is missing or empty. Restart `edge watch`, which restores the newest backup.")
    elif not path.exists():
        yield CheckResult("ok", "There is none yet. `edge watch` will make it.")
    else:
        with closing(open_station_database(station)) as database, database.read() as connection:
            last_photo = get_last_scanned_photo(connection)
        yield CheckResult("ok", f"{path} is sound.")
        if last_photo and last_photo.scanned_at > clock.now() + clock.MAX_CLOCK_DRIFT:
            yield CheckResult("problem", "It holds scans from the future, so the clock is or was wrong. Set the clock.")


def _check_alerts(station: Station) -> Iterator[CheckResult]:
    config = station.config.alerts
    if not (config.urls or config.command):
        yield CheckResult("warning", "Alerts only reach the log, the report and the page. Add `urls` under [alerts].")
        return
    errors = [
        f"Item {position} of alerts.urls is not a valid Apprise URL. Check its scheme, tokens and recipients."
        for position, url in enumerate(config.urls, start=1)
        if not is_valid_apprise_url(url)
    ]
    if config.command and not shutil.which(config.command[0]):
        errors.append("alerts.command cannot be run. Give the program's full path, and each argument as its own item.")
    for text in errors:
        yield CheckResult("problem", text)
    if not errors:
        yield CheckResult("ok", "The destinations are well formed. `edge alerts test` sends to them.")


def _check_sync(station: Station) -> Iterator[CheckResult]:
    if not station.config.sync.url:
        return
    try:
        with closing(open_fleet_database(station.config.sync.url)) as server:
            require_current_schema(server)
        yield CheckResult("ok", "The server answers, and its schema matches.")
    except DBAPIError as error:
        yield CheckResult("warning", f"{describe_error(error)}. Check sync.url and the link. Rows wait meanwhile.")


def check_system(station: Station, root: Path = Path("/")) -> Iterator[CheckResult]:
    """Check the two defaults of Raspberry Pi OS that the installer changes, in the file system at `root`.

    Nothing is yielded unless systemd is running and the service is installed. `station` is not used.
    """
    if not (root / "run/systemd/system").is_dir() or not (root / "etc/systemd/system/edge.service").exists():
        return
    warnings = []
    if not _has_memory_cgroup(root):
        warnings.append("The memory cgroup is off, so the services have no limit. Run the installer again, and reboot.")
    if not _is_journal_persistent(root):
        warnings.append("The journal is lost at each reboot. Run the installer again.")
    for text in warnings:
        yield CheckResult("warning", text)
    if not warnings:
        yield CheckResult("ok", "The services' memory is limited, and the journal outlasts a reboot.")


def _has_memory_cgroup(root: Path) -> bool:
    """Return whether the kernel has the memory controller, without which a unit's `MemoryMax` has no effect."""
    controllers_path = root / "sys/fs/cgroup/cgroup.controllers"
    if controllers_path.exists():
        return "memory" in controllers_path.read_text().split()
    return (root / "sys/fs/cgroup/memory").is_dir()  # cgroup v1


def _is_journal_persistent(root: Path) -> bool:
    command = ["systemd-analyze", f"--root={root}", "cat-config", "systemd/journald.conf"]
    journald_config = subprocess.run(command, capture_output=True, text=True).stdout
    storage_modes = re.findall(r"^\s*Storage\s*=\s*(\w+)", journald_config, re.MULTILINE)
    storage_mode = storage_modes[-1] if storage_modes else "auto"  # the last assignment wins
    return storage_mode == "persistent" or (storage_mode == "auto" and (root / "var/log/journal").is_dir())
