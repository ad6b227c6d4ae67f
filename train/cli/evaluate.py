"""`train evaluate`: measure a model's detection accuracy on labelled photos."""

import functools
import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

from edge.cli.options import json_option, model_option, track_progress, with_optional_config
from edge.config.station import Station
from edge.datasets.splits import TEST, parse_split_name
from edge.system.errors import UserError
from train.cli.options import OUTPUT_FILE, data_argument, extended_label_option, initialize_torch

if TYPE_CHECKING:
    from train.data.dataset import Example

_ALL_SPLITS = "all"


@click.command()
@data_argument
@extended_label_option
@model_option
@click.option("--split", help="Default: test if there is one, or else all.")
@click.option(
    "--stress", "include_stress", is_flag=True, help="Also in other light, and with the lesions made small or pasted."
)
@click.option("--plot", "plot_path", type=OUTPUT_FILE, help="Draw recall against false alarms in this PNG.")
@json_option
@with_optional_config
def evaluate(
    station: Station,
    data_directories: tuple[Path, ...],
    label_mapping: dict[str, str],
    model_path: Path | None,
    split: str | None,
    include_stress: bool,
    plot_path: Path | None,
    as_json: bool,
) -> None:
    """Score a model through edge's own detector. Example: train evaluate my-boxes --model model.onnx"""
    from edge.inference.registry import load_model
    from edge.inference.scanner import Scanner
    from train.data.dataset import exclude_small_photos, read_examples
    from train.evaluation.metrics import compute_metrics_by_set, format_confusion_matrix, format_metrics_table
    from train.evaluation.trials import generate_original_trials, generate_stress_trials, run_trial

    log = functools.partial(click.echo, err=True)
    examples = read_examples(data_directories, label_mapping, log)
    scanner = Scanner(load_model(station, model_path))
    threshold = scanner.model.metadata.threshold
    if not split:
        split = TEST if any(example.split == TEST for example in examples) else _ALL_SPLITS
    examples = _select_split(examples, split)

    trials = track_progress(generate_original_trials(examples), len(examples), "Scanning")
    outcomes = [run_trial(trial, scanner) for trial in trials]
    stress_trials = generate_stress_trials(exclude_small_photos(examples, log)) if include_stress else ()
    stress_outcomes = [run_trial(trial, scanner) for trial in stress_trials]
    metrics_by_set = compute_metrics_by_set(outcomes + stress_outcomes, threshold)
    if as_json:
        click.echo(json.dumps({set_name: metrics.to_dict() for set_name, metrics in metrics_by_set.items()}))
    else:
        click.echo(f"{scanner.model.version} on split {split}, with 95% intervals")
        click.echo(format_metrics_table(metrics_by_set))
        click.echo(f"\n{format_confusion_matrix(outcomes)}")

    if plot_path:
        initialize_torch()  # Matplotlib comes with the same extra
        from train.evaluation.recall_plot import plot_recall_curves

        plot_recall_curves(outcomes, threshold, plot_path)


def _select_split(examples: list[Example], split: str) -> list[Example]:
    """Return the `examples` in the split that the user named `split`. Raise `UserError` if there are none."""
    split_name = parse_split_name(split) or split.lower()
    selected_examples = [example for example in examples if split_name in (_ALL_SPLITS, example.split)]
    if not selected_examples:
        raise UserError(f"No photo is in a split named {split}.")
    return selected_examples
