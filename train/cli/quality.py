"""`train quality`: fit the network that decides whether a frame can be judged, and estimates its plant cover."""

from pathlib import Path

import click

from edge.cli.label_options import label_option
from edge.cli.options import OUTPUT_DIRECTORY
from edge.system.errors import UserError
from edge.system.files import write_atomically
from train.cli.options import OUTPUT_FILE, data_argument, initialize_torch, seed_option, threads_option


@click.command()
@data_argument
@click.option("--out", "output_path", type=OUTPUT_FILE, required=True, help="The ONNX file to write.")
@click.option(
    "--wide-view",
    "wide_sources",
    metavar="NAME",
    multiple=True,
    help="A dataset whose photos show many plants. The others are close-ups, which may be softer.",
)
@click.option(
    "--cache",
    "cache_directory",
    type=OUTPUT_DIRECTORY,
    default="runs/quality",
    show_default=True,
    help="Where features are stored, so that an interrupted run resumes.",
)
@label_option
@seed_option
@threads_option
def quality(
    data_directories: tuple[Path, ...],
    output_path: Path,
    wide_sources: tuple[str, ...],
    cache_directory: Path,
    label_mapping: dict[str, str],
    seed: int,
    thread_count: int | None,
) -> None:
    """Fit the frame quality check. Photos labelled no_rice show other things, and all the rest are usable rice.

    Example: train quality canopy leaves no-rice --wide-view canopy --out edge/quality.onnx
    """
    initialize_torch(thread_count)
    from train.data.dataset import exclude_test_groups, read_examples
    from train.data.quality_frames import is_large_enough
    from train.export.quality import export_quality_network
    from train.models.quality import Backbone
    from train.training.quality import collect_cover_pixels, fit_content_head, fit_cover_head, fit_fault_head
    from train.training.quality_features import NO_RICE_CLASS, FeatureCache

    label_mapping = {NO_RICE_CLASS: NO_RICE_CLASS} | label_mapping
    examples = exclude_test_groups(read_examples(data_directories, label_mapping, click.echo))
    examples = [example for example in examples if is_large_enough(example)]
    sources = sorted({example.source for example in examples})
    for source in wide_sources:
        if source not in sources:
            raise UserError(f"--wide-view {source} names no dataset. The datasets are: {', '.join(sources)}.")
    if not any(example.disease == NO_RICE_CLASS for example in examples):
        raise UserError(f"No training photo is labelled {NO_RICE_CLASS}. Add a dataset of photos without rice.")

    backbone = Backbone()
    table = FeatureCache(cache_directory, backbone, seed, click.echo).build_table(examples, wide_sources)
    content_head = fit_content_head(table)
    fault_head = fit_fault_head(table, seed)
    pixel_features, pixel_targets = collect_cover_pixels(examples, wide_sources, backbone, seed)
    cover_head = fit_cover_head(pixel_features, pixel_targets, seed)
    output_path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(output_path, export_quality_network(backbone, content_head, fault_head, cover_head))
    click.echo(f"Wrote {output_path}, fitted to {len(table.labels)} frames.")
