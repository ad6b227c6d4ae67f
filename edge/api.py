"""The Python API, which `edge` exports: `scan` for one photo, and `Scanner` for many."""

import functools
import os
from pathlib import Path

import numpy as np
from PIL import Image

from edge.domain.scan_result import ScanResult
from edge.inference import scanner
from edge.inference.registry import SHIPPED_MODEL_PATH
from edge.inference.runtime import Model
from edge.reports.scans import build_scan_result
from edge.system import clock

type Source = str | os.PathLike[str] | bytes | Image.Image | np.ndarray


class Scanner:
    """Keeps a model loaded for many photos. Several threads may share one instance."""

    def __init__(self, model: str | os.PathLike[str] | None = None, *, threads: int = 0) -> None:
        """Load a model.

        Args:
            model: The path of a model file. The default is the shipped model.
            threads: The number of threads for each scan. With 0 there is one for each core, up to four.

        Raises:
            UserError: The model file is unreadable or invalid.
        """
        model_path = Path(model) if model else SHIPPED_MODEL_PATH
        self._scanner = scanner.Scanner(Model(model_path), threads)

    @property
    def model(self) -> str:
        """The model's name and a prefix of its hash."""
        return self._scanner.model.version

    def scan(self, source: Source) -> ScanResult:
        """Find the lesions in one photo.

        Args:
            source: A path, a file's bytes, a Pillow image, or an RGB array of uint8 with shape (height, width, 3).

        Returns:
            The result. If the photo is unreadable or unusable, its `status` is not "ok" and it has a `reason`.

        Raises:
            TypeError: `source` has another type.
            ValueError: `source` is an array with another dtype or shape.
        """
        path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
        prepared_scan = self._scanner.prepare_photo(_convert_source(source))
        completed_scan = self._scanner.analyze_photo(prepared_scan)
        return build_scan_result(completed_scan, path, clock.get_system_timezone())


def scan(source: Source) -> ScanResult:
    """Find the lesions in the photo `source` with the shipped model. `Scanner.scan` gives the types and errors."""
    return _get_default_scanner().scan(source)


@functools.cache
def _get_default_scanner() -> Scanner:
    return Scanner(threads=1)  # leaves no worker threads running in the host application


def _convert_source(source: Source) -> Path | bytes | Image.Image:
    """Return `source` as one of the types that the decoder accepts."""
    if isinstance(source, str | os.PathLike):
        return Path(source)
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if isinstance(source, Image.Image):
        return source
    if not isinstance(source, np.ndarray):
        raise TypeError(f"Give a path, bytes, a Pillow image or an RGB array, not {type(source).__name__}.")
    if source.dtype != np.uint8 or source.ndim != 3 or source.shape[2] != 3:
        raise ValueError(f"An array must be RGB uint8 of shape (height, width, 3), not {source.dtype} {source.shape}.")
    return Image.fromarray(source)
