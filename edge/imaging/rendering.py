"""Rendering images for users: annotated photos, evidence crops and contact sheets."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from io import BytesIO
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont

from edge.domain.detection import BLAST, Lesion, get_disease_name
from edge.domain.severity import Severity
from edge.i18n.translation import use_locale

BLAST_COLOR = (255, 0, 200)  # Magenta, which does not occur in a paddy.
OTHER_DAMAGE_COLOR = (0, 220, 255)
LESION_OUTLINE_COLOR = (255, 255, 255)
LEAF_OUTLINE_COLOR = (40, 80, 255)
MAX_CROP_SIDE_PIXELS = 160  # An evidence crop with a larger extent is scaled down to this.

_MAX_LABELS_PER_DISEASE = 3  # More labels would hide the leaves.
_MIN_CROP_SIDE_PIXELS = 64
_CROP_CONTEXT_FACTOR = 3  # The side of an evidence crop's extent, as a multiple of the lesion's length.
_DETAIL_CONTEXT_FACTOR = 6  # The same for a detail view.
_PREVIEW_JPEG_QUALITY = 70
_CONTACT_SHEET_JPEG_QUALITY = 75
_CONTACT_SHEET_MAX_COLUMNS = 3
_CONTACT_SHEET_CELL_PIXELS = 240
_CONTACT_SHEET_PADDING_PIXELS = 2


class CropExtent(NamedTuple):
    """The square that an evidence crop shows, in pixels of the photo. It may extend past the photo's edges."""

    left: int
    top: int
    side: int


@dataclass(frozen=True)
class _Viewport:
    """The part of a photo that an image shows: its top left corner in the photo, and its scale."""

    origin: tuple[float, float]
    scale: float

    def to_image_point(self, x: float, y: float) -> tuple[float, float]:
        """Convert the photo coordinates `x` and `y` to image coordinates."""
        return (x - self.origin[0]) * self.scale, (y - self.origin[1]) * self.scale


def draw_overlay(
    image: Image.Image,
    lesions: Iterable[Lesion],
    scale: float = 1.0,
    severity: Severity | None = None,
    origin: tuple[float, float] = (0, 0),
) -> Image.Image:
    """Return a copy of `image` with a box around each of `lesions`, and with the outlines in `severity`.

    Args:
        image: The photo, or a scaled part of it.
        lesions: The lesions to mark, in pixels of the photo. The first few of each other disease also get a label.
        scale: The number of pixels of `image` per pixel of the photo.
        severity: The measurement whose leaf and lesion outlines are drawn, if any.
        origin: The position of the top left corner of `image` in the photo.
    """
    viewport = _Viewport(origin, scale)
    annotated_image = image.copy()
    drawing = ImageDraw.Draw(annotated_image)
    line_width = max(2, max(image.size) // 250)
    if severity:
        _draw_outlines(drawing, severity, viewport, line_width)

    padding = 2 * line_width
    count_by_disease = Counter[str]()
    for lesion in lesions:
        left, top = viewport.to_image_point(lesion.x, lesion.y)
        right, bottom = viewport.to_image_point(lesion.x + lesion.w, lesion.y + lesion.h)
        if right < 0 or bottom < 0 or left > image.width or top > image.height:
            continue
        box = (left - padding, top - padding, right + padding, bottom + padding)
        color = BLAST_COLOR if lesion.disease == BLAST else OTHER_DAMAGE_COLOR
        drawing.rectangle(box, outline=color, width=line_width)
        count_by_disease[lesion.disease] += 1
        if lesion.disease != BLAST and count_by_disease[lesion.disease] <= _MAX_LABELS_PER_DISEASE:
            _draw_label(drawing, lesion.disease, box, image.size)
    return annotated_image


def render_preview(
    image: Image.Image, lesions: Iterable[Lesion], max_side: int, photo_width: int, severity: Severity | None = None
) -> bytes:
    """Return a JPEG of `image`, at most `max_side` pixels long, annotated with `lesions` and `severity`.

    `image` may be a reduced copy of the photo. `photo_width` is the width to which the annotations refer.
    """
    scale = min(1.0, max_side / max(image.size))
    width = max(1, round(image.width * scale))
    height = max(1, round(image.height * scale))
    resized_image = image.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=1.5)
    return encode_jpeg(draw_overlay(resized_image, lesions, width / photo_width, severity), _PREVIEW_JPEG_QUALITY)


