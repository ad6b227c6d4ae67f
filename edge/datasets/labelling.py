"""Deciding each photo's label from its boxes, its photo-level tags and the names of its directories."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from edge.datasets.annotations import LabelledPhoto, LabelRecord, RawBox, create_annotation, get_disease, get_kind
from edge.datasets.class_names import HEALTHY, IGNORE, get_mapped_label, split_words
from edge.datasets.file_index import FileIndex, list_nearest_directories
from edge.datasets.label_resolver import NO_BOX_NAME, UNLABELLED_NAME, LabelResolver
from edge.datasets.splits import SPLITS, is_generic_directory, is_numeric_date, is_photo_directory
from edge.domain.detection import BLAST
from edge.system.errors import UserError

_SAME_BOX_TOLERANCE = 0.02  # as a fraction of the photo's side: the rounding error between two export formats
# In the name of a directory above `blast`, these words suggest that its photos are not confirmed blast.
_NEGATING_WORDS = {"no", "non", "not", "false", "wrong", "rejected", "maybe", "unsure", "predicted", "predictions"}


@dataclass(frozen=True)
class _Tag:
    """A photo-level class name, with the label file or directory that it came from."""

    class_name: str
    origin: Path


class PhotoLabeller:
    """Labels the photos of one dataset. Boxes take precedence over tags, tables and directory names.

    Attributes:
        box_file_suffixes: For each directory of photos that has box files, the suffixes of those files.
    """

    def __init__(
        self, file_index: FileIndex, resolver: LabelResolver, records_by_photo: Mapping[Path, list[LabelRecord]]
    ) -> None:
        """Find the class directories. Raise `UserError` if a blast directory is inside another class."""
        self._root = file_index.root
        self._resolver = resolver
        self._records_by_photo = records_by_photo
        self._numeric_class_names: set[str] = set()
        suffixes_by_directory = defaultdict(set)
        for photo_path, records in records_by_photo.items():
            for record in records:
                if record.boxes is not None:
                    suffixes_by_directory[photo_path.parent].add(record.label_path.suffix.lower())
                    self._numeric_class_names.update(box.class_name for box in record.boxes if box.class_name.isdigit())
        self.box_file_suffixes: dict[Path, set[str]] = dict(suffixes_by_directory)
        self._class_directories = _find_class_directories(file_index, resolver, self.box_file_suffixes.keys())

    def label_photo(self, photo_path: Path) -> LabelledPhoto | None:
        """Return `photo_path` with its label, or None if its class is ignored or unknown.

        The resolver counts the photo, and records any unknown class name.

        Raises:
            UserError: Two label sources contradict each other.
        """
        class_directory = self._class_directories[photo_path.parent]
        if class_directory and self._resolver.find_label(class_directory.name) == IGNORE:
            return self._label_whole_photo(photo_path, class_directory.name, IGNORE)

        records = self._records_by_photo.get(photo_path, [])
        records_with_boxes = [record for record in records if record.boxes]
        if records_with_boxes:
            return self._label_from_boxes(self._select_box_record(records_with_boxes), class_directory)

        has_empty_box_file = any(record.boxes is not None for record in records)
        tags = [_Tag(name, record.label_path) for record in records for name in record.class_names]
        if class_directory and self._is_directory_a_tag(class_directory, photo_path, bool(tags), has_empty_box_file):
            tags.append(_Tag(class_directory.name, class_directory))
        if tags:
            return self._label_from_tags(photo_path, tags)

        # YOLO tools write no label file for a photo without boxes.
        is_yolo_directory = ".txt" in self.box_file_suffixes.get(photo_path.parent, ())
        if has_empty_box_file or (is_yolo_directory and not self._resolver.find_label(UNLABELLED_NAME)):
            return self._label_whole_photo(photo_path, NO_BOX_NAME, HEALTHY)
        label = self._resolver.resolve_label(UNLABELLED_NAME, photo_path)
        return self._label_whole_photo(photo_path, UNLABELLED_NAME, label)

    def _is_directory_a_tag(self, directory: Path, photo_path: Path, has_tags: bool, has_empty_box_file: bool) -> bool:
        """Return whether the name of `directory` labels `photo_path`, which has no boxes."""
        # A dataset is often named after its disease, which does not contradict an empty label file.
        may_be_dataset_name = directory != photo_path.parent or directory == self._root
        if has_empty_box_file and may_be_dataset_name:
            return False
        # An unknown name is used, and therefore reported, only if nothing else labels the photo.
        return bool(self._resolver.find_label(directory.name)) or not (has_tags or has_empty_box_file)

    def _label_whole_photo(self, photo_path: Path, class_name: str, label: str) -> LabelledPhoto | None:
        self._resolver.photo_counts[class_name, label] += 1
        if label == IGNORE:
            return None
        return LabelledPhoto(photo_path, get_kind(label), disease=get_disease(label), class_name=class_name)

    def _label_from_tags(self, photo_path: Path, tags: list[_Tag]) -> LabelledPhoto | None:
        """Label a photo by its `tags`. One file may name several diseases, of which blast takes precedence."""
        # Reversed, so that the first tag of each label is the one that remains.
        tags_by_label = {self._resolver.resolve_label(tag.class_name, tag.origin): tag for tag in reversed(tags)}
        if len(tags_by_label) > 1:
            tags_by_label.pop(IGNORE, None)
        origins = {tag.origin for tag in tags_by_label.values()}
        if len(tags_by_label) > 1 and (HEALTHY in tags_by_label or len(origins) > 1):
            first, second, *_others = tags_by_label.values()
            raise UserError(
                f"{photo_path}: is {first.class_name} by {first.origin}, but {second.class_name} by {second.origin}."
                " Correct one of them."
            )
        label = BLAST if BLAST in tags_by_label else min(tags_by_label)
        return self._label_whole_photo(photo_path, tags_by_label[label].class_name, label)

    def _label_from_boxes(self, record: LabelRecord, class_directory: Path | None) -> LabelledPhoto | None:
        """Label a photo as blast if any box is blast, and otherwise by its most frequent disease."""
        resolver = self._resolver
        boxes = self._rename_class_zero(record.boxes or (), class_directory)
        labelled_boxes = [(box, resolver.resolve_label(box.class_name, record.label_path)) for box in boxes]
        count_keys = [(box.class_name, label) for box, label in labelled_boxes]
        resolver.box_counts.update(count_keys)
        resolver.photo_counts.update(set(count_keys))

        labelled_boxes = [(box, label) for box, label in labelled_boxes if label != IGNORE]
        if not labelled_boxes:
            return None
        label_counts = Counter(label for _box, label in labelled_boxes)
        photo_label = max(
            sorted(label_counts), key=lambda label: (label == BLAST, label != HEALTHY, label_counts[label])
        )
        if photo_label == BLAST and class_directory and resolver.find_label(class_directory.name) == HEALTHY:
            raise UserError(
                f"{record.label_path}: marks blast in {record.photo_path.name}, whose folder is {class_directory.name}."
                " Correct one of them."
            )
        return LabelledPhoto(
            record.photo_path,
            get_kind(photo_label),
            annotations=tuple(create_annotation(label, box.box) for box, label in labelled_boxes if not box.is_crowd),
            disease=get_disease(photo_label),
            class_name=next(box.class_name for box, label in labelled_boxes if label == photo_label),
            crowd_regions=tuple(create_annotation(label, box.box) for box, label in labelled_boxes if box.is_crowd),
        )

    def _rename_class_zero(self, boxes: Sequence[RawBox], class_directory: Path | None) -> Sequence[RawBox]:
        """Name YOLO class 0 after `class_directory`, if no class list names it and no other class number occurs."""
        if not class_directory or not self._resolver.find_label(class_directory.name):
            return boxes
        if self._numeric_class_names != {"0"} or self._resolver.find_label("0"):
            return boxes
        return [replace(box, class_name=class_directory.name) if box.class_name == "0" else box for box in boxes]

    def _select_box_record(self, records: Sequence[LabelRecord]) -> LabelRecord:
        """Return one of a photo's `records`, preferring any format to YOLO. All must have the same boxes."""
        preferred, *others = sorted(records, key=lambda record: record.label_path.suffix.lower() == ".txt")
        for other in others:
            if not (self._has_all_boxes(other, preferred) and self._has_all_boxes(preferred, other)):
                raise UserError(
                    f"{preferred.label_path} and {other.label_path} give {preferred.photo_path.name} different boxes."
                    " Remove one."
                )
        return preferred

    def _has_all_boxes(self, record: LabelRecord, reference: LabelRecord) -> bool:
        """Return whether every box of `reference` has an equivalent in `record`."""
        return all(
            any(self._is_same_box(reference_box, box) for box in record.boxes or ())
            for reference_box in reference.boxes or ()
        )

    def _is_same_box(self, first: RawBox, second: RawBox) -> bool:
        """Return whether two boxes coincide and have the same label. An unknown class name matches any label."""
        if not np.allclose(first.box, second.box, atol=_SAME_BOX_TOLERANCE):
            return False
        labels = {self._resolver.find_label(first.class_name), self._resolver.find_label(second.class_name)} - {None}
        return len(labels) < 2


