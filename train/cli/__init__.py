"""The `train` command. Each subcommand is the module of the same name, which is imported only when it is needed."""

import click

from edge.cli.group import LazyCommandGroup


@click.group(cls=LazyCommandGroup, package=__name__)
@click.version_option(package_name="blastwatch")
def main() -> None:
    """Build, quantise and measure models for `edge`."""