def render_detail(
    levels: Sequence[Image.Image], lesions: Sequence[Lesion], side: int, severity: Severity
) -> Image.Image:
    """Return an annotated square, `side` pixels wide, of the pyramid `levels` around the first of `lesions`."""
    lesion = lesions[0]
    photo_width, photo_height = levels[0].size
    preferred_extent = max(_DETAIL_CONTEXT_FACTOR * max(lesion.w, lesion.h), side // 2)
    extent = min(preferred_extent, photo_width, photo_height)
    left = min(max(lesion.x + (lesion.w - extent) // 2, 0), photo_width - extent)
    top = min(max(lesion.y + (lesion.h - extent) // 2, 0), photo_height - extent)
    level_index = max(int(math.log2(extent / side)), 0)
    reduction = 2**level_index
    level_box = (left / reduction, top / reduction, (left + extent) / reduction, (top + extent) / reduction)
    region = levels[level_index].resize((side, side), Image.Resampling.BILINEAR, level_box)
    return draw_overlay(region, lesions, side / extent, severity, (left, top))


def get_crop_extent(lesion: Lesion) -> CropExtent:
    """Return the square that the evidence crop of `lesion` shows. Stored crops depend on this formula."""
    side = max(_CROP_CONTEXT_FACTOR * max(lesion.w, lesion.h), _MIN_CROP_SIDE_PIXELS)
    return CropExtent(lesion.x + (lesion.w - side) // 2, lesion.y + (lesion.h - side) // 2, side)


def crop_lesion(levels: Sequence[Image.Image], lesion: Lesion, finest_level: int = 0) -> Image.Image:
    """Return the evidence crop of `lesion` from the pyramid `levels`, reading no level below `finest_level`."""
    left, top, side = get_crop_extent(lesion)
    box = (left, top, left + side, top + side)
    if side <= MAX_CROP_SIDE_PIXELS and finest_level == 0:
        return levels[0].crop(box)
    nearest_level_index = round(math.log2(side / MAX_CROP_SIDE_PIXELS))
    level_index = min(max(nearest_level_index, finest_level), len(levels) - 1)
    level_box = [coordinate / 2**level_index for coordinate in box]
    crop_side = min(side, MAX_CROP_SIDE_PIXELS)
    crop_size = (crop_side, crop_side)
    return levels[level_index].transform(crop_size, Image.Transform.EXTENT, level_box, Image.Resampling.BILINEAR)


def get_box_in_crop(lesion: Lesion, crop_side: int) -> tuple[float, float, float, float]:
    """Return the (left, top, right, bottom) of `lesion` within its evidence crop, shown `crop_side` pixels wide."""
    extent = get_crop_extent(lesion)
    x = lesion.x - extent.left
    y = lesion.y - extent.top
    scale = crop_side / extent.side
    return x * scale, y * scale, (x + lesion.w) * scale, (y + lesion.h) * scale


def render_contact_sheet(crops: Sequence[Image.Image]) -> bytes:
    """Return a JPEG that shows `crops`, which must not be empty, in a grid."""
    cell_side = _CONTACT_SHEET_CELL_PIXELS
    padding = _CONTACT_SHEET_PADDING_PIXELS
    column_count = min(len(crops), _CONTACT_SHEET_MAX_COLUMNS)
    row_count = math.ceil(len(crops) / column_count)
    sheet = Image.new("RGB", (column_count * cell_side, row_count * cell_side), "white")
    crop_side = cell_side - 2 * padding
    for index, crop in enumerate(crops):
        row, column = divmod(index, column_count)
        resized_crop = crop.resize((crop_side, crop_side), Image.Resampling.BICUBIC)
        sheet.paste(resized_crop, (column * cell_side + padding, row * cell_side + padding))
    return encode_jpeg(sheet, _CONTACT_SHEET_JPEG_QUALITY)


def encode_jpeg(image: Image.Image, quality: int = 88) -> bytes:
    """Return `image` as a JPEG file of the given `quality`."""
    buffer = BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()


def _draw_outlines(drawing: ImageDraw.ImageDraw, severity: Severity, viewport: _Viewport, box_line_width: int) -> None:
    """Draw the boundaries of the leaf and of the damage in `severity`."""
    lesion_polygons = [outline.polygon for outline in (*severity.outlines, *severity.other_outlines) if outline]
    damage_polygons = severity.damage_polygons or lesion_polygons
    # In a canopy, a line as wide as that of the box would hide a small lesion.
    line_width = max(2, box_line_width // 2) if severity.view == "leaf" else 1
    for polygons, color in ((severity.leaf_polygons, LEAF_OUTLINE_COLOR), (damage_polygons, LESION_OUTLINE_COLOR)):
        for polygon in polygons:
            points = [viewport.to_image_point(x, y) for x, y in (*polygon, polygon[0])]
            drawing.line(points, color, line_width, joint="curve")


def _draw_label(
    drawing: ImageDraw.ImageDraw, disease: str, box: tuple[float, ...], image_size: tuple[int, int]
) -> None:
    """Draw the name of `disease` above `box`, and keep it within an image of `image_size`."""
    with use_locale("en"):  # Pillow's built-in font has only Latin letters.
        text = get_disease_name(disease)
    font_size = max(11, max(image_size) // 55)
    font = ImageFont.load_default(font_size)
    max_x = image_size[0] - font.getlength(text) - 2
    x = max(min(box[0], max_x), 2)
    y = max(box[1] - 1.3 * font_size, 0)
    drawing.rectangle(drawing.textbbox((x, y), text, font, stroke_width=1), "black")
    drawing.text((x, y), text, OTHER_DAMAGE_COLOR, font)
