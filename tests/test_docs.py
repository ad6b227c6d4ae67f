"""Checks that the documentation covers the commands and the configuration, and that its links resolve."""

import re
from dataclasses import is_dataclass
from pathlib import Path

import click
import pytest

from edge.cli import main as edge_command
from edge.config.schema import CameraConfig, Config, get_fields_by_key
from train.cli import main as train_command

REPOSITORY_DIRECTORY = Path(__file__).parents[1]
DOCS_DIRECTORY = REPOSITORY_DIRECTORY / "docs"
README_PATH = REPOSITORY_DIRECTORY / "README.md"
DOCS_PAGES = sorted(DOCS_DIRECTORY.rglob("*.md"))
ALL_PAGES = sorted(REPOSITORY_DIRECTORY.glob("*.md")) + DOCS_PAGES
COMMON_OPTIONS = {"--config", "--data-dir"}  # documented once, above the tables of commands


def collect_commands(name, command):
    """Return the commands under `command` that are not groups, by their full name."""
    if not isinstance(command, click.Group):
        return {name: command}
    commands_by_name = {}
    for subcommand_name in command.list_commands(None):
        subcommand = command.get_command(None, subcommand_name)
        commands_by_name |= collect_commands(f"{name} {subcommand_name}", subcommand)
    return commands_by_name


def find_command_row(command_name):
    """Return the table row that documents `command_name`, or "" if there is none."""
    reference_text = (DOCS_DIRECTORY / "reference/commands.md").read_text()
    row_match = re.search(rf"^\| `{re.escape(command_name)}[ `].*", reference_text, re.MULTILINE)
    return row_match[0] if row_match else ""


def list_configuration_keys(section_type, prefix=""):
    """Return the dotted keys of `section_type` and of its nested sections."""
    keys = []
    for key, field in get_fields_by_key(section_type).items():
        if key == "cameras":
            keys += list_configuration_keys(CameraConfig, "cameras.NAME.")
        elif is_dataclass(field.type):
            keys += list_configuration_keys(field.type, f"{key}.")
        else:
            keys.append(prefix + key)
    return keys


def read_prose(page):
    """Return the text of `page` without its fenced code blocks."""
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def extract_links(page):
    """Return the target path and the anchor of each relative link in `page`. The anchor may be empty."""
    links = []
    for relative_path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read_prose(page)):
        target_path = page.parent / relative_path if relative_path else page
        links.append((target_path.resolve(), anchor))
    return links


def extract_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def format_page_id(page):
    return str(page.relative_to(REPOSITORY_DIRECTORY))


@pytest.fixture(scope="module")
def commands_by_name():
    return collect_commands("edge", edge_command) | collect_commands("train", train_command)


def test_reference_lists_every_command(commands_by_name):
    undocumented_commands = [name for name in commands_by_name if not find_command_row(name)]
    assert undocumented_commands == []


def test_reference_lists_every_option(commands_by_name):
    undocumented_options = []
    for name, command in commands_by_name.items():
        options = {parameter.opts[0] for parameter in command.params if isinstance(parameter, click.Option)}
        documented_options = set(re.findall(r"--[\w-]+", find_command_row(name))) | COMMON_OPTIONS
        undocumented_options += [f"{name} {option}" for option in sorted(options - documented_options)]
    assert undocumented_options == []


def test_reference_lists_exactly_the_configuration_keys():
    reference_text = (DOCS_DIRECTORY / "reference/configuration.md").read_text()
    documented_keys = re.findall(r"^\| `([\w.]+)` \|", reference_text, re.MULTILINE)
    assert sorted(documented_keys) == sorted(list_configuration_keys(Config))


@pytest.mark.parametrize("page", ALL_PAGES, ids=format_page_id)
def test_link_targets_exist(page):
    missing_paths = [target_path for target_path, _ in extract_links(page) if not target_path.exists()]
    assert missing_paths == []


@pytest.mark.parametrize("page", ALL_PAGES, ids=format_page_id)
def test_link_anchors_match_headings(page):
    missing_anchors = [
        f"{target_path.name}#{anchor}"
        for target_path, anchor in extract_links(page)
        if anchor and anchor not in extract_anchors(target_path)
    ]
    assert missing_anchors == []


def test_readme_lists_every_page():
    linked_paths = {target_path for target_path, _ in extract_links(README_PATH)}
    unlisted_pages = [format_page_id(page) for page in DOCS_PAGES if page.resolve() not in linked_paths]
    assert unlisted_pages == []
