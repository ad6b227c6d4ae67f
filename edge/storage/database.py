"""Connections, transactions and conversion between rows and records, for both SQLite and PostgreSQL."""

import functools
import sqlite3
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import fields
from itertools import batched
from pathlib import Path
from typing import Any

from sqlalchemy import (
    URL,
    ColumnElement,
    Connection,
    Engine,
    Insert,
    Select,
    Table,
    case,
    create_engine,
    event,
    func,
    inspect,
    select,
    text,
)
from sqlalchemy.exc import DBAPIError, DisconnectionError

from edge.system import clock

BUSY_TIMEOUT_SECONDS = 20  # how long SQLite waits for another connection's lock
_MAX_IDS_PER_STATEMENT = 500
_PRIMARY_RESULT_CODE_MASK = 0xFF  # the higher bits of an SQLite result code only refine it

type RowValues = dict[str, Any]  # by column key


class Database:
    """A pool of connections to a station's SQLite database or a fleet's PostgreSQL database."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """Yield a connection for queries. Successive queries do not share a snapshot."""
        with self.engine.connect() as connection:
            if connection.dialect.name == "postgresql":
                # With autocommit, a dropped network link leaves no transaction open on the server.
                connection.execution_options(isolation_level="AUTOCOMMIT")
            yield connection

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """Yield a connection in one transaction, which commits on exit and rolls back on an exception."""
        with self.engine.begin() as connection:
            if connection.dialect.name == "sqlite":
                # Take the write lock now, so that the transaction waits for it and cannot fail halfway to get it.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def get_schema_revision(self) -> str | None:
        """Return the revision of the last migration that was applied, or None if the database has no schema."""
        with self.read() as connection:
            if not inspect(connection).has_table("alembic_version"):
                return None
            return connection.scalar(text("SELECT version_num FROM alembic_version"))

    def migrate(self) -> None:
        """Apply all pending migrations in one transaction."""
        from alembic import command
        from alembic.config import Config

        migrations_directory = Path(__file__).with_name("migrations")
        config = Config()
        # Alembic's configuration interpolates "%".
        config.set_main_option("script_location", str(migrations_directory).replace("%", "%%"))
        with self.write() as connection:
            _acquire_advisory_lock(connection, "migration")
            config.attributes["connection"] = connection
            command.upgrade(config, "head")

    def close(self) -> None:
        """Close the pooled connections. A later `read` or `write` opens a new one."""
        self.engine.dispose()


def _acquire_advisory_lock(connection: Connection, name: str) -> None:
    """Hold the lock `name` until the transaction ends. SQLite needs none, since it allows only one writer."""
    if connection.dialect.name == "postgresql":
        connection.execute(text("SELECT pg_advisory_xact_lock(hashtext(:name))"), {"name": name})


class _FileConnection(sqlite3.Connection):
    """An SQLite connection that remembers which file it opened."""

    inode = 0


def _get_inode(path: Path) -> int:
    """Return the inode number of `path`, or 0 if the file is missing."""
    try:
        return path.stat().st_ino
    except FileNotFoundError:
        return 0


def connect_sqlite(path: Path) -> sqlite3.Connection:
    """Open the existing SQLite file at `path` in autocommit mode.

    It never creates the file, because an empty database in place of a lost one would read as a healthy field.

    Raises:
        sqlite3.OperationalError: The file is missing or cannot be opened.
    """
    inode = _get_inode(path)  # read before opening, so that a replacement between the two steps is detected
    connection = sqlite3.connect(
        f"{path.absolute().as_uri()}?mode=rw",
        timeout=BUSY_TIMEOUT_SECONDS,
        isolation_level=None,
        check_same_thread=False,
        factory=_FileConnection,
        uri=True,
    )
    connection.inode = inode
    return connection


def create_sqlite_database(path: Path) -> Database:
    """Return a `Database` for the SQLite file at `path`, without opening, creating or migrating the file.

    If the file is replaced, as when a backup is restored, the next connection opens the new file.
    """
    url = URL.create("sqlite", database=str(path))
    engine = create_engine(url, creator=lambda: connect_sqlite(path), hide_parameters=True)

    @event.listens_for(engine, "connect")
    def configure_journal(connection: _FileConnection, _: object) -> None:
        # Not WAL: Debian's SQLite has a race between WAL writers, and WAL readers need write access to the directory.
        connection.execute("PRAGMA journal_mode = TRUNCATE")
        connection.execute("PRAGMA synchronous = FULL")

    @event.listens_for(engine, "checkout")
    def reconnect_if_replaced(connection: _FileConnection, *_: object) -> None:
        if connection.inode != _get_inode(path):
            raise DisconnectionError(f"{path} has been replaced")  # the pool catches this and reconnects

    return Database(engine)


def _get_driver_error(error: BaseException) -> BaseException | None:
    """Return the driver's exception if SQLAlchemy wrapped one in `error`, and otherwise `error` itself."""
    return error.orig if isinstance(error, DBAPIError) else error


