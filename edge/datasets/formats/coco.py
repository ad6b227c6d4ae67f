"""The COCO format: one JSON file for many photos."""

import json
from pathlib import Path
from typing import Any

from edge.datasets.annotations import InvalidBoxError, LabelRecord, RawBox
from edge.datasets.file_index import FileIndex, require_single_photo
from edge.datasets.formats.coordinates import PixelFrame, resolve_pixel_frame
from edge.datasets.splits import find_split_in_name
from edge.system.errors import UserError

_REQUIRED_FIELDS_HINT = "it needs a known image_id and category_id, and a bbox or polygon."


def is_coco_document(document: object) -> bool:
    """Return whether the parsed JSON `document` has COCO's top-level keys."""
    return isinstance(document, dict) and "images" in document and bool(document.keys() & {"annotations", "categories"})


def read_records(path: Path, text: str, document: dict[str, Any], file_index: FileIndex) -> list[LabelRecord]:
    """Return a record for each image of the COCO file `path`, whose content `text` parses to `document`.

    Raises:
        UserError: The file is incomplete, lists a missing or ambiguous photo, or has an invalid annotation.
    """
    try:
        class_names = {category["id"]: str(category["name"]).strip() for category in document["categories"]}
        images = {image["id"]: image for image in document["images"]}
        photo_paths = {
            image_id: _find_photo(path, image["file_name"], file_index) for image_id, image in images.items()
        }
        annotations = list(document.get("annotations", []))
    except (AttributeError, KeyError, TypeError) as error:
        raise UserError(f"{path}: not a complete COCO file; {error} is missing or has the wrong type.") from None
    if len(images) < len(document["images"]):
        raise UserError(f"{path}: two images have the same id, so their annotations are ambiguous.")

    frames = {
        image_id: resolve_pixel_frame(photo_paths[image_id], image.get("width"), image.get("height"), path)
        for image_id, image in images.items()
    }
    boxes: dict[object, list[RawBox]] = {image_id: [] for image_id in images}
    tags: dict[object, list[str]] = {image_id: [] for image_id in images}
    for index, annotation in enumerate(annotations):
        try:
            image_id = annotation["image_id"]
            class_name = class_names[annotation["category_id"]]
            if annotation.get("bbox") or annotation.get("segmentation"):
                boxes[image_id].append(_parse_box(annotation, class_name, frames[image_id]))
            elif "caption" not in annotation:
                tags[image_id].append(class_name)
        except (KeyError, TypeError, ValueError, InvalidBoxError) as error:
            reason = error.reason if isinstance(error, InvalidBoxError) else _REQUIRED_FIELDS_HINT
            line_number = _find_annotation_line(text, index)
            raise UserError(f"{path}, line {line_number}, annotation {index + 1}: {reason}") from None

    # A file without annotations or classes, as for a test split whose labels are withheld, only lists photos.
    has_labels = "annotations" in document and bool(class_names) and not path.stem.startswith("image_info")
    split = find_split_in_name(path.stem) or file_index.get_directory_split(path)
    return [
        LabelRecord(path, photo_path, tuple(boxes[image_id]) if has_labels else None, tuple(tags[image_id]), split)
        for image_id, photo_path in photo_paths.items()
    ]


def _find_photo(path: Path, file_name: str, file_index: FileIndex) -> Path:
    photo_paths = file_index.find_listed_photos(path, file_name)
    if not photo_paths:
        raise UserError(f"{path}: lists {file_name}, which is not in the data set.")
    return require_single_photo(photo_paths, f"{path}: {file_name}")


def _parse_box(annotation: dict[str, Any], class_name: str, frame: PixelFrame) -> RawBox:
    """Return the box of `annotation`. Errors have no location, because finding the line is slow; the caller adds it."""
    if annotation.get("bbox"):
        x, y, width, height = map(float, annotation["bbox"])
        coordinates = [x, y, x + max(width, 0), y + max(height, 0)]
    else:
        coordinates = [float(value) for polygon in annotation["segmentation"] for value in polygon]
    if 0 < max(coordinates) <= 1:
        raise InvalidBoxError("", "the box is given in fractions of the photo, where COCO has pixels.")
    box = frame.normalize_box(coordinates[::2], coordinates[1::2], location="")
    return RawBox(class_name, box, is_crowd=annotation.get("iscrowd") in (1, "1"))


def _find_annotation_line(text: str, annotation_index: int) -> int:
    """Return the line number at which item `annotation_index` of the "annotations" array starts in `text`."""
    decoder = json.JSONDecoder()
    array_start = text.index("[", text.index('"annotations"'))
    offset = _skip_separators(text, array_start + 1)
    for _ in range(annotation_index):
        _annotation, end_offset = decoder.raw_decode(text, offset)
        offset = _skip_separators(text, end_offset)
    return text.count("\n", 0, offset) + 1


def _skip_separators(text: str, offset: int) -> int:
    while text[offset] in ", \t\r\n":
        offset += 1
    return offset
