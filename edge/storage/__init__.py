"""All SQL and database files, for both a station's SQLite database and a fleet's PostgreSQL database."""
