"""`edge alerts`."""

import json
import sys
from contextlib import closing
from typing import TYPE_CHECKING

import click

from edge.cli.options import add_station_options, json_option, with_optional_config, with_station
from edge.config.station import Station
from edge.system.errors import UserError
from edge.system.text import escape_unprintable, format_count

if TYPE_CHECKING:
    from sqlalchemy import Connection

_SHORT_ID_LENGTH = 8


@click.group()
@add_station_options
def alerts() -> None:
    """List, test or acknowledge alerts. Example: edge alerts test"""


@alerts.command("list")
@click.option("--limit", type=click.IntRange(1, 10**9), default=50, show_default=True)
@json_option
@with_optional_config
def list_alerts(station: Station, limit: int, as_json: bool) -> None:
    """Show the newest alerts and where they are still to go. Example: edge alerts list"""
    from edge.domain.public_json import serialize_alert
    from edge.reports.phrases import format_alert_line
    from edge.storage.alerts import list_newest_alerts
    from edge.storage.connections import open_station_database
    from edge.storage.stations import load_local_station

    with closing(open_station_database(station, create=False)) as database, database.read() as connection:
        station_info = load_local_station(connection, station)
        newest_alerts = list_newest_alerts(connection, limit)
        pending_destinations = _get_pending_destinations(connection, station)
    # Alerts from a backlog are created last, so creation order is not the order of the events.
    newest_alerts.sort(key=lambda alert: alert.last_seen_at, reverse=True)

    if as_json:
        documents = [
            serialize_alert(alert, station_info) | {"unsent_to": pending_destinations.get(alert.id, [])}
            for alert in newest_alerts
        ]
        click.echo(json.dumps(documents, indent=2))
        return
    for alert in newest_alerts:
        line = f"{alert.id[:_SHORT_ID_LENGTH]}  {format_alert_line(alert, station_info)}"
        if alert.id in pending_destinations:
            line += f" (not yet sent to {', '.join(pending_destinations[alert.id])})"
        click.echo(line)
    if not newest_alerts:
        click.echo("No alerts.")


def _get_pending_destinations(connection: Connection, station: Station) -> dict[str, list[str]]:
    """Return the names of the destinations that have yet to receive each undelivered alert, by alert id."""
    from edge.config.destinations import list_destinations
    from edge.storage.deliveries import list_pending_alerts

    names_by_alert_id: dict[str, list[str]] = {}
    for destination in list_destinations(station.config.alerts):
        for alert in list_pending_alerts(connection, destination.key):
            names_by_alert_id.setdefault(alert.id, []).append(destination.name)
    return names_by_alert_id


@alerts.command("test")
@with_station
def test_destinations(station: Station) -> None:
    """Send a test message to each destination now. Example: edge alerts test"""
    from edge.notifications.destination_check import send_test_message

    errors_by_destination = send_test_message(station)
    if not errors_by_destination:
        raise UserError("There is nowhere to send it. Add `urls` or `command` under [alerts] in the configuration.")
    for destination_name, error in errors_by_destination.items():
        result = f"failed, {error}" if error else "delivered"
        click.echo(f"{destination_name}: {result}")
    sys.exit(1 if any(errors_by_destination.values()) else 0)


@alerts.command("ack")
@click.argument("ids", nargs=-1)
@click.option("--all", "acknowledge_all", is_flag=True, help="Every open alert.")
@with_optional_config
def acknowledge(station: Station, ids: tuple[str, ...], acknowledge_all: bool) -> None:
    """Acknowledge alerts, by the ids that `list` shows. Example: edge alerts ack 3fa85f64"""
    from edge.storage.alerts import acknowledge_alerts
    from edge.storage.connections import open_station_database

    if bool(ids) == acknowledge_all:
        raise UserError("Give the ids that `edge alerts list` shows, or --all.")
    with closing(open_station_database(station, create=False)) as database, database.write() as connection:
        alert_ids = None if acknowledge_all else [_resolve_alert_id(connection, id_prefix) for id_prefix in ids]
        acknowledged_count = acknowledge_alerts(connection, alert_ids)
    click.echo(
        f"Acknowledged {format_count(acknowledged_count, 'alert')}. You are still told if an outbreak doubles or ends."
    )


def _resolve_alert_id(connection: Connection, id_prefix: str) -> str:
    """Return the id of the only alert that starts with `id_prefix`, or raise UserError."""
    from edge.storage.alerts import list_newest_alerts

    id_prefix = escape_unprintable(id_prefix.lower())
    matches = list_newest_alerts(connection, limit=2, id_prefix=id_prefix)
    if len(matches) != 1:
        quantifier = "More than one" if matches else "No"
        raise UserError(f"{quantifier} alert has an id that starts with {id_prefix}.")
    return matches[0].id
