"""The manifest of the photos that trained and measured the shipped model, and assembling those from downloads."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from edge.datasets.formats.photo_lists import MANIFEST_FILE_NAME
from edge.imaging.path_patterns import iter_photo_paths
from edge.system.tables import read_table
from train.data.dataset import compute_short_digest

MANIFEST_PATH = Path(__file__).with_name("reference.csv")

type PhotoStatus = Literal["same", "different", "missing"]


@dataclass(frozen=True)
class _ManifestEntry:
    path: str  # relative to the data directory
    dataset_name: str
    digest: str


def copy_reference_photos(data_directory: Path, download_directories: Iterable[Path]) -> int:
    """Copy each reference photo that `data_directory` lacks from `download_directories`, matching by digest.

    The manifest is copied too, since it gives each photo its split and group.

    Returns:
        The number of photos that were copied.
    """
    downloads_by_digest = {
        compute_short_digest(path): path for directory in download_directories for path in iter_photo_paths(directory)
    }
    missing_entries = [
        entry
        for entry in _read_manifest()
        if entry.digest in downloads_by_digest and not (data_directory / entry.path).exists()
    ]
    for entry in missing_entries:
        target_path = data_directory / entry.path
        target_path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(downloads_by_digest[entry.digest], target_path)
    if missing_entries and not (data_directory / MANIFEST_FILE_NAME).exists():
        shutil.copyfile(MANIFEST_PATH, data_directory / MANIFEST_FILE_NAME)
    return len(missing_entries)


def verify_reference_photos(data_directory: Path) -> dict[str, Counter[PhotoStatus]]:
    """Count, for each dataset in the manifest, its photos in `data_directory` by status. Other files are ignored."""
    counts_by_dataset: dict[str, Counter[PhotoStatus]] = defaultdict(Counter)
    for entry in _read_manifest():
        status = _get_photo_status(data_directory / entry.path, entry.digest)
        counts_by_dataset[entry.dataset_name][status] += 1
    return counts_by_dataset


def _get_photo_status(path: Path, expected_digest: str) -> PhotoStatus:
    if not path.is_file():
        return "missing"
    return "same" if compute_short_digest(path) == expected_digest else "different"


def _read_manifest() -> list[_ManifestEntry]:
    rows = read_table(MANIFEST_PATH, ("path", "set", "sha256"))
    return [_ManifestEntry(row["path"], row["set"], row["sha256"]) for _, row in rows]
