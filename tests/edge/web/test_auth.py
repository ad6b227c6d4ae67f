import time
from io import BytesIO
from urllib.parse import parse_qs, quote, urlsplit

import pytest

from edge.storage.schema import alerts
from edge.system import clock
from edge.system.errors import UserError
from edge.web import auth, passwords
from edge.web.app import create_app
from edge.web.context import Site
from tests.support.commands import run_edge
from tests.support.history import make_recent_frames, store_frames
from tests.support.stations import read_rows

SAME_ORIGIN = {"Origin": "http://localhost"}
YEAR_SECONDS = 365 * 86400


@pytest.fixture
def protected_client(station, database):
    """A signed-out client of a station that has a password and is configured for all addresses."""
    run_edge("serve", "--set-password", input="paddy-field\npaddy-field\n")
    return create_app(Site(station, database), "0.0.0.0").test_client()


def post_password(client, password="paddy-field", path="/login", forwarded_for=None):
    headers = dict(SAME_ORIGIN)
    if forwarded_for:
        headers["X-Forwarded-For"] = forwarded_for
    return client.post(path, data={"password": password}, headers=headers)


def is_signed_in(client):
    return client.get("/").status_code == 200


def test_non_loopback_address_requires_a_password(station, database):
    with pytest.raises(UserError, match="--set-password"):
        create_app(Site(station, database), "0.0.0.0")


def test_password_is_stored_hashed_and_protects_every_page(protected_client, station):
    password_path = station.data_directory / "password.json"
    assert b"paddy-field" not in password_path.read_bytes()
    assert not password_path.stat().st_mode & 0o007
    for path in ("/", "/review", "/aim.json", f"/photos/{'0' * 24}/crops/0.jpg"):
        assert protected_client.get(path).location.startswith("/login")
    assert protected_client.post("/learn", headers=SAME_ORIGIN).status_code == 401
    assert post_password(protected_client).status_code == 303
    assert is_signed_in(protected_client)


@pytest.mark.parametrize("url", ["/review?skip=24", "/camera?station=north&name=a%26b%2F%E6%9D%B1%20%231"])
def test_sign_in_redirects_to_the_requested_page(protected_client, url):
    sign_in_url = protected_client.get(url).location
    actual = urlsplit(post_password(protected_client, path=sign_in_url).location)
    expected = urlsplit(url)
    assert actual.path == expected.path
    assert parse_qs(actual.query) == parse_qs(expected.query)


@pytest.mark.parametrize("url", ["//other.example", "/\\other.example", "https://other.example", "/\t/other.example"])
def test_sign_in_never_redirects_to_another_site(protected_client, url):
    assert post_password(protected_client, path=f"/login?next={quote(url)}").location == "/"


def test_sign_out_revokes_only_that_token(protected_client):
    other_client = protected_client.application.test_client()
    cookie_name = protected_client.application.config["TOKEN_COOKIE"]
    post_password(protected_client)
    post_password(other_client)
    token = protected_client.get_cookie(cookie_name).value
    protected_client.post("/logout", headers=SAME_ORIGIN)
    assert not is_signed_in(protected_client)
    assert is_signed_in(other_client)
    for invalid_token in (token, "", ".", "é.é", "0" + token):
        protected_client.set_cookie(cookie_name, invalid_token)
        assert not is_signed_in(protected_client)


@pytest.mark.parametrize("offset_seconds", [-50 * YEAR_SECONDS, 5 * YEAR_SECONDS])
def test_clock_jump_does_not_invalidate_a_token(protected_client, monkeypatch, offset_seconds):
    assert "Max-Age" in post_password(protected_client).headers["Set-Cookie"]
    shifted_time = time.time() + offset_seconds
    monkeypatch.setattr(time, "time", lambda: shifted_time)
    assert is_signed_in(protected_client)


