"""The YOLO format: one text file for each photo, with a box or polygon on each line, and a separate class list."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

import yaml

from edge.datasets.annotations import LabelRecord, RawBox, compute_bounding_box
from edge.datasets.class_names import get_builtin_label, normalize_name
from edge.datasets.file_index import FileIndex, fold_name, list_visible_entries
from edge.datasets.formats.photo_lists import read_split_list
from edge.datasets.splits import TEST, find_split_in_name, parse_split_name
from edge.system.errors import UserError
from edge.system.files import read_text

YAML_SUFFIXES = (".yaml", ".yml")
CLASS_LIST_FILE_NAME = re.compile(
    r"(_?class(es)?|labels?|names|obj)([-_.]?(names|list))?\.txt|.*\.(names|labels)", re.IGNORECASE
)
BOX_LINE = re.compile(r"^\s*\S+([\s,;]+-?[\d.]+(e-?\d+)?){4,}[\s,;]*$", re.MULTILINE)

_STANDARD_YAML_NAMES = ("data.yaml", "data.yml", "dataset.yaml")
_MIN_POLYGON_VALUE_COUNT = 6  # three points


@dataclass(frozen=True)
class ClassList:
    """The class names that one file assigns to YOLO's class numbers."""

    path: Path
    names_by_number: dict[int, str]
    has_keypoints: bool = False  # a pose dataset: the values after each box are keypoints, not a polygon

    @property
    def is_yaml(self) -> bool:
        """Whether the list comes from a dataset description, as opposed to a labelling tool's text file."""
        return self.path.suffix.lower() in YAML_SUFFIXES


def read_class_list(path: Path) -> ClassList:
    """Read the text file `path`, which has one class name on each line. Raise `UserError` if it is unreadable."""
    names = [line.strip() for line in read_text(path).splitlines() if line.strip()]
    return ClassList(path, dict(enumerate(names)))


def read_dataset_yaml(path: Path, file_index: FileIndex) -> tuple[ClassList, list[LabelRecord]] | None:
    """Read an Ultralytics dataset description, whatever its file name.

    Returns:
        Its classes, and a record for each photo that it assigns to a split. None if `path` is unrelated YAML.

    Raises:
        UserError: The YAML is invalid or has no class list, or its test split is missing.
    """
    text = read_text(path)
    if path.name not in _STANDARD_YAML_NAMES and not re.search(r"^\W*names\W*:", text, re.MULTILINE):
        return None
    try:
        document = yaml.load(text, yaml.BaseLoader)  # loads only strings, so a class named "no" is not False
        class_list = ClassList(path, _parse_class_names(document["names"]), has_keypoints="kpt_shape" in document)
    except yaml.MarkedYAMLError as error:
        line_number = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UserError(f"{path}, line {line_number}: {error.problem}") from None
    except AttributeError, KeyError, TypeError, ValueError, yaml.YAMLError:
        raise UserError(f"{path}: needs a list of classes, such as `names: [blast, brown_spot]`.") from None
    return class_list, _read_yaml_splits(path, document, file_index)


def _parse_class_names(names: Any) -> dict[int, str]:
    if isinstance(names, str):
        raise TypeError("`names` must be a list or a mapping")
    numbered_names = names.items() if isinstance(names, dict) else enumerate(names)
    return {int(number): name.strip() for number, name in numbered_names}


def _read_yaml_splits(path: Path, document: dict[str, Any], file_index: FileIndex) -> list[LabelRecord]:
    records: list[LabelRecord] = []
    missing_test_entries = []
    for split, entry in _iter_split_entries(document):
        split_path = _resolve_split_path(path, str(document.get("path", "")), entry)
        if split_path is None:
            if split == TEST:
                missing_test_entries.append(entry)
        elif split_path.suffix.lower() == ".txt":
            records += read_split_list(split_path, split, file_index)
        else:
            # This prefix comparison is much faster than `Path.is_relative_to`.
            prefix = split_path.parts
            photo_paths = [
                photo_path for photo_path in file_index.photo_paths if photo_path.parts[: len(prefix)] == prefix
            ]
            records += [LabelRecord(path, photo_path, split=split) for photo_path in photo_paths]

    # Roboflow names a test directory even if there is none. That matters only if some photos could belong to it.
    if missing_test_entries:
        unassigned_paths = set(file_index.photo_paths) - {record.photo_path for record in records}
        if not all(file_index.get_directory_split(photo_path) for photo_path in unassigned_paths):
            raise UserError(
                f"{path}: its test split, {missing_test_entries[0]}, is not there. Correct or remove that line."
            )
    return records


