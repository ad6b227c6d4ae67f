"""The photo decoder: it turns any supported file into an upright sRGB image, or raises an error with the reason."""

import hashlib
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps, JpegImagePlugin, UnidentifiedImageError

from edge.imaging import reasons
from edge.imaging.color import convert_to_srgb
from edge.imaging.metadata import PhotoMetadata, read_metadata
from edge.imaging.pyramid import DeferredImage, is_large_photo
from edge.imaging.reasons import append_detail

MIN_SIDE_PIXELS = 64
MAX_PIXELS = 110_000_000
MAX_FILE_BYTES = 400_000_000

_PILLOW_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "AVIF")  # MPO opens as JPEG, and HEIF is loaded on demand.
_JPEG_FORMATS = ("JPEG", "MPO")
_JPEG_START_MARKER = b"\xff\xd8"
_JPEG_HEADER_MARKER_PATTERN = rb"\xff[\xe0-\xef\xfe]"  # APP0 to APP15, and COM.
_JPEG_METADATA_MARKERS = (b"\xff\xe1", b"\xff\xed", b"\xff\xfe")  # EXIF and XMP, IPTC, and comments.
_JPEG_FILL_VALUE = 128  # The gray with which the decoder replaces missing data.
_END_MARKER_BY_FORMAT = {"JPEG": b"\xff\xd9", "MPO": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}
_SEARCH_BLOCK_BYTES = 2**18  # Small enough to stay in the processor's cache.


class UnreadablePhotoError(Exception):
    """A file cannot be decoded as a photo. The message is a reason that can be shown beside the file's name."""


@dataclass(frozen=True)
class DecodedPhoto:
    """An upright sRGB image, and the metadata of its file."""

    image: Image.Image
    metadata: PhotoMetadata


@dataclass(frozen=True)
class PhotoHeader:
    """What is known about a photo without decoding its pixels."""

    size: tuple[int, int]  # The stored width and height, before the EXIF orientation is applied.
    metadata: PhotoMetadata


def read_photo(path: Path) -> DecodedPhoto:
    """Read and decode the photo at `path`.

    Raises:
        UnreadablePhotoError: The file cannot be read or decoded.
    """
    return decode_photo(read_photo_bytes(path))


def load_photo(source: Path | bytes | Image.Image, max_pixels: int = MAX_PIXELS, defer: bool = False) -> DecodedPhoto:
    """Decode `source`, which is a path, a file's content, or an image. An image is copied and not modified.

    `max_pixels` and `defer` are as in `decode_photo`.

    Raises:
        UnreadablePhotoError: `source` cannot be read or decoded, or its size is out of range.
    """
    if not isinstance(source, Image.Image):
        content = source if isinstance(source, bytes) else read_photo_bytes(source)
        return decode_photo(content, max_pixels, defer=defer)
    with convert_decoder_errors():
        _check_size(source.size, max_pixels)
        image = source.copy()
        _apply_exif_orientation(image)
        return DecodedPhoto(convert_to_srgb(image), read_metadata(source))


def read_header(path: Path) -> PhotoHeader:
    """Read the size and metadata of the photo at `path`.

    Raises:
        UnreadablePhotoError: `path` is not a readable file in a supported format.
    """
    with convert_decoder_errors():
        if not path.is_file():
            raise UnreadablePhotoError(reasons.NOT_A_FILE)
        with path.open("rb") as stream:
            image = _open_image(stream)
            return PhotoHeader(image.size, read_metadata(image))


def read_photo_bytes(path: Path) -> bytes:
    """Return the content of the file at `path`.

    Raises:
        UnreadablePhotoError: `path` is unreadable, is not a regular file, or is larger than MAX_FILE_BYTES.
    """
    with convert_decoder_errors():
        file_status = path.stat()
        if not stat.S_ISREG(file_status.st_mode):
            raise UnreadablePhotoError(reasons.NOT_A_FILE)
        if file_status.st_size > MAX_FILE_BYTES:
            detail = f"over the limit of {MAX_FILE_BYTES // 10**6} MB"
            raise UnreadablePhotoError(append_detail(reasons.TOO_LARGE, detail))
        return path.read_bytes()