def _find_class_directories(
    file_index: FileIndex, resolver: LabelResolver, directories_with_boxes: Collection[Path]
) -> dict[Path, Path | None]:
    """Map each directory of photos to the directory, at or above it, whose name is their class name, if any.

    The class name may be unknown. For `directories_with_boxes`, whose photos have box files, an unknown name counts
    only if the dataset is otherwise sorted into class directories.
    """
    # For each directory of photos: itself and its ancestors below the root, deepest first.
    example_photos = {path.parent: path for path in file_index.list_requested_photos()}
    ancestors_by_directory = {
        directory: path.parents[: len(file_index.get_directory_names(path))]
        for directory, path in example_photos.items()
    }
    class_directories = {
        directory: _select_class_directory(ancestors, resolver, must_be_known=directory in directories_with_boxes)
        for directory, ancestors in ancestors_by_directory.items()
    }
    if any(class_directories.values()):
        return {
            directory: _select_class_directory(ancestors, resolver, must_be_known=False)
            for directory, ancestors in ancestors_by_directory.items()
        }

    # The root's name is usually the dataset's name. It is a class name only if nothing below it is one.
    root = file_index.root
    if directories_with_boxes:
        if root in directories_with_boxes and resolver.find_label(root.name):
            class_directories[root] = root
        return class_directories
    outer_directory = next(
        (path for path in list_nearest_directories(root) if _is_class_candidate(path, resolver)), None
    )
    if not outer_directory or (outer_directory != root and not resolver.find_label(outer_directory.name)):
        return class_directories
    for directory, ancestors in ancestors_by_directory.items():
        if not any(is_photo_directory(path.name) for path in [*ancestors, root]):
            class_directories[directory] = outer_directory
    return class_directories


