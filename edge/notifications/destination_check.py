"""Sending a test message to every destination.

If a daemon is running, it sends the message, because its sandbox may forbid what the requester's shell allows. The two
communicate through files: the requester writes NAME.asked, the daemon renames that to NAME.taken while it sends, and
the daemon then writes NAME.answer. A request holds only destination keys, so it cannot make the daemon run a command
or call a URL that is not in the daemon's own configuration.
"""

import json
import secrets
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from edge.config.destinations import Destination, list_destinations
from edge.config.station import Station
from edge.notifications.transports import build_transient_notice, send_message
from edge.storage.heartbeat import read_heartbeat
from edge.system import clock
from edge.system.files import write_atomically

_REQUEST_SUFFIX = ".asked"
_CLAIMED_SUFFIX = ".taken"
_RESPONSE_SUFFIX = ".answer"
_CLAIM_TIMEOUT_SECONDS = 20.0
_POLL_INTERVAL_SECONDS = 0.1
_UNKNOWN_DESTINATION_ERROR = "the running daemon does not have this destination. Does it read another configuration?"
_NO_RESPONSE_ERROR = "the daemon did not answer. Restart it"

# The error for each destination key, which is None if the message was delivered.
type _ErrorsByKey = dict[str, str | None]


def send_test_message(station: Station) -> dict[str, str | None]:
    """Send a test message to each destination of `station`, and wait for the results.

    Returns:
        The error for each destination's name, which is None if the message was delivered.
    """
    destinations = list_destinations(station.config.alerts)
    if destinations and read_heartbeat(station):
        errors = _send_through_daemon(station, destinations)
    else:
        errors = _send_directly(station, destinations)
    return {destination.name: errors.get(destination.key, _UNKNOWN_DESTINATION_ERROR) for destination in destinations}


def list_test_requests(station: Station) -> list[Path]:
    """Return the paths of the test requests that the daemon of `station` has not claimed yet."""
    return list(_get_request_directory(station).glob(f"*{_REQUEST_SUFFIX}"))


def handle_test_request(station: Station, request_path: Path) -> None:
    """Claim the request at `request_path` for the daemon, and serve it in a background thread.

    Raises:
        OSError: If the request cannot be claimed, as when the requester has just deleted it.
    """
    claimed_path = request_path.rename(request_path.with_suffix(_CLAIMED_SUFFIX))
    threading.Thread(target=_serve_request, args=[station, claimed_path], daemon=True).start()


def _get_request_directory(station: Station) -> Path:
    return station.data_directory / "requests" / "test"


def _send_directly(station: Station, destinations: list[Destination]) -> _ErrorsByKey:
    """Send the test message from this process, to all `destinations` in parallel."""
    message = build_transient_notice(station, "test")
    with ThreadPoolExecutor(max(len(destinations), 1)) as executor:
        results = executor.map(lambda destination: send_message(destination, message), destinations)
        return {destination.key: result.error for destination, result in zip(destinations, results)}


def _send_through_daemon(station: Station, destinations: list[Destination]) -> _ErrorsByKey:
    """Ask the running daemon to send the test message to `destinations`, and wait for its response."""
    keys = [destination.key for destination in destinations]
    request_path = _get_request_directory(station) / f"{secrets.token_hex(8)}{_REQUEST_SUFFIX}"
    claimed_path = request_path.with_suffix(_CLAIMED_SUFFIX)
    response_path = request_path.with_suffix(_RESPONSE_SUFFIX)
    write_atomically(request_path, json.dumps(keys).encode())
    claim_deadline_seconds = clock.monotonic() + _CLAIM_TIMEOUT_SECONDS
    try:
        while claimed_path.exists() or clock.monotonic() < claim_deadline_seconds:
            if not read_heartbeat(station) or response_path.exists():
                break
            time.sleep(_POLL_INTERVAL_SECONDS)
        return json.loads(response_path.read_bytes())
    except FileNotFoundError:
        if not read_heartbeat(station):  # the daemon has stopped, or it was `edge watch --once`
            return _send_directly(station, destinations)
        return dict.fromkeys(keys, _NO_RESPONSE_ERROR)
    finally:
        for path in (request_path, claimed_path, response_path):
            path.unlink(missing_ok=True)


def _serve_request(station: Station, claimed_path: Path) -> None:
    """Send the test message to the destinations that the file at `claimed_path` lists, and write the response."""
    with suppress(OSError, ValueError):  # the requester then reports that no response came
        try:
            keys = json.loads(claimed_path.read_bytes())
            all_destinations = list_destinations(station.config.alerts)
            destinations = [destination for destination in all_destinations if destination.key in keys]
            errors = _send_directly(station, destinations)
            write_atomically(claimed_path.with_suffix(_RESPONSE_SUFFIX), json.dumps(errors).encode())
        finally:
            claimed_path.unlink()
