from dataclasses import replace

from edge.inference.model_file import embed_metadata
from edge.inference.registry import SHIPPED_MODEL_PATH
from edge.inference.runtime import Model
from tests.support.commands import run_edge


def test_doctor_warns_when_the_shipped_model_is_newer(tmp_path):
    shipped_model = Model(SHIPPED_MODEL_PATH)
    older_metadata = replace(shipped_model.metadata, training=shipped_model.metadata.training | {"made": ""})
    older_path = tmp_path / "older.onnx"
    older_path.write_bytes(embed_metadata(shipped_model.content, older_metadata))
    assert "edge model upgrade" not in run_edge("doctor").stdout

    run_edge("model", "install", older_path)
    assert "edge model upgrade" in run_edge("doctor").stdout


def test_doctor_passes_a_healthy_station(write_config):
    write_config()

    assert "problem" not in run_edge("doctor").stdout


def test_doctor_reports_every_problem(write_config, watch_directory):
    write_config('[alerts]\ncommand = ["/no/siren"]')
    watch_directory.rmdir()

    output = run_edge("doctor", exit_code=1).stdout

    assert "Create or mount it" in output
    assert "alerts.command cannot be run" in output


def test_doctor_reports_an_invalid_configuration(write_config):
    write_config("[alert]")

    assert "Did you mean alerts" in run_edge("doctor", exit_code=1).stdout
