"""The installer's scripts. Programs that need a Pi's camera, radio or clock are stubbed."""

import configparser
import re
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from edge.config import service_requests
from edge.daemon.diagnostics import check_system
from edge.demo.scenes import draw_scene
from edge.system import clock
from edge.web import passwords
from tests.support.commands import get_json_report, run_edge, wait_until
from tests.support.photos import SMALL_PHOTO_SIZE

EXAMPLE_CONFIG_PATH = Path(__file__).parents[2] / "deploy/config.example.toml"
DARK_LUX = "3.25"


def test_installer_refuses_a_32_bit_system_before_anything_else(run_script, stub_program):
    stub_program("dpkg", "echo armhf")
    process = run_script("install.sh", exit_code=1)
    assert process.stdout == ""
    assert "64-bit" in process.stderr


@pytest.fixture
def capture_photo(run_script, stub_program, watch_directory, station, tmp_path):
    """Return a function that runs capture.sh once, and lists the files in the watched directory."""
    frame_path = tmp_path / "source.jpg"
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"{clock.now():%Y:%m:%d %H:%M:%S}"  # no zone
    draw_scene(0, 0, SMALL_PHOTO_SIZE).save(frame_path, exif=exif, quality=93)
    request_path = service_requests.get_request_path(station, "photo")

    def run(lux="412.5", **variables):
        camera_script = f"cp {frame_path} .capture.jpg; printf 'ExposureTime=900\\nLux={lux}\\n' > .capture.txt"
        stub_program("rpicam-still", camera_script)
        run_script("capture.sh", FOLDER=watch_directory, REQUEST=request_path, **variables)
        return sorted(path.name for path in watch_directory.iterdir())

    return run


def test_capture_numbers_its_photos_and_prunes_only_its_own(capture_photo, watch_directory):
    for name in ("capture-mine.jpg", "capture-0000001-mine.jpg", "capture-0000007.jpg"):
        (watch_directory / name).touch()
    for _ in range(4):
        names = capture_photo(KEEP=3)
    assert [re.sub(r"-\d{8}T\d{6}Z", "", name) for name in names] == [
        "capture-0000001-mine.jpg",
        "capture-0000009.jpg",
        "capture-0000010.jpg",
        "capture-0000011.jpg",
        "capture-mine.jpg",
    ]


def test_capture_drops_a_dark_frame_unless_the_page_requested_it(capture_photo, station):
    assert capture_photo(lux=DARK_LUX) == []
    assert not service_requests.has_pi_camera(station)

    (station.data_directory / "requests/photo").mkdir(parents=True)
    service_requests.request_photo(station)
    assert service_requests.has_pi_camera(station)
    assert len(capture_photo(lux=DARK_LUX)) == 1

    assert len(capture_photo(lux=DARK_LUX)) == 1  # the request was consumed
    assert len(capture_photo(lux="")) == 2


@pytest.mark.parametrize("system_timezone", ["Europe/London", "America/Lima"])
def test_captured_photo_is_dated_correctly_in_any_system_timezone(capture_photo, write_config, system_timezone):
    write_config()
    capture_photo(TZ=system_timezone)
    run_edge("watch", "--once")
    taken_at = datetime.fromisoformat(get_json_report()["cameras"][0]["last_photo_at"])
    assert abs(taken_at - clock.now()) < timedelta(minutes=2)


@pytest.mark.parametrize(
    ("request_text", "ntp_status", "expected_arguments"),
    [("1800000000", "no", "--set @1800000000"), ("1800000000", "yes", ""), ("12", "no", ""), ("tomorrow", "no", "")],
)
def test_clock_is_set_only_to_a_valid_time_and_never_against_ntp(
    run_script, stub_program, tmp_path, request_text, ntp_status, expected_arguments
):
    request_path = tmp_path / "request"
    request_path.write_text(f"{request_text}\n")
    log_path = tmp_path / "calls"
    log_path.touch()
    stub_program("date", f'printf %s "$*" > {log_path}')
    stub_program("timedatectl", f"echo {ntp_status}")
    run_script("set-clock.sh", exit_code=0 if expected_arguments else 1, REQUEST=request_path)
    assert log_path.read_text() == expected_arguments
    assert not request_path.exists()


def test_set_clock_returns_whether_the_service_set_it(station, monkeypatch):
    monkeypatch.setattr(service_requests, "SET_CLOCK_TIMEOUT_SECONDS", 0.5)
    request_path = service_requests.get_request_path(station, "clock")
    requested_time = clock.now().replace(microsecond=0) + timedelta(days=9)
    assert not service_requests.can_set_clock(station)
    assert not service_requests.set_clock(station, requested_time)

    request_path.parent.mkdir(parents=True)
    assert not service_requests.set_clock(station, requested_time)
    assert not request_path.exists()

    def serve_request():
        wait_until(request_path.exists)
        timestamp = datetime.fromtimestamp(int(request_path.read_text()), UTC)
        monkeypatch.setattr(clock, "now", lambda: timestamp)
        request_path.unlink()

    monkeypatch.setattr(service_requests, "SET_CLOCK_TIMEOUT_SECONDS", 30)
    threading.Thread(target=serve_request).start()
    assert service_requests.set_clock(station, requested_time)


