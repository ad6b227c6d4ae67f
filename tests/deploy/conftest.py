import os
import subprocess
import sys
from pathlib import Path

import pytest

DEPLOY_DIRECTORY = Path(__file__).parents[2] / "deploy"


@pytest.fixture
def stub_program(tmp_path, monkeypatch):
    """Return a function that puts a shell script on PATH in place of a program that needs a Pi."""
    stub_directory = tmp_path / "bin"
    stub_directory.mkdir()
    monkeypatch.setenv("PATH", f"{stub_directory}:{os.environ['PATH']}")

    def write_stub(name, script=""):
        path = stub_directory / name
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)

    return write_stub


@pytest.fixture
def run_script():
    """Return a function that runs a script of deploy/, with its keyword arguments as environment variables."""

    def run(name, *arguments, exit_code=0, **variables):
        interpreter = sys.executable if name.endswith(".py") else "bash"
        environment = os.environ | {key: str(value) for key, value in variables.items()}
        command = [interpreter, DEPLOY_DIRECTORY / name, *arguments]
        process = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert process.returncode == exit_code, process.stderr
        return process

    return run
