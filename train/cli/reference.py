"""`train reference`: assemble and verify the photos that the shipped model was trained and measured on."""

from pathlib import Path

import click

from edge.cli.options import EXISTING_DIRECTORY, OUTPUT_DIRECTORY
from edge.system.text import format_count


@click.command()
@click.argument("data_directory", metavar="FOLDER", type=OUTPUT_DIRECTORY)
@click.option(
    "--from",
    "download_directories",
    type=EXISTING_DIRECTORY,
    multiple=True,
    help="First copy in the reference photos that this directory holds.",
)
def reference(data_directory: Path, download_directories: tuple[Path, ...]) -> None:
    """Lay out the reference photos, and check them against the manifest. Example: train reference data"""
    from train.data.reference import copy_reference_photos, verify_reference_photos

    if download_directories:
        copied_count = copy_reference_photos(data_directory, download_directories)
        click.echo(f"Copied {format_count(copied_count, 'photo')}.")
    counts_by_dataset = verify_reference_photos(data_directory)
    for name, counts in counts_by_dataset.items():
        click.echo(f"{name:12} {counts['same']:5} same {counts['different']:5} different {counts['missing']:5} missing")
    if any(counts["different"] or counts["missing"] for counts in counts_by_dataset.values()):
        raise SystemExit(1)
