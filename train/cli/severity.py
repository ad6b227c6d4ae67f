"""`train severity`: evaluate the severity measurement, or train its tissue network."""

from pathlib import Path

import click

from edge.cli.options import EXISTING_DIRECTORY, model_option, with_optional_config
from edge.config.station import Station
from edge.system.errors import UserError
from train.cli.options import OUTPUT_FILE, data_argument, seed_option

_COMPOSED_LEAF_COUNT = 60


@click.command()
@data_argument
@click.option(
    "--on-paper",
    "on_paper_directory",
    type=EXISTING_DIRECTORY,
    required=True,
    help="Healthy leaves on paper, to compose leaves from.",
)
@click.option(
    "--canopy", "canopy_directory", type=EXISTING_DIRECTORY, required=True, help="Healthy canopy, to set behind them."
)
@click.option(
    "--healthy", "healthy_directories", type=EXISTING_DIRECTORY, multiple=True, help="More close-ups of healthy leaves."
)
@click.option("--split", type=click.Choice(["test", "train"]), default="test", help="Of the outlines. Default: test.")
@click.option(
    "--fit", "weights_path", type=OUTPUT_FILE, help="Instead, fit the tissue network to the train split and save it."
)
@model_option
@seed_option
@with_optional_config
def severity(
    station: Station,
    data_directories: tuple[Path, ...],
    on_paper_directory: Path,
    canopy_directory: Path,
    healthy_directories: tuple[Path, ...],
    split: str,
    weights_path: Path | None,
    model_path: Path | None,
    seed: int,
) -> None:
    """Check the diseased percentage against known areas. Example: train severity photos --on-paper A --canopy B"""
    from edge.imaging.path_patterns import iter_photo_paths
    from edge.inference.registry import load_model
    from edge.inference.scanner import Scanner
    from train.data.composed_leaves import compose_leaves, extract_masked_lesions
    from train.data.severity_references import read_outlined_references
    from train.evaluation.severity import evaluate_healthy_photos, evaluate_references
    from train.training.tissue import save_tissue_network, train_tissue_network

    close_up_directories = (on_paper_directory, *healthy_directories)
    paths_by_directory = {}
    for directory in (*close_up_directories, canopy_directory):
        paths_by_directory[directory] = list(iter_photo_paths(directory))
        if not paths_by_directory[directory]:
            raise UserError(f"{directory} holds no photos.")

    outlined_photos = read_outlined_references(data_directories, "train" if weights_path else split)
    blade_paths = paths_by_directory[on_paper_directory]
    canopy_paths = paths_by_directory[canopy_directory]
    lesions = extract_masked_lesions(outlined_photos)
    composed_leaves = list(compose_leaves(blade_paths, canopy_paths, lesions, _COMPOSED_LEAF_COUNT, seed))
    if weights_path:
        close_up_paths = [path for directory in close_up_directories for path in paths_by_directory[directory]]
        save_tissue_network(train_tissue_network(outlined_photos, composed_leaves, close_up_paths, seed), weights_path)
        return

    scanner = Scanner(load_model(station, model_path), thread_count=1)
    click.echo(f"{scanner.model.version}, with 95% intervals")
    references_by_title = {"composed leaves": composed_leaves, f"model-outlined {split} photos": outlined_photos}
    for title, references in references_by_title.items():
        for line in evaluate_references(title, references, scanner):
            click.echo(line)
    for directory, paths in paths_by_directory.items():
        click.echo(f"{directory}: {evaluate_healthy_photos(paths, scanner)}")
