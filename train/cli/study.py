"""`train study`: reproduce the comparison of methods by Liang et al."""

from dataclasses import replace
from pathlib import Path

import click

from edge.cli.label_options import label_option
from edge.cli.options import OUTPUT_DIRECTORY
from train.cli.options import POSITIVE_INTEGER, data_argument, initialize_torch, seed_option, threads_option


@click.command()
@data_argument
@click.option("--out", "output_directory", type=OUTPUT_DIRECTORY, required=True, help="Run again to resume.")
@click.option("--quick", "is_quick", is_flag=True, help="Run every experiment at a small scale, in a few minutes.")
@click.option("--epochs", "epoch_count", type=POSITIVE_INTEGER, help="Default: 150.")
@click.option("--repeats", "repeat_count", type=POSITIVE_INTEGER, help="Of the learning curves. Default: 10.")
@threads_option
@label_option
@seed_option
def study(
    data_directories: tuple[Path, ...],
    output_directory: Path,
    is_quick: bool,
    epoch_count: int | None,
    repeat_count: int | None,
    thread_count: int | None,
    label_mapping: dict[str, str],
    seed: int,
) -> None:
    """Repeat the study of Liang et al. on your photos or patches. Example: train study my-boxes --out study --quick"""
    initialize_torch(thread_count)
    from train.baselines.report import REPORT_FILE_NAME, SUMMARY_FILE_NAME, run_study
    from train.baselines.study import PAPER_CONFIG, QUICK_CONFIG, Study
    from train.data.dataset import read_examples

    defaults = QUICK_CONFIG if is_quick else PAPER_CONFIG
    config = replace(
        defaults,
        epoch_count=epoch_count or defaults.epoch_count,
        repeat_count=repeat_count or defaults.repeat_count,
        seed=seed,
    )
    examples = read_examples(data_directories, label_mapping, click.echo)
    summary = run_study(Study(examples, config, output_directory))
    for method, metrics in summary.group_fold_metrics.items():
        click.echo(f"{method:24} accuracy {metrics.accuracy:.1%}  AUC {metrics.auc:.3f}")
    click.echo(f"Wrote {output_directory / SUMMARY_FILE_NAME} and {output_directory / REPORT_FILE_NAME}.")