def _select_class_directory(ancestors: Sequence[Path], resolver: LabelResolver, must_be_known: bool) -> Path | None:
    """Return an ignored directory among `ancestors` (deepest first), or else the deepest that may be a class."""
    for directory in ancestors:
        if resolver.find_label(directory.name) == IGNORE:
            return directory
    candidates = [directory for directory in ancestors if _is_class_candidate(directory, resolver)]
    if not candidates:
        return None
    class_directory, *outer_directories = candidates
    label = resolver.find_label(class_directory.name)
    if must_be_known and not label:
        return None
    if label == BLAST:
        _check_blast_ancestors(class_directory, outer_directories, resolver)
    return class_directory


def _is_class_candidate(directory: Path, resolver: LabelResolver) -> bool:
    """Return whether the name of `directory` may be a class name: it is not a split, a date or a generic name."""
    mapped_label = get_mapped_label(directory.name, resolver.label_mapping)
    if mapped_label:
        return mapped_label not in SPLITS
    is_month_or_day = directory.name.isdigit() and any(is_numeric_date(name) for name in directory.parts[-3:-1])
    return not (is_generic_directory(directory.name) or is_month_or_day)


def _check_blast_ancestors(blast_directory: Path, outer_directories: list[Path], resolver: LabelResolver) -> None:
    """Reject layouts such as `brown_spot/positive` and `false_positives/blast`, whose photos are not blast."""
    for directory in outer_directories:
        label = resolver.find_label(directory.name)
        if label and label != BLAST:
            raise UserError(
                f"{blast_directory}: is blast, inside {directory.name}, which is {label}. Move or rename one of them."
            )
        if _NEGATING_WORDS.intersection(split_words(directory.name)):
            resolver.resolve_label(directory.name, directory)  # records the name as unknown, unless it is mapped
