"""`edge scan`."""

import json
import sys
from pathlib import Path

import click

from edge.cli.options import (
    OUTPUT_DIRECTORY,
    json_option,
    model_option,
    threads_option,
    track_progress,
    with_optional_config,
)
from edge.config.station import Station
from edge.system.text import escape_unprintable


@click.command()
@click.argument("paths", nargs=-1, required=True)
@json_option
@click.option(
    "--overlay", "overlay_directory", type=OUTPUT_DIRECTORY, help="Write each photo here with its lesions marked."
)
@click.option("--mm-per-pixel", type=click.FloatRange(0, 100, min_open=True), help="Also give sizes in mm, in JSON.")
@model_option
@threads_option
@with_optional_config
def scan(
    station: Station,
    paths: tuple[str, ...],
    as_json: bool,
    overlay_directory: Path | None,
    mm_per_pixel: float | None,
    model_path: Path | None,
    thread_count: int | None,
) -> None:
    """Find the lesions in photos or folders, storing nothing. Example: edge scan leaf.jpg --overlay marked"""
    from edge.domain.public_json import serialize_scan
    from edge.inference.registry import load_model
    from edge.inference.scanner import Scanner
    from edge.reports.scans import build_scan_result, expand_paths, format_scan_line, save_overlay

    photo_paths, skip_reasons = expand_paths(paths)  # strings, so that each path is printed as it was typed
    for skipped_path, reason in skip_reasons.items():
        click.echo(escape_unprintable(f"{skipped_path}: skipped, {reason}"), err=True)
    scanner = Scanner(load_model(station, model_path), thread_count or station.config.model.thread_count)
    # An overlay must overwrite neither an input nor another overlay.
    reserved_paths = {Path(path).resolve() for path in photo_paths} if overlay_directory else set()
    scans = track_progress(scanner.scan_files(map(Path, photo_paths)), len(photo_paths), "Scanning")

    has_failure = False
    for typed_path, (photo_path, photo_scan) in zip(photo_paths, scans, strict=True):
        result = build_scan_result(photo_scan, typed_path, station.config.tzinfo)
        overlay_path = None
        if overlay_directory and photo_scan.levels:
            overlay_path = save_overlay(photo_scan, photo_path, overlay_directory, reserved_paths)
        if as_json:
            document = serialize_scan(result, mm_per_pixel)
            if overlay_path:
                document["overlay"] = str(overlay_path)
            print(json.dumps(document), flush=True)
        else:
            print(format_scan_line(result, overlay_path), flush=True)
        if photo_scan.status == "failed":
            has_failure = True
    sys.exit(1 if has_failure else 0)
