"""Options, decorators and console output that several commands share."""

import functools
import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edge.config import station as station_paths
from edge.config.settings import load_station
from edge.config.station import Station
from edge.i18n.translation import use_locale

if TYPE_CHECKING:
    from edge.storage.database import Database

type _CommandFunction = Callable[..., Any]

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
EXISTING_DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)
OUTPUT_DIRECTORY = click.Path(file_okay=False, path_type=Path)

model_option = click.option(
    "--model", "model_path", type=EXISTING_FILE, help="A model file, instead of the one in use."
)
threads_option = click.option(
    "--threads", "thread_count", type=click.IntRange(1, 256), help="Default: the cores, up to four."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
fleet_url_option = click.option(
    "--db", "fleet_url", metavar="URL", envvar="EDGE_DB", help="A fleet's PostgreSQL. Also EDGE_DB."
)
station_filter_option = click.option("--station", "station_filter", metavar="NAME", help="Only this station.")

_GROUP_WRITABLE_UMASK = 0o002


def add_station_options(command: _CommandFunction) -> _CommandFunction:
    """Give `command` the options --config and --data-dir, which `load_current_station` reads.

    Their values are stored in the context's metadata, which all levels share, so they may precede or follow a
    subcommand.
    """
    path_option = functools.partial(
        click.option, type=click.Path(path_type=Path), expose_value=False, callback=_store_path_option
    )
    config_option = path_option("--config", help="A TOML file. Also EDGE_CONFIG.")
    data_directory_option = path_option("--data-dir", help="Results and models. Also EDGE_DATA_DIR.")
    return data_directory_option(config_option(command))


def _store_path_option(context: click.Context, option: click.Parameter, path: Path | None) -> None:
    if path:
        context.meta[f"edge.{option.name}"] = path.expanduser()


def _get_path_option(option_name: str, variable_name: str) -> Path | None:
    """Return the path from the option `option_name`, or else from the environment variable `variable_name`."""
    path = click.get_current_context().meta.get(f"edge.{option_name}")
    if path:
        return path
    variable_value = os.environ.get(variable_name)
    return Path(variable_value).expanduser() if variable_value else None


def load_current_station(requires_config: bool = True) -> Station:
    """Return the station that the command line, the environment or the defaults select.

    If `requires_config` is false, the services' configuration and alert URLs are skipped when the user may not read
    them. Viewing results does not need them.

    Raises:
        UserError: The configuration or the page's settings are unreadable or invalid.
    """
    data_directory = _get_path_option("data_dir", "EDGE_DATA_DIR") or station_paths.get_default_data_directory()
    data_directory = data_directory.absolute()
    config_path = _get_path_option("config", "EDGE_CONFIG")
    if data_directory == station_paths.SYSTEM_DATA_DIRECTORY:
        os.umask(_GROUP_WRITABLE_UMASK)  # the services and the members of their group share these files
        # The services' configuration applies only to their own data. Otherwise a trial run would send real alerts.
        config_path = config_path or _find_system_config(requires_config)
    return load_station(data_directory, config_path, requires_destinations=requires_config)


def _find_system_config(requires_config: bool) -> Path | None:
    path = station_paths.SYSTEM_CONFIG_PATH
    if path.exists() and (requires_config or os.access(path, os.R_OK)):
        return path
    return None


def with_station(command: _CommandFunction, requires_config: bool = True) -> _CommandFunction:
    """Decorate `command` so that it receives the current station first, and runs in the station's language."""

    @add_station_options
    @functools.wraps(command)
    def wrapper(**options: Any) -> Any:
        station = load_current_station(requires_config)
        with use_locale(station.config.language):
            return command(station, **options)

    return wrapper


def with_optional_config(command: _CommandFunction) -> _CommandFunction:
    """Decorate `command` as `with_station` does, but let it run for a user who may not read the services' secrets."""
    return with_station(command, requires_config=False)


def open_database(station: Station, fleet_url: str | None, create: bool) -> Database:
    """Open the fleet's database at `fleet_url` if given, or else that of `station`, creating it if `create` is true.

    Raises:
        UserError: The database cannot be opened, or its schema belongs to another release.
    """
    from edge.storage.connections import open_fleet_database, open_station_database, require_current_schema

    if not fleet_url:
        return open_station_database(station, create)
    fleet_database = open_fleet_database(fleet_url)
    require_current_schema(fleet_database)
    return fleet_database


def configure_logging() -> None:
    """Log to standard error at level INFO, with timestamps unless systemd's journal adds them."""
    timestamp_format = "" if "JOURNAL_STREAM" in os.environ else "%(asctime)s "
    logging.basicConfig(format=f"{timestamp_format}%(message)s", datefmt="%H:%M:%S")
    logging.getLogger("edge").setLevel(logging.INFO)


def track_progress[T](items: Iterable[T], total: int, description: str) -> Iterator[T]:
    """Yield the `total` `items`, and show a progress bar labeled `description` if standard error is a terminal."""
    if total < 2 or not sys.stderr.isatty():
        yield from items
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    console = Console(stderr=True, soft_wrap=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as progress:
        yield from progress.track(items, total, description=description)
