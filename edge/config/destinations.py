"""The destinations of alerts: Apprise URLs and a local command, each with a name that is safe to display."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path

from edge.config.schema import AlertsConfig
from edge.domain.records import make_id

_URL_SEPARATOR = re.compile(r"[\s,]+(?=[a-zA-Z0-9]{1,32}://)")  # Apprise accepts several URLs in one string
_MAX_SCHEME_LENGTH = 16  # characters of a URL's scheme that appear in the destination's name


@dataclass(frozen=True)
class Destination:
    """One recipient of alerts.

    Attributes:
        name: A label without secrets, such as "URL 1 (ntfy)".
        target: An Apprise URL, or a command and its arguments. Either may hold a secret.
        timeout_seconds: The time limit for one delivery.
    """

    name: str
    target: str | list[str] = field(repr=False)
    timeout_seconds: float

    @property
    def key(self) -> str:
        """The hash of the target, under which deliveries are stored."""
        return make_id(json.dumps(self.target))


def list_destinations(alerts_config: AlertsConfig) -> list[Destination]:
    """Return a destination for each distinct URL in `alerts_config`, followed by one for its command, if any."""
    urls = []
    for entry in alerts_config.urls:
        urls += _URL_SEPARATOR.split(entry.strip())
    destinations = []
    for position, url in enumerate(dict.fromkeys(urls), start=1):
        scheme = url.partition(":")[0][:_MAX_SCHEME_LENGTH]
        destinations.append(Destination(f"URL {position} ({scheme})", url, alerts_config.timeout_seconds))
    command = alerts_config.command
    if command:
        program_name = Path(command[0].partition(" ")[0]).name  # text after a space may be a secret argument
        destinations.append(Destination(f"command ({program_name})", command, alerts_config.timeout_seconds))
    return destinations
