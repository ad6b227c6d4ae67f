"""Exporting the reviewed photos and their boxes as a YOLO dataset."""

import json
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

from PIL import ExifTags, Image
from sqlalchemy import Connection

from edge.config.station import Station
from edge.datasets.annotations import NormalizedBox
from edge.domain.detection import DAMAGE_LABELS, UNSURE
from edge.domain.records import Photo, StoredLesion
from edge.imaging.decoding import (
    UnreadablePhotoError,
    convert_decoder_errors,
    decode_photo,
    open_complete_image,
    read_photo_bytes,
)
from edge.imaging.rendering import encode_jpeg, get_box_in_crop
from edge.storage.database import Database
from edge.storage.evidence import read_crop
from edge.storage.files import find_original_path
from edge.storage.photos import list_lesions
from edge.storage.reviews import list_reviewed_photos
from edge.system.errors import UserError
from edge.system.tables import escape_formula, write_csv

_SUFFIX_BY_PORTABLE_FORMAT = {"JPEG": ".jpg", "MPO": ".jpg", "PNG": ".png"}  # every trainer reads these formats
_JPEG_QUALITY = 95
_MANIFEST_COLUMNS = ("path", "split", "group", "taken_at", "original")


@dataclass(frozen=True)
class ExportSummary:
    """What an export wrote."""

    photo_count: int
    crop_count: int
    box_count: int
    custom_classes: list[str]  # loading the dataset needs a `--label` option for each of these


@dataclass(frozen=True)
class _LabelledBox:
    disease: str
    box: NormalizedBox


@dataclass(frozen=True)
class _ExportItem:
    """One image of the dataset."""

    photo: Photo
    file_stem: str
    image_source: Path | bytes  # the path of the original photo, or an evidence crop's JPEG
    boxes: list[_LabelledBox]


def export_reviews(database: Database, station: Station, output_directory: Path) -> ExportSummary:
    """Write the reviewed photos of `station` to `output_directory`, which must be new or empty.

    Raises:
        UserError: `output_directory` is not empty, nothing has been reviewed, or an original photo is unreadable.
    """
    if output_directory.exists() and (not output_directory.is_dir() or any(output_directory.iterdir())):
        raise UserError(f"{output_directory} is not an empty folder. Choose a new one, so that nothing is overwritten.")
    items: list[_ExportItem] = []
    with database.read() as connection:
        for photo in list_reviewed_photos(connection):
            items += _iter_export_items(connection, station, photo)
    if not items:
        raise UserError("Nothing has been reviewed yet. Review some crops on the page of `edge serve` first.")

    # The built-in classes have the same numbers in every export, so that exports can be merged.
    boxes = [box for item in items for box in item.boxes]
    builtin_classes = [label for label in DAMAGE_LABELS if label != UNSURE]
    custom_classes = sorted({box.disease for box in boxes} - set(DAMAGE_LABELS))
    try:
        _write_dataset(items, builtin_classes + custom_classes, output_directory)
    except BaseException:  # a partial dataset could be mistaken for a complete one
        _remove_dataset(output_directory)
        raise
    photo_count = sum(1 for item in items if isinstance(item.image_source, Path))
    return ExportSummary(photo_count, len(items) - photo_count, len(boxes), custom_classes)


def _iter_export_items(connection: Connection, station: Station, photo: Photo) -> Iterator[_ExportItem]:
    """Yield the whole `photo` if its file exists and all its damage has a verdict, or else its reviewed crops."""
    lesions = list_lesions(connection, photo.id)
    reviewed_lesions = [lesion for lesion in lesions if lesion.verdict not in (None, UNSURE)]
    unreviewed_lesions = [lesion for lesion in lesions if lesion.verdict in (None, UNSURE)]
    has_unreviewed_damage = any(lesion.get_effective_disease(photo.is_cleared) for lesion in unreviewed_lesions)
    if not has_unreviewed_damage and photo.width and photo.height:
        original_path = find_original_path(connection, photo.id)
        if original_path:
            boxes = []
            for lesion in reviewed_lesions:
                boxes += _build_boxes(lesion, photo, lesion.to_lesion().box, (photo.width, photo.height))
            yield _ExportItem(photo, photo.id, original_path, boxes)
            return
    for lesion in reviewed_lesions:
        jpeg = read_crop(connection, station, photo.id, lesion.number)
        if jpeg:
            crop = Image.open(BytesIO(jpeg))
            boxes = _build_boxes(lesion, photo, get_box_in_crop(lesion.to_lesion(), crop.width), crop.size)
            yield _ExportItem(photo, f"{photo.id}-{lesion.number}", jpeg, boxes)


