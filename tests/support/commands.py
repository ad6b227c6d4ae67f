"""Running the commands as a user does, in this process or in a subprocess."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager

from click.testing import CliRunner

from edge.cli import main

EDGE_COMMAND = [sys.executable, "-m", "edge"]
_POLL_INTERVAL_SECONDS = 0.05


def invoke_command(command, *arguments, exit_code=0, **options):
    """Run the Click `command` in this process, assert that it ends with `exit_code`, and return Click's result."""
    result = CliRunner().invoke(command, [str(argument) for argument in arguments], catch_exceptions=False, **options)
    assert result.exit_code == exit_code, result.output
    return result


def run_edge(*arguments, exit_code=0, **options):
    """Run `edge` with `arguments` through `invoke_command`."""
    return invoke_command(main, *arguments, exit_code=exit_code, **options)


def get_json_report(*arguments):
    """Return the parsed output of `edge report` for the whole history."""
    result = run_edge("report", "--since", "all", "--format", "json", *arguments)
    return json.loads(result.stdout)


def scan_to_json(*arguments, exit_code=0):
    """Return the parsed output of `edge scan --json`, with one dictionary for each photo."""
    result = run_edge("scan", "--json", *arguments, exit_code=exit_code)
    return [json.loads(line) for line in result.stdout.splitlines()]


@contextmanager
def start_process(*arguments, command=EDGE_COMMAND, **options):
    """Yield a subprocess that runs `command` with `arguments`, and kill it on exit. `options` are for `Popen`."""
    process = subprocess.Popen([*command, *map(str, arguments)], **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def wait_until(condition, timeout_seconds=60):
    """Call `condition` until it returns a true value, and return that value. Fail after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while True:
        value = condition()
        if value:
            return value
        assert time.monotonic() < deadline, f"the condition was not met within {timeout_seconds} s"
        time.sleep(_POLL_INTERVAL_SECONDS)
