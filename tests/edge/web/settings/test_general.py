import errno
import os
import re
import shutil

import pytest

from edge.config import settings
from edge.config.service_requests import get_request_path
from edge.inference import registry
from edge.system import clock
from edge.web import passwords


def test_value_is_saved_escaped_shown_with_its_source_and_reset(create_client, write_config, tmp_path):
    client = create_client(settings.load_station(tmp_path / "data", write_config()))
    assert "From the configuration file" in client.get("/settings/name").text
    client.post("/settings/name", data={"value": "<i>川"})
    assert "&lt;i&gt;川" in client.get("/settings").text
    assert "Set on this page" in client.get("/settings/name").text
    client.post("/settings/name", data={"value": "<i>川", "reset": ""})
    assert 'value="north"' in client.get("/settings/name").text


@pytest.mark.parametrize("query", ["", "?walk=1"])
def test_every_settings_page_renders(client, query):
    names = ("language", "name", "time", "sensitivity", "advice", "password", "alerts", "test", "model", "downloads")
    for path in ("/settings", "/aim", *(f"/settings/{name}" for name in names)):
        assert client.get(path + query).status_code == 200, path


@pytest.mark.parametrize(
    ("form_name", "value"),
    [("name", "  "), ("name", "a\nb"), ("time", "../etc"), ("language", "xx"), ("sensitivity", "")],
)
def test_invalid_value_is_rejected(client, station, load_saved_config, form_name, value):
    response = client.post(f"/settings/{form_name}", data={"value": value})
    assert response.status_code == 400
    assert "not saved" in response.text
    assert load_saved_config() == station.config


def test_invalid_config_file_is_reported_as_the_cause(create_client, write_config, tmp_path):
    client = create_client(settings.load_station(tmp_path / "data", write_config()))
    write_config("nonsense")
    for response in (client.get("/settings"), client.post("/settings/name", data={"value": "hill"})):
        assert "settings file has a mistake" in response.text


def test_full_disk_is_reported(client, monkeypatch):
    def raise_disk_full(_descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    response = client.post("/settings/name", data={"value": "hill"})
    assert response.status_code == 503
    assert "card is full" in response.text


def test_no_setting_can_be_changed_without_a_password(create_client, station, load_saved_config):
    client = create_client(station, password=None)
    rules = [rule for rule in client.application.url_map.iter_rules() if rule.rule.startswith("/settings/")]
    paths = [rule.build(dict.fromkeys(rule.arguments, "name"))[1] for rule in rules if "POST" in rule.methods]
    assert len(paths) > 5
    form = {"value": "hill", "new": "paddy-field", "again": "paddy-field"}
    for path in paths:
        assert client.post(path, data=form).status_code == 403, path
    assert load_saved_config() == station.config
    assert not passwords.has_password(station)
    assert client.get("/settings").status_code == 200


@pytest.mark.parametrize("unix_seconds", ["", "nan", "0", "1e300"])
def test_implausible_phone_time_does_not_set_the_clock(client, station, monkeypatch, unix_seconds):
    request_path = get_request_path(station, "clock")
    request_path.parent.mkdir(parents=True)
    monkeypatch.setattr(clock, "is_synchronized", lambda: False)
    assert "looks wrong" in client.post("/settings/clock", data={"now": unix_seconds}, follow_redirects=True).text
    assert not request_path.exists()


def test_repeated_rollback_request_rolls_back_one_model(client, station):
    assert "Go back" not in client.get("/settings/model").text
    station.models_directory.mkdir()
    for file_name in ("000001.onnx", "000002.onnx"):
        shutil.copy(registry.SHIPPED_MODEL_PATH, station.models_directory / file_name)
    form = {"in_use": re.search(r'name="in_use" value="(.*?)"', client.get("/settings/model").text)[1]}
    for _ in range(2):
        client.post("/settings/model", data=form)
    assert registry.get_active_model_path(station).name == "000001.onnx"
