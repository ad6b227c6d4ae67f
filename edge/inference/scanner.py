"""Scanning a photo: decoding, quality checks, detection and severity. Every command that analyzes photos uses this."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from PIL import Image

from edge.domain.detection import Detection
from edge.domain.scan_result import ScanStatus
from edge.domain.severity import Severity
from edge.imaging.decoding import MAX_PIXELS, UnreadablePhotoError, load_photo
from edge.imaging.metadata import PhotoMetadata
from edge.imaging.pyramid import build_pyramid
from edge.imaging.quality import check_exposure_and_color
from edge.inference.frame_quality import load_shipped_network
from edge.inference.pipeline import detect_lesions
from edge.inference.proposals import MapFunction
from edge.inference.runtime import Model
from edge.inference.segmentation.measurement import measure_severity
from edge.system.clock import Stopwatch

_MAX_DEFAULT_THREAD_COUNT = 4
_MAX_PREFETCH_PIXELS = 25_000_000  # A larger photo is not decoded while another is in memory.


@dataclass(frozen=True)
class Scan:
    """The result of scanning one photo.

    Attributes:
        status: `failed` if the photo cannot be decoded, `unusable` if it fails a quality check, and otherwise `ok`.
        reason: Why `status` is not `ok`, in English.
        size: The width and height of the upright photo, unless it cannot be decoded.
        levels: The photo's pyramid.
    """

    status: ScanStatus
    reason: str | None = None
    size: tuple[int, int] | None = None
    metadata: PhotoMetadata = field(default_factory=PhotoMetadata)
    detection: Detection = field(default_factory=Detection)
    severity: Severity = field(default_factory=Severity)
    levels: list[Image.Image] = field(default_factory=list, repr=False)


class Scanner:
    """Scans photos with one model. A bad photo raises no error, and is reported by the status of its `Scan`."""

    def __init__(self, model: Model, thread_count: int = 0) -> None:
        """Use `thread_count` threads. The value 0 means one for each available core, up to four."""
        self.model = model
        self._quality_network = load_shipped_network()
        self.stopwatch = Stopwatch()
        self.thread_count = thread_count or min(os.process_cpu_count() or 1, _MAX_DEFAULT_THREAD_COUNT)
        # Decoding and detection use one pool. With more busy threads than cores, detection would starve the decoder.
        self._pool = ThreadPoolExecutor(self.thread_count) if self.thread_count > 1 else None
        self.map_function: MapFunction = self._pool.map if self._pool else map

    def scan(self, content: bytes, ignore_zones: Iterable[list[float]] = (), max_pixels: int = MAX_PIXELS) -> Scan:
        """Scan the file `content`, by calling `prepare_photo` and then `analyze_photo`."""
        return self.analyze_photo(self.prepare_photo(content, max_pixels), ignore_zones)

    def prepare_photo(self, source: bytes | Path | Image.Image, max_pixels: int = MAX_PIXELS) -> Scan:
        """Decode `source`, build its pyramid, and check its exposure and color. It fails if it exceeds `max_pixels`."""
        try:
            with self.stopwatch.measure_stage("decode"):
                photo = load_photo(source, max_pixels, defer=self.model.metadata.uses_half_size)
        except UnreadablePhotoError as error:
            return Scan("failed", str(error))
        with self.stopwatch.measure_stage("pyramid"):
            levels = build_pyramid(photo.image)
        with self.stopwatch.measure_stage("quality"):
            reason = check_exposure_and_color(levels)
        return Scan("unusable" if reason else "ok", reason, photo.image.size, photo.metadata, levels=levels)

    def analyze_photo(self, scan: Scan, ignore_zones: Iterable[list[float]] = ()) -> Scan:
        """Add the detection and severity to a `scan` from `prepare_photo`, unless its status is not `ok`.

        Lesions that are centered in one of `ignore_zones` are omitted. A zone is [left, top, right, bottom], as
        fractions of the photo's size.
        """
        if scan.status != "ok":
            return scan
        with self.stopwatch.measure_stage("quality"):
            assessment = self._quality_network.assess_frame(scan.levels)
        if assessment.is_decisive:
            return replace(scan, status="unusable", reason=assessment.reason)
        zones = np.array(list(ignore_zones)).reshape(-1, 4)
        detection = detect_lesions(scan.levels, self.model, zones, self.map_function, self.stopwatch)
        reason = assessment.get_unusable_reason(detection)
        if reason:
            return replace(scan, status="unusable", reason=reason)
        if detection.plant_cover is not None:  # Results of a model of format 1 have never had a plant cover.
            detection = replace(detection, plant_cover=assessment.plant_cover)
        with self.stopwatch.measure_stage("measure"):
            return replace(scan, detection=detection, severity=measure_severity(scan.levels, detection))

    def scan_files(self, paths: Iterable[Path]) -> Iterator[tuple[Path, Scan]]:
        """Yield each of `paths` with its scan, in order. With several threads, the next photo is decoded in advance.

        To limit memory use, the `levels` of each scan are cleared when the next scan is requested.
        """
        pending: deque[tuple[Path, Future[Scan] | None]] = deque()
        for path in paths:
            prefetch = self._pool.submit(self.prepare_photo, path, _MAX_PREFETCH_PIXELS) if self._pool else None
            pending.append((path, prefetch))
            if len(pending) > 1:
                yield from self._finish_scan(*pending.popleft())
        if pending:
            yield from self._finish_scan(*pending.popleft())

    def _finish_scan(self, path: Path, prefetch: Future[Scan] | None) -> Iterator[tuple[Path, Scan]]:
        """Yield the one result for `path`, and then release its pixels."""
        scan = prefetch.result() if prefetch else None
        if scan is None or scan.status == "failed":  # A prefetch also fails if the photo is too large for it.
            scan = self.prepare_photo(path)
        scan = self.analyze_photo(scan)
        yield path, scan
        scan.levels.clear()
