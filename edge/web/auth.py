"""Access control: host name and cross-site request checks, security headers, signing in, and its rate limit.

For each request, `g.password` is the StoredPassword, or None if the station has none, and `g.is_signed_in` tells
whether the client sent a valid token.
"""

import hashlib
import ipaddress
import math
import re
import secrets
import threading
from collections import defaultdict, deque
from contextlib import suppress
from datetime import timedelta
from urllib.parse import urlsplit

from flask import Blueprint, Flask, abort, current_app, g, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException, TooManyRequests, Unauthorized
from werkzeug.wrappers import Response

from edge.config.station import Station
from edge.i18n.translation import _, ngettext
from edge.system import clock
from edge.system.errors import UserError
from edge.web import passwords
from edge.web.context import get_site, is_json_request
from edge.web.passwords import StoredPassword

MAX_FAILURES_PER_CLIENT = 5
MAX_TOTAL_FAILURES = 30
FAILURE_WINDOW_SECONDS = 300.0

_PUBLIC_ENDPOINTS = frozenset({"static", "auth.sign_in"})  # These need no token.
_MAX_FORM_BYTES = 65536
_TOKEN_COOKIE_LIFETIME = timedelta(days=180)  # one growing season
# An absolute path without backslashes, spaces or control characters, with which a browser could reach another host.
_LOCAL_URL_PATTERN = re.compile(r"/(?!/)[^\\\x00-\x20\x7f]*")
# Names under these suffixes cannot be registered in the public DNS.
_PRIVATE_DNS_SUFFIXES = (".local", ".lan", ".home", ".home.arpa", ".internal", ".localdomain", ".fritz.box")
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; form-action 'self'; base-uri 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}

_blueprint = Blueprint("auth", __name__)


def install_access_control(app: Flask, station: Station, host: str) -> None:
    """Add the request checks, the security headers and the sign-in routes to `app`, which listens on `host`.

    Raises:
        UserError: Other devices can reach `host` and `station` has no password, or the password file is invalid.
    """
    if not passwords.load_password(station) and _is_exposed(station, host):
        raise UserError("A page that other devices can reach needs a password. Run `edge serve --set-password` first.")
    # Cookies are not scoped by port, so two stations on one machine need different cookie names.
    directory_hash = hashlib.sha256(ascii(station.data_directory).encode()).hexdigest()[:8]
    cookie_name = f"blastwatch-{directory_hash}"
    app.secret_key = secrets.token_hex(32)  # Signs the session cookie, which plays no part in authentication.
    app.config.update(
        HOST=host.lower(),
        TOKEN_COOKIE=cookie_name,
        SESSION_COOKIE_NAME=f"{cookie_name}-notes",
        SESSION_COOKIE_SAMESITE="Lax",
        SIGN_IN_LIMITER=_SignInLimiter(),
    )
    app.before_request(_check_request)
    app.after_request(_add_security_headers)
    app.register_blueprint(_blueprint)


def _check_request() -> ResponseReturnValue | None:
    """Abort a request that is not allowed, return a sign-in response if it lacks a token, or else return None."""
    station = get_site().station
    g.password = None
    g.is_signed_in = False
    with suppress(UserError):  # An invalid password file is reported below as a missing password.
        g.password = passwords.load_password(station)
    if not g.password and (passwords.has_password(station) or _is_exposed(station, current_app.config["HOST"])):
        abort(503, _("This station has no password. Ask whoever installed it to set one."))
    if not _is_allowed_host(urlsplit(f"//{request.host}").hostname or ""):
        abort(
            400,
            _("This station does not go by that name. Open it by its address, or have the name added to serve.names."),
        )
    if request.method not in ("GET", "HEAD") and not _is_same_origin():
        abort(403, _("That request came from another site."))
    if not request.path.startswith("/upload"):
        request.max_content_length = _MAX_FORM_BYTES
    if not g.password:
        return None
    g.is_signed_in = g.password.accepts_token(_get_request_token())
    if g.is_signed_in or request.endpoint in _PUBLIC_ENDPOINTS:
        return None
    return _request_sign_in()


