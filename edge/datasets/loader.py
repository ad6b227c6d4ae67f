"""Loading a dataset directory: each photo's label, boxes, split and group."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from edge.datasets.annotations import LabelledPhoto, LabelRecord
from edge.datasets.class_names import LabelMapping, get_mapped_label
from edge.datasets.file_index import FileIndex
from edge.datasets.formats.dispatch import read_label_records
from edge.datasets.formats.photo_lists import MANIFEST_FILE_NAME
from edge.datasets.label_resolver import UNLABELLED_NAME, LabelResolver
from edge.datasets.labelling import PhotoLabeller
from edge.datasets.splits import SPLITS, TEST
from edge.imaging.decoding import UnreadablePhotoError, decode_photo, read_photo_bytes
from edge.system.errors import UserError
from edge.system.text import escape_unprintable, format_count

# Roboflow names each augmented copy of a photo ORIGINAL_jpg.rf.HASH.
_ROBOFLOW_STEM = re.compile(r"(?P<original_name>.+)\.rf\.[0-9a-zA-Z]{16,}")
_SAME_IMAGE_CORRELATION = 0.9  # two thumbnails that correlate more strongly show the same photo
_THUMBNAIL_SIDE_PIXELS = 24


@dataclass(frozen=True)
class Dataset:
    """The labelled photos of one directory."""

    photos: list[LabelledPhoto]
    summary: str  # for the terminal: each class name, with its label and counts
    names: set[str]  # every class name and directory name, for `check_mapping_for_typos`


def load_dataset(directory: Path, label_mapping: LabelMapping | None = None) -> Dataset:
    """Load the labelled photos under `directory`, which is a dataset or a part of one.

    Args:
        directory: The directory to read.
        label_mapping: Labels or splits for the dataset's names. They override the built-in synonyms.

    Raises:
        UserError: There are no photos, a label file is invalid or in an unsupported format, a class name is unknown,
            or two label sources contradict each other.
        OSError: A directory cannot be listed.
    """
    file_index = FileIndex(directory.resolve())
    resolver = LabelResolver(label_mapping or {})
    derived_paths = file_index.remove_derived_images()
    photo_paths = file_index.list_requested_photos()
    if not photo_paths:
        detail = ", only masks or annotated previews" if derived_paths else ""
        raise UserError(f"{directory}: holds no photos{detail}.")

    records_by_photo = defaultdict(list)
    for record in read_label_records(file_index, resolver.label_mapping):
        records_by_photo[record.photo_path].append(record)
    labeller = PhotoLabeller(file_index, resolver, records_by_photo)
    augmentation_groups = _group_augmented_copies(photo_paths, file_index.root)

    photos = []
    for path in photo_paths:
        photo = labeller.label_photo(path)
        if photo is None:
            continue
        records = records_by_photo[path]
        source = next((record.source for record in records if record.source), file_index.requested_directory.name)
        group = next((record.group for record in records if record.group), augmentation_groups.get(path, ""))
        split = _resolve_split(path, records, file_index, resolver.label_mapping)
        photos.append(replace(photo, source=source, split=split, group=group))

    if derived_paths and UNLABELLED_NAME in resolver.unknown_names and not labeller.box_file_suffixes:
        raise UserError(
            f"{min(derived_paths)}: masks are not read. Export boxes or polygons, as COCO, YOLO or Pascal VOC."
        )
    resolver.check_unknown_names()
    if not photos:
        raise UserError(f"{directory}: every photo is ignored by --label.")

    names = {class_name for class_name, _label in resolver.photo_counts}
    for photo_directory in {path.parent for path in photo_paths}:
        names.update(photo_directory.parts)
    return Dataset(photos, _format_summary(directory, photos, resolver, derived_paths, file_index.root), names)


def _resolve_split(
    photo_path: Path, records: list[LabelRecord], file_index: FileIndex, label_mapping: LabelMapping
) -> str:
    """Return the split of `photo_path`, or an empty string.

    If any source says "test", that wins. Otherwise the manifest outranks other files, which outrank directory names.
    """
    mapped_values = [get_mapped_label(name, label_mapping) for name in file_index.get_directory_names(photo_path)]
    directory_splits = {value for value in mapped_values if value in SPLITS}
    if not directory_splits:
        directory_splits.add(file_index.get_directory_split(photo_path))
    for record in records:
        if record.boxes is not None:
            directory_splits.add(file_index.get_directory_split(record.label_path))

    file_splits = {record.split for record in records if record.split}
    if TEST in directory_splits or TEST in file_splits:
        return TEST
    manifest_splits = {
        record.split for record in records if record.split and record.label_path.name == MANIFEST_FILE_NAME
    }
    candidates = manifest_splits or file_splits or directory_splits
    return next((split for split in SPLITS if split in candidates), "")


def _format_summary(
    directory: Path, photos: list[LabelledPhoto], resolver: LabelResolver, derived_paths: set[Path], root: Path
) -> str:
    heading = f"Read {format_count(len(photos), 'photo')} in {escape_unprintable(directory)}"
    for split, photo_count in Counter(photo.split for photo in photos if photo.split).items():
        heading += f", {photo_count:,} {split}"
    lines = [f"{heading}:", *resolver.format_count_table()]
    if derived_paths:
        image_count = format_count(len(derived_paths), "picture")
        example = escape_unprintable(min(derived_paths).relative_to(root))
        lines.append(f"  Left out {image_count} that a tool made from the photos, such as {example}")
    return "\n".join(lines)


def _group_augmented_copies(photo_paths: Sequence[Path], root: Path) -> dict[Path, str]:
    """Return a group name for each of Roboflow's augmented copies in `photo_paths`.

    Within one directory, copies with the same original name are one photo. In another directory that name may belong
    to a different leaf, so there the copies join the group only if their thumbnails match.
    """
    copies_by_original: dict[str, dict[Path, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for path in photo_paths:
        match = _ROBOFLOW_STEM.fullmatch(path.stem)
        if match:
            copies_by_original[match["original_name"]][path.parent].append(path)

    groups: dict[Path, str] = {}
    for original_name, copies_by_directory in copies_by_original.items():
        load_thumbnail = functools.cache(_load_thumbnail)  # one cache for each name bounds the memory
        earlier_paths: list[Path] = []
        for directory, copy_paths in copies_by_directory.items():
            group = (directory.relative_to(root.parent) / original_name).as_posix()
            for earlier_path in earlier_paths:
                if any(_is_same_image(load_thumbnail(earlier_path), load_thumbnail(path)) for path in copy_paths):
                    group = groups[earlier_path]
                    break
            groups |= dict.fromkeys(copy_paths, group)
            earlier_paths += copy_paths
    return groups


def _load_thumbnail(photo_path: Path) -> np.ndarray:
    """Return a grayscale thumbnail with zero mean and unit norm, which is invariant to brightness and contrast."""
    side = _THUMBNAIL_SIDE_PIXELS
    try:
        image = decode_photo(read_photo_bytes(photo_path), draft_side=4 * side).image
    except UnreadablePhotoError:
        return np.zeros((side, side))  # the error is reported when the photo is used
    pixels = np.asarray(image.convert("L").resize((side, side)), float)
    return (pixels - pixels.mean()) / (pixels.std() * side + 1e-9)


def _is_same_image(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether two thumbnails match under any of the eight flips and quarter turns."""
    orientations = (np.rot90(thumbnail, turn_count) for thumbnail in (second, second.T) for turn_count in range(4))
    return any((first * oriented).sum() > _SAME_IMAGE_CORRELATION for oriented in orientations)
