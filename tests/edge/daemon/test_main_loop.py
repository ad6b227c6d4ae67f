"""The daemon as a real process."""

import json
import os
import random
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest

from edge.inference.model_file import embed_metadata
from edge.inference.registry import SHIPPED_MODEL_PATH
from edge.inference.runtime import Model
from edge.storage.schema import lesions, photos
from tests.support.commands import get_json_report, run_edge, scan_to_json, start_process, wait_until
from tests.support.daemon import count_messages, make_photo_counts, mount_tmpfs, wait_for_photos
from tests.support.photos import write_photo
from tests.support.stations import read_rows

pytestmark = pytest.mark.slow


def wait_for_log_line(daemon, text):
    """Read the standard error of `daemon` up to a line that contains `text`. Fail if the daemon exits first."""
    while text not in daemon.stderr.readline():
        assert daemon.poll() is None


def test_the_daemon_notifies_systemd_rejects_a_second_instance_and_stops_cleanly(write_config, watch_directory):
    write_config()
    assert "not running" in run_edge("status", exit_code=1).stdout
    socket_name = f"blastwatch-{os.getpid()}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket:
        notify_socket.bind(f"\0{socket_name}")
        notify_socket.settimeout(60)
        with start_process("watch", env=os.environ | {"NOTIFY_SOCKET": f"@{socket_name}"}) as daemon:
            assert notify_socket.recv(64) == b"READY=1"
            assert notify_socket.recv(64) == b"WATCHDOG=1"

            write_photo(watch_directory / "new/deep/1.jpg")
            wait_for_photos(1)
            status = json.loads(run_edge("status", "--json").stdout)
            assert status["alive"]
            assert status["cameras"]["new"]["status"] == "ok"
            assert "already running" in run_edge("watch", "--once", exit_code=1).stderr

            daemon.terminate()
            assert daemon.wait(30) == 0

    write_photo(watch_directory / "2.jpg", seed=2)
    assert json.loads(run_edge("status", "--json", exit_code=1).stdout)["backlog"] == 1


def test_file_events_trigger_a_scan_without_a_sweep(write_config, watch_directory, tmp_path):
    config_path = write_config()
    config_path.write_text(config_path.read_text().replace("sweep_seconds = 0.3", "sweep_seconds = 9999"))
    write_photo(watch_directory / "1.jpg")
    with start_process("watch"):
        wait_for_photos(1)
        write_photo(tmp_path / "outside/2.jpg", seed=2)
        (tmp_path / "outside").rename(watch_directory / "moved")
        write_photo(watch_directory / "3.jpg", seed=3)
        wait_for_photos(3)


def test_the_sweep_finds_files_that_cause_no_event(write_config, watch_directory, tmp_path):
    write_config()
    write_photo(tmp_path / "remote/1.jpg")
    (watch_directory / "linked").symlink_to(tmp_path / "remote")
    with start_process("watch"):
        wait_for_photos(1)
        write_photo(tmp_path / "remote/2.jpg", seed=2)
        wait_for_photos(2)


def test_a_file_appended_in_several_slow_writes_is_stored_once(write_config, watch_directory, tmp_path):
    write_config()
    content = write_photo(tmp_path / "source.jpg").read_bytes()
    path = watch_directory / "1.jpg"
    path.write_bytes(content[:5000])
    with start_process("watch"):
        wait_until(lambda: get_json_report()["photos"]["failed"])
        for offset in range(5000, len(content), 30_000):
            with path.open("ab") as stream:
                stream.write(content[offset : offset + 30_000])
            time.sleep(0.12)  # just over the settle time
        wait_for_photos(1)


def test_a_directory_that_disappears_and_returns_loses_and_duplicates_nothing(write_config, watch_directory, tmp_path):
    write_config()
    write_photo(watch_directory / "1.jpg")
    with start_process("watch"):
        wait_for_photos(1)
        moved_directory = watch_directory.rename(tmp_path / "away")
        write_photo(moved_directory / "2.jpg", seed=2)
        time.sleep(1)
        moved_directory.rename(watch_directory)
        wait_for_photos(2)


