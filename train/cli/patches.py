"""`train patches`: cut the paper's patches from labelled photos and save them."""

from pathlib import Path

import click

from edge.cli.label_options import label_option
from edge.cli.options import OUTPUT_DIRECTORY
from edge.system.errors import UserError
from train.cli.options import data_argument, seed_option


@click.command()
@data_argument
@click.option("--out", "output_directory", type=OUTPUT_DIRECTORY, required=True)
@label_option
@seed_option
def patches(
    data_directories: tuple[Path, ...], output_directory: Path, label_mapping: dict[str, str], seed: int
) -> None:
    """Cut the paper's balanced 128 px patches from photos with boxes. Example: train patches my-boxes --out patches"""
    from train.baselines.patches import select_patches, write_patches
    from train.data.dataset import read_examples

    if output_directory.exists() and any(output_directory.iterdir()):
        raise UserError(f"{output_directory} is not empty. Choose a new directory for --out.")
    selected_patches = select_patches(read_examples(data_directories, label_mapping, click.echo), seed)
    write_patches(selected_patches, output_directory)
    positive_count = sum(1 for patch in selected_patches if patch.is_positive)
    negative_count = len(selected_patches) - positive_count
    click.echo(f"Wrote {positive_count} positive and {negative_count} negative patches to {output_directory}.")
