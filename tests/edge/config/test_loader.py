import re
from pathlib import Path

import pytest

from edge.config.loader import load_config
from edge.system.errors import UserError

EXAMPLE_CONFIG_PATH = Path(__file__).parents[3] / "deploy/config.example.toml"


def load_toml(tmp_path, text):
    path = tmp_path / "config.toml"
    path.write_text(text, encoding="utf-8")
    return load_config(path)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ('statoin = "a"', "unknown key statoin. Did you mean station?"),
        ('[alerts]\nurl = ["json://SECRET"]', "unknown key alerts.url. Did you mean alerts.urls?"),
        ("[alert]", "Did you mean alerts"),
        ('folder = "/a"', "Did you mean folder under [watch]?"),
        ('[watch]\ntimezone = "UTC"', "Did you mean timezone, above the first section?"),
        ("[cameras.east]\nzzz = 1", "cameras.east.zzz. The keys here are: ignore, occasional, mm_per_pixel."),
        ('[watch]\ndirectory = "/a"', "unknown key watch.directory."),
        ("file_keys = []", "unknown key file_keys."),
        ('sync = "postgresql://user:SECRET@host"', "sync must be a section, begun with the line [sync]."),
        ('[alerts]\nurls = "json://SECRET"', "alerts.urls must be a list"),
        ('[alerts]\nurls = [["json://SECRET"]]', "each item of alerts.urls must be text in quotes."),
        ('[alerts]\nurls = ["SECRET"]', "item 1 of alerts.urls is not a URL"),
        ('[watch]\nfolder = ""', "watch.folder must be a path in quotes."),
        ("[cameras.east]\noccasional = 1", "cameras.east.occasional must be true or false."),
        ('[serve]\nport = "8080"', "serve.port must be a whole number."),
        ("[serve]\nport = 70000", "serve.port must be from 0 to 65535, not 70000."),
        ("[storage]\nmax_mb = true", "storage.max_mb must be a number"),
        ("[storage]\nmax_mb = nan", "storage.max_mb must be from 1"),
        ('[model]\nhead = "SECRET"', "model.head must be one of: softmax, svm"),
        ('timezone = "Manila"', "timezone 'Manila' is unknown. Did you mean Asia/Manila?"),
        ('timezone = "json://SECRET"', "timezone is unknown."),
        ("[cameras.east]\nignore = [[0, 0, 640, 50]]", "each from 0 to 1"),
        ("\nstation = SECRET", "line 2"),
    ],
)
def test_error_names_the_fault_and_holds_no_secret(tmp_path, text, expected_message):
    with pytest.raises(UserError, match=re.escape(expected_message)) as error_info:
        load_toml(tmp_path, text)
    error = error_info.value
    assert "config.toml" in error.message
    assert "SECRET" not in error.message
    assert error.__cause__ is None
    assert error.__context__ is None


def test_first_fault_in_the_file_is_reported(tmp_path):
    with pytest.raises(UserError, match=r"serve\.port"):
        load_toml(tmp_path, "[serve]\nport = -1\n[watch]\nfolder = 1")


def test_keys_map_to_their_attributes(tmp_path):
    text = """
        station = "hill"
        timezone = "UTC"
        watch.folder = "/photos"
        cameras.east = { ignore = [[0, 0, 1, 0.5]], occasional = true, mm_per_pixel = 2 }
        model = { head = "SVM", threads = 3 }
        serve.names = ["paddy.local"]
        sync = { every_minutes = 5, crops_a_day = 7 }
    """
    config = load_toml(tmp_path, text)
    assert config.station_name == "hill"
    assert config.timezone_name == "UTC"
    assert config.watch.directory == Path("/photos")
    assert config.get_camera("East").to_settings() == {
        "ignore": [[0, 0, 1, 0.5]],
        "occasional": True,
        "mm_per_pixel": 2,
    }
    assert config.model.head == "svm"
    assert config.model.thread_count == 3
    assert config.serve.host_names == ["paddy.local"]
    assert config.sync.interval_minutes == 5
    assert config.sync.max_crops_per_day == 7


def test_byte_order_mark_and_crlf_are_accepted(tmp_path):
    config = load_toml(tmp_path, '\ufefftimezone = "asia/manila"\r\n[watch]\r\nfolder = "photos"\r\n')
    assert config.timezone_name == "Asia/Manila"
    assert config.watch.directory == tmp_path / "photos"


def test_example_is_valid_with_every_line_uncommented(tmp_path):
    text = re.sub(r"(?m)^# (?=\w+ = |\[)", "", EXAMPLE_CONFIG_PATH.read_text())
    config = load_toml(tmp_path, text)
    assert config.station_name == "north-plot"
    assert config.get_camera("Pi").ignore_zones
    assert config.sync.url
