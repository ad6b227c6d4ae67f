"""`edge doctor`."""

import sys

import click

from edge.cli.options import add_station_options, load_current_station
from edge.system.errors import UserError
from edge.system.text import escape_unprintable

_COLOR_BY_LEVEL = {"ok": "green", "warning": "yellow", "problem": "red"}


@click.command()
@add_station_options
def doctor() -> None:
    """Check the set-up and say how to mend it, exiting 1 on a problem. Example: edge doctor"""
    from edge.daemon.diagnostics import CheckResult, run_checks

    try:
        results = run_checks(load_current_station())
    except UserError as error:
        results = iter([("configuration", CheckResult("problem", error.message))])
    has_problem = False
    for subject, result in results:
        level_label = click.style(f"{result.level:8}", _COLOR_BY_LEVEL[result.level])
        click.echo(f"{level_label}{subject}: {escape_unprintable(result.text)}")
        if result.level == "problem":
            has_problem = True
    sys.exit(1 if has_problem else 0)
