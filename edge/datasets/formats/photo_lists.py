"""Files that list photos with a split, a group or a class name: text files such as `test.txt`, and CSV tables."""

import csv
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from edge.datasets.annotations import LabelRecord
from edge.datasets.class_names import LabelMapping, get_builtin_label, get_mapped_label, normalize_name
from edge.datasets.file_index import FileIndex, fold_name, require_single_photo
from edge.datasets.splits import SPLITS, find_split_in_name, parse_split_name
from edge.system.errors import UserError
from edge.system.files import read_text
from edge.system.tables import parse_header_line, read_table

MANIFEST_FILE_NAME = "photos.csv"  # Blastwatch's own table, which is validated more strictly than others
EXPORT_HINT = "Export the data set as COCO, YOLO or Pascal VOC, or move this file out of it."

# Normalized column headings, in order of preference.
_PATH_COLUMNS = ("path", "filepath", "imagepath", "filename", "file", "image", "imageid", "imagename", "photo", "id")
_LABEL_COLUMNS = ("label", "labels", "class", "classname", "disease", "category")
_SPLIT_COLUMNS = ("split", "subset", "partition")
_BOX_COLUMNS = {"xmin", "x1", "left", "bbox", "box", "boxes", "regionshapeattributes", "annotationid"}
_MAX_HEADER_LINE_NUMBER = 20

# VOC follows a name with 1 or -1 for present or absent, and ImageNet follows it with a class number.
_NAME_WITH_NUMBER = re.compile(r"(?P<name>.+?)\s+(?P<number>-?\d+)")


def read_split_list(path: Path, split: str, file_index: FileIndex) -> Iterator[LabelRecord]:
    """Yield a record that assigns `split` to each photo listed, one to a line, in the text file `path`.

    Lines that match no photo are skipped. Raises `UserError` if the file is unreadable.
    """
    # VOC's ImageSets/Main/CLASS_SPLIT.txt also tags its photos with CLASS.
    class_name = path.stem.rpartition("_")[0] if path.parent.name == "Main" else ""
    if "trainval" in path.stem:
        split = ""  # the file lists the photos of both splits, so it assigns neither
    for line in map(str.strip, read_text(path).splitlines()):
        match = _NAME_WITH_NUMBER.fullmatch(line)
        photo_paths = file_index.find_listed_photos(path, line.strip('"'))
        if match and not photo_paths:
            photo_paths = file_index.find_listed_photos(path, match["name"])
        class_names = (class_name,) if class_name and match and match["number"] == "1" else ()
        for photo_path in photo_paths:
            yield LabelRecord(path, photo_path, class_names=class_names, split=split)


def read_darknet_config(path: Path, file_index: FileIndex) -> Iterator[LabelRecord]:
    """Yield the records of the split lists that the Darknet `.data` file `path` names, as in `valid = data/1.txt`."""
    for key, stated_path in re.findall(r"^\s*(\w+)\s*=\s*(.+\.txt)\s*$", read_text(path), re.MULTILINE):
        split = parse_split_name(key)
        if not split:
            continue
        list_path = path.with_name(re.split(r"[/\\]", stated_path)[-1])
        if list_path.is_file():
            yield from read_split_list(list_path, split, file_index)


def read_photo_table(path: Path, file_index: FileIndex, label_mapping: LabelMapping) -> list[LabelRecord]:
    """Return a record for each row of the table `path` that names a photo of the dataset.

    The result is empty for an unrelated table, which has no column of photos or none of labels, splits or groups.

    Raises:
        UserError: The table holds boxes or one column per class, a row is invalid or ambiguous, or it is a manifest
            none of whose paths exists.
    """
    columns = _read_columns(path)
    if columns.keys() & _BOX_COLUMNS or any(map(get_builtin_label, columns)):
        raise UserError(f"{path}: boxes, or a column for each class, are not read from a table. {EXPORT_HINT}")
    path_column = _select_column(columns, _PATH_COLUMNS)
    label_column = _select_column(columns, _LABEL_COLUMNS)
    split_column = _select_column(columns, _SPLIT_COLUMNS)
    file_name_split = find_split_in_name(path.stem)
    is_manifest = path.name.lower() == MANIFEST_FILE_NAME
    if not (is_manifest or label_column or split_column or "group" in columns or (path_column and file_name_split)):
        return []

    required_columns = [path_column]
    if is_manifest and not (path_column and (label_column or split_column)):
        required_columns = ["path", "group"]
    try:
        rows = list(read_table(path, required_columns))
    except csv.Error as error:
        raise UserError(f"{path}: {error}.") from None

    records = []
    for location, row in rows:
        if is_manifest and "group" in columns and not row.get("group"):
            raise UserError(f"{location}: needs a value for group.")
        photo_paths = _find_row_photos(path, row[path_column], file_index)
        if not photo_paths:
            continue
        # The `set` column is the source dataset's name in a manifest, but is often the split in other tables.
        set_name = row.get("set", "")
        row_split = _parse_split_cell(row.get(split_column, ""), location, label_mapping)
        records.append(
            LabelRecord(
                path,
                require_single_photo(photo_paths, location),
                class_names=(row[label_column],) if row.get(label_column) else (),
                split=row_split or file_name_split or parse_split_name(set_name),
                group=row.get("group", ""),
                source=set_name if is_manifest else "",
            )
        )

    if is_manifest and rows and not records:
        listed_paths = (path.parent / row[path_column].replace("\\", "/") for _location, row in rows)
        if not any(listed_path.exists() for listed_path in listed_paths):
            raise UserError(f"{path}: none of its paths exists. Give them relative to this file.")
    return records


def _read_columns(path: Path) -> dict[str, str]:
    """Return the table's headings by their normalized form, from the first line with a path column and one more."""
    for line in read_text(path).splitlines()[:_MAX_HEADER_LINE_NUMBER]:
        _separator, headings = parse_header_line(line)
        columns = {normalize_name(heading): heading for heading in headings}
        if len(columns) > 1 and columns.keys() & _PATH_COLUMNS:
            return columns
    return {}


def _select_column(columns: dict[str, str], preferred_names: Sequence[str]) -> str:
    return next((columns[name] for name in preferred_names if name in columns), "")


def _find_row_photos(table_path: Path, listed_path: str, file_index: FileIndex) -> list[Path]:
    if table_path.is_relative_to(file_index.root):
        return file_index.find_listed_photos(table_path, listed_path)
    # A table above the dataset also covers other datasets, whose photos may have the same names.
    full_path = os.path.normpath(table_path.parent / listed_path.replace("\\", "/"))
    same_name_paths = file_index.get_photos_by_name(Path(full_path).name)
    return [path for path in same_name_paths if fold_name(str(path)) == fold_name(full_path)]


def _parse_split_cell(cell: str, location: str, label_mapping: LabelMapping) -> str:
    if not cell or normalize_name(cell) == "default":
        return ""
    split = get_mapped_label(cell, label_mapping) or find_split_in_name(cell)
    if split not in SPLITS:
        raise UserError(f"{location}: the split {cell!r} is not known. Say what it is, as in --label '{cell}=test'.")
    return split
