"""`train fit`: train a float model on labelled photos."""

from pathlib import Path
from typing import Any

import click

from edge.cli.options import OUTPUT_DIRECTORY
from train.cli.options import (
    DEFAULT_RUN_DIRECTORY,
    POSITIVE_INTEGER,
    data_argument,
    extended_label_option,
    initialize_torch,
    seed_option,
    threads_option,
)


@click.command()
@data_argument
@extended_label_option
@click.option(
    "--out",
    "run_directory",
    type=OUTPUT_DIRECTORY,
    default=DEFAULT_RUN_DIRECTORY,
    show_default=True,
    help="The run directory. Run again to resume.",
)
@click.option("--network", type=click.Choice(["detector", "cnn2"]), default="detector", help="cnn2 is the paper's.")
@click.option(
    "--steps",
    "step_count",
    type=POSITIVE_INTEGER,
    default=4000,
    show_default=True,
    help="For the detector. Raise it to continue a finished run.",
)
@click.option("--epochs", "epoch_count", type=POSITIVE_INTEGER, default=150, show_default=True, help="For cnn2.")
@click.option(
    "--validation",
    "validation_fraction",
    type=click.FloatRange(0, 0.5),
    default=0.2,
    show_default=True,
    help="The fraction of photos to hold out, by group.",
)
@click.option(
    "--shrink-boxes",
    "box_scale",
    type=click.FloatRange(0.3, 1),
    default=1.0,
    show_default=True,
    help="Multiplies the sides of loose boxes.",
)
@click.option(
    "--boxes",
    "box_overrides_path",
    type=click.Path(exists=True, dir_okay=False, resolve_path=True),
    help="A CSV of boxes to train the detector on, in place of the data set's.",
)
@click.option(
    "--start-from",
    "parent_run_directory",
    type=click.Path(exists=True, file_okay=False, resolve_path=True),
    help="A finished run of the detector, whose weights this one starts from.",
)
@click.option(
    "--pretrained/--no-pretrained",
    "is_pretrained",
    default=True,
    help="Start from ImageNet weights, and distil from DINOv2.",
)
@threads_option
@seed_option
def fit(data_directories: tuple[Path, ...], run_directory: Path, thread_count: int | None, **options: Any) -> None:
    """Train a model on labelled photos. Example: train fit my-boxes my-folders"""
    initialize_torch(thread_count)
    from train.baselines.cnn import train_cnn2_model
    from train.training.detector import train_detector
    from train.training.run_directory import TrainingConfig

    config = TrainingConfig([str(directory.resolve()) for directory in data_directories], **options)
    if config.network == "detector":
        train_detector(run_directory, config)
    else:
        train_cnn2_model(run_directory, config)
    click.echo(f"Finished. Next: train export {run_directory}")
