import json
import re
from http.server import BaseHTTPRequestHandler, HTTPServer

import apprise
import pytest
from apprise.plugins.telegram import NotifyTelegram

from edge.config import settings
from edge.system.errors import UserError
from edge.web.settings.destinations import build_apprise_url
from tests.support.browser import serve_in_thread
from tests.support.stations import override_config

TELEGRAM_TOKEN = "123456789:" + "Ab_-" * 9


@pytest.mark.slow
def test_destination_is_added_tested_and_removed_without_revealing_its_url(client, webhook_server, load_saved_config):
    form = {"service": "link", "url": f" {webhook_server.url} "}
    added_page = client.post("/settings/alerts", data=form, follow_redirects=True).text
    assert load_saved_config().alerts.urls == [webhook_server.url]

    success_page = client.post("/settings/test", follow_redirects=True).text
    assert "Sent. Check" in success_page
    assert "north" in webhook_server.messages[0]["message"]
    webhook_server.status = 500
    failure_page = client.post("/settings/test", follow_redirects=True).text
    assert "Not sent" in failure_page
    assert "Sent. Check" not in failure_page

    list_page = client.get("/settings/alerts").text
    for page in (added_page, success_page, failure_page, list_page, client.get("/settings").text):
        assert "SECRET" not in page
    client.post("/settings/alerts/remove", data={"key": re.search(r'name="key" value="(\w{24})"', list_page)[1]})
    assert load_saved_config().alerts.urls == []


def test_destinations_from_the_config_file_are_listed_but_not_removable(create_client, station):
    station = override_config(station, alerts={"urls": ["json://localhost/SECRET"], "command": ["/bin/true", "SECRET"]})
    page = create_client(station).get("/settings/alerts").text
    assert page.count("From the configuration file") == 2
    assert "Remove" not in page
    assert "SECRET" not in page


def test_page_offers_a_form_for_each_service(client):
    services = re.findall(r'name="service" value="(\w+)"', client.get("/settings/alerts").text)
    assert services == ["ntfy", "telegram", "email", "wechat", "link"]


def test_suggested_topic_survives_a_reload_and_changes_once_saved(client, load_saved_config):
    def get_suggested_topic():
        return re.search(r'name="topic" value="(.*?)"', client.get("/settings/alerts").text)[1]

    topic = get_suggested_topic()
    assert get_suggested_topic() == topic
    for _ in range(2):
        client.post("/settings/alerts", data={"service": "ntfy", "topic": topic})
    assert load_saved_config().alerts.urls == [f"ntfys://ntfy.sh/{topic}"]
    assert get_suggested_topic() != topic


@pytest.mark.parametrize(
    "form",
    [
        {"service": "ntfy", "topic": "rice"},
        {"service": "telegram", "token": "SECRET"},
        {"service": "wechat", "key": "SECRET"},
        {"service": "email", "from": "a", "to": "", "password": "SECRET", "server": ""},
        {"service": "link", "url": "nothing://SECRET"},
        {"service": "link", "url": f"tgram://{TELEGRAM_TOKEN}/1?%54emplate=SECRET.json"},
        {"service": "unknown"},
    ],
)
def test_invalid_destination_is_rejected_and_not_echoed(client, station, form):
    response = client.post("/settings/alerts", data=form)
    assert response.status_code == 400
    assert "SECRET" not in response.text
    assert settings.read_destination_urls(station) == []


def test_email_account_round_trips_through_apprise():
    form = {"from": "a.b+c@gmail.com", "to": "", "password": "ab c+d%41&#/é", "server": ""}
    plugin = apprise.Apprise.instantiate(build_apprise_url("email", form))
    assert plugin.smtp_host == "smtp.gmail.com"
    assert plugin.secure is True
    assert plugin.password == form["password"]
    assert plugin.user == form["from"]
    assert plugin.targets[0][1] == form["from"]


def test_telegram_chat_id_is_resolved_from_a_message_to_the_bot(monkeypatch):
    updates = []

    class TelegramHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.send_response(200 if self.path == f"/bot{TELEGRAM_TOKEN}/getUpdates" else 404)
            self.end_headers()
            self.wfile.write(json.dumps({"ok": True, "result": updates}).encode())

    with serve_in_thread(HTTPServer(("127.0.0.1", 0), TelegramHandler)) as port:
        monkeypatch.setattr(NotifyTelegram, "notify_url", f"http://127.0.0.1:{port}/bot")
        form = {"token": f"Use this token to access the HTTP API: {TELEGRAM_TOKEN} Keep your token secure"}
        with pytest.raises(UserError, match="Send it one"):
            build_apprise_url("telegram", form)
        updates.append({"message": {"from": {"id": 4321, "first_name": "A"}}})
        assert build_apprise_url("telegram", form) == f"tgram://{TELEGRAM_TOKEN}/4321"


@pytest.mark.parametrize(
    ("service", "form", "expected_text"),
    [
        ("ntfy", {"topic": "my rice"}, "12 to 64 characters"),
        ("wechat", {"key": "SCT1"}, "not the whole key"),
        ("link", {"url": "http://127.0.0.1/hook"}, "cannot send to this link"),
        ("link", {"url": "hello"}, "cannot send to this link"),
        ("email", {"from": "me@Farm.test", "to": "", "password": "x", "server": ""}, "Enter the mail server"),
    ],
)
def test_rejection_states_its_cause(service, form, expected_text):
    with pytest.raises(UserError, match=expected_text):
        build_apprise_url(service, form)
