"""Synthetic photo files."""

from datetime import timedelta
from io import BytesIO

from edge.demo.scenes import draw_scene, save_photo
from edge.system import clock

SMALL_PHOTO_SIZE = (800, 480)


def write_photo(path, seed=0, lesion_count=0, age=timedelta(minutes=1), size=SMALL_PHOTO_SIZE):
    """Write a drawn canopy with `lesion_count` blast lesions, captured `age` ago, and return `path`."""
    save_photo(draw_scene(seed, lesion_count, size), path, clock.now() - age)
    return path


def encode_image(image, image_format="JPEG", **options):
    """Return the bytes of `image` as a file of `image_format`. `options` are for Pillow's `save`."""
    options.setdefault("quality", 93)
    buffer = BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()