def describe_error(error: BaseException) -> str:
    """Return the first line of the message of `error`, without the SQL statement, its parameters or a URL."""
    driver_error = _get_driver_error(error)
    lines = str(driver_error).strip().splitlines()
    return lines[0] if lines else type(driver_error).__name__


def get_sqlite_error_code(error: BaseException) -> int:
    """Return the primary SQLite result code of `error`, or 0 if it is not an SQLite error."""
    return getattr(_get_driver_error(error), "sqlite_errorcode", 0) & _PRIMARY_RESULT_CODE_MASK


def is_corruption_error(error: BaseException) -> bool:
    """Return whether `error` says that an SQLite file is corrupt or is not a database."""
    return get_sqlite_error_code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


@functools.cache
def select_records(table: Table, record_type: type) -> Select[Any]:
    """Return a query of the columns of `table` whose keys are the fields of the dataclass `record_type`.

    The columns are in the order of the fields, so that a row converts to a record by position.
    """
    return select(*(table.c[record_field.name] for record_field in fields(record_type)))


def load_records[Record](
    connection: Connection, record_type: Callable[..., Record], query: Select[Any], **parameters: object
) -> list[Record]:
    """Run `query`, which `select_records` built, with the bound `parameters`, and return a record for each row."""
    return [record_type(*row) for row in connection.execute(query, parameters)]


def load_record[Record](
    connection: Connection, record_type: Callable[..., Record], query: Select[Any], **parameters: object
) -> Record | None:
    """Run `query` as `load_records` does, and return only the first record, or None if there is no row."""
    row = connection.execute(query, parameters).first()
    return None if row is None else record_type(*row)


def load_rows(connection: Connection, query: Select[Any]) -> list[RowValues]:
    """Run `query`, and return each row as a dictionary by column key."""
    column_keys = query.selected_columns.keys()
    return [dict(zip(column_keys, row)) for row in connection.execute(query)]


def to_row(record: Any) -> RowValues:
    """Return the fields of the dataclass `record` as values for an INSERT or UPDATE."""
    return dict(vars(record))


def upsert_rows(connection: Connection, table: Table, rows: list[RowValues], overwrite: bool = True) -> None:
    """Insert `rows`, which all have the same keys, into `table`.

    If a row's primary key exists already, `overwrite` updates the given columns of the stored row. Without
    `overwrite`, the new row is discarded.
    """
    if not rows:
        return
    overwritten_keys = tuple(rows[0]) if overwrite else ()
    connection.execute(_build_upsert(connection.dialect.name, table, overwritten_keys), rows)


@functools.cache
def _build_upsert(dialect_name: str, table: Table, overwritten_keys: tuple[str, ...]) -> Insert:
    if dialect_name == "sqlite":
        from sqlalchemy.dialects.sqlite import insert
    else:
        from sqlalchemy.dialects.postgresql import insert  # type: ignore[assignment]
    statement = insert(table)
    updates = {key: statement.excluded[key] for key in overwritten_keys if not table.c[key].primary_key}
    if updates:
        return statement.on_conflict_do_update(index_elements=table.primary_key, set_=updates)
    return statement.on_conflict_do_nothing()


def build_edit_values(table: Table) -> RowValues:
    """Return the UPDATE values that mark a row of `table` as edited: a higher revision, and due for sync.

    The revision is at least the current time in milliseconds, so that an edit made after a backup was restored
    outranks the edits that the restore lost.
    """
    now_milliseconds = int(clock.now().timestamp() * 1000)
    revision = case((table.c.revision < now_milliseconds, now_milliseconds), else_=table.c.revision + 1)
    values: RowValues = {"revision": revision}
    if "is_unsent" in table.c:
        values["is_unsent"] = True
    return values


def sum_or_zero(expression: ColumnElement[Any]) -> ColumnElement[Any]:
    """Return the SQL sum of `expression`, which is 0 rather than NULL for no rows."""
    return func.coalesce(func.sum(expression), 0)


def split_ids(ids: Collection[str]) -> list[list[str]]:
    """Sort `ids` and split them into lists that are short enough for one IN clause each."""
    return [list(batch) for batch in batched(sorted(ids), _MAX_IDS_PER_STATEMENT, strict=False)]
