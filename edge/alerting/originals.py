"""Reading a stored photo again from the user's file, to review it or to draw its lesions."""

import threading

from PIL import Image
from sqlalchemy import Connection

from edge.domain.records import Photo
from edge.imaging.decoding import UnreadablePhotoError, decode_photo, read_photo_bytes
from edge.imaging.rendering import render_preview
from edge.storage.files import find_original_path
from edge.storage.photos import list_counted_lesions

# Hold this while a decoded photo is in memory: two large photos at once would not fit in a Raspberry Pi's memory.
DECODE_LOCK = threading.Lock()


def load_original_image(connection: Connection, photo: Photo, max_side_pixels: int | None = None) -> Image.Image | None:
    """Decode the file of `photo`, or return None if it is missing, has changed or cannot be read.

    With `max_side_pixels`, a JPEG is decoded at a reduced scale, with its longer side little more than that. The
    caller should hold `DECODE_LOCK`.
    """
    if photo.status == "failed":
        return None
    path = find_original_path(connection, photo.id)
    if path is None:
        return None
    try:
        return decode_photo(read_photo_bytes(path), draft_side=max_side_pixels).image
    except UnreadablePhotoError:
        return None


def render_annotated_photo(connection: Connection, photo: Photo, max_side_pixels: int) -> bytes | None:
    """Return a JPEG of `photo`, at most `max_side_pixels` long, with a box around each lesion that counts.

    Returns None if `load_original_image` does. This acquires `DECODE_LOCK` itself.
    """
    with DECODE_LOCK:
        image = load_original_image(connection, photo, max_side_pixels)
        if image is None:
            return None
        lesions = [lesion.to_lesion() for lesion in list_counted_lesions(connection, photo)]
        photo_width, _ = photo.size
        return render_preview(image, lesions, max_side_pixels, photo_width)
