"""End-to-end set-up tasks in Chromium."""

import os
import ssl
import subprocess
import sys
import threading
from contextlib import closing
from datetime import UTC, datetime, timedelta
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from edge.config import settings
from edge.config.service_requests import get_request_path
from edge.system import clock
from edge.web import passwords
from tests.support.browser import HOTSPOT_ADDRESS, check_layout, serve_in_thread, tap_control
from tests.support.commands import run_edge, start_process, wait_until
from tests.support.photos import write_photo
from tests.support.requirements import skip_unless_ci
from tests.support.stations import override_config

pytestmark = pytest.mark.slow


def tap_and_navigate(page, name, role="button"):
    with page.expect_navigation(timeout=90_000):
        tap_control(page, name, role)


def submit_password(page, password):
    page.get_by_label("Password").fill(password)
    tap_and_navigate(page, "Sign in")


def run_in_network_namespace(request, find_program):
    """Run the current test in a network namespace that has the hotspot's address and no route to anything else."""
    unshare_command = [find_program("unshare"), "--map-root-user", "--net"]
    ip_path = find_program("ip")
    if subprocess.run([*unshare_command, "true"]).returncode:
        skip_unless_ci("network namespaces")
    script = (
        f'{ip_path} link set lo up && {ip_path} address add {HOTSPOT_ADDRESS}/24 dev lo && IN_TEST_NETWORK=1 exec "$@"'
    )
    pytest_command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", request.node.nodeid]
    command = [*unshare_command, "sh", "-c", script, "sh", *pytest_command]
    result = subprocess.run(command, cwd=request.config.rootpath, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "1 passed" in result.stdout


def complete_steps_before_aiming(page, webhook_server):
    """Fill in the onboarding steps from the language to the test alert."""
    expect(page.get_by_text("step 1 of 6")).to_be_visible()
    check_layout(page, "setup-language")
    tap_and_navigate(page, "Next")
    page.get_by_label("Every alert carries").fill("By the river")
    tap_and_navigate(page, "Next")
    expect(page.get_by_text("clock agrees")).to_be_visible()
    check_layout(page, "setup-time")
    tap_and_navigate(page, "Next")
    expect(page.get_by_label("Topic")).to_be_visible()
    check_layout(page, "setup-alerts")
    page.get_by_text("Another service").tap()
    page.get_by_label("webhook").fill(webhook_server.url)
    tap_and_navigate(page, "Add")
    tap_and_navigate(page, "Send a test alert")
    expect(page.get_by_text("Sent. Check")).to_be_visible()
    assert any("By the river" in message["message"] for message in webhook_server.messages)
    check_layout(page, "setup-test")
    tap_and_navigate(page, "Next", "link")


def test_user_completes_onboarding_over_the_hotspot(request, find_program, station, watch_directory):
    if not os.environ.get("IN_TEST_NETWORK"):
        run_in_network_namespace(request, find_program)
        return
    open_browser = request.getfixturevalue("open_browser")
    webhook_server = request.getfixturevalue("webhook_server")
    password = passwords.generate_password(station)
    capture_request_path = get_request_path(station, "photo")
    capture_request_path.parent.mkdir(parents=True)

    def is_capture_requested():
        page.wait_for_timeout(20)  # lets Playwright process the page's events
        return capture_request_path.exists()

    with start_process("serve", "--host", HOTSPOT_ADDRESS, stdout=subprocess.PIPE) as server:
        server.stdout.readline()
        with start_process("watch", watch_directory):
            page = open_browser("http://north.lan:8080", f"north.lan {HOTSPOT_ADDRESS}", timezone_id="Asia/Dhaka")
            page.goto("/")
            check_layout(page, "setup-sign-in")
            submit_password(page, password)
            complete_steps_before_aiming(page, webhook_server)
            aim_status = page.locator("#aim-status")
            expect(aim_status).to_have_text("No photo yet.")
            tap_control(page, "Take photo")
            wait_until(is_capture_requested)
            write_photo(watch_directory / "pi/capture-1.jpg", age=timedelta(seconds=5))
            expect(aim_status).to_have_text("Good enough to look for blast.")
            assert 20 < int(page.locator("#brightness-text").inner_text()) < 75
            check_layout(page, "setup-aim")
        expect(aim_status).to_contain_text("not checking photos")
        check_layout(page, "setup-aim-stopped")
        tap_and_navigate(page, "Finish")
        page.wait_for_url("/")
        page.goto(f"http://{HOTSPOT_ADDRESS}:8080/aim")
        submit_password(page, password)
        expect(aim_status).to_contain_text("not checking photos")
    expect(aim_status).to_have_text("The station does not answer.")
    config = settings.load_station(station.data_directory, None).config
    assert config.station_name == "By the river"
    assert config.timezone_name == "Asia/Dhaka"
    assert config.alerts.urls == [webhook_server.url]


def draw_zone(page, start, end):
    """Drag across the zone editor's photo from `start` to `end`, each (x, y) in fractions of its size."""
    image = page.locator("#zones img")
    image.scroll_into_view_if_needed()
    box = image.bounding_box()
    start_point, end_point = (
        {"x": box["x"] + x * box["width"], "y": box["y"] + y * box["height"]} for x, y in (start, end)
    )
    devtools = page.context.new_cdp_session(page)
    for event_type, touch_points in (("touchStart", [start_point]), ("touchMove", [end_point]), ("touchEnd", [])):
        devtools.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": touch_points})
        page.wait_for_timeout(150)  # A faster drag is a fling, which suppresses the next tap.


def test_user_sets_a_first_password_then_ignore_zones_and_the_clock(
    open_browser, start_server, station, watch_directory, write_config, monkeypatch
):
    write_config()
    write_photo(watch_directory / "east/a.jpg", age=timedelta(hours=2))
    run_edge("watch", "--once")
    page = open_browser(f"http://127.0.0.1:{start_server(station)}")
    page.goto("/settings")
    check_layout(page, "setup-settings")
    tap_and_navigate(page, "east", "link")
    for label in ("New password", "The same again"):
        page.get_by_label(label).fill("paddy-field")
    tap_and_navigate(page, "Save")

    draw_zone(page, (0.02, 0.8), (0.99, 0.99))
    draw_zone(page, (0.6, 0.5), (0.4, 0.1))
    expect(page.locator(".zone")).to_have_count(2)
    check_layout(page, "setup-camera")
    tap_control(page, "Remove 2")
    with page.expect_navigation():
        page.locator("#zones").get_by_role("button", name="Save").tap()
    ignore_zones = settings.reload_station(station).config.get_camera("east").ignore_zones
    assert ignore_zones == [pytest.approx([0, 0.8, 1, 1], abs=0.01)]

    clock_lag = timedelta(days=40)
    monkeypatch.setattr(clock, "now", lambda: datetime.now(UTC) - clock_lag)
    monkeypatch.setattr(clock, "is_synchronized", lambda: False)
    request_path = get_request_path(station, "clock")
    request_path.parent.mkdir(parents=True)

    def simulate_clock_service():
        nonlocal clock_lag
        wait_until(request_path.exists)
        clock_lag = datetime.now(UTC) - datetime.fromtimestamp(int(request_path.read_text()), UTC)
        request_path.unlink()

    threading.Thread(target=simulate_clock_service, daemon=True).start()
    page.goto("/")
    expect(page.get_by_text("Alerts reach no phone yet")).to_be_visible()
    check_layout(page, "setup-home")
    tap_and_navigate(page, "Use this phone's time", "link")
    check_layout(page, "setup-clock")
    tap_and_navigate(page, "Use this phone's time")
    expect(page.get_by_text("clock agrees")).to_be_visible()


def create_tls_proxy(upstream_port, preserves_host, pem_path, openssl_path):
    """Return an HTTPS reverse proxy to `upstream_port`, with a self-signed certificate written to `pem_path`."""

    class ProxyHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            headers = dict(self.headers)
            if not preserves_host:
                headers["Host"] = f"127.0.0.1:{upstream_port}"
            body = self.rfile.read(int(headers.get("Content-Length", 0)))
            with closing(HTTPConnection("127.0.0.1", upstream_port)) as upstream:
                upstream.request(self.command, self.path, body, headers)
                response = upstream.getresponse()
                self.send_response_only(response.status)
                for header in response.getheaders():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(response.read())

        def do_POST(self):
            self.do_GET()

    key_options = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", pem_path]
    command = [openssl_path, "req", "-x509", *key_options, "-subj", "/CN=rice.example", "-out", pem_path]
    subprocess.run(command, check=True, capture_output=True)
    tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls_context.load_cert_chain(pem_path)
    proxy = ThreadingHTTPServer(("127.0.0.1", 0), ProxyHandler)
    proxy.socket = tls_context.wrap_socket(proxy.socket, server_side=True, do_handshake_on_connect=False)
    return proxy


@pytest.mark.parametrize("preserves_host", [True, False])
def test_sign_in_and_sign_out_work_behind_a_tls_proxy(
    open_browser, start_server, station, tmp_path, find_program, preserves_host
):
    passwords.set_password(station, "paddy-field")
    upstream_port = start_server(override_config(station, serve={"host_names": ["rice.example"]}))
    proxy = create_tls_proxy(upstream_port, preserves_host, tmp_path / "proxy.pem", find_program("openssl"))
    with serve_in_thread(proxy) as proxy_port:
        page = open_browser(f"https://rice.example:{proxy_port}", "rice.example 127.0.0.1", ignore_https_errors=True)
        page.goto("/settings/sensitivity")
        submit_password(page, "paddy-field")
        page.get_by_label("High").check()
        check_layout(page, "setup-sensitivity")
        assert [cookie["secure"] for cookie in page.context.cookies() if cookie["expires"] > 0] == [True]
        tap_and_navigate(page, "Save")
        tap_and_navigate(page, "Sign out")
        page.wait_for_url("/login")
        page.goto("/settings")
        expect(page.get_by_role("button", name="Sign in")).to_be_visible()
    assert settings.reload_station(station).config.alerts.sensitivity == "high"
