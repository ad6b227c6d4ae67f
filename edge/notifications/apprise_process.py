"""The subprocess that sends one message through Apprise. SIGALRM terminates it if a service hangs.

It reads an `AppriseRequest` as JSON from standard input, where other users cannot see the URL. As soon as a recipient
accepts the message, it prints that recipient's digest, so that a retry can skip it. It passes on nothing that Apprise
logs. The exit code is one of the `EXIT_*` constants.

The daemon imports this module for those constants, so every heavy import is inside a function.
"""

import hashlib
import json
import signal
import sys
from typing import Any, TypedDict
from urllib.parse import urljoin, urlsplit

EXIT_DELIVERED = 0
EXIT_FAILED = 1
EXIT_INVALID_URL = 3
EXIT_BROKER_REFUSED = 4

_STARTUP_TIMEOUT_SECONDS = 120
_RESERVED_BODY_LENGTH = 100  # characters, for the title and for the markup that a service adds
_RECIPIENT_DIGEST_LENGTH = 16
_BODY_PRESERVING_REDIRECT_CODES = (307, 308)
# These services address a telephone number but do not send an SMS. Any other service that addresses one is treated as
# an SMS gateway, where length costs money.
_MESSENGER_PROTOCOLS = {
    "arabybot",
    "awswhatsapp",
    "callmebot",
    "dingtalk",
    "evolutions",
    "gupshup",
    "signals",
    "threema",
    "wahas",
    "whapi",
    "whatsapp",
}


class AppriseRequest(TypedDict):
    """The input of the subprocess."""

    url: str
    timeout_seconds: float  # for each recipient
    reached_recipients: list[str]  # the digests of the recipients that already have the message
    title: str
    short_text: str
    lines: list[str]
    is_urgent: bool
    image_path: str | None


def is_sms_service(service: Any) -> bool:
    """Return whether the Apprise plugin `service` is an SMS gateway, judging by the parameters of its URLs."""
    has_phone_parameter = any(
        "phone" in f"{key} {token.get('name')}".lower() for key, token in service.template_tokens.items()
    )
    return has_phone_parameter and service.secure_protocol not in _MESSENGER_PROTOCOLS


def build_message_body(service: Any, short_text: str, lines: list[str]) -> str:
    """Join as many leading `lines` as `service` accepts. Return `short_text` if none fits or it is an SMS gateway."""
    if is_sms_service(service):
        return short_text
    remaining_length = service.body_maxlen - _RESERVED_BODY_LENGTH
    fitting_lines = []
    for line in lines:
        remaining_length -= len(line) + len("\n")
        if remaining_length < 0:
            break
        fitting_lines.append(line)
    return "\n".join(fitting_lines) or short_text


def _patch_recipient_tracking(service: Any, reached_recipients: set[str]) -> None:
    """Make `service` skip `reached_recipients` and print the digest of each recipient that it newly reaches.

    Apprise itself remembers who has a message only within one call. This carries that state between processes.
    """

    def compute_digest(recipient: object) -> str:
        return hashlib.sha256(repr(recipient).encode()).hexdigest()[:_RECIPIENT_DIGEST_LENGTH]

    def is_delivered(recipient: object, per_message: bool = False) -> bool:
        return compute_digest(recipient) in reached_recipients

    def mark_delivered(recipient: object, per_message: bool = False) -> None:
        if type(recipient) is object:  # Apprise's sentinel for the message as a whole
            return
        digest = compute_digest(recipient)
        reached_recipients.add(digest)
        print(digest, flush=True)

    service.is_delivered = is_delivered
    service.mark_delivered = mark_delivered


def _patch_smtp_tracking(service: Any) -> None:
    """Make `service` track each e-mail address as a recipient of its own.

    Apprise counts an e-mail and its copies as one recipient, so one invalid address would make every retry send
    duplicates to the other addresses.
    """
    import smtplib

    original_sendmail = smtplib.SMTP.sendmail

    def send_to_pending_addresses(smtp: smtplib.SMTP, sender: str, addresses: list[str], mail: str) -> dict[str, Any]:
        pending_addresses = [address for address in addresses if not service.is_delivered(("address", address))]
        if not pending_addresses:
            return {}
        errors_by_address = original_sendmail(smtp, sender, pending_addresses, mail)
        for address in set(pending_addresses) - errors_by_address.keys():
            service.mark_delivered(("address", address))
        return errors_by_address

    smtplib.SMTP.sendmail = send_to_pending_addresses  # type: ignore[method-assign, assignment]


def _patch_http_redirects() -> None:
    """Follow a redirect of plain HTTP only if it repeats the request's body to the same host.

    A captive portal, or a SIM without credit, redirects plain HTTP to a page whose status 200 is not a delivery.
    """
    from requests import Response, Session

    original_get_redirect_target = Session.get_redirect_target

    def get_trusted_redirect_target(session: Session, response: Response) -> str | None:
        location = original_get_redirect_target(session, response)
        source_url = urlsplit(response.url)
        target_url = urlsplit(urljoin(response.url, location))
        if source_url.scheme == "https":
            return location
        if response.status_code in _BODY_PRESERVING_REDIRECT_CODES and target_url.hostname == source_url.hostname:
            return location
        return None

    Session.get_redirect_target = get_trusted_redirect_target  # type: ignore[method-assign, assignment]


def main() -> int:
    """Send the message that standard input describes, and return the exit code."""
    signal.alarm(_STARTUP_TIMEOUT_SECONDS)
    import apprise

    request: AppriseRequest = json.load(sys.stdin)
    sender = apprise.Apprise(asset=apprise.AppriseAsset(service_timeout=0))
    if not sender.add(request["url"]):
        return EXIT_INVALID_URL
    service: Any = sender[0]
    service.optional = False  # an optional service reports a failure as a success
    service.overflow_mode = apprise.OverflowMode.TRUNCATE
    service.socket_connect_timeout = request["timeout_seconds"]
    service.socket_read_timeout = request["timeout_seconds"]
    _patch_recipient_tracking(service, set(request["reached_recipients"]))
    _patch_smtp_tracking(service)
    _patch_http_redirects()

    # Each recipient gets the full timeout, so that an unresponsive one does not consume the time of the others.
    recipient_count = max(len(service), 1)
    signal.setitimer(signal.ITIMER_REAL, request["timeout_seconds"] * recipient_count)
    body = build_message_body(service, request["short_text"], request["lines"])
    if service.protocol == "mqtt":
        from edge.notifications.mqtt import publish_message

        is_published = publish_message(service, f"{request['title']}\r\n{body}")
        return EXIT_DELIVERED if is_published else EXIT_BROKER_REFUSED

    can_attach_image = service.attachment_support and not is_sms_service(service)
    is_delivered = sender.notify(
        body=body,
        title=request["title"],
        notify_type=apprise.NotifyType.WARNING if request["is_urgent"] else apprise.NotifyType.INFO,
        body_format=apprise.NotifyFormat.TEXT,
        attach=request["image_path"] if can_attach_image else None,
    )
    return EXIT_DELIVERED if is_delivered else EXIT_FAILED


if __name__ == "__main__":
    sys.exit(main())
