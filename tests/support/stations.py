"""Reading a station's tables and overriding its configuration."""

from dataclasses import replace

from sqlalchemy import select


def read_rows(database, table):
    """Return every row of `table`."""
    with database.read() as connection:
        return connection.execute(select(table)).all()


def override_config(station, **sections):
    """Return `station` with fields of its configuration sections replaced, as in `alerts={"urls": [url]}`."""
    new_sections = {
        name: replace(getattr(station.config, name), **field_values) for name, field_values in sections.items()
    }
    return replace(station, config=replace(station.config, **new_sections))
