"""Setting up and upgrading a fleet's server, and syncing through TLS, a connection pooler or an unreliable link."""

import gzip
import json
import re
import tarfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from sqlalchemy.exc import DBAPIError

from edge.alerting.reviews import clear_photo
from edge.storage.connections import open_fleet_database, open_station_database
from edge.storage.schema import tracks
from edge.sync.client import set_up_server, sync_station
from edge.system.errors import UserError
from tests.support.commands import get_json_report, run_edge
from tests.support.history import make_recent_frames, store_frames
from tests.support.servers import TcpProxy, create_certificate, run_pgbouncer
from tests.support.stations import override_config, read_rows

REPOSITORY_DIRECTORY = Path(__file__).parents[3]
RELEASE_0_2_0_DIRECTORY = REPOSITORY_DIRECTORY / "tests/stored/0.2.0"


def with_sync_url(station, url):
    return override_config(station, sync={"url": url})


def read_documented_role_statements():
    """Return the SQL statements that the documentation gives for creating a fleet's roles and database."""
    pages = [path.read_text() for path in (REPOSITORY_DIRECTORY / "docs").rglob("*.md")]
    (sql_block,) = re.findall(r"```sql\n(CREATE ROLE blast_owner.*?)```", "\n".join(pages), re.DOTALL)
    return sql_block.splitlines()


def extract_totals_and_decisions(report):
    alert_decisions = {(alert["id"], alert["acknowledged"], alert["withdrawn"]) for alert in report["alerts"]}
    return {"photos": report["photos"], "lesions": report["lesions"], "alerts": alert_decisions}


def test_documented_roles_can_sync_and_rename_but_not_delete_or_rewrite(station, database, postgres, write_config):
    for statement in read_documented_role_statements():
        postgres.execute("postgres", statement)
    limited_station = with_sync_url(station, postgres.get_url("blast", user="north"))
    with pytest.raises(UserError, match="the role that owns the database"):
        sync_station(limited_station, database)

    write_config(f'[sync]\nurl = "{postgres.get_url("blast", user="blast_owner")}"')
    assert "may sync: blastwatch_station" in run_edge("sync", "--set-up").stdout

    store_frames(database, station, make_recent_frames(9))
    sync_station(limited_station, database)
    clear_photo(database, limited_station, read_rows(database, tracks)[0].photo_id)
    renamed_station = replace(limited_station, config=replace(limited_station.config, station_name="south"))
    sync_station(renamed_station, database)
    fleet_report = get_json_report("--db", postgres.get_url("blast", user="viewer"))
    assert fleet_report["stations"][0]["station"] == "south"
    assert fleet_report["lesions"] == 0
    assert fleet_report["alerts"][0]["withdrawn"] is True

    forbidden_statements = [
        ("north", "DELETE FROM photos"),
        ("north", "DELETE FROM alerts"),
        ("north", "UPDATE lesions SET score = 0"),
        ("viewer", "DELETE FROM days"),
    ]
    for user, statement in forbidden_statements:
        with (
            closing(open_fleet_database(postgres.get_url("blast", user=user))) as server,
            pytest.raises(DBAPIError, match="permission denied"),
            server.write() as connection,
        ):
            connection.exec_driver_sql(statement)


def test_fleet_of_release_0_2_0_is_upgraded_without_loss(station, postgres, fleet_name, fleet_url, tmp_path):
    with tarfile.open(RELEASE_0_2_0_DIRECTORY / "station.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    postgres.execute(fleet_name, gzip.decompress((RELEASE_0_2_0_DIRECTORY / "fleet.sql.gz").read_bytes()).decode())
    postgres.execute(fleet_name, "CREATE ROLE legacy LOGIN; GRANT SELECT, INSERT ON photos, alembic_version TO legacy")
    old_report = json.loads((RELEASE_0_2_0_DIRECTORY / "shown.json").read_text())["fleet"]
    limited_station = with_sync_url(station, postgres.get_url(fleet_name, user="legacy"))

    with closing(open_station_database(limited_station)) as database:
        with pytest.raises(UserError, match="--set-up"):  # the station has been upgraded before the server
            sync_station(limited_station, database)
        with closing(open_fleet_database(fleet_url)) as server:
            set_up_server(server)
        migrated_report = get_json_report("--db", fleet_url)
        assert extract_totals_and_decisions(migrated_report) == extract_totals_and_decisions(old_report)
        store_frames(database, limited_station, make_recent_frames(1), "new")
        sync_station(limited_station, database)

    local_report = get_json_report()
    fleet_report = get_json_report("--db", fleet_url)
    assert extract_totals_and_decisions(fleet_report) == extract_totals_and_decisions(local_report)
    assert fleet_report["photos"]["ok"] == old_report["photos"]["ok"] + 1
    assert fleet_report["distinct_lesions"] == local_report["distinct_lesions"]
    assert fleet_report["distinct_lesions"] > 1


@pytest.mark.slow
def test_session_orphaned_by_a_silent_drop_does_not_block_the_next_sync(
    station, database, fleet_url, postgres, fleet_name
):
    sync_station(station, database)
    store_frames(database, station, make_recent_frames(*[5] * 60))
    proxy = TcpProxy(postgres.port, get_byte_limit=lambda: 22_000, drop_silently=True)
    with closing(proxy), ThreadPoolExecutor(1) as executor:
        with pytest.raises(UserError):
            sync_station(with_sync_url(station, postgres.get_url(fleet_name, port=proxy.port)), database)
        assert postgres.execute(fleet_name, "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'") == [(2,)]
        try:
            counts = executor.submit(sync_station, station, database).result(timeout=30)
        finally:
            proxy.close_orphaned_sockets()
    assert counts.photo_count == 60
    assert get_json_report("--db", fleet_url)["lesions"] == 300


def test_stations_and_reports_share_one_pgbouncer_connection(station, database, postgres, fleet_name, find_program):
    with run_pgbouncer(find_program("pgbouncer"), postgres) as port:
        pooled_url = postgres.get_url(fleet_name, port=port)
        for camera in ("east", "west", "south"):
            store_frames(database, station, make_recent_frames(*[2] * 8, interval_hours=24), camera)
            sync_station(with_sync_url(station, pooled_url), database)
            assert get_json_report("--db", pooled_url)["lesions"] == get_json_report()["lesions"]


def test_tls_is_used_and_a_server_with_another_certificate_gets_nothing(
    station, database, fleet_url, postgres, tmp_path
):
    store_frames(database, station, make_recent_frames(1))
    other_certificate_path, _ = create_certificate(tmp_path)
    mismatched_url = f"{fleet_url}?sslmode=verify-full&sslrootcert={other_certificate_path}"
    with pytest.raises(UserError, match="certificate"):
        sync_station(with_sync_url(station, mismatched_url), database)

    verified_url = f"{fleet_url}?sslmode=verify-full&sslrootcert={postgres.certificate_path}"
    assert sync_station(with_sync_url(station, verified_url), database).photo_count == 1
    with closing(open_fleet_database(verified_url)) as server, server.read() as connection:
        assert connection.exec_driver_sql("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()").scalar()
