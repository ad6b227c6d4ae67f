"""The `edge` command. Each subcommand is in the module of its name, which is imported only when it is needed.

A subcommand imports the packages that do its work inside its function. `edge --help` loads every subcommand, and
must not wait for NumPy, SQLAlchemy or ONNX Runtime. A command's docstring is its help text.
"""

import click

from edge.cli.group import LazyCommandGroup
from edge.cli.options import add_station_options


@click.group(cls=LazyCommandGroup, package=__name__)
@add_station_options
@click.version_option(package_name="blastwatch")
def main() -> None:
    """Watch a camera folder for rice leaf blast. Try: edge demo"""
