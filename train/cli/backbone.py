"""`train backbone`: write the frozen backbone that `edge` ships."""

from pathlib import Path

import click

from edge.cli.options import OUTPUT_DIRECTORY
from train.cli.options import initialize_torch


@click.command()
@click.argument("output_directory", metavar="DIR", type=OUTPUT_DIRECTORY)
def backbone(output_directory: Path) -> None:
    """Download DINOv2-small, and write it to DIR as two ONNX files with int8 weights. Example: train backbone edge"""
    initialize_torch()
    from train.export.backbone import export_backbone

    for path in export_backbone(output_directory):
        click.echo(f"Wrote {path}: {path.stat().st_size / 1e6:.1f} MB.")
