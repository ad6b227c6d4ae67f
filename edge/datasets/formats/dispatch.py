"""Detecting the format of each file in a dataset, and passing the file to that format's reader.

Label files in unsupported formats are errors, because skipping one would make its photos look unlabelled or healthy.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from edge.datasets.annotations import LabelRecord
from edge.datasets.class_names import LabelMapping
from edge.datasets.file_index import FileIndex
from edge.datasets.formats import coco, labelme, photo_lists, voc, yolo
from edge.datasets.splits import find_split_in_name, parse_split_name
from edge.imaging.path_patterns import PHOTO_SUFFIXES
from edge.system.errors import UserError
from edge.system.files import read_text

_MAX_LABEL_FILE_BYTES = 500_000_000
_TABLE_SUFFIXES = (".csv", ".tsv")
_TEXT_SUFFIXES = (".txt", ".xml", ".json", ".jsonl", ".ndjson", ".manifest", *_TABLE_SUFFIXES)
_UNSUPPORTED_BINARY_SUFFIXES = (".xlsx", ".xls", ".ods", ".parquet", ".mat", ".tfrecord")
_DOCUMENTATION_FILE_NAME = re.compile(r"(readme|licen[cs]e|requirements)\b.*", re.IGNORECASE)
_LABEL_KEYWORD = re.compile(
    r"""["'<\s](label|class|categor|annotation|b?box|polygon|points|region|object|disease|split)""", re.IGNORECASE
)
_PHOTO_NAME_WITH_NUMBER = re.compile(r"\.(jpe?g|png)\W+\d", re.IGNORECASE)
_PHOTO_SUFFIX = re.compile(rf"({'|'.join(map(re.escape, PHOTO_SUFFIXES))})\b", re.IGNORECASE)


class _UnsupportedFormat(NamedTuple):
    name: str
    content_pattern: str
    conversion_hint: str


_UNSUPPORTED_FORMATS = (
    _UnsupportedFormat("CVAT's XML", r"<annotations[\s>]", 'In CVAT, export as "COCO 1.0".'),
    _UnsupportedFormat(
        "Label Studio's JSON",
        r'"(from_name|rectanglelabels|polygonlabels|annotation_id|lead_time)"|"data"\s*:\s*\{\s*"(image|img)"',
        'In Label Studio, export as "COCO with Images" or "YOLO with Images".',
    ),
    _UnsupportedFormat("VGG Image Annotator's JSON", r'"shape_attributes"', "In its Annotation menu, export as COCO."),
    _UnsupportedFormat("Datumaro's JSON", r'"items"\s*:\s*\[\s*\{\s*"id"', "Convert it with `datum convert -f coco`."),
)


def read_label_records(file_index: FileIndex, label_mapping: LabelMapping) -> Iterator[LabelRecord]:
    """Yield the records of every label file, split list and table in `file_index`.

    `label_mapping` resolves the split names in tables.

    Raises:
        UserError: A label file is invalid, too large, or in an unsupported format.
    """
    # Class lists are read first, because YOLO label files depend on them.
    class_lists = []
    remaining_paths = []
    for path in [*file_index.other_paths, *file_index.ancestor_paths]:
        if path.suffix.lower() in yolo.YAML_SUFFIXES:
            description = yolo.read_dataset_yaml(path, file_index)
            if description:
                class_list, split_records = description
                class_lists.append(class_list)
                yield from split_records
        elif yolo.CLASS_LIST_FILE_NAME.fullmatch(path.name) and not _has_photo_name(read_text(path)):
            class_lists.append(yolo.read_class_list(path))
        elif path.suffix.lower() == ".data":
            yield from photo_lists.read_darknet_config(path, file_index)
        else:
            remaining_paths.append(path)

    ancestor_paths = set(file_index.ancestor_paths)
    for path in remaining_paths:
        if path not in ancestor_paths:
            yield from _read_label_file(path, file_index, class_lists, label_mapping)
        elif path.suffix.lower() == ".txt" and parse_split_name(path.stem):
            yield from photo_lists.read_split_list(path, parse_split_name(path.stem), file_index)

    # The nearest manifest above the requested directory applies too, however far up it is.
    for directory in file_index.requested_directory.parents:
        manifest_path = directory / photo_lists.MANIFEST_FILE_NAME
        if manifest_path.is_file():
            yield from photo_lists.read_photo_table(manifest_path, file_index, label_mapping)
            break


def _read_label_file(
    path: Path, file_index: FileIndex, class_lists: list[yolo.ClassList], label_mapping: LabelMapping
) -> list[LabelRecord]:
    """Return the records in `path`, or an empty list if it is not a label file."""
    suffix = path.suffix.lower()
    if suffix in _UNSUPPORTED_BINARY_SUFFIXES and re.search("label|annot|class|split", path.stem, re.IGNORECASE):
        raise UserError(f"{path}: labels are not read from a {path.suffix} file. Save them as CSV, and remove it.")
    if suffix not in _TEXT_SUFFIXES or _DOCUMENTATION_FILE_NAME.fullmatch(path.name):
        return []
    if path.stat().st_size > _MAX_LABEL_FILE_BYTES:
        limit_megabytes = _MAX_LABEL_FILE_BYTES // 10**6
        raise UserError(f"{path} is over the limit of {limit_megabytes} MB for a label file. Split the data set.")

    text = read_text(path)
    is_empty = not text.strip()
    has_photo_stem = bool(file_index.get_photos_by_name(path.stem))
    records: list[LabelRecord] = []
    if suffix == ".txt":
        if (has_photo_stem or yolo.BOX_LINE.match(text)) and not _has_photo_name(text):
            photo_path = file_index.find_photo_for_label_file(path)
            boxes = yolo.read_boxes(path, yolo.select_class_list(path, class_lists))
            return [LabelRecord(path, photo_path, boxes)]
        split = find_split_in_name(path.stem)
        if split:
            records = list(photo_lists.read_split_list(path, split, file_index))
    elif suffix == ".xml" and (voc.is_voc_xml(text) or (has_photo_stem and is_empty)):
        return [voc.read_record(path, text, file_index)]
    elif suffix == ".json" and (has_photo_stem or is_empty or re.search('"(images|shapes)"', text)):
        document = _parse_json(path, text)
        if labelme.is_labelme_document(document):
            return [labelme.read_record(path, document, file_index)]
        if coco.is_coco_document(document):
            return coco.read_records(path, text, document, file_index)
    elif suffix in _TABLE_SUFFIXES:
        records = photo_lists.read_photo_table(path, file_index, label_mapping)

    if not records and path.name.lower() != photo_lists.MANIFEST_FILE_NAME:
        _reject_unsupported_format(path, text, has_photo_stem)
    return records


def _has_photo_name(text: str) -> bool:
    return bool(_PHOTO_SUFFIX.search(text))


def _parse_json(path: Path, text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from None


def _reject_unsupported_format(path: Path, text: str, has_photo_stem: bool) -> None:
    """Raise `UserError` if `text` is in a known unsupported format, or refers to both photos and labels."""
    for label_format in _UNSUPPORTED_FORMATS:
        if re.search(label_format.content_pattern, text):
            raise UserError(f"{path}: {label_format.name} is not read. {label_format.conversion_hint}")
    if not (has_photo_stem or _has_photo_name(text)):
        return
    if _LABEL_KEYWORD.search(text) or _PHOTO_NAME_WITH_NUMBER.search(text) or _LABEL_KEYWORD.search(f" {path.stem}"):
        raise UserError(f"{path}: seems to hold labels, in a format that is not read. {photo_lists.EXPORT_HINT}")
