"""`edge watch`."""

import os
import signal
from pathlib import Path

import click

from edge.cli.options import configure_logging, model_option, with_station
from edge.config.station import Station
from edge.system.errors import UserError
from edge.system.text import escape_unprintable


@click.command()
@click.argument("directory", metavar="[FOLDER]", required=False, type=click.Path(file_okay=False, path_type=Path))
@click.option("--once", is_flag=True, help="Scan what is there, try each unsent alert once, and exit.")
@model_option
@with_station
def watch(station: Station, directory: Path | None, once: bool, model_path: Path | None) -> None:
    """Scan each new photo in a folder, store the results and send alerts. Example: edge watch /srv/camera"""
    from edge.daemon.main_loop import DaemonControl, watch_directory

    directory = directory or station.config.watch.directory
    if directory is None:
        raise UserError("Name the camera folder: `edge watch FOLDER`, or `folder` under [watch] in the configuration.")
    if once:
        # The daemon waits for a missing directory to appear, but a single pass must fail with OSError.
        os.scandir(directory).close()
    if directory.resolve().is_relative_to(station.evidence_directory.resolve()):
        raise UserError(
            f"{escape_unprintable(directory)} holds Blastwatch's own evidence crops. Name the camera's folder."
        )
    configure_logging()
    control = DaemonControl()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, control.stop)
    watch_directory(station, directory.resolve(), once, control, model_path)
