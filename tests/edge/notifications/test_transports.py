"""Sending one message to one destination, against real servers on the loopback interface."""

import socket
import socketserver
import subprocess
import threading
from contextlib import closing
from dataclasses import replace

import apprise
import pytest

from edge.config.destinations import Destination, list_destinations
from edge.config.schema import AlertsConfig
from edge.notifications.apprise_process import build_message_body, is_sms_service
from edge.notifications.transports import Message, is_valid_apprise_url, send_message
from tests.support.servers import TcpProxy, run_mosquitto

MESSAGE = Message("Possible leaf blast", [{"text": "Possible leaf blast", "urgent": True}])
# The responses of a broker that supports only MQTT 3 to a connection request in MQTT 5.
MQTT_3_RESPONSES = {"refused": b"\x20\x02\x00\x01", "accepted": b"\x20\x02\x00\x00", "none": b""}


@pytest.fixture(scope="module")
def broker(find_program):
    with run_mosquitto(find_program("mosquitto")) as server:
        yield server


def send_to_url(url, message=MESSAGE, timeout_seconds=20, reached_recipients=frozenset()):
    return send_message(Destination("URL", url, timeout_seconds), message, reached_recipients)


def read_retained_message(broker, topic):
    connection_options = ["-h", "127.0.0.1", "-p", str(broker.port), "-u", "north", "-P", "right"]
    return subprocess.check_output(["mosquitto_sub", *connection_options, "-t", topic, "-C", "1", "-W", "10"])


@pytest.mark.slow
def test_mqtt_over_a_slow_link_is_delivered_only_with_the_correct_password(broker):
    with closing(TcpProxy(broker.port, delay_seconds=0.1)) as proxy:
        assert "refused" in send_to_url(f"mqtt://north:wrong@127.0.0.1:{proxy.port}/paddy/slow").error
        assert send_to_url(f"mqtt://north:right@127.0.0.1:{proxy.port}/paddy/slow?retain=yes").error is None
    assert read_retained_message(broker, "paddy/slow") == b"Blastwatch\r\nPossible leaf blast\n"


def test_a_forbidden_topic_fails_without_blocking_other_topics(broker):
    result = send_to_url(f"mqtt://north:right@127.0.0.1:{broker.port}/forbidden,paddy/open?retain=yes")
    assert "refused" in result.error
    assert len(result.reached_recipients) == 1
    assert b"leaf blast" in read_retained_message(broker, "paddy/open")


def test_mqtt_fails_if_the_connection_drops_after_login(broker):
    with closing(TcpProxy(broker.port, get_byte_limit=lambda: 60)) as proxy:
        assert send_to_url(f"mqtt://north:right@127.0.0.1:{proxy.port}/paddy/cut?qos=0").error


@pytest.mark.parametrize("response", MQTT_3_RESPONSES.values(), ids=MQTT_3_RESPONSES.keys())
def test_a_broker_that_supports_only_mqtt_3_receives_the_message(broker, response):
    class Mqtt3Proxy(TcpProxy):
        def _forward_bytes(self, source, sink, *arguments):
            is_from_client = source.getsockname()[1] == self.port
            if is_from_client and b"MQTT\x05" in source.recv(99, socket.MSG_PEEK):
                source.sendall(response)
                source.shutdown(socket.SHUT_WR)
                intercepted_connections.append(source)
            else:
                super()._forward_bytes(source, sink, *arguments)

    intercepted_connections = []
    with closing(Mqtt3Proxy(broker.port)) as proxy:
        assert send_to_url(f"mqtt://north:right@127.0.0.1:{proxy.port}/paddy/old").error is None
    assert len(intercepted_connections) == 1


def test_mqtts_verifies_the_brokers_certificate(broker, monkeypatch):
    url = f"mqtts://north:right@127.0.0.1:{broker.tls_port}/paddy/secure"
    assert send_to_url(url).error
    monkeypatch.setenv("SSL_CERT_FILE", str(broker.certificate_path))
    assert send_to_url(url).error is None


