"""The Pascal VOC format: one XML file for each photo."""

import re
from pathlib import Path
from xml.etree import ElementTree

from edge.datasets.annotations import LabelRecord, RawBox
from edge.datasets.file_index import FileIndex
from edge.datasets.formats.coordinates import PixelFrame, resolve_pixel_frame
from edge.system.errors import UserError


def is_voc_xml(text: str) -> bool:
    """Return whether `text` has VOC's `<annotation>` element, and not CVAT's `<annotations>`."""
    return bool(re.search(r"<annotation[\s>/]", text)) and not re.search(r"<annotations[\s>]", text)


def read_record(path: Path, text: str, file_index: FileIndex) -> LabelRecord:
    """Return the record in `text`, the content of `path`.

    Raises:
        UserError: The XML or an object is invalid, or the photo is missing or has another aspect ratio.
    """
    try:
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise UserError(f"{path}, line {error.position[0]}: not valid XML ({error}).") from None
    photo_path = file_index.find_photo_for_label_file(path, root.findtext("filename", "").strip())
    frame = resolve_pixel_frame(photo_path, root.findtext("size/width"), root.findtext("size/height"), path)
    # ElementTree keeps no source positions, so each object's line number comes from the text.
    line_numbers = [text.count("\n", 0, match.start()) + 1 for match in re.finditer(r"<object[\s>/]", text)]
    boxes = tuple(
        _parse_object(element, frame, f"{path}, line {line_number}")
        for line_number, element in zip(line_numbers, root.iter("object"))
    )
    return LabelRecord(path, photo_path, boxes)


def _parse_object(element: ElementTree.Element, frame: PixelFrame, location: str) -> RawBox:
    try:
        xs = [float(element.findtext(f"bndbox/{tag}", "")) for tag in ("xmin", "xmax")]
        ys = [float(element.findtext(f"bndbox/{tag}", "")) for tag in ("ymin", "ymax")]
    except ValueError:
        raise UserError(f"{location}: the object needs a <bndbox> with numbers for xmin, ymin, xmax, ymax.") from None
    class_name = element.findtext("name", "").strip()
    if not class_name:
        raise UserError(f"{location}: the object needs a <name>.")
    return RawBox(class_name, frame.normalize_box(xs, ys, location))
