"""`edge export`."""

import shlex
from contextlib import closing
from pathlib import Path

import click

from edge.cli.options import OUTPUT_DIRECTORY, with_optional_config
from edge.config.station import Station
from edge.system.text import format_count


@click.command()
@click.argument("output_directory", metavar="[FOLDER]", type=OUTPUT_DIRECTORY, default="blastwatch-export")
@with_optional_config
def export(station: Station, output_directory: Path) -> None:
    """Write the reviewed photos and boxes as a YOLO data set. Example: edge export my-field"""
    from edge.adaptation.export import export_reviews
    from edge.storage.connections import open_station_database

    with closing(open_station_database(station, create=False)) as database:
        summary = export_reviews(database, station, output_directory)
    training_command = ["train", "fit", str(output_directory)]
    for class_name in summary.custom_classes:
        training_command += ["--label", f"{class_name}={class_name}"]
    click.echo(
        f"Wrote {format_count(summary.photo_count, 'photo')} and {format_count(summary.crop_count, 'crop')}, "
        f"holding {format_count(summary.box_count, 'lesion')}, to {output_directory}. "
        f"`{shlex.join(training_command)}` reads it."
    )
