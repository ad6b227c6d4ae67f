"""`edge model`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edge.cli.adapt import dataset_option, format_metric_table, load_training_photos, print_outcome
from edge.cli.label_options import label_option
from edge.cli.options import (
    EXISTING_FILE,
    add_station_options,
    json_option,
    track_progress,
    with_optional_config,
    with_station,
)
from edge.config.station import Station
from edge.system.errors import UserError
from edge.system.text import escape_unprintable

if TYPE_CHECKING:
    from edge.inference.runtime import Model


@click.group()
@add_station_options
def model() -> None:
    """Show, install, upgrade or roll back the model. Example: edge model show"""


@model.command()
@json_option
@with_optional_config
def show(station: Station, as_json: bool) -> None:
    """Describe the model in use. Example: edge model show"""
    from edge.inference import registry

    active_model = registry.load_model(station)
    properties: dict[str, Any] = {
        "version": active_model.version,
        "file": str(registry.get_active_model_path(station)),
        "shipped": registry.get_model_origin(station) == "shipped",
        "shipped_is_newer": registry.is_shipped_model_newer(station),
        "out_of_date": _is_out_of_date(station),
        **active_model.metadata.to_dict(),
    }
    properties["head"] = "svm" if active_model.head else "softmax"  # the head in use, not the model's default
    if as_json:
        click.echo(json.dumps(properties, indent=2))
        return
    flat_properties = properties | properties["training"]
    del flat_properties["training"]
    for key, value in flat_properties.items():
        click.echo(escape_unprintable(f"{key}: {value}"))
    if properties["out_of_date"]:
        click.echo("What the model learnt is out of date. Run `edge adapt`.")


def _is_out_of_date(station: Station) -> bool:
    from edge.inference.registry import get_model_origin

    if get_model_origin(station) != "learnt":
        return False
    from edge.adaptation.labels import is_model_out_of_date  # slow, because it opens the database

    return is_model_out_of_date(station)


@model.command()
@click.argument("model_path", metavar="FILE", type=EXISTING_FILE)
@with_station
def install(station: Station, model_path: Path) -> None:
    """Try a model out and put it in use, with no restart. Example: edge model install mine.onnx"""
    from edge.inference.registry import install_model, load_model

    try:
        previous_model = load_model(station)
    except UserError:  # Installing is how a damaged model is replaced.
        previous_model = None
    installed_model = install_model(station, model_path)
    click.echo(f"Installed {escape_unprintable(installed_model.version)}. `edge model rollback` undoes it.")
    if previous_model and previous_model.content != installed_model.content:
        _print_comparison(station, previous_model, installed_model)


def _print_comparison(station: Station, previous_model: Model, new_model: Model) -> None:
    from edge.adaptation.comparison import compare_models
    from edge.adaptation.status import list_metric_rows

    previous_version = escape_unprintable(previous_model.version)
    changes = compare_models(station, previous_model, new_model, track_progress)
    if not changes:
        click.echo(f"The station has no reviewed photos on which to compare it with {previous_version}.")
        return
    click.echo(format_metric_table("On your reviewed lesions", changes))
    if any(row.gain < 0 for row in list_metric_rows(changes)):
        click.echo(f"Some results are worse than with {previous_version}. Run `edge adapt`, or roll back.")


@model.command()
@dataset_option
@label_option
@with_station
def upgrade(station: Station, dataset_directory: Path | None, label_mapping: dict[str, str]) -> None:
    """Move to the newer shipped model, and learn your reviews again. Example: edge model upgrade"""
    photos = load_training_photos(dataset_directory, label_mapping)
    from edge.adaptation.pipeline import PhotoUpdate, upgrade_model  # slow, so a faulty data set is reported first

    print_outcome(upgrade_model(station, PhotoUpdate(dataset_directory, photos), track_progress))


@model.command()
@with_station
def rollback(station: Station) -> None:
    """Go back to the model that was in use before. Example: edge model rollback"""
    from edge.inference.registry import load_model, roll_back_model

    retained_path = roll_back_model(station)
    active_version = escape_unprintable(load_model(station).version)
    click.echo(f"Now using {active_version}. The other is kept as {retained_path}.")
