"""`edge demo`."""

import tempfile
from pathlib import Path

import click

from edge.cli.options import OUTPUT_DIRECTORY, add_station_options
from edge.config.schema import Config, WatchConfig
from edge.config.station import Station
from edge.system import clock
from edge.system.errors import UserError


@click.command()
@click.option(
    "--out", "output_directory", type=OUTPUT_DIRECTORY, help="Where to put its files. Default: a new temporary folder."
)
@add_station_options
def demo(output_directory: Path | None) -> None:
    """Run drawn photos through the real watcher. Example: edge demo"""
    from edge.cli.report import print_summary_report
    from edge.daemon.main_loop import watch_directory
    from edge.demo.scenes import write_demo_photos
    from edge.domain.filters import ReportQuery
    from edge.inference.registry import load_model
    from edge.inference.scanner import Scanner
    from edge.reports.scans import save_overlay

    if output_directory is None:
        output_directory = Path(tempfile.mkdtemp(prefix="blastwatch-demo-"))
    elif output_directory.exists() and any(output_directory.iterdir()):
        raise UserError(f"{output_directory} is not empty. Choose a new folder.")
    output_directory = output_directory.absolute()
    photo_directory = output_directory / "camera"
    config = Config(station_name="demo", watch=WatchConfig(settle_seconds=0))
    station = Station(config, output_directory / "data")

    click.echo("Drawing six days of paddy scenes for two cameras. They are drawn, not real photos.")
    last_photo_path = write_demo_photos(photo_directory, clock.now().astimezone(config.tzinfo))
    click.echo("Scanning them with the shipped model.\n")
    watch_directory(station, photo_directory, once=True)
    click.echo()
    print_summary_report(station, ReportQuery(since="7d"))

    last_scan = Scanner(load_model(station)).scan(last_photo_path.read_bytes())
    overlay_path = save_overlay(last_scan, last_photo_path, output_directory, reserved_paths=set())
    click.echo(f"\nOpen the last photo with its lesions marked: {overlay_path}")
    click.echo(f"See the phone page: edge serve --data-dir {station.data_directory}")