def _iter_split_entries(document: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield a split and a path for each entry such as `train: images/train`. A split may have a list of paths."""
    for key, value in document.items():
        split = parse_split_name(key)
        if split:
            entries = value if isinstance(value, list) else [value]
            yield from ((split, str(entry)) for entry in entries if entry)


def _resolve_split_path(yaml_path: Path, base_path: str, entry: str) -> Path | None:
    """Return the directory or list file that `entry`, relative to the YAML's `path: base_path`, refers to.

    Exports keep the paths and letter case of the machine that made them, so leading directories are dropped until
    the remainder exists beside `yaml_path`. The component that names the split is never dropped.
    """
    parts = [part for part in PureWindowsPath(base_path, entry).parts if part != ".." and not part.endswith("\\")]
    entry_start = max(0, len(parts) - len(PureWindowsPath(entry).parts))
    split_indices = [index for index in range(entry_start, len(parts)) if find_split_in_name(parts[index])]
    last_start = max(split_indices, default=max(len(parts) - 1, 0))
    for start in range(last_start + 1):
        split_path = _find_path_ignoring_case(yaml_path.parent, parts[start:])
        if split_path:
            return split_path
    return None


def _find_path_ignoring_case(directory: Path, parts: list[str]) -> Path | None:
    path = directory
    for part in parts:
        children = [path / part] if (path / part).exists() else list_visible_entries(path)
        matches = [child for child in children if fold_name(child.name) == fold_name(part)]
        if not matches:
            return None
        path = matches[0]
    return path


def select_class_list(label_path: Path, class_lists: list[ClassList]) -> ClassList | None:
    """Return the one of `class_lists` in the nearest directory above `label_path`.

    If none is above it, return the list on which they all agree, or else None.

    Raises:
        UserError: Lists in that directory differ, or they contradict a YAML file above them.
    """
    for directory in label_path.parents:
        local_lists = [class_list for class_list in class_lists if class_list.path.parent == directory]
        if local_lists:
            _check_class_lists_agree(local_lists, class_lists)
            return max(local_lists, key=lambda class_list: class_list.has_keypoints)
    if class_lists and all(class_list.names_by_number == class_lists[0].names_by_number for class_list in class_lists):
        return class_lists[0]
    return None


def _check_class_lists_agree(local_lists: list[ClassList], all_lists: list[ClassList]) -> None:
    first = local_lists[0]
    for other in local_lists:
        if other.names_by_number != first.names_by_number:
            raise UserError(f"{first.path} and {other.path.name} list different classes. Remove the wrong one.")
    if any(class_list.is_yaml for class_list in local_lists):
        return
    # Trainers use the dataset's YAML, so a labelling tool's list below it must not contradict it.
    for other in all_lists:
        is_above = other.path.parent in first.path.parent.parents
        if is_above and other.is_yaml and _has_conflicting_class(other, first):
            raise UserError(f"{first.path} and {other.path} list different classes. Remove the wrong one.")


def _has_conflicting_class(first: ClassList, second: ClassList) -> bool:
    """Return whether the lists give one class number two names that are not synonyms."""
    for number in first.names_by_number.keys() & second.names_by_number.keys():
        names = (first.names_by_number[number], second.names_by_number[number])
        if len({get_builtin_label(name) or normalize_name(name) for name in names}) > 1:
            return True
    return False


def read_boxes(path: Path, class_list: ClassList | None) -> tuple[RawBox, ...]:
    """Return the boxes in the label file `path`. Without a `class_list`, each class name is the class number.

    Raises:
        UserError: A line is malformed, or its class number is not in `class_list`.
    """
    boxes = []
    for line_number, line in enumerate(read_text(path).splitlines(), start=1):
        content = line.partition("#")[0].strip(" \t,;\xa0")
        if content:
            boxes.append(_parse_box_line(line, content, class_list, f"{path}, line {line_number}"))
    return tuple(boxes)


def _parse_box_line(line: str, content: str, class_list: ClassList | None, location: str) -> RawBox:
    """Parse `content`, which is `line` without its comment: a class number, and a box or a polygon."""
    fields = re.split(r"[\s,;]+", content)
    try:
        class_number, *values = map(float, fields)
    except ValueError:
        raise UserError(f"{location}: expected only numbers, found {line.strip()[:60]!r}.") from None
    if class_list and class_number not in class_list.names_by_number:
        choices = ", ".join(f"{number} ({name})" for number, name in class_list.names_by_number.items()) or "any class"
        raise UserError(f"{location}: class {fields[0]} is not one of {choices}. Add it to {class_list.path.name}.")
    if re.search(r"\d,\d", line) and re.search(r"\d[\s;]+\d", line):
        raise UserError(f"{location}: write decimals with a point, not a comma.")

    if class_list and class_list.has_keypoints:
        values = values[:4]
    if len(values) == 4 and min(values[2:]) >= 0:
        center_x, center_y, width, height = values
        xs = [center_x - width / 2, center_x + width / 2]
        ys = [center_y - height / 2, center_y + height / 2]
    elif len(values) >= _MIN_POLYGON_VALUE_COUNT and len(values) % 2 == 0:
        xs = values[::2]
        ys = values[1::2]
    else:
        raise UserError(f"{location}: expected a class and `x y width height`, or a class and a polygon's points.")
    class_name = class_list.names_by_number[int(class_number)] if class_list else f"{class_number:g}"
    return RawBox(class_name, compute_bounding_box(xs, ys, location))