def _build_boxes(
    lesion: StoredLesion, photo: Photo, pixel_box: Sequence[float], image_size: tuple[int, int]
) -> list[_LabelledBox]:
    """Return `pixel_box`, normalized by `image_size`, with the disease of `lesion`; or nothing if it is not damage."""
    disease = lesion.get_effective_disease(photo.is_cleared)
    if not disease:
        return []
    left, top, right, bottom = pixel_box
    width, height = image_size
    return [_LabelledBox(disease, (left / width, top / height, right / width, bottom / height))]


def _write_dataset(items: list[_ExportItem], class_names: list[str], output_directory: Path) -> None:
    (output_directory / "images/train").mkdir(parents=True)
    (output_directory / "labels/train").mkdir(parents=True)
    description = f"train: images/train\nval: images/train\nnames: {json.dumps(class_names)}\n"
    (output_directory / "data.yaml").write_text(description, encoding="utf-8")

    manifest_rows = []
    for item in items:
        suffix, content = _load_portable_image(item.image_source)
        image_path = f"images/train/{item.file_stem}{suffix}"
        (output_directory / image_path).write_bytes(content)
        label_text = "".join(_format_yolo_line(box, class_names) for box in item.boxes)
        (output_directory / f"labels/train/{item.file_stem}.txt").write_text(label_text, encoding="utf-8")
        photo = item.photo
        group = f"{photo.day} {photo.camera}"
        manifest_rows.append([image_path, "train", group, photo.taken_at.isoformat(), escape_formula(photo.name)])
    with (output_directory / "photos.csv").open("w", newline="", encoding="utf-8") as stream:
        write_csv(stream, _MANIFEST_COLUMNS, manifest_rows, byte_order_mark=False, line_terminator="\r\n")


def _remove_dataset(output_directory: Path) -> None:
    for directory_name in ("images", "labels"):
        shutil.rmtree(output_directory / directory_name, ignore_errors=True)
    for file_name in ("photos.csv", "data.yaml"):
        (output_directory / file_name).unlink(missing_ok=True)


def _format_yolo_line(labelled_box: _LabelledBox, class_names: list[str]) -> str:
    left, top, right, bottom = labelled_box.box
    class_number = class_names.index(labelled_box.disease)
    return f"{class_number} {(left + right) / 2:.6f} {(top + bottom) / 2:.6f} {right - left:.6f} {bottom - top:.6f}\n"


def _load_portable_image(source: Path | bytes) -> tuple[str, bytes]:
    """Return a file suffix and content for `source`, re-encoded unless it is portable as it is.

    Other trainers skip formats that they cannot open, and some ignore the EXIF orientation. Datasets get shared, so
    metadata that may hold a position is removed too.
    """
    if isinstance(source, bytes):
        return ".jpg", source
    try:
        with convert_decoder_errors():
            content = read_photo_bytes(source)
            image, _pixel_data_offset = open_complete_image(content)
            is_upright = image.getexif().get(ExifTags.Base.Orientation, 1) == 1
            may_have_position = ExifTags.IFD.GPSInfo in image.getexif() or "xmp" in image.info
        if is_upright and not may_have_position and image.mode == "RGB" and image.format in _SUFFIX_BY_PORTABLE_FORMAT:
            return _SUFFIX_BY_PORTABLE_FORMAT[image.format], content
        return ".jpg", encode_jpeg(decode_photo(content).image, _JPEG_QUALITY)
    except UnreadablePhotoError as error:
        raise UserError(f"{source}: {error}. Remove it, and its crops are exported instead.") from None