def test_random_kills_lose_and_duplicate_nothing(write_config, watch_directory, database, station):
    write_config()
    names = [f"{index}.jpg" for index in range(30)]
    for seed, name in enumerate(names):
        write_photo(watch_directory / name, seed, lesion_count=2)
    rng = random.Random(0)
    for _ in range(4):
        with start_process("watch", stderr=subprocess.PIPE) as daemon:
            wait_for_log_line(daemon, b"lesions")
            time.sleep(rng.uniform(0, 0.06))
    run_edge("watch", "--once")

    photo_rows = read_rows(database, photos)
    assert sorted(row.name for row in photo_rows if row.status == "ok") == sorted(names)
    expected_counts = {Path(scan["path"]).name: len(scan["lesions"]) for scan in scan_to_json(watch_directory)}
    blast_rows = [row for row in read_rows(database, lesions) if row.origin == "found" and row.disease == "blast"]
    counts_by_photo_id = Counter(row.photo_id for row in blast_rows)
    assert {row.name: counts_by_photo_id[row.id] for row in photo_rows} == expected_counts
    assert sum(expected_counts.values()) > 30
    assert get_json_report()["lesions"] == sum(expected_counts.values())
    with closing(sqlite3.connect(station.database_path)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_a_locked_database_delays_a_result_without_losing_it(write_config, watch_directory, database, station):
    write_config()
    script = "import edge.cli, edge.storage.database; edge.storage.database.BUSY_TIMEOUT_SECONDS = 0.2; edge.cli.main()"
    write_photo(watch_directory / "1.jpg")
    with start_process("watch", command=[sys.executable, "-c", script], stderr=subprocess.PIPE) as daemon:
        wait_for_photos(1)
        with closing(sqlite3.connect(station.database_path, isolation_level=None)) as other_connection:
            other_connection.execute("BEGIN EXCLUSIVE")
            write_photo(watch_directory / "2.jpg", seed=2)
            wait_for_log_line(daemon, b"database is locked")
        wait_for_photos(2)


def test_a_photo_that_crashes_the_decoder_fails_without_a_crash_loop(write_config, watch_directory, tmp_path):
    write_config()
    (tmp_path / "sitecustomize.py").write_text(  # makes Pillow segfault on an image that is 666 pixels wide
        "import ctypes, PIL.ImageFile as module\nload = module.ImageFile.load\n"
        "module.ImageFile.load = lambda self: ctypes.string_at(0) if self.width == 666 else load(self)\n"
    )
    write_photo(watch_directory / "crashing.jpg", age=timedelta(minutes=9), size=(666, 480))
    write_photo(watch_directory / "good.jpg")

    for expected_exit_code in (-signal.SIGSEGV, 0):
        with start_process("watch", "--once", env=os.environ | {"PYTHONPATH": str(tmp_path)}) as daemon:
            assert daemon.wait(60) == expected_exit_code

    report = get_json_report()
    assert report["photos"] == make_photo_counts(ok=1, failed=1)
    assert "crashes the decoder" in report["cameras"][0]["reasons"]["failed"]


def test_a_full_disk_loses_nothing_and_raises_a_notice(write_config, watch_directory, station, webhook_server):
    write_config(f'[alerts]\nurls = ["{webhook_server.url}"]')
    write_photo(watch_directory / "east/1.jpg")
    with mount_tmpfs(station.data_directory, size="40m") as disk, start_process("watch") as daemon:
        wait_for_photos(1)
        wait_until((disk / "ballast").exists)
        subprocess.run(["dd", "if=/dev/zero", f"of={disk}/filler", "bs=4k"], capture_output=True)

        write_photo(watch_directory / "west/2.jpg", seed=2, lesion_count=10)

        wait_for_photos(2)
        wait_until(lambda: count_messages(webhook_server, "nearly full"))
        wait_until(lambda: count_messages(webhook_server, "leaf blast"))
        assert daemon.poll() is None


def test_the_running_daemon_follows_a_model_install_and_a_rollback(write_config, watch_directory, tmp_path, database):
    write_config()
    shipped_model = Model(SHIPPED_MODEL_PATH)
    model_path = tmp_path / "mine.onnx"
    model_path.write_bytes(embed_metadata(shipped_model.content, replace(shipped_model.metadata, name="mine")))

    with start_process("watch"):
        for index, arguments in enumerate([["show"], ["install", model_path], ["rollback"]]):
            run_edge("model", *arguments)
            write_photo(watch_directory / f"{index}.jpg", seed=index)
            wait_for_photos(index + 1)

    photo_rows = sorted(read_rows(database, photos), key=lambda row: row.name)
    assert [row.model_version.partition("-")[0] for row in photo_rows] == ["blastwatch", "mine", "blastwatch"]