@pytest.mark.slow
def test_a_slow_response_within_the_configured_timeout_is_a_delivery(webhook_server):
    webhook_server.delay_seconds = 4.3  # Apprise's default timeout is 4 s
    assert send_to_url(webhook_server.url).error is None
    assert len(webhook_server.messages) == 1


def test_an_unresponsive_service_times_out():
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_server:
        port = unresponsive_server.getsockname()[1]
        result = send_to_url(f"json://127.0.0.1:{port}?optional=yes", timeout_seconds=0.3)
    assert result.error == "no answer within 0.3 s"


@pytest.mark.parametrize(
    ("url", "is_sms"),
    [
        ("smseagle://token@127.0.0.1/+639171234567", True),
        ("smpp://user:password@127.0.0.1/+639171234567/+639171234568", True),
        ("signal://127.0.0.1/+639171234567/+639171234568", False),
        ("ntfy://127.0.0.1/topic", False),
    ],
)
def test_an_sms_gateway_gets_the_short_text_whatever_its_length_limit(url, is_sms):
    plugin_class = apprise.plugins.N_MGR[url.partition(":")[0]]
    service = plugin_class(**plugin_class.parse_url(url))
    assert is_sms_service(service) == is_sms
    expected_body = "short" if is_sms else "one\ntwo"
    assert build_message_body(service, "short", ["one", "two", "x" * 10**5]) == expected_body


def test_an_sms_gateway_that_supports_images_gets_none(webhook_server):
    url = f"smseagle://token@127.0.0.1:{webhook_server.server_port}/+639171234567"
    send_to_url(url, replace(MESSAGE, image_jpeg=b"\xff\xd8"))
    (request,) = webhook_server.messages
    assert "Possible leaf blast" in str(request)
    assert "attachments" not in str(request)
    assert "mms" not in str(request)


def test_a_url_with_a_malformed_recipient_or_an_unknown_scheme_is_invalid():
    assert is_valid_apprise_url("smseagle://token@127.0.0.1/+639171234567")
    assert not is_valid_apprise_url("clicksend://user:key@+639171234567/+63")
    assert not is_valid_apprise_url("typo://x")


@pytest.mark.parametrize(("status", "is_delivered"), [(302, False), (308, True)])
def test_a_redirect_is_a_delivery_only_if_it_preserves_the_body(webhook_server, status, is_delivered):
    webhook_server.status = status
    result = send_to_url(webhook_server.url)
    assert (result.error is None) == is_delivered
    assert len(webhook_server.messages) == (1 if is_delivered else 0)


def test_urls_in_one_string_are_separate_destinations():
    urls = ["mqtt://127.0.0.1/a,b", "json://127.0.0.1/c", "ntfy://127.0.0.1/d"]
    destinations = list_destinations(AlertsConfig(urls=["{}, {} {}".format(*urls)]))
    assert [destination.target for destination in destinations] == urls


def test_retrying_an_invalid_email_address_sends_no_duplicates_to_the_others():
    accepted_addresses = []

    class SmtpHandler(socketserver.StreamRequestHandler):
        """Accepts every command, except one that contains "bad"."""

        def handle(self):
            self.wfile.write(b"220\r\n")
            for line in map(bytes.lower, self.rfile):
                if line == b"data\r\n":
                    self.wfile.write(b"354\r\n")
                    list(iter(self.rfile.readline, b".\r\n"))  # discard the message, which ends with that line
                elif line.startswith(b"rcpt") and b"bad" not in line:
                    accepted_addresses.append(line.removeprefix(b"rcpt to:").strip())
                self.wfile.write(b"550\r\n" if b"bad" in line else b"250\r\n")

    with socketserver.TCPServer(("127.0.0.1", 0), SmtpHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        addresses = "from=s@example.org&to=a@example.org,bad@example.org&cc=c@example.org"
        url = f"mailto://127.0.0.1:{server.server_address[1]}?{addresses}"
        first_result = send_to_url(url)
        retry_result = send_to_url(url, reached_recipients=first_result.reached_recipients)
        server.shutdown()
    assert first_result.error
    assert retry_result.error
    assert sorted(accepted_addresses) == [b"<a@example.org>", b"<c@example.org>"]
