"""Image pyramids: a photo at level 0, followed by copies that each have half the size of the previous level.

Level 0 of a large JPEG can be deferred, so that it is decoded only if something reads its pixels.
"""

from collections.abc import Callable
from typing import Any

from PIL import Image

from edge.domain.detection import BLAST

# From this pixel count, any lesion that the proposal network can find has enough pixels at half size.
_MIN_LARGE_PHOTO_PIXELS = 10_000_000
# At this size, a lesion that fills the photo is within the proposal network's range of sizes.
_MAX_LAST_LEVEL_SIDE_PIXELS = 24
_MAX_THUMBNAIL_SIDE_PIXELS = 320


class DeferredImage(Image.Image):
    """A full-size image that is decoded when its pixels are first read, and whose half-size copy already exists."""

    def __init__(self, half_size_image: Image.Image, decode_full_size: Callable[[], Image.Image]) -> None:
        super().__init__()
        self._mode = half_size_image.mode
        self._size = (2 * half_size_image.width, 2 * half_size_image.height)
        self._half_size_image = half_size_image
        self._decode_full_size: Callable[[], Image.Image] | None = decode_full_size

    @property
    def is_pending(self) -> bool:
        """Whether the full-size pixels have not been decoded yet."""
        return self._decode_full_size is not None

    def load(self) -> Any:
        """Decode the full-size pixels if necessary. Pillow calls this before it reads any pixel."""
        if self._decode_full_size:
            self.im = self._decode_full_size().im
            self._decode_full_size = None  # Releases the file's bytes.
        return super().load()

    def reduce(self, factor: int | tuple[int, int], box: tuple[int, int, int, int] | None = None) -> Image.Image:
        """Reduce the image by `factor`. Halving the whole image does not decode it."""
        if factor == 2 and box is None:
            return self._half_size_image
        return super().reduce(factor, box)


def build_pyramid(image: Image.Image) -> list[Image.Image]:
    """Return the pyramid of `image`, which has at least two levels. Level n is 2**n times smaller than `image`."""
    levels = [image, image.reduce(2)]
    while max(levels[-1].size) > _MAX_LAST_LEVEL_SIDE_PIXELS:
        levels.append(levels[-1].reduce(2))
    return levels


def is_large_photo(size: tuple[int, int]) -> bool:
    """Return whether a photo of `size` (width, height) has enough pixels to be analyzed at half size."""
    return size[0] * size[1] >= _MIN_LARGE_PHOTO_PIXELS


def get_finest_level(size: tuple[int, int], disease: str = "") -> int:
    """Return the index of the finest level that should be read for a lesion of `disease` in a photo of `size`.

    In a large photo, only a blast lesion justifies the cost of decoding level 0.
    """
    return 1 if is_large_photo(size) and disease != BLAST else 0


def find_thumbnail_level(levels: list[Image.Image]) -> int:
    """Return the index of the thumbnail, which is the first of `levels` that is at most 320 pixels long."""
    return next(index for index, level in enumerate(levels) if max(level.size) <= _MAX_THUMBNAIL_SIDE_PIXELS)
