"""The LabelMe format: one JSON file for each photo."""

import math
from pathlib import Path
from typing import Any

from edge.datasets.annotations import LabelRecord, RawBox
from edge.datasets.file_index import FileIndex
from edge.datasets.formats.coordinates import PixelFrame, resolve_pixel_frame
from edge.system.errors import UserError

_SHAPE_TYPES_WITHOUT_AREA = ("point", "points", "line", "linestrip")


def is_labelme_document(document: object) -> bool:
    """Return whether the parsed JSON `document` has LabelMe's list of shapes."""
    return isinstance(document, dict) and isinstance(document.get("shapes"), list)


def read_record(path: Path, document: dict[str, Any], file_index: FileIndex) -> LabelRecord:
    """Return the record in `document`, the parsed content of `path`. Its flags count only if it has no shapes.

    Raises:
        UserError: The photo is missing or has another aspect ratio, or a shape is invalid.
    """
    photo_path = file_index.find_photo_for_label_file(path, str(document.get("imagePath") or ""))
    frame = resolve_pixel_frame(photo_path, document.get("imageWidth"), document.get("imageHeight"), path)
    boxes = tuple(
        _parse_shape(shape, frame, f"{path}, shape {number}")
        for number, shape in enumerate(document["shapes"], start=1)
    )
    flags = document.get("flags")
    if boxes or not isinstance(flags, dict):
        return LabelRecord(path, photo_path, boxes)
    return LabelRecord(path, photo_path, boxes, class_names=tuple(name for name, is_set in flags.items() if is_set))


def _parse_shape(shape: dict[str, Any], frame: PixelFrame, location: str) -> RawBox:
    try:
        class_name = shape["label"].strip()
        shape_type = shape.get("shape_type")
        points = [(float(x), float(y)) for x, y in shape["points"]]
        if shape_type == "circle":
            points = _compute_circle_corners(points[0], points[1], frame)
        xs, ys = zip(*points)
    except AttributeError, IndexError, KeyError, TypeError, ValueError:
        raise UserError(f"{location}: needs a label, and points that are pairs of numbers.") from None
    if shape_type in _SHAPE_TYPES_WITHOUT_AREA:
        raise UserError(
            f"{location}: a {shape_type} does not outline a lesion. Draw a rectangle, a polygon or a circle."
        )
    return RawBox(class_name, frame.normalize_box(xs, ys, location))


def _compute_circle_corners(
    center: tuple[float, float], rim_point: tuple[float, float], frame: PixelFrame
) -> list[tuple[float, float]]:
    """Return the top-left and bottom-right corners of a circle's bounding box, clipped to `frame`."""
    x, y = center
    radius = math.hypot(rim_point[0] - x, rim_point[1] - y)
    top_left = (max(x - radius, 0), max(y - radius, 0))
    bottom_right = (min(x + radius, frame.width), min(y + radius, frame.height))
    return [top_left, bottom_right]
