import resource
import signal
import subprocess
import sys
from dataclasses import replace

import pytest

from edge.inference import registry
from edge.inference.model_file import embed_metadata, read_model_metadata
from edge.inference.runtime import Model
from edge.system.errors import UserError
from tests.support.commands import EDGE_COMMAND, run_edge


def write_model_variant(path, **metadata_changes):
    """Write the shipped model to `path` with changed metadata."""
    model = Model(registry.SHIPPED_MODEL_PATH)
    path.write_bytes(embed_metadata(model.content, replace(model.metadata, **metadata_changes)))
    return path


def test_a_model_that_detects_nothing_is_rejected_by_install_and_by_doctor(station, tmp_path):
    path = write_model_variant(tmp_path / "strict.onnx", threshold=1 - 1e-9)
    assert "finds none of the six" in run_edge("model", "install", path, exit_code=1).stderr
    station.models_directory.mkdir(parents=True, exist_ok=True)
    path.rename(station.models_directory / "000001.onnx")
    assert "finds none of the six" in run_edge("doctor", exit_code=1).stdout


def test_a_model_whose_metadata_has_a_wrong_type_is_not_installed(station, tmp_path):
    path = write_model_variant(tmp_path / "invalid.onnx", training=["2027-01-01"])
    with pytest.raises(UserError, match=r"not a usable model.*training"):
        registry.install_model(station, path)
    assert registry.list_installed_models(station) == []


def test_an_installation_that_runs_out_of_disk_space_leaves_no_file(station):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    command = [*EDGE_COMMAND, "model", "install", registry.SHIPPED_MODEL_PATH]
    result = subprocess.run(command, preexec_fn=limit_file_size, capture_output=True, text=True)
    assert result.returncode == 1
    assert "The model in use is unchanged" in result.stderr
    assert list(station.models_directory.iterdir()) == []


def test_a_model_is_not_installed_while_the_lock_is_held(station, monkeypatch):
    monkeypatch.setattr(registry, "_LOCK_TIMEOUT_SECONDS", 0)
    with registry.lock_models(station), pytest.raises(UserError, match="Another command"):
        registry.install_model(station, registry.SHIPPED_MODEL_PATH)
    assert registry.list_installed_models(station) == []


def test_metadata_is_read_without_loading_the_model(tmp_path):
    path = write_model_variant(tmp_path / "custom.onnx", name='đồng "A"', training={"note": "x" * 20_000})
    assert read_model_metadata(path) == Model(path).metadata


@pytest.mark.parametrize("content", [b"corrupt", b""])
def test_a_corrupt_model_file_has_no_metadata(tmp_path, content):
    path = tmp_path / "corrupt.onnx"
    path.write_bytes(content)
    assert read_model_metadata(path) is None


@pytest.mark.slow
def test_the_shipped_model_is_newer_only_than_a_model_with_an_earlier_date(station, tmp_path, monkeypatch):
    older_path = write_model_variant(tmp_path / "older.onnx", training={"made": "2026-01-01"})
    shipped_path = write_model_variant(tmp_path / "shipped.onnx", training={"made": "2027-01-01"})
    newer_path = write_model_variant(tmp_path / "newer.onnx", training={"made": "2028-01-01"})
    monkeypatch.setattr(registry, "SHIPPED_MODEL_PATH", shipped_path)
    assert registry.get_model_origin(station) == "shipped"
    assert not registry.is_shipped_model_newer(station)

    registry.install_model(station, older_path)
    assert registry.get_model_origin(station) == "installed"
    assert registry.is_shipped_model_newer(station)

    registry.install_model(station, newer_path)
    assert registry.get_model_origin(station) == "installed"
    assert not registry.is_shipped_model_newer(station)

    registry.install_model(station, shipped_path)
    assert registry.get_model_origin(station) == "shipped"
    assert not registry.is_shipped_model_newer(station)


def test_scanning_does_not_import_onnx_or_pydantic():
    script = "import sys, edge; edge.scan(b''); print(sorted({'onnx', 'pydantic'} & set(sys.modules)))"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert result.stdout.strip() == "[]"
