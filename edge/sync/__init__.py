"""Forwarding a station's results to a fleet's PostgreSQL server."""
