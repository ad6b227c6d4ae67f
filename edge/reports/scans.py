"""The input and output of `edge scan`: the list of photos, a result and a line of text for each, and overlays."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import tzinfo
from pathlib import Path

from edge.domain.detection import Lesion
from edge.domain.scan_result import MeasuredLesion, ScanResult
from edge.domain.severity import Outline
from edge.imaging.path_patterns import find_photos_to_scan
from edge.imaging.rendering import draw_overlay, encode_jpeg
from edge.imaging.timestamps import resolve_capture_time
from edge.inference.scanner import Scan
from edge.system import clock
from edge.system.errors import UserError
from edge.system.text import escape_unprintable, format_count

_MAX_OVERLAY_STEM_LENGTH = 200  # characters; leaves room for the suffix in a file name


def expand_paths(paths: Sequence[str]) -> tuple[list[str], dict[Path, str]]:
    """Replace each directory in `paths` with the photos under it, keeping the spelling that the user typed.

    Returns:
        The paths to scan, and the reason for each image in a directory that is skipped.

    Raises:
        UserError: A directory contains no photos.
    """
    photo_paths = []
    skip_reasons: dict[Path, str] = {}
    for path in paths:
        if not Path(path).is_dir():
            photo_paths.append(path)
            continue
        directory_photos, directory_skip_reasons = find_photos_to_scan(Path(path))
        if not directory_photos:
            raise UserError(f"{escape_unprintable(path)} holds no photos.")
        photo_paths += [f"{path.rstrip('/')}/{photo_path.relative_to(path)}" for photo_path in directory_photos]
        skip_reasons |= directory_skip_reasons
    return photo_paths, skip_reasons


def build_scan_result(scan: Scan, path: str | None, zone: tzinfo) -> ScanResult:
    """Convert `scan` to the public result.

    `path` is the photo's file, or None for a photo in memory. Capture times without an offset are in `zone`.

    Raises:
        OSError: The file at `path` has disappeared since it was decoded.
    """
    width, height = scan.size or (None, None)
    capture_time = None
    if scan.size:
        photo_path = Path(path) if path else None
        mtime_seconds = photo_path.stat().st_mtime if photo_path else 0
        capture_time = resolve_capture_time(scan.metadata.times, photo_path, mtime_seconds, zone, clock.now())
    detection = scan.detection
    severity = scan.severity
    return ScanResult(
        path=path,
        status=scan.status,
        reason=scan.reason,
        width=width,
        height=height,
        taken_at=capture_time.timestamp if capture_time else None,
        time_source=capture_time.source if capture_time else None,
        score=detection.score,
        lesions=_attach_outlines(detection.lesions, severity.outlines),
        other_lesions=_attach_outlines(detection.other_lesions, severity.other_outlines),
        diagnosis=detection.diagnosis if scan.status == "ok" else None,
        plant_cover=detection.plant_cover,
        diseased_percent=severity.diseased_percent,
        grade=severity.grade,
        view=severity.view,
        crowded=detection.is_crowded,
    )


def _attach_outlines(lesions: Iterable[Lesion], outlines: Iterable[Outline | None]) -> tuple[MeasuredLesion, ...]:
    """Pair `lesions` with `outlines`, which is shorter if the severity was not measured."""
    padded_outlines = itertools.chain(outlines, itertools.repeat(None))
    return tuple(
        MeasuredLesion(
            x=lesion.x,
            y=lesion.y,
            w=lesion.w,
            h=lesion.h,
            score=lesion.score,
            disease=lesion.disease,
            area=outline.area_pixels if outline else None,
            length=outline.length_pixels if outline else None,
            outline=outline.polygon if outline else None,
        )
        for lesion, outline in zip(lesions, padded_outlines)
    )


def format_scan_line(result: ScanResult, overlay_path: Path | None) -> str:
    """Return the line that `edge scan` prints for `result`, ending with `overlay_path` if there is one."""
    if result.status != "ok":
        return escape_unprintable(f"{result.path}: {result.status}, {result.reason}")
    if result.lesions or result.other_lesions:
        parts = [*_format_lesion_counts(result), _format_severity(result)]
    else:
        parts = ["no lesions found"]
    if result.crowded:
        parts.append("too many marks to check them all, so there may be more")
    line = f"{result.path}: {', '.join(parts)}, best score {result.score:.2f}"
    if overlay_path:
        line += f" -> {overlay_path}"
    return escape_unprintable(line)


def _format_lesion_counts(result: ScanResult) -> list[str]:
    blast_part = format_count(len(result.lesions), "blast lesion") if result.lesions else "no blast lesions"
    other_counts = Counter(lesion.disease.replace("_", " ") for lesion in result.other_lesions)
    return [blast_part, *(f"{count} {disease}" for disease, count in other_counts.most_common())]


def _format_severity(result: ScanResult) -> str:
    if result.diseased_percent is None:
        return "diseased share not measurable"
    text = f"{result.diseased_percent:.2g}% diseased"
    return f"{text} (SES grade {result.grade})" if result.grade else text


def save_overlay(scan: Scan, photo_path: Path, output_directory: Path, reserved_paths: set[Path]) -> Path:
    """Write the photo of `scan` with its lesions marked into `output_directory`, and return the new file's path.

    The file is named after `photo_path`, with a number if that name is in `reserved_paths`: the resolved paths of the
    scanned photos and of this run's other overlays. The new path is added to that set.

    Raises:
        OSError: The directory or the file cannot be written.
    """
    output_directory.mkdir(parents=True, exist_ok=True)
    stem = photo_path.stem[:_MAX_OVERLAY_STEM_LENGTH]
    overlay_path = output_directory / f"{stem}.lesions.jpg"
    numbers = itertools.count(2)
    while overlay_path.resolve() in reserved_paths:
        overlay_path = output_directory / f"{stem}-{next(numbers)}.lesions.jpg"
    reserved_paths.add(overlay_path.resolve())
    lesions = (*scan.detection.lesions, *scan.detection.other_lesions)
    overlay_path.write_bytes(encode_jpeg(draw_overlay(scan.levels[0], lesions, severity=scan.severity)))
    return overlay_path
