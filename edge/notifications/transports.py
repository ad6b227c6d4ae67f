"""Sending one message to one destination, in a subprocess that is terminated if it hangs."""

import json
import logging
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any, Literal

from edge.config.destinations import Destination
from edge.config.station import Station
from edge.domain.messages import MESSAGE_TITLE
from edge.domain.public_json import serialize_alert
from edge.domain.records import Alert, make_id
from edge.domain.states import StationInfo
from edge.i18n.translation import use_locale
from edge.notifications import apprise_process
from edge.system import clock

_MAX_BUFFERED_LOG_RECORDS = 1000


@dataclass(frozen=True)
class Message:
    """One or more alerts, formatted for any transport."""

    short_text: str  # fits in one SMS
    alerts: Sequence[dict[str, Any]]  # as public JSON, the highest priority first
    image_jpeg: bytes | None = None
    lines: Sequence[str] = ()  # a service with space for more than an SMS gets as many as fit, instead of `short_text`


@dataclass(frozen=True)
class SendResult:
    """The result of one attempt to send a message to a destination, which may have several recipients."""

    error: str | None = None  # None if every recipient now has the message
    reached_recipients: frozenset[str] = frozenset()  # the digests of those that accepted it in this attempt


def build_transient_notice(station: Station, kind: Literal["test", "cannot_store"]) -> Message:
    """Return the message for a notice of `kind` that is never stored, and so needs no database."""
    now = clock.now()
    station_info = StationInfo(station.config.station_name, station.config.tzinfo, is_scanning=False)
    notice = Alert(make_id(kind, now.isoformat()), kind, camera="", occurred_at=now, created_at=now)
    with use_locale(station.config.language):
        notice_json = serialize_alert(notice, station_info)
    return Message(notice_json["text"], [notice_json], lines=[notice_json["full_text"]])


def send_message(
    destination: Destination, message: Message, reached_recipients: frozenset[str] = frozenset()
) -> SendResult:
    """Make one attempt to send `message` to `destination`, skipping the `reached_recipients` of earlier attempts.

    A failure is returned in the result, not raised. Its text never includes the URL, which may hold a secret.
    """
    try:
        if isinstance(destination.target, list):
            return _send_to_command(destination.target, message, destination.timeout_seconds)
        return _send_with_apprise(destination.target, message, destination.timeout_seconds, reached_recipients)
    except OSError as error:
        return SendResult(f"cannot be started: {error.strerror}")


def _send_to_command(command: list[str], message: Message, timeout_seconds: float) -> SendResult:
    """Run `command` with `message` as one line of JSON on its standard input. A timeout kills its process group."""
    payload = message.alerts[0] | {"text": message.short_text, "alerts": message.alerts}
    process = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True
    )
    try:
        process.communicate(json.dumps(payload).encode() + b"\n", timeout_seconds)
    except subprocess.TimeoutExpired:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
        return SendResult(_format_timeout_error(timeout_seconds))
    if process.returncode:
        return SendResult(f"exit status {process.returncode}")
    return SendResult()


def _send_with_apprise(
    url: str, message: Message, timeout_seconds: float, reached_recipients: frozenset[str]
) -> SendResult:
    """Run `apprise_process` to send `message` to `url`. That process enforces `timeout_seconds` itself."""
    with _write_temporary_image(message.image_jpeg) as image_path:
        request = apprise_process.AppriseRequest(
            url=url,
            timeout_seconds=timeout_seconds,
            reached_recipients=sorted(reached_recipients),
            title=MESSAGE_TITLE,
            short_text=message.short_text,
            lines=list(message.lines),
            is_urgent=any(alert["urgent"] for alert in message.alerts),
            image_path=image_path,
        )
        command = [sys.executable, "-P", "-m", apprise_process.__name__]
        process = subprocess.run(command, input=json.dumps(request), capture_output=True, text=True)
    error = _describe_apprise_exit(process.returncode, timeout_seconds)
    return SendResult(error, frozenset(process.stdout.split()))


def _describe_apprise_exit(exit_code: int, timeout_seconds: float) -> str | None:
    """Return the error message for an `exit_code` of `apprise_process`, or None if it means success."""
    if exit_code == apprise_process.EXIT_DELIVERED:
        return None
    if exit_code == apprise_process.EXIT_INVALID_URL:
        return "not a valid Apprise URL"
    if exit_code == apprise_process.EXIT_BROKER_REFUSED:
        return "the broker refused the password or the topic"
    if exit_code == -signal.SIGALRM:
        return _format_timeout_error(timeout_seconds)
    return "unreachable, or it refused the message"


def _format_timeout_error(timeout_seconds: float) -> str:
    return f"no answer within {timeout_seconds:g} s"


@contextmanager
def _write_temporary_image(image_jpeg: bytes | None) -> Iterator[str | None]:
    """Yield the path of a temporary file that holds `image_jpeg`, or None if there is no image or no file."""
    with ExitStack() as stack:
        written_path = None
        if image_jpeg:
            with suppress(OSError):  # if the disk is full or read-only, the text is sent without the image
                directory = stack.enter_context(tempfile.TemporaryDirectory())
                path = Path(directory, "lesions.jpg")
                path.write_bytes(image_jpeg)
                written_path = str(path)
        yield written_path


def is_valid_apprise_url(url: str) -> bool:
    """Return whether Apprise parses `url` as exactly one service, without logging a warning.

    Warnings count because Apprise drops a malformed recipient and still reports success.
    """
    import apprise

    warning_buffer = BufferingHandler(_MAX_BUFFERED_LOG_RECORDS)
    warning_buffer.setLevel(logging.WARNING)
    apprise_logger = logging.getLogger("apprise")
    apprise_logger.propagate = False  # its messages quote the URL, which may hold a secret
    apprise_logger.addHandler(warning_buffer)
    try:
        sender = apprise.Apprise()
        is_accepted = sender.add(url.strip())
        return is_accepted and len(sender) == 1 and not warning_buffer.buffer
    finally:
        apprise_logger.removeHandler(warning_buffer)
