"""`edge status`."""

import json
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import click

from edge.cli.options import json_option, with_station
from edge.config.station import Station


@click.command()
@json_option
@with_station
def status(station: Station, as_json: bool) -> None:
    """Say whether the station is well, and exit 1 if not. Example: edge status"""
    from edge.daemon.discovery import count_unscanned_photos
    from edge.domain.public_json import serialize_status
    from edge.reports.status import format_status_lines, load_status
    from edge.storage.connections import open_station_database
    from edge.storage.key_values import get_saved_station

    with closing(open_station_database(station, create=False)) as database:
        with database.read() as connection:
            station_status = load_status(connection, station)
            watch_directory = station.config.watch.directory or get_saved_station(connection).watched_directory
        # A running daemon reports its backlog in its heartbeat. Otherwise the photos must be counted here.
        if watch_directory and not station_status.is_daemon_alive:
            backlog_count = count_unscanned_photos(station, database, Path(watch_directory).resolve())
            station_status = replace(station_status, backlog_count=backlog_count)
    if as_json:
        click.echo(json.dumps(serialize_status(station_status), indent=2))
    else:
        click.echo("\n".join(format_status_lines(station_status)))
    sys.exit(1 if station_status.problems else 0)
