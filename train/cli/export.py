"""`train export`: convert a finished run to an int8 model file."""

from pathlib import Path

import click

from edge.cli.options import EXISTING_DIRECTORY
from train.cli.options import DEFAULT_RUN_DIRECTORY, OUTPUT_FILE, initialize_torch

_PROBABILITY = click.FloatRange(0.01, 0.99)


@click.command()
@click.argument("run_directory", metavar="[RUN]", type=EXISTING_DIRECTORY, default=DEFAULT_RUN_DIRECTORY)
@click.option("--out", "output_path", type=OUTPUT_FILE, help="Default: model.onnx in the run directory.")
@click.option("--threshold", type=_PROBABILITY, help="For a blast lesion. Default: chosen on the validation groups.")
@click.option("--damage-threshold", type=_PROBABILITY, help="For other damage. Default: chosen likewise.")
@click.option(
    "--head",
    "default_head",
    type=click.Choice(["softmax", "svm"]),
    default="softmax",
    help="The model's default head. Both are stored.",
)
def export(
    run_directory: Path,
    output_path: Path | None,
    threshold: float | None,
    damage_threshold: float | None,
    default_head: str,
) -> None:
    """Write a run as one int8 ONNX model, if that agrees with the float one. Example: train export runs/detector"""
    initialize_torch()
    from train.export.release import MODEL_FILE_NAME, export_model
    from train.export.thresholds import ThresholdOverrides

    output_path = output_path or run_directory / MODEL_FILE_NAME
    overrides = ThresholdOverrides(threshold, damage_threshold)
    metadata = export_model(run_directory, output_path, overrides, default_head)
    click.echo(
        f"Wrote {output_path}: {output_path.stat().st_size / 1e6:.1f} MB, threshold {metadata.threshold:g},"
        f" damage threshold {metadata.damage_threshold:g}."
    )
