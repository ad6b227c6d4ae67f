"""Converting the pixel coordinates of a label file to fractions of the upright photo."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL import ExifTags

from edge.datasets.annotations import NormalizedBox, compute_bounding_box
from edge.imaging.decoding import UnreadablePhotoError, convert_decoder_errors, open_complete_image, read_photo_bytes
from edge.system.errors import UserError

_UPRIGHT_ORIENTATION = 1
# For each EXIF orientation that swaps the axes: whether the upright x and y are then reversed.
_FLIPS_BY_TRANSPOSING_ORIENTATION = {5: (False, False), 6: (True, False), 7: (True, True), 8: (False, True)}
_ASPECT_RATIO_TOLERANCE = 0.01


@dataclass(frozen=True)
class PixelFrame:
    """The image, as the labelling tool displayed it, to which a label file's pixel coordinates refer."""

    width: float
    height: float
    orientation: int = _UPRIGHT_ORIENTATION  # the EXIF orientation that the tool did not apply

    def normalize_box(self, xs: Sequence[float], ys: Sequence[float], location: str) -> NormalizedBox:
        """Return the bounding box, in the upright photo, of the points with pixel coordinates `xs` and `ys`.

        Raises:
            InvalidBoxError: The box is empty or outside the photo. The message starts with `location`.
        """
        x_fractions = [x / self.width for x in xs]
        y_fractions = [y / self.height for y in ys]
        if self.orientation not in _FLIPS_BY_TRANSPOSING_ORIENTATION:
            return compute_bounding_box(x_fractions, y_fractions, location)
        is_x_flipped, is_y_flipped = _FLIPS_BY_TRANSPOSING_ORIENTATION[self.orientation]
        upright_xs = [1 - y if is_x_flipped else y for y in y_fractions]
        upright_ys = [1 - x if is_y_flipped else x for x in x_fractions]
        return compute_bounding_box(upright_xs, upright_ys, location)


def resolve_pixel_frame(photo_path: Path, stated_width: object, stated_height: object, label_path: Path) -> PixelFrame:
    """Return the frame of the coordinates in `label_path`, by comparing the size that it states with the photo's.

    A photo that was only resized after labelling keeps its boxes. If the stated size is missing or invalid, the
    coordinates refer to the upright photo.

    Raises:
        UserError: The photo is unreadable, or its aspect ratio differs from the stated one.
    """
    try:
        with convert_decoder_errors():
            image, _pixel_data_offset = open_complete_image(read_photo_bytes(photo_path))
            orientation = image.getexif().get(ExifTags.Base.Orientation, _UPRIGHT_ORIENTATION)
    except UnreadablePhotoError as error:
        raise UserError(f"{photo_path}: {error}. Replace or remove it.") from None
    upright_size = image.size[::-1] if orientation in _FLIPS_BY_TRANSPOSING_ORIENTATION else image.size

    try:
        width = float(str(stated_width))
        height = float(str(stated_height))
    except ValueError:
        return PixelFrame(*upright_size)
    if not (width > 0 and height > 0):
        return PixelFrame(*upright_size)
    if _has_aspect_ratio(upright_size, width, height):
        return PixelFrame(width, height)
    if _has_aspect_ratio(image.size, width, height):
        return PixelFrame(width, height, orientation)
    raise UserError(
        f"{label_path}: gives {photo_path.name} as {width:g}×{height:g} px,"
        f" but it is {upright_size[0]}×{upright_size[1]}."
        " It was cropped or rotated after it was labelled, or is another photo. Use the photo that was labelled."
    )


def _has_aspect_ratio(size: tuple[int, ...], width: float, height: float) -> bool:
    photo_width, photo_height = size
    return abs(width * photo_height / (height * photo_width) - 1) < _ASPECT_RATIO_TOLERANCE
