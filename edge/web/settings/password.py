"""The password form: changing the password, or setting the first one on a station that listens on loopback only."""

import os
import pwd
import stat
from pathlib import Path

from flask import Blueprint, flash, g, redirect, render_template, request
from flask.typing import ResponseReturnValue

from edge.config.station import Station
from edge.i18n.translation import _
from edge.system.errors import UserError
from edge.web import auth, passwords
from edge.web.context import get_site
from edge.web.passwords import StoredPassword

_SOCKET_TABLE_PATHS = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))
_TCP_ESTABLISHED_STATE = "01"
_PROXY_HEADERS = ("Forwarded", "Via", "X-Forwarded-For", "X-Real-IP")
_ROOT_UID = 0

blueprint = Blueprint("password", __name__)


@blueprint.route("/settings/password", methods=["GET", "POST"], endpoint="form")
def handle_password_form() -> ResponseReturnValue:
    """Render the password form, or store its new password and sign this client in with it."""
    station = get_site().station
    is_allowed = bool(g.password) or _can_set_first_password(station)
    if request.method != "POST":
        return _render_form(is_allowed)
    if not is_allowed:
        return _render_form(is_allowed), 403
    try:
        password = _apply_password_form(station)
    except UserError as error:
        flash(error.message, "error")
        return _render_form(is_allowed), 400
    flash(_("The password is saved. Other phones have to sign in with it."), "done")
    response = redirect(auth.sanitize_redirect_url(request.args.get("next"), default="/settings"), 303)
    auth.set_token_cookie(response, password)
    return response


def _render_form(is_allowed: bool) -> str:
    return render_template("settings/password.html", is_allowed=is_allowed, min_length=passwords.MIN_PASSWORD_LENGTH)


def _apply_password_form(station: Station) -> StoredPassword:
    """Store the form's `new` password.

    Raises:
        UserError: `current` is wrong or rate-limited, `again` differs from `new`, or `new` is too short.
    """
    if g.password:
        rejection = auth.check_password_attempt(request.form.get("current", ""))
        if rejection:
            raise UserError(str(rejection.description))
    if request.form["new"] != request.form["again"]:
        raise UserError(_("The two new passwords differ."))
    return passwords.set_password(station, request.form["new"])


def _can_set_first_password(station: Station) -> bool:
    """Return whether the client runs as a local user who could write the password file directly.

    Every user of the machine can connect to loopback, so reaching the page is not sufficient. A proxied request is
    refused, because its socket belongs to the proxy.
    """
    if any(header in request.headers for header in _PROXY_HEADERS):
        return False
    client_uid = _find_client_uid()
    if client_uid is None:
        return False
    if client_uid in (_ROOT_UID, os.getuid()):
        return True
    directory_stat = station.data_directory.stat()
    try:
        account = pwd.getpwuid(client_uid)
    except KeyError:
        return False
    is_group_writable = bool(directory_stat.st_mode & stat.S_IWGRP)
    return is_group_writable and directory_stat.st_gid in os.getgrouplist(account.pw_name, account.pw_gid)


def _find_client_uid() -> int | None:
    """Return the user id that owns the client's socket in Linux's TCP tables, or None if it is absent or ambiguous."""
    client_suffix = _format_port_suffix("REMOTE_PORT")
    server_suffix = _format_port_suffix("SERVER_PORT")
    uids = set()
    for table_path in _SOCKET_TABLE_PATHS:
        if not table_path.exists():
            continue
        for line in table_path.read_text().splitlines()[1:]:
            _slot, local_address, remote_address, state, _queues, _timer, _retransmits, uid = line.split()[:8]
            is_client_socket = local_address.endswith(client_suffix) and remote_address.endswith(server_suffix)
            if is_client_socket and state == _TCP_ESTABLISHED_STATE:
                uids.add(int(uid))
    return uids.pop() if len(uids) == 1 else None


def _format_port_suffix(environ_key: str) -> str:
    """Return the port in the WSGI variable `environ_key` as the TCP tables write it, such as `:1F90`."""
    port = int(request.environ.get(environ_key) or 0)
    return f":{port:04X}"