def decode_photo(
    content: bytes, max_pixels: int = MAX_PIXELS, draft_side: int | None = None, defer: bool = False
) -> DecodedPhoto:
    """Decode the file `content` into an upright sRGB image.

    Args:
        content: The bytes of a file in any supported format.
        max_pixels: The largest pixel count to accept.
        draft_side: If given, a JPEG may be decoded at a reduced size whose longer side has at least this many pixels.
        defer: Whether a large JPEG is returned as a `DeferredImage`, which is decoded only at half size for now.

    Raises:
        UnreadablePhotoError: `content` is corrupt, truncated or in an unknown format, or its size is out of range.
    """
    with convert_decoder_errors():
        image, _ = open_complete_image(content)
        _check_size(image.size, max_pixels)
        width, height = image.size
        has_even_sides = width % 2 == 0 and height % 2 == 0
        if defer and is_large_photo(image.size) and image.format in _JPEG_FORMATS and has_even_sides:
            image.draft(None, (width // 2, height // 2))
            half_size_photo = _decode_pixels(image, content)
            deferred_image = DeferredImage(half_size_photo.image, lambda: decode_photo(content).image)
            return DecodedPhoto(deferred_image, half_size_photo.metadata)
        if draft_side:
            longer_side = max(width, height)
            image.draft(None, (draft_side * width // longer_side + 1, draft_side * height // longer_side + 1))
        return _decode_pixels(image, content)


def compute_content_digest(content: bytes) -> str:
    """Return the hexadecimal SHA-256 of the file `content`, up to the end of its first image.

    A trailer or a second frame that is appended later therefore does not change the digest.

    Raises:
        UnreadablePhotoError: `content` is truncated or in an unknown format, or its size is out of range.
    """
    with convert_decoder_errors():
        image, pixel_data_offset = open_complete_image(content)
        end_marker = _END_MARKER_BY_FORMAT.get(image.format or "")
        end = _find_marker_end(end_marker, content, pixel_data_offset) if end_marker else len(content)
        return hashlib.sha256(memoryview(content)[:end]).hexdigest()


def strip_jpeg_metadata(content: bytes) -> bytes:
    """Return the JPEG `content` without its EXIF, XMP, IPTC and comment segments. Other formats are not changed."""
    if not content.startswith(_JPEG_START_MARKER):
        return content
    segments = [_JPEG_START_MARKER]
    offset = len(_JPEG_START_MARKER)
    # A segment has a two-byte marker, and then a two-byte length that includes itself.
    while re.fullmatch(_JPEG_HEADER_MARKER_PATTERN, content[offset : offset + 2]):
        segment_end = offset + 2 + int.from_bytes(content[offset + 2 : offset + 4])
        if not content.startswith(_JPEG_METADATA_MARKERS, offset):
            segments.append(content[offset:segment_end])
        offset = segment_end
    return b"".join([*segments, content[offset:]])


@contextmanager
def convert_decoder_errors() -> Iterator[None]:
    """Convert the errors of the file system and the image decoders within the block to `UnreadablePhotoError`."""
    try:
        yield
    except UnidentifiedImageError:
        raise UnreadablePhotoError(reasons.UNKNOWN_FORMAT) from None
    except Image.DecompressionBombError:
        detail = f"over the limit of {MAX_PIXELS // 10**6} MP"
        raise UnreadablePhotoError(append_detail(reasons.TOO_LARGE, detail)) from None
    except OSError as error:
        raise UnreadablePhotoError(error.strerror or append_detail(reasons.DAMAGED, error)) from error
    except (ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise UnreadablePhotoError(append_detail(reasons.DAMAGED, str(error).strip())) from None


def open_complete_image(content: bytes) -> tuple[Image.Image, int]:
    """Open the file `content` without decoding its pixels, and check that it has its format's end marker.

    Call this within `convert_decoder_errors`, because Pillow's own errors propagate.

    Returns:
        The image, and the offset in `content` at which its pixel data starts.

    Raises:
        UnreadablePhotoError: The end marker is missing, or the image's size is out of range.
    """
    stream = BytesIO(content)
    image = _open_image(stream)
    _check_size(image.size, MAX_PIXELS)
    # Searching from the pixel data skips the EXIF thumbnail, which has its own end marker.
    pixel_data_offset = _find_jpeg_pixel_data(content) if image.format == "MPO" else stream.tell()
    end_marker = _END_MARKER_BY_FORMAT.get(image.format or "", b"")
    if content.rfind(end_marker, pixel_data_offset) < 0:
        raise UnreadablePhotoError(reasons.DAMAGED)
    return image, pixel_data_offset


def _open_image(stream: BinaryIO) -> Image.Image:
    """Read the header of the image in `stream`. The format is detected from the content, not from a file name."""
    try:
        return Image.open(stream, formats=_PILLOW_FORMATS)
    except UnidentifiedImageError:
        stream.seek(4)
        if stream.read(4) != b"ftyp":  # The first box of a HEIF file.
            raise
    # The plugin is used without being registered, which would change Pillow for the host application.
    from pillow_heif.as_plugin import HeifImageFile

    stream.seek(0)
    try:
        return HeifImageFile(stream)
    except SyntaxError:
        raise UnidentifiedImageError from None


def _decode_pixels(image: Image.Image, content: bytes) -> DecodedPhoto:
    """Decode the `image` that was opened from `content`, rotate it upright and convert it to sRGB."""
    image.load()
    if image.format in _JPEG_FORMATS and _has_missing_jpeg_data(image):
        raise UnreadablePhotoError(reasons.DAMAGED)
    metadata = read_metadata(image)
    _apply_exif_orientation(image)
    return DecodedPhoto(convert_to_srgb(image, content), metadata)


def _find_marker_end(marker: bytes, content: bytes, start: int) -> int:
    """Return the offset just after the first `marker` in `content`, searching from `start`.

    A JPEG's many 0xFF bytes slow down `bytes.find`, which takes five times as long as this vectorized search.

    Raises:
        UnreadablePhotoError: There is no such marker.
    """
    overlap = len(marker) - 1  # Blocks overlap, so that a marker across a boundary is found.
    for block_start in range(start, len(content), _SEARCH_BLOCK_BYTES):
        block = np.frombuffer(content, np.uint8)[block_start : block_start + _SEARCH_BLOCK_BYTES + overlap]
        # Find the positions at which the marker's last byte matches, and then check its other bytes.
        match_starts = np.flatnonzero(block[overlap:] == marker[-1])
        for offset, byte in enumerate(marker[:-1]):
            match_starts = match_starts[block[match_starts + offset] == byte]
        if len(match_starts):
            return block_start + int(match_starts[0]) + len(marker)
    raise UnreadablePhotoError(reasons.DAMAGED)


def _find_jpeg_pixel_data(content: bytes) -> int:
    """Return the offset of the first frame's pixel data in the JPEG or MPO `content`."""
    stream = BytesIO(content)
    JpegImagePlugin.JpegImageFile(stream)  # Reads the stream up to the end of the header.
    return stream.tell()


def _has_missing_jpeg_data(image: Image.Image) -> bool:
    """Return whether `image` ends, but does not begin, with the gray that replaces a JPEG's missing data."""
    width, height = image.size
    first_values = set(image.crop((0, 0, 32, 4)).tobytes())
    last_values = set(image.crop((width - 32, height - 4, width, height)).tobytes())
    return last_values == {_JPEG_FILL_VALUE} and first_values != {_JPEG_FILL_VALUE}


def _check_size(size: tuple[int, int], max_pixels: int) -> None:
    """Raise `UnreadablePhotoError` if `size` has more than `max_pixels`, or a side below MIN_SIDE_PIXELS."""
    width, height = size
    if width * height > max_pixels:
        detail = f"{width}×{height} px is over the limit of {max_pixels // 10**6} MP"
        raise UnreadablePhotoError(append_detail(reasons.TOO_LARGE, detail))
    if min(width, height) < MIN_SIDE_PIXELS:
        detail = f"{width}×{height} px, and each side needs {MIN_SIDE_PIXELS}"
        raise UnreadablePhotoError(append_detail(reasons.TOO_SMALL, detail))


def _apply_exif_orientation(image: Image.Image) -> None:
    """Rotate `image` upright in place. A corrupt orientation is ignored, so that it cannot fail the photo."""
    with suppress(SyntaxError, TypeError, ValueError):
        ImageOps.exif_transpose(image, in_place=True)
