"""Generate the other files in this directory.

It imports the modules of release 0.2.0, so run it from a checkout of that release: python make.py OUTPUT_DIRECTORY
"""

import gzip
import json
import shutil
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing
from datetime import timedelta
from pathlib import Path

from PIL import Image

from edge import clock, config
from edge.demo import draw_scene, save_photo
from edge.learn import review
from edge.station import Station
from edge.store.database import open_station
from edge.watch import health
from tests import servers

output_directory = Path(sys.argv[1]).resolve()
station_directory = Path("/tmp/station")
postgres_bin_directory = next(Path("/usr/lib/postgresql").glob("*/bin"))
CONFIG_TOML = """station = "north"
timezone = "Asia/Manila"
[watch]
folder = "camera"
settle_seconds = 0
[cameras.east]
ignore = [[0, 0.98, 1, 1]]
[cameras.phone]
occasional = true
[alerts]
command = ["true"]
[storage]
max_mb = 500
"""


def run_edge(*arguments):
    options = ["--config", station_directory / "config.toml", "--data-dir", station_directory / "data"]
    return subprocess.check_output([sys.executable, "-m", "edge", *options, *arguments], text=True)


def write_photo(camera, seed, lesion_count, hours_ago, has_blue_cast=False):
    image = draw_scene(seed, lesion_count, (800, 480))
    if has_blue_cast:
        red, green, blue = image.split()
        red = red.point(lambda value: 0.85 * value)
        blue = blue.point(lambda value: 1.2 * value + 45)
        image = Image.merge("RGB", (red, green, blue))
    save_photo(
        image, station_directory / f"camera/{camera}/{seed}-{hours_ago}.jpg", clock.now() - timedelta(hours=hours_ago)
    )


def query_database(statement):
    with closing(sqlite3.connect(station.database)) as connection:
        return connection.execute(statement).fetchall()


shutil.rmtree(station_directory, ignore_errors=True)
station_directory.mkdir()
(station_directory / "config.toml").write_text(CONFIG_TOML)
station = Station(config.load(station_directory / "config.toml"), station_directory / "data")
for day in range(8):
    write_photo("west", day, 4, 24 * day + 1, has_blue_cast=True)
for seed, (lesion_count, hours_ago) in enumerate([(0, 300), (9, 240), (9, 230), (0, 120), (10, 5), (10, 2)], 20):
    write_photo("east", seed, lesion_count, hours_ago)
write_photo("south", 30, 10, 3)
write_photo("phone", 31, 0, 50)
Image.new("RGB", (800, 480)).save(station_directory / "camera/east/dark.jpg")
(station_directory / "camera/east/broken.jpg").write_bytes(b"half a photo")
run_edge("watch", "--once")
run_edge("alerts", "ack", query_database("SELECT id FROM alerts WHERE camera = 'east' ORDER BY at")[0][0])
with closing(open_station(station)) as database:
    for (spot_id,) in query_database("SELECT id FROM spots WHERE camera = 'west'"):
        review.judge_spot(database, station, spot_id, False)
    for (spot_id,) in query_database("SELECT id FROM spots WHERE camera = 'east' ORDER BY seen_at DESC, id LIMIT 3"):
        review.judge_spot(database, station, spot_id, True)
    review.clear_photo(database, station, query_database("SELECT id FROM photos WHERE camera = 'south'")[0][0])
    review.mark_lesion(
        database, station, query_database("SELECT id FROM photos WHERE camera = 'phone'")[0][0], 0.5, 0.5, 0.05
    )
    with database.write() as connection:
        health.check(connection, station, 2 * 86400, {})
assert "Installed" in run_edge("adapt")
with servers.postgres(postgres_bin_directory) as server:
    url = server.url(server.new_database())
    (station_directory / "config.toml").write_text(f'{CONFIG_TOML}[sync]\nurl = "{url}"\n')
    run_edge("sync")
    fleet_report = json.loads(run_edge("report", "--since", "all", "--format", "json", "--db", url))
    dump = subprocess.check_output([postgres_bin_directory / "pg_dump", "--no-owner", "--inserts", url], text=True)
(station_directory / "config.toml").write_text(CONFIG_TOML)
statements = "".join(line for line in dump.splitlines(keepends=True) if not line.startswith(("\\", "--")))
(output_directory / "fleet.sql.gz").write_bytes(gzip.compress(statements.encode()))
expected = {
    "report": json.loads(run_edge("report", "--since", "all", "--format", "json")),
    "fleet": fleet_report,
    "model": json.loads(run_edge("model", "show", "--json"))["version"],
    "verdicts": query_database("SELECT photo_id, number, blast FROM lesions WHERE blast IS NOT NULL"),
    "trial": [
        json.loads(run_edge("scan", "--json", station_directory / f"camera/{name}"))
        for name in ("west/0-1.jpg", "east/25-2.jpg")
    ],
}
(output_directory / "shown.json").write_text(json.dumps(expected))
with tarfile.open(output_directory / "station.tar.xz", "w:xz") as archive:
    for name in ("config.toml", "data", "camera/west/0-1.jpg", "camera/east/25-2.jpg"):
        archive.add(
            station_directory / name, name, filter=lambda entry: None if entry.name.endswith("ballast") else entry
        )
