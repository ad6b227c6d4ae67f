"""The wheel, the lock files and the systemd units."""

import ast
import re
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
MAX_EXPOSURE = 25  # of 100, as `systemd-analyze security` scores a unit


def list_requirements(*extras):
    lines = [*PROJECT["dependencies"], *(line for extra in extras for line in PROJECT["optional-dependencies"][extra])]
    return [Requirement(line) for line in lines]


def read_locked_versions(name):
    text = (ROOT / "requirements" / name).read_text()
    return dict(re.findall(r"^([\w.-]+)==(\S+)", text, re.MULTILINE))


def find_imported_modules(directory):
    """Return the top-level names of the third-party modules that the Python files in `directory` import."""
    names = set()
    for path in (ROOT / directory).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.level == 0:
                names.add(node.module)
    return {name.partition(".")[0] for name in names} - sys.stdlib_module_names - {"edge", "tests", "train"}


@pytest.mark.parametrize(
    ("directory", "extras"),
    [("edge", ["sync"]), ("deploy", []), ("train", ["train"]), ("tests", ["sync", "train", "dev"])],
)
def test_every_imported_package_is_declared(directory, extras):
    declared_names = {canonicalize_name(requirement.name) for requirement in list_requirements(*extras)}
    distributions = packages_distributions()
    undeclared_modules = [
        module
        for module in find_imported_modules(directory)
        if declared_names.isdisjoint(map(canonicalize_name, distributions[module]))
    ]
    assert undeclared_modules == []


@pytest.mark.parametrize(("name", "extras"), [("station.txt", ["sync"]), ("development.txt", ["sync", "train", "dev"])])
def test_lock_file_satisfies_pyproject_and_names_no_index(name, extras):
    versions = read_locked_versions(name)
    for requirement in list_requirements(*extras):
        assert versions[canonicalize_name(requirement.name)] in requirement.specifier
    assert "://" not in (ROOT / "requirements" / name).read_text()


def test_tests_run_with_the_versions_that_a_station_installs():
    assert read_locked_versions("station.txt").items() <= read_locked_versions("development.txt").items()


@pytest.mark.slow
def test_wheel_runs_the_demo_outside_the_checkout_without_torch(tmp_path):
    build_command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build_command, cwd=ROOT, check=True, capture_output=True)
    (wheel_path,) = tmp_path.glob("*.whl")
    site_directory = tmp_path / "site"
    zipfile.ZipFile(wheel_path).extractall(site_directory)

    source_paths = [path for name in ("edge", "train") for path in (ROOT / name).rglob("*.*") if path.suffix != ".pyc"]
    missing_paths = [path for path in source_paths if not (site_directory / path.relative_to(ROOT)).exists()]
    assert missing_paths == []

    program = (
        "import sys, edge.cli\n"
        "sys.modules['torch'] = sys.modules['train'] = None\n"
        f"assert edge.cli.__file__.startswith('{site_directory}')\n"
        "edge.cli.main()"
    )
    demo_command = [sys.executable, "-c", program, "demo", "--out", tmp_path / "demo"]
    assert b"Possible leaf blast" in subprocess.check_output(demo_command, cwd=site_directory)


@pytest.mark.parametrize("unit_path", sorted((ROOT / "systemd").glob("*.service")), ids=lambda path: path.name)
def test_unit_is_hardened_and_parses(find_program, unit_path):
    command = [find_program("systemd-analyze"), "security", "--offline=true", f"--threshold={MAX_EXPOSURE}", unit_path]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout
    assert "Unknown" not in process.stderr
    assert "Failed to parse" not in process.stderr