def _add_security_headers(response: Response) -> Response:
    response.headers.update(_SECURITY_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response


def is_loopback(host: str) -> bool:
    """Return whether `host`, a name or an IP address, is reachable from this machine only."""
    if host == "localhost":
        return True
    address = _parse_ip_address(host)
    return address is not None and address.is_loopback


def _parse_ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _is_exposed(station: Station, host: str) -> bool:
    """Return whether other devices can reach the page, directly or through a proxy listed in `serve.names`."""
    return not is_loopback(host) or bool(station.config.serve.host_names)


def _get_configured_host_names() -> set[str]:
    return {name.lower() for name in get_site().station.config.serve.host_names}


def _is_allowed_host(host_name: str) -> bool:
    """Return whether to serve a request whose Host header names `host_name`.

    This prevents DNS rebinding, in which another site points its own name at the station. An IP address or a private
    name cannot belong to another site, so a station with a password accepts those too.
    """
    host_name = host_name.removesuffix(".")
    if is_loopback(host_name) or host_name == current_app.config["HOST"] or host_name in _get_configured_host_names():
        return True
    if not g.password:
        return False
    is_private_name = "." not in host_name or host_name.endswith(_PRIVATE_DNS_SUFFIXES)
    return is_private_name or _parse_ip_address(host_name) is not None


def _is_same_origin() -> bool:
    """Return whether the request was made by this page, according to headers that no other site can forge."""
    fetch_site = request.headers.get("Sec-Fetch-Site")
    if fetch_site:
        return fetch_site == "same-origin"
    source_url = request.headers.get("Origin") or request.referrer or ""
    source_host = source_url.partition("://")[2].partition("/")[0].lower()
    request_host = request.headers.get("Host", "?").lower()
    return source_host == request_host or source_host in _get_configured_host_names()  # A proxy may rewrite Host.


def _get_request_token() -> str:
    return request.cookies.get(current_app.config["TOKEN_COOKIE"], "")


def _request_sign_in() -> ResponseReturnValue:
    """Return a response that asks for the password, and afterwards leads back to the user's page."""
    if is_json_request():
        abort(401, _("Sign in first."))
    if request.method == "POST":
        return_url = _strip_origin(request.referrer or "/")
        return _render_sign_in(error=_("Sign in first."), return_url=return_url), 401
    return_url = _strip_origin(request.url)
    return redirect(url_for("auth.sign_in", next=None if return_url == "/" else return_url))


def _strip_origin(url: str) -> str:
    return urlsplit(url)._replace(scheme="", netloc="").geturl()


def _render_sign_in(error: str | None = None, return_url: str | None = None) -> str:
    return render_template("sign_in.html", error=error, return_url=return_url)


@_blueprint.route("/login", methods=["GET", "POST"], endpoint="sign_in")
def handle_sign_in() -> ResponseReturnValue:
    """Show the sign-in form, or verify its password and redirect to the `next` query parameter."""
    return_url = sanitize_redirect_url(request.args.get("next"))
    if not g.password:
        return redirect(return_url)
    if request.method != "POST":
        return redirect(return_url) if g.is_signed_in else _render_sign_in()
    rejection = check_password_attempt(request.form.get("password", ""))
    if rejection:
        return _render_sign_in(error=rejection.description), rejection.code or 401
    response = redirect(return_url, 303)
    set_token_cookie(response, g.password)
    return response


@_blueprint.post("/logout", endpoint="sign_out")
def handle_sign_out() -> ResponseReturnValue:
    """Revoke the client's token, and make its browser discard the cookie and the cached photos."""
    passwords.revoke_token(get_site().station, _get_request_token())
    response = redirect(url_for("auth.sign_in"), 303)
    response.delete_cookie(current_app.config["TOKEN_COOKIE"])
    response.headers["Clear-Site-Data"] = '"cache"'
    return response


def sanitize_redirect_url(url: str | None, default: str = "/") -> str:
    """Return `url` if it is a path on this site, and otherwise `default`. This prevents open redirects."""
    return url if url and _LOCAL_URL_PATTERN.fullmatch(url) else default


def set_token_cookie(response: Response, password: StoredPassword) -> None:
    """Sign the client in, by adding a new token of `password` to `response`."""
    response.set_cookie(
        current_app.config["TOKEN_COOKIE"],
        password.issue_token(),
        max_age=_TOKEN_COOKIE_LIFETIME,  # The client's clock measures Max-Age, so the station's may be wrong.
        httponly=True,
        samesite="Lax",
        secure=request.headers.get("Origin", "").startswith("https://"),
    )


def check_password_attempt(plaintext: str) -> HTTPException | None:
    """Compare `plaintext` with the station's password, subject to the rate limit.

    Returns:
        None if it is correct. Otherwise a TooManyRequests or Unauthorized error with a translated description.
    """
    limiter: _SignInLimiter = current_app.config["SIGN_IN_LIMITER"]
    client_address = _get_client_address()
    with limiter.lock:
        wait_minutes = math.ceil(limiter.get_wait_seconds(client_address) / 60)
        if wait_minutes:
            message = ngettext(
                "Too many tries. Wait %(count)s minute.", "Too many tries. Wait %(count)s minutes.", wait_minutes
            )
            return TooManyRequests(message)
        if g.password.matches(plaintext):
            return None
        limiter.record_failure(client_address)
    return Unauthorized(_("That is not the password."))


def _get_client_address() -> str:
    peer_address = request.remote_addr or "?"
    if not is_loopback(peer_address):
        return peer_address
    # A proxy on this machine appends the client's address to this header. Earlier entries may be forged.
    forwarded_address = request.headers.get("X-Forwarded-For", "").rpartition(",")[2].strip()
    return forwarded_address or peer_address


class _SignInLimiter:
    """A sliding-window limit on wrong passwords, per client address and in total.

    The total limit stops a client that keeps changing its address. Callers must hold `lock`.
    """

    _ALL_CLIENTS_KEY = ""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._failure_times: dict[str, deque[float]] = defaultdict(deque)  # monotonic seconds, oldest first

    def get_wait_seconds(self, client_address: str) -> float:
        """Return how long `client_address` must wait before its next attempt, which is 0 if no limit is reached."""
        self._expire_failures()
        limits = ((client_address, MAX_FAILURES_PER_CLIENT), (self._ALL_CLIENTS_KEY, MAX_TOTAL_FAILURES))
        wait_seconds = 0.0
        for key, max_failures in limits:
            failure_times = self._failure_times[key]
            if len(failure_times) >= max_failures:
                expiry_time = failure_times[0] + FAILURE_WINDOW_SECONDS
                wait_seconds = max(wait_seconds, expiry_time - clock.monotonic())
        return wait_seconds

    def record_failure(self, client_address: str) -> None:
        """Count one wrong password from `client_address`."""
        for key in (client_address, self._ALL_CLIENTS_KEY):
            self._failure_times[key].append(clock.monotonic())

    def _expire_failures(self) -> None:
        for key, failure_times in list(self._failure_times.items()):
            while failure_times and clock.monotonic() - failure_times[0] > FAILURE_WINDOW_SECONDS:
                failure_times.popleft()
            if not failure_times:
                del self._failure_times[key]
