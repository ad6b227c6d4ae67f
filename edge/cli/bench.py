"""`edge bench`."""

import json
from pathlib import Path

import click

from edge.cli.options import EXISTING_FILE, json_option, model_option, threads_option, with_optional_config
from edge.config.station import Station
from edge.system.text import format_count


@click.command()
@click.argument("photos", nargs=-1, type=EXISTING_FILE)
@json_option
@model_option
@threads_option
@with_optional_config
def bench(
    station: Station, photos: tuple[Path, ...], as_json: bool, model_path: Path | None, thread_count: int | None
) -> None:
    """Time each stage on this device, on your photos or a drawn 12 MP one. Example: edge bench"""
    from edge.daemon.benchmark import run_benchmark

    metrics = run_benchmark(station, photos, model_path, thread_count or 0)
    if as_json:
        click.echo(json.dumps(metrics))
        return
    input_description = "your photos" if photos else "a drawn photo"
    thread_description = format_count(metrics["threads"], "thread")
    click.echo(f"{metrics['model']} on {input_description} of {metrics['megapixels']} MP, {thread_description}")
    for stage, seconds in metrics["seconds"].items():
        click.echo(f"  {stage:14}{seconds * 1000:8.1f} ms")
    click.echo(f"  {'peak memory':14}{metrics['peak_mb']:6}   MB")
