"""`edge serve`."""

import logging
import signal
import sys
from typing import TYPE_CHECKING

import click

from edge.cli.options import configure_logging, fleet_url_option, open_database, station_filter_option, with_station
from edge.config.station import Station
from edge.system.errors import UserError
from edge.system.process import notify_systemd

if TYPE_CHECKING:
    from flask import Flask


@click.command()
@click.option("--host", help="The address to listen on. Default: 127.0.0.1. Any other needs a password.")
@click.option("--port", type=click.IntRange(0, 65535), help="Default: 8080.")
@click.option("--set-password", is_flag=True, help="Ask for a password, store its hash and exit.")
@fleet_url_option
@station_filter_option
@with_station
def serve(
    station: Station,
    host: str | None,
    port: int | None,
    set_password: bool,
    fleet_url: str | None,
    station_filter: str | None,
) -> None:
    """Serve the phone page. Example: edge serve --host 0.0.0.0"""
    from edge.web import passwords
    from edge.web.app import create_app
    from edge.web.context import Site
    from edge.web.onboarding import schedule_onboarding_if_new

    if set_password:
        passwords.set_password(station, click.prompt("New password", hide_input=True, confirmation_prompt=True))
        click.echo("Saved. Every phone has to sign in again.")
        return
    host = host or station.config.serve.host
    if port is None:
        port = station.config.serve.port
    database = open_database(station, fleet_url, create=True)
    site = Site(station, database, is_fleet=bool(fleet_url), station_filter=station_filter)
    with database.read() as connection:
        site.load_stations(connection)  # rejects an unknown --station now, instead of on every request
    app = create_app(site, host)
    if not fleet_url:
        schedule_onboarding_if_new(station, database)
    _run_server(app, host, port)


def _run_server(app: Flask, host: str, port: int) -> None:
    """Serve `app` until the process is stopped, or raise UserError if `host` and `port` cannot be bound."""
    from waitress.server import create_server

    from edge.web.context import MAX_UPLOAD_BYTES

    configure_logging()
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # it would warn about every page of thumbnails
    try:
        server = create_server(
            app,
            host=host,
            port=port,
            # Above the limit of the application, which can then answer most large uploads with its own message.
            max_request_body_size=2 * MAX_UPLOAD_BYTES,
            ident=None,
            # The sign-in rate limit reads X-Forwarded-For, and trusts it only from the loopback interface.
            clear_untrusted_proxy_headers=False,
        )
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot listen on {host} port {port}: {error}. Choose another --host or --port.") from None
    url_host = f"[{host}]" if ":" in host else host
    bound_port = getattr(server, "effective_port", port)  # differs if `port` is 0
    click.echo(f"Serving on http://{url_host}:{bound_port}/")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    notify_systemd("READY=1")
    server.run()
