"""`edge adapt`, and the parts that `edge model upgrade` shares with it."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from edge.cli.label_options import label_option
from edge.cli.options import EXISTING_DIRECTORY, track_progress, with_station
from edge.config.station import Station
from edge.system.errors import UserError
from edge.system.text import escape_unprintable, format_count

if TYPE_CHECKING:
    from edge.adaptation.status import AdaptationOutcome, MetricChange
    from edge.datasets.annotations import LabelledPhoto

dataset_option = click.option(
    "--from",
    "dataset_directory",
    type=EXISTING_DIRECTORY,
    help="Labelled photos, such as folders named blast and healthy.",
)


@click.command()
@dataset_option
@label_option
@click.option("--forget-photos", is_flag=True, help="Withdraw the photos that were given earlier with --from.")
@with_station
def adapt(station: Station, dataset_directory: Path | None, label_mapping: dict[str, str], forget_photos: bool) -> None:
    """Fit the model to your reviews and photos, and install it if that helps. Example: edge adapt"""
    photos = load_training_photos(dataset_directory, label_mapping)
    from edge.adaptation.pipeline import PhotoUpdate, adapt_model  # slow, so a faulty data set is reported first

    outcome = adapt_model(station, PhotoUpdate(dataset_directory, photos, forget_photos), track_progress)
    if outcome.kind == "too_few":
        advice = "Review crops on the page of `edge serve`, or give labelled folders with --from."
        raise UserError("\n".join([*map(escape_unprintable, outcome.notes), advice]))
    print_outcome(outcome)


def load_training_photos(dataset_directory: Path | None, label_mapping: dict[str, str]) -> list[LabelledPhoto]:
    """Print a summary of the data set in `dataset_directory`, if any, and return its photos outside the test split.

    Raises:
        UserError: The data set is invalid, or `label_mapping` misspells one of its class names.
    """
    if not dataset_directory:
        return []
    from edge.adaptation.samples import exclude_test_split
    from edge.datasets.class_names import check_mapping_for_typos
    from edge.datasets.loader import load_dataset

    dataset = load_dataset(dataset_directory, label_mapping)
    click.echo(dataset.summary)
    check_mapping_for_typos(label_mapping, dataset.names)
    photos = exclude_test_split(dataset.photos)
    excluded_count = len(dataset.photos) - len(photos)
    if excluded_count:
        click.echo(f"Left out {format_count(excluded_count, 'photo')} of the test split or its groups.")
    return photos


def print_outcome(outcome: AdaptationOutcome) -> None:
    """Print the notes, the metrics, the conclusion and the next step of `outcome`."""
    lines = [escape_unprintable(note) for note in outcome.notes]
    if outcome.changes:
        lines.append(format_metric_table("On your labels", outcome.changes))
    lines.append(outcome.format_message())
    if outcome.installed_file_name:
        lines.append(f"Installed {escape_unprintable(outcome.version)}. `edge model rollback` undoes it.")
    lines.append(outcome.format_next_step())
    click.echo("\n".join(lines))


def format_metric_table(heading: str, changes: Sequence[MetricChange]) -> str:
    """Return a table of `changes`, with `heading` above its first column."""
    from edge.adaptation.status import list_metric_rows

    lines = [_format_metric_line(heading, "Before", "After")]
    for row in list_metric_rows(changes):
        counts = _format_metric_line(row.title, f"{row.before}/{row.total}", f"{row.after}/{row.total}")
        lines.append(f"{counts}  {row.format_trend()}")
    return "\n".join(lines)


def _format_metric_line(title: str, before: str, after: str) -> str:
    return f"{title:32}{before:>10}{after:>10}"
