"""Publishing to an MQTT broker, with the settings that Apprise has parsed from a URL.

Apprise's own client publishes before the broker has accepted the password, and ignores the broker's response.
"""

import ssl
from contextlib import suppress
from typing import Any

from paho.mqtt.client import Client, MQTTv5
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode
from paho.mqtt.reasoncodes import ReasonCode

_MIN_QOS = 1  # a broker does not acknowledge a message with QoS 0


def publish_message(service: Any, body: str) -> bool:
    """Publish `body` to each topic of the Apprise plugin `service` that lacks it, and return whether all now have it.

    Raises:
        OSError: If the broker is unreachable or its certificate is invalid.
    """
    # Only MQTT 5 reports a forbidden topic, so it is tried first. With older versions, the broker acknowledges the
    # message and discards it.
    for protocol in dict.fromkeys([MQTTv5, service.mqtt_protocol]):
        responses: list[ReasonCode] = []
        client = _connect_client(service, protocol, responses)
        with suppress(IndexError):  # raised when a simple broker responds in version 3 to a request in version 5
            if _wait_for_acceptance(client, responses):
                break
    else:
        return False

    for topic in service.topics:
        if service.is_delivered(topic):
            continue
        client.publish(topic, body, qos=max(service.qos, _MIN_QOS), retain=service.retain)
        if _wait_for_acceptance(client, responses):
            service.mark_delivered(topic)
    client.disconnect()
    return bool(service.topics) and all(service.is_delivered(topic) for topic in service.topics)


def _connect_client(service: Any, protocol: Any, responses: list[ReasonCode]) -> Client:
    """Return a client that is connecting to the broker of `service` and appends each response to `responses`."""

    def record_response(_client: Client, _userdata: Any, _context: Any, reason: ReasonCode, _properties: Any) -> None:
        responses.append(reason)

    client = Client(CallbackAPIVersion.VERSION2, service.client_id, protocol=protocol, reconnect_on_failure=False)
    client.on_connect = record_response
    client.on_publish = record_response
    client.connect_timeout = service.socket_connect_timeout
    if service.user:
        client.username_pw_set(service.user, service.password)
    if service.secure:
        client.tls_set(cert_reqs=ssl.CERT_REQUIRED if service.verify_certificate else ssl.CERT_NONE)
    client.connect(service.host, service.port, keepalive=int(service.socket_read_timeout) + 1)
    return client


def _wait_for_acceptance(client: Client, responses: list[ReasonCode]) -> bool:
    """Wait for the broker's next response, and return whether it is a success. A lost connection gives False."""
    while not responses:
        if client.loop() != MQTTErrorCode.MQTT_ERR_SUCCESS:
            break
    if not responses:
        return False
    return not responses.pop().is_failure
