"""Opening a station's database or a fleet's database at the schema revision that this release needs."""

from sqlalchemy import StaticPool, create_engine, make_url
from sqlalchemy.exc import ArgumentError

from edge.config.station import Station
from edge.storage import backups
from edge.storage.database import Database, create_sqlite_database
from edge.storage.schema import SCHEMA_REVISION, metadata
from edge.system.errors import UserError

_POSTGRES_CONNECT_OPTIONS = {
    # A mobile link can drop without closing its connections, so time out when the server stops answering.
    "connect_timeout": 15,  # seconds
    "keepalives_idle": 30,  # seconds
    "keepalives_interval": 10,  # seconds
    "tcp_user_timeout": 60_000,  # milliseconds
    # No prepared statements, because PgBouncer may run each transaction on a different connection.
    "prepare_threshold": None,
}


def open_station_database(station: Station, create: bool = True) -> Database:
    """Open the database of `station`, after restoring it if it is lost and migrating it if it is out of date.

    Args:
        station: The station whose data directory holds the database.
        create: Whether to create the file for a new station. If false, a new station gets an empty database in
            memory, and nothing is written.

    Raises:
        UserError: A newer release wrote the database.
    """
    database = create_sqlite_database(station.database_path)
    if station.database_path.exists() and database.get_schema_revision() == SCHEMA_REVISION:
        return database
    database.close()
    if not (create or backups.has_schema(station.database_path) or backups.is_database_lost(station)):
        return _create_memory_database()
    with backups.lock_data_directory(station):
        if backups.is_database_lost(station):
            backups.restore_database(station, "missing")
        _upgrade_schema(station, database)
    return database


def _create_memory_database() -> Database:
    engine = create_engine("sqlite://", poolclass=StaticPool, connect_args={"check_same_thread": False})
    metadata.create_all(engine)
    return Database(engine)


def _upgrade_schema(station: Station, database: Database) -> None:
    """Create the database file if it is missing, and migrate it. A file with an older schema is backed up first."""
    path = station.database_path
    if not path.exists():
        path.touch()  # SQLite's own file mode would deny write access to a group that the umask allows
    revision = database.get_schema_revision()
    if revision == SCHEMA_REVISION:
        return
    if revision and revision > SCHEMA_REVISION:
        raise UserError(f"{path} was written by a newer Blastwatch (schema {revision}). Upgrade this one.")
    if revision:
        backups.create_backup(station, f"schema-{revision}.db")
    database.migrate()


def open_fleet_database(url: str) -> Database:
    """Return a `Database` for the PostgreSQL server at `url`, without connecting to it.

    Raises:
        UserError: `url` is not a PostgreSQL URL, or the driver is not installed. The message never quotes `url`.
    """
    try:
        parsed_url = make_url(url)
    except ArgumentError, ValueError:
        raise UserError("The database URL should look like postgresql://user:password@host/blast.") from None
    if parsed_url.get_backend_name() not in ("postgresql", "postgres") or "@" in (parsed_url.host or ""):
        raise UserError("The database URL should start with postgresql://, and write an @ in a password as %40.")
    try:
        engine = create_engine(
            parsed_url.set(drivername="postgresql+psycopg"),
            connect_args=_POSTGRES_CONNECT_OPTIONS,
            hide_parameters=True,
            pool_pre_ping=True,
        )
    except ImportError:
        raise UserError("PostgreSQL needs the sync extra: run `pip install '.[sync]'` in the checkout.") from None
    return Database(engine)


def require_current_schema(server: Database) -> None:
    """Check that the schema revision of `server` is the one that this release uses.

    Raises:
        UserError: The server's schema is missing, older or newer. The message says which side to upgrade.
    """
    revision = server.get_schema_revision()
    if revision == SCHEMA_REVISION:
        return
    is_server_newer = revision is not None and revision > SCHEMA_REVISION
    remedy = "Upgrade this station" if is_server_newer else "Run `edge sync --set-up` as its owner"
    raise UserError(
        f"The server's schema is {revision or 'missing'} and ours is {SCHEMA_REVISION}. {remedy}. Nothing is lost."
    )
