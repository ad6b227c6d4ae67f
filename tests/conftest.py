"""Fixtures that tests in every directory share."""

import os
import shutil
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from edge.config.schema import Config, WatchConfig
from edge.config.station import Station
from edge.inference.registry import SHIPPED_MODEL_PATH
from edge.inference.runtime import Model
from edge.inference.scanner import Scanner
from edge.storage.connections import open_station_database
from tests.support.requirements import SHARED_DIRECTORY, skip_unless_ci
from tests.support.servers import WebhookServer, run_postgres

settings.register_profile(
    "quick", derandomize=True, max_examples=60, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def isolate_environment(tmp_path, monkeypatch):
    """Hide the machine's own station from every test."""
    for variable_name in ("EDGE_CONFIG", "EDGE_DB", "NOTIFY_SOCKET"):
        monkeypatch.delenv(variable_name, raising=False)
    monkeypatch.setenv("EDGE_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.setattr("edge.config.station.SYSTEM_CONFIG_PATH", tmp_path / "absent.toml")


@pytest.fixture(scope="session")
def shared_data_directory():
    """The directory of reference photos. A CI runner that lacks them sets SKIP_REFERENCE_PHOTOS."""
    if os.environ.get("SKIP_REFERENCE_PHOTOS"):
        pytest.skip("SKIP_REFERENCE_PHOTOS is set")
    directory = SHARED_DIRECTORY / "data"
    if not directory.is_dir():
        skip_unless_ci("the reference photos in ../shared/data")
    return directory


@pytest.fixture(scope="session")
def find_program():
    """A function that returns the path of a program, or skips the test if the program is not installed."""

    def find_executable(name):
        postgres_directories = map(str, Path("/usr/lib/postgresql").glob("*/bin"))
        search_path = os.pathsep.join([os.environ["PATH"], "/usr/sbin", *postgres_directories])
        executable = shutil.which(name, path=search_path)
        if executable is None:
            skip_unless_ci(f"the program {name}")
        return executable

    return find_executable


@pytest.fixture
def watch_directory(tmp_path):
    directory = tmp_path / "camera"
    directory.mkdir()
    return directory


@pytest.fixture
def station(tmp_path, watch_directory):
    watch_config = WatchConfig(directory=watch_directory, settle_seconds=0)
    config = Config(station_name="north", timezone_name="Asia/Manila", watch=watch_config)
    return Station(config, tmp_path / "data")


@pytest.fixture
def database(station):
    with closing(open_station_database(station)) as station_database:
        yield station_database


@pytest.fixture
def write_config(tmp_path, watch_directory, monkeypatch):
    """A function that writes the configuration file that commands read, and returns its path.

    Its argument, `extra_toml`, is appended after the keys of the [watch] section.
    """

    def write_file(extra_toml=""):
        lines = [
            'station = "north"',
            'timezone = "Asia/Manila"',
            "[watch]",
            f'folder = "{watch_directory}"',
            "settle_seconds = 0.1",
            "sweep_seconds = 0.3",
            extra_toml,
        ]
        path = tmp_path / "config.toml"
        path.write_text("\n".join(lines))
        monkeypatch.setenv("EDGE_CONFIG", str(path))
        return path

    return write_file


@pytest.fixture(scope="session")
def scanner():
    return Scanner(Model(SHIPPED_MODEL_PATH), thread_count=1)


@pytest.fixture
def webhook_server():
    with WebhookServer() as server:
        yield server


@pytest.fixture(scope="session")
def postgres(find_program):
    bin_directory = Path(find_program("initdb")).resolve().parent
    with run_postgres(bin_directory) as server:
        yield server
