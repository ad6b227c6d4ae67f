"""`train context`: add a context classifier and a fusion to an exported model."""

from pathlib import Path
from typing import Any

import click

from edge.cli.options import EXISTING_FILE, OUTPUT_DIRECTORY
from train.cli.options import (
    OUTPUT_FILE,
    POSITIVE_INTEGER,
    data_argument,
    extended_label_option,
    initialize_torch,
    seed_option,
    threads_option,
)


@click.command()
@data_argument
@click.option("--base", "base_model_path", type=EXISTING_FILE, required=True, help="A detector from `train export`.")
@click.option("--out", "output_path", type=OUTPUT_FILE, required=True, help="The model file to write.")
@click.option(
    "--run",
    "run_directory",
    type=OUTPUT_DIRECTORY,
    default="runs/context",
    show_default=True,
    help="Holds the finished stages. Run again to resume.",
)
@click.option("--boxes", "box_overrides_path", type=EXISTING_FILE, help="A CSV of boxes, in place of the data set's.")
@click.option(
    "--shrink-boxes",
    "box_scale",
    type=click.FloatRange(0.3, 1),
    default=1.0,
    show_default=True,
    help="Multiplies the sides of loose boxes.",
)
@click.option(
    "--by-plot",
    "plot_labelled_sources",
    multiple=True,
    metavar="SET",
    help="A data set that is labelled by plot. Its diseased photos are used only if they have boxes.",
)
@click.option(
    "--limit",
    "max_counts_by_source",
    type=(str, POSITIVE_INTEGER),
    multiple=True,
    metavar="SET COUNT",
    callback=lambda _context, _option, pairs: dict(pairs),
    help="Use at most COUNT photos of each label in the data set SET.",
)
@extended_label_option
@threads_option
@seed_option
def context(output_path: Path, run_directory: Path, thread_count: int | None, **options: Any) -> None:
    """Teach a model to judge its candidates in context. Example: train context my-photos --base a.onnx --out b.onnx"""
    initialize_torch(thread_count)
    from train.context.pipeline import ContextConfig, train_context_model

    metadata = train_context_model(run_directory, output_path, ContextConfig(**options))
    click.echo(
        f"Wrote {output_path}: threshold {metadata.threshold:g}, damage threshold {metadata.damage_threshold:g},"
        f" unsure threshold {metadata.unsure_threshold:g}."
    )