def test_installer_fixes_what_doctor_reports_on_pi_os(run_script, station, tmp_path, find_program):
    find_program("systemd-analyze")
    root = tmp_path / "pi"
    kernel_arguments = "console=tty1 root=PARTUUID=1234-02 rootwait"
    for name, text in {
        "boot/firmware/cmdline.txt": f"{kernel_arguments}\r\n",
        "sys/fs/cgroup/cgroup.controllers": "cpuset cpu io pids\n",
        "usr/lib/systemd/journald.conf.d/40-rpi-volatile-storage.conf": "[Journal]\nStorage=volatile\n",
        "etc/systemd/journald.conf": "[Journal]\n#Storage=auto\n",
        "etc/systemd/system/edge.service": "",
        "run/systemd/system/running": "",
    }.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    assert [result.level for result in check_system(station, root)] == ["warning", "warning"]

    for _ in range(2):
        assert "after a reboot" in run_script("pi-os.sh", ROOT=root).stdout
    assert (root / "boot/firmware/cmdline.txt").read_bytes() == f"{kernel_arguments} cgroup_enable=memory\n".encode()

    (root / "sys/fs/cgroup/cgroup.controllers").write_text("cpuset cpu io memory pids\n")
    assert [result.level for result in check_system(station, root)] == ["ok"]


def build_nmcli_stub(access_point="yes", wifi="enabled", devices="eth0:ethernet\\nwlan0:wifi"):
    return f'case "$*" in *status) printf "{devices}\\n";; *.AP*) echo {access_point};; radio*) echo {wifi};; esac'


@pytest.mark.parametrize(
    ("nmcli_script", "expected_cause"),
    [
        pytest.param(build_nmcli_stub(devices="eth0:ethernet"), "knows of none", id="no-radio"),
        pytest.param(build_nmcli_stub(access_point="no"), "cannot", id="no-access-point"),
        pytest.param(build_nmcli_stub(wifi="disabled"), "country", id="disabled"),
    ],
)
def test_unsupported_hotspot_is_refused_with_the_cause(run_script, stub_program, nmcli_script, expected_cause):
    stub_program("nmcli", nmcli_script)
    stub_program("dnsmasq")
    assert expected_cause in run_script("hotspot.sh", "check", exit_code=1).stderr


def test_hotspot_is_protected_and_keeps_its_password(run_script, stub_program, tmp_path):
    stub_program("nmcli", build_nmcli_stub())
    stub_program("dnsmasq")
    run_script("hotspot.sh", "check")
    credentials = run_script("hotspot.sh", "add", ROOT=tmp_path).stdout
    (profile_path,) = tmp_path.rglob("*.nmconnection")
    profile = configparser.ConfigParser()
    profile.read(profile_path)
    assert credentials.splitlines() == [profile["wifi"]["ssid"], profile["wifi-security"]["psk"]]
    assert len(profile["wifi-security"]["psk"]) == 12
    assert profile_path.stat().st_mode & 0o077 == 0

    assert run_script("hotspot.sh", "add", ROOT=tmp_path).stdout == credentials
    run_script("hotspot.sh", "remove", ROOT=tmp_path)
    assert not profile_path.exists()


def decode_last_qr_code(terminal_output):
    lines = re.findall(r"(?:^[ ▀▄█]{20,}\n)+", terminal_output, re.MULTILINE)[-1].splitlines()
    # Each character draws two modules, one above the other.
    is_light = [[character in half for character in line] for line in lines for half in ("█▀", "█▄")]
    pixels = np.kron(is_light, np.full((8, 8), 255)).astype(np.uint8)
    return cv2.QRCodeDetector().detectAndDecode(pixels)[0]


def test_first_install_prints_the_address_its_qr_code_and_the_password(run_script, stub_program, station):
    password = run_script("welcome.py", "password", EDGE_CONFIG=EXAMPLE_CONFIG_PATH).stdout.strip()
    assert len(password) >= 12
    assert passwords.has_password(station)

    stub_program("hostname", "echo 192.168.1.7 fe80::1")
    output = run_script("welcome.py", EDGE_CONFIG=EXAMPLE_CONFIG_PATH, PASSWORD=password).stdout
    assert f"Password: {password}" in output
    assert decode_last_qr_code(output) == "http://192.168.1.7:8080/"

    output = run_script("welcome.py", EDGE_CONFIG=EXAMPLE_CONFIG_PATH, HOTSPOT="Blastwatch-north\nsecret123456").stdout
    assert "secret123456" in output
    assert "not been checked" in output
    assert decode_last_qr_code(output) == "http://10.42.0.1:8080/"


def test_upgrade_of_a_loopback_only_station_prints_no_address(run_script, write_config):
    output = run_script("welcome.py", EDGE_CONFIG=write_config()).stdout
    assert "this machine only" in output
    assert "http://" not in output
