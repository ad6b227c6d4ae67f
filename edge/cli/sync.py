"""`edge sync`."""

from contextlib import closing

import click

from edge.cli.options import with_station
from edge.config.station import Station
from edge.system.errors import UserError
from edge.system.text import format_count


@click.command()
@click.option("--set-up", is_flag=True, help="Create or upgrade the server's tables, as their owner.")
@with_station
def sync(station: Station, set_up: bool) -> None:
    """Forward what is new to the fleet's PostgreSQL, once. Example: edge sync"""
    from edge.storage.connections import open_fleet_database, open_station_database
    from edge.sync.client import set_up_server, sync_station

    if not station.config.sync.url:
        raise UserError('Set url = "postgresql://user@host/blast" under [sync] in the configuration.')
    if set_up:
        with closing(open_fleet_database(station.config.sync.url)) as fleet_database:
            writer_roles, reader_roles = set_up_server(fleet_database)
        click.echo("The server's tables are up to date.")
        click.echo(f"Roles that may sync: {', '.join(writer_roles) or 'only the owner'}.")
        click.echo(f"Roles that may only look: {', '.join(reader_roles) or 'none'}.")
        return
    with closing(open_station_database(station)) as database:
        sent_counts = sync_station(station, database)
    parts = [
        format_count(sent_counts.photo_count, "photo"),
        format_count(sent_counts.lesion_count, "lesion"),
        format_count(sent_counts.alert_count, "alert"),
        format_count(sent_counts.crop_count, "crop"),
    ]
    click.echo(f"Sent {', '.join(parts)}.")