def test_new_password_applies_immediately_and_a_deleted_one_disables_the_page(protected_client, station):
    post_password(protected_client)
    new_password = passwords.generate_password(station)
    assert not is_signed_in(protected_client)
    assert post_password(protected_client).status_code == 401
    assert post_password(protected_client, f"{new_password} ").status_code == 303
    assert is_signed_in(protected_client)
    (station.data_directory / "password.json").unlink()
    assert protected_client.get("/").status_code == 503


@pytest.mark.parametrize("host", ["pi.lan:8080", "PI.local.", "pi", "pi.home.arpa", "10.42.0.1:8080"])
def test_private_host_name_is_accepted_only_with_a_password(client, station, host):
    assert client.get("/login", headers={"Host": host}).status_code == 400
    passwords.set_password(station, "paddy-field")
    assert client.get("/login", headers={"Host": host}).status_code == 200
    assert client.get("/login", headers={"Host": "pi.lan.other.example"}).status_code == 400


def test_rate_limit_behind_a_proxy_applies_per_client(protected_client):
    for _ in range(auth.MAX_FAILURES_PER_CLIENT):
        post_password(protected_client, "wrong", forwarded_for="192.0.2.1")
    assert post_password(protected_client, forwarded_for="192.0.2.9, 192.0.2.1").status_code == 429
    assert post_password(protected_client, forwarded_for="192.0.2.2").status_code == 303


def test_rate_limit_blocks_attempts_until_its_window_ends(protected_client, monkeypatch):
    status_codes = [post_password(protected_client, "wrong").status_code for _ in range(6)]
    assert status_codes == [401] * 5 + [429]
    assert post_password(protected_client).status_code == 429
    after_window = clock.monotonic() + auth.FAILURE_WINDOW_SECONDS + 1
    monkeypatch.setattr(clock, "monotonic", lambda: after_window)
    assert post_password(protected_client).status_code == 303


@pytest.mark.parametrize(
    "headers",
    [{}, {"Origin": "null"}, {"Origin": "http://localhost:81"}, SAME_ORIGIN | {"Sec-Fetch-Site": "cross-site"}],
)
def test_cross_site_request_changes_nothing(client, database, station, headers):
    store_frames(database, station, make_recent_frames(9, 9))
    path = f"/alerts/{read_rows(database, alerts)[0].id}/ack"
    assert client.post(path, headers=headers).status_code == 403
    assert not read_rows(database, alerts)[0].acknowledged_at
    client.post(path, headers=SAME_ORIGIN)
    assert read_rows(database, alerts)[0].acknowledged_at


@pytest.mark.parametrize(
    ("host", "expected_status"),
    [("evil.example", 400), ("localhost.evil.example", 400), ("127.0.0.1:8080", 200), ("[::1]:80", 200)],
)
def test_foreign_host_header_is_rejected(client, host, expected_status):
    assert client.get("/", headers={"Host": host}).status_code == expected_status


@pytest.mark.parametrize(
    "path",
    ["/static/../app.py", "/static/%2e%2e/auth.py", "/photos/..%2f..%2fblastwatch.db", "/photos/../crops/0.jpg"],
)
def test_path_traversal_is_not_found(client, path):
    assert client.get(path).status_code == 404


@pytest.mark.parametrize(
    ("size_bytes", "expected_status", "expected_text"), [(51_000_000, 413, "50 MB"), (8, 400, "not a JPEG")]
)
def test_oversized_or_invalid_upload_is_rejected_with_the_reason(client, size_bytes, expected_status, expected_text):
    upload = (BytesIO(b"x" * size_bytes), "a.jpg")
    response = client.post("/upload", data={"photo": upload}, headers=SAME_ORIGIN)
    assert response.status_code == expected_status
    assert expected_text in response.text


def test_corrupt_password_file_disables_the_page_even_on_loopback(client, station):
    (station.data_directory / "password.json").write_text("{")
    response = client.get("/")
    assert response.status_code == 503
    assert "edge serve" not in response.text
