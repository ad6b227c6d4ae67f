"""Create the fixtures in this directory with release 0.3.0 (commit 2c2b3c7), from drawn photos.

Run it with a checkout of that release on PYTHONPATH: python -P make.py OUTPUT_DIRECTORY
The station is driven through its commands and its page, as a user drives it.
"""

import gzip
import json
import shutil
import socket
import sqlite3
import subprocess
import sys
import tarfile
import time
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import requests
from PIL import Image

from edge.demo.scenes import draw_scene, save_photo
from tests import servers

OUTPUT_DIRECTORY = Path(sys.argv[1]).resolve()
HOME_DIRECTORY = Path("/tmp/station")
POSTGRES_PROGRAMS = next(Path("/usr/lib/postgresql").glob("*/bin"))
CONFIG_FILE = HOME_DIRECTORY / "config.toml"
DATA_DIRECTORY = HOME_DIRECTORY / "data"
EDGE_COMMAND = [sys.executable, "-P", "-m", "edge", "--config", CONFIG_FILE, "--data-dir", DATA_DIRECTORY]
PASSWORD = "paddy-field-2027"
SAMPLE_PHOTOS = ["camera/west/0-1.jpg", "camera/east/25-2.jpg"]
TABLE_KINDS = ["camera", "day", "photo", "lesion"]
SURVEY_FILES = ["fields.csv", "photos.csv", "lesions.csv", "fields.geojson"]
CONFIG = """station = "north"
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


def run_edge(*arguments, **options):
    return subprocess.check_output([*EDGE_COMMAND, *arguments], encoding="utf-8", **options)


def query_column(statement):
    with closing(sqlite3.connect(DATA_DIRECTORY / "blastwatch.db")) as connection:
        return [row[0] for row in connection.execute(statement)]


def add_photo(camera, seed, lesion_count, hours_ago, is_tinted=False):
    image = draw_scene(seed, lesion_count, (800, 480))
    if is_tinted:
        red, green, blue = image.split()
        red = red.point(lambda value: 0.85 * value)
        blue = blue.point(lambda value: 1.2 * value + 45)
        image = Image.merge("RGB", (red, green, blue))
    path = HOME_DIRECTORY / f"camera/{camera}/{seed}-{hours_ago}.jpg"
    save_photo(image, path, datetime.now(UTC) - timedelta(hours=hours_ago))
    return path


def add_camera_photos():
    """Write ended and open outbreaks, tinted marks to reject, a recurring lesion and two bad files."""
    for day in range(8):
        add_photo("west", day, 4, 24 * day + 1, is_tinted=True)
    east_history = [(0, 300), (9, 240), (9, 230), (0, 120), (10, 5), (10, 2)]
    for seed, (lesion_count, hours_ago) in enumerate(east_history, start=20):
        add_photo("east", seed, lesion_count, hours_ago)
    for hours_ago in (9, 6, 4):
        path = HOME_DIRECTORY / f"camera/pond/{hours_ago}.jpg"
        image = draw_scene(40, 1, (800, 480)).rotate(0, translate=(hours_ago, 2))
        save_photo(image, path, datetime.now(UTC) - timedelta(hours=hours_ago))
    add_photo("south", 30, 10, 3)
    add_photo("phone", 31, 0, 50)
    Image.new("RGB", (800, 480)).save(HOME_DIRECTORY / "camera/east/dark.jpg")
    (HOME_DIRECTORY / "camera/east/broken.jpg").write_bytes(b"half a photo")


class Phone:
    def __init__(self, port):
        self.base_url = f"http://127.0.0.1:{port}"
        self.session = requests.Session()
        self.session.headers["Origin"] = self.base_url
        self.post_form("/login", password=PASSWORD)

    def get_token(self):
        return next(cookie.value for cookie in self.session.cookies if not cookie.name.endswith("-notes"))

    def get_text(self, path):
        response = self.session.get(self.base_url + path)
        response.raise_for_status()
        return response.content.decode()

    def post_form(self, path, files=None, **form):
        self.session.post(self.base_url + path, data=form, files=files).raise_for_status()


@contextmanager
def serve_page():
    port = servers.free_port()
    with subprocess.Popen([*EDGE_COMMAND, "serve", "--port", str(port)]) as process:
        try:
            while socket.socket().connect_ex(("127.0.0.1", port)):
                time.sleep(0.2)
            yield port
        finally:
            process.terminate()


def review_photos(phone):
    for track_id in query_column("SELECT id FROM tracks WHERE camera = 'west'"):
        phone.post_form(f"/tracks/{track_id}", verdict="none")
    east_track_ids = query_column("SELECT id FROM tracks WHERE camera = 'east' ORDER BY last_seen DESC, id LIMIT 5")
    for track_id, verdict in zip(east_track_ids, ["blast", "blast", "blast", "brown_spot", "none"]):
        phone.post_form(f"/tracks/{track_id}", verdict=verdict)
    (last_review_id,) = query_column("SELECT max(id) FROM reviews")
    phone.post_form(f"/reviews/{last_review_id}/undo")
    (south_photo_id,) = query_column("SELECT id FROM photos WHERE camera = 'south'")
    phone.post_form(f"/photos/{south_photo_id}/clear")
    (phone_photo_id,) = query_column("SELECT id FROM photos WHERE camera = 'phone'")
    phone.post_form(f"/photos/{phone_photo_id}/mark", x=0.5, y=0.5, size=0.05)
    alert_id = query_column("SELECT id FROM alerts WHERE camera = 'east' AND kind = 'outbreak' ORDER BY at")[0]
    phone.post_form(f"/alerts/{alert_id}/ack")
    phone.post_form(f"/alerts/{alert_id}/inspections", found="blast", action="asked", note="Lesions by the bund")
    return alert_id


def change_settings(phone):
    phone.post_form("/settings/sensitivity", value="high")
    phone.post_form("/settings/advice", value="Call the cooperative's office")
    phone.post_form("/settings/camera?name=west", part="label", label="West terrace")
    phone.post_form("/settings/camera?name=west", part="zones", zones="[[0, 0, 0.02, 0.02]]")
    phone.post_form("/settings/camera?name=south", part="retire")


def upload_survey(phone):
    for seed, field in enumerate(["upper", "upper", "lower"], start=50):
        path = add_photo("../walk", seed, seed % 3 * 2, 30)
        phone.post_form("/upload", files={"photo": (path.name, path.read_bytes())}, survey="Walk one", field=field)
    (survey_directory,) = (DATA_DIRECTORY / "surveys").iterdir()
    return survey_directory.name


def dump_fleet():
    """Sync the station to a new PostgreSQL server, write its dump, and return its report."""
    with servers.postgres(POSTGRES_PROGRAMS) as server:
        url = server.url(server.new_database())
        CONFIG_FILE.write_text(f'{CONFIG}[sync]\nurl = "{url}"\n')
        run_edge("sync")
        fleet_report = json.loads(run_edge("report", "--since", "all", "--format", "json", "--db", url))
        dump = subprocess.check_output([POSTGRES_PROGRAMS / "pg_dump", "--no-owner", "--inserts", url], text=True)
    CONFIG_FILE.write_text(CONFIG)
    statements = "".join(line for line in dump.splitlines(keepends=True) if not line.startswith(("\\", "--")))
    (OUTPUT_DIRECTORY / "fleet.sql.gz").write_bytes(gzip.compress(statements.encode()))
    return fleet_report


def exclude_disk_reserve(entry):
    return None if entry.name.endswith("ballast") else entry


def main():
    shutil.rmtree(HOME_DIRECTORY, ignore_errors=True)
    HOME_DIRECTORY.mkdir()
    CONFIG_FILE.write_text(CONFIG)
    add_camera_photos()
    run_edge("watch", "--once")
    run_edge("serve", "--set-password", input=f"{PASSWORD}\n{PASSWORD}\n")
    expected = {"password": PASSWORD}
    with serve_page() as port:
        phone = Phone(port)
        expected["token"] = phone.get_token()
        lost_phone = Phone(port)
        expected["revoked_token"] = lost_phone.get_token()
        lost_phone.post_form("/logout")
        expected["inspected_alert_id"] = review_photos(phone)
        change_settings(phone)
        survey_id = upload_survey(phone)
        expected["survey_id"] = survey_id
        expected["survey_files"] = {
            name: phone.get_text(f"/upload/surveys/{survey_id}/files/{name}") for name in SURVEY_FILES
        }
        assert "Installed" in run_edge("adapt")
        run_edge("watch", "--once")
        phone.post_form("/settings/alerts", service="link", url="json://127.0.0.1:9/hook")
    expected["fleet_report"] = dump_fleet()
    expected["created_at"] = datetime.now(UTC).isoformat()
    expected["report"] = json.loads(run_edge("report", "--since", "all", "--format", "json"))
    expected["tables"] = {by: run_edge("report", "--since", "all", "--format", "csv", "--by", by) for by in TABLE_KINDS}
    expected["alerts"] = run_edge("alerts", "list", "--json")
    expected["model"] = json.loads(run_edge("model", "show", "--json"))
    expected["scans"] = {name: json.loads(run_edge("scan", "--json", HOME_DIRECTORY / name)) for name in SAMPLE_PHOTOS}
    (OUTPUT_DIRECTORY / "expected.json").write_text(json.dumps(expected))
    with tarfile.open(OUTPUT_DIRECTORY / "station.tar.xz", "w:xz") as archive:
        for name in ["config.toml", "data", *SAMPLE_PHOTOS]:
            archive.add(HOME_DIRECTORY / name, name, filter=exclude_disk_reserve)


if __name__ == "__main__":
    main()
