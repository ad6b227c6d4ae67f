import subprocess
import sys

import pytest

from tests.support.commands import run_edge

LIST_IMPORTS_SCRIPT = """
import sys
from edge.cli import main
try:
    main()
except SystemExit:
    print(*sys.modules, file=sys.stderr)
"""


def list_imported_modules(*arguments):
    """Run `edge` with `arguments` in a new process, and return the names of the modules that it imported."""
    process = subprocess.run(
        [sys.executable, "-c", LIST_IMPORTS_SCRIPT, *arguments], capture_output=True, text=True, check=True
    )
    return set(process.stderr.split())


def test_user_error_is_printed_without_a_traceback():
    result = run_edge("alerts", "ack", exit_code=1)
    assert result.stderr == "Error: Give the ids that `edge alerts list` shows, or --all.\n"


def test_os_error_names_the_file(tmp_path):
    result = run_edge("watch", "--once", tmp_path / "missing", exit_code=1)
    assert result.stderr == f"Error: {tmp_path / 'missing'}: No such file or directory\n"


@pytest.mark.parametrize("module_name", ["group", "options", "label_options"])
def test_helper_module_is_not_a_command(module_name):
    assert "No such command" in run_edge(module_name, exit_code=2).stderr


def test_help_imports_no_slow_library():
    modules = list_imported_modules("--help")
    assert "edge.cli.scan" in modules
    assert modules & {"numpy", "onnxruntime", "pydantic_core", "sqlalchemy"} == set()


@pytest.mark.parametrize("arguments", [["status"], ["report"], ["model", "show"]], ids=" ".join)
def test_reading_the_configuration_does_not_import_the_pydantic_model_layer(write_config, arguments):
    write_config()
    modules = list_imported_modules(*arguments)
    assert "pydantic_core" in modules
    assert "pydantic" not in modules
