"""Small labelled datasets, written from a mapping of file names to contents."""

import numpy as np
from PIL import Image

from edge.datasets.loader import load_dataset

PHOTO_SIZE = (200, 100)


def create_dataset(directory, files, label_mapping=None, subdirectory=""):
    """Write `files` under `directory`, and load `directory / subdirectory` as a dataset.

    Each value of `files` is a string for a text file, None for a black photo, or the seed of a random photo.
    """
    for name, content in files.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.write_text(content, encoding="utf-8")
        elif content is None:
            Image.new("RGB", PHOTO_SIZE).save(path)
        else:
            noise = np.random.default_rng(content).integers(0, 255, (8, 16, 3), np.uint8)
            Image.fromarray(noise).resize(PHOTO_SIZE).save(path)
    return load_dataset(directory / subdirectory, label_mapping)
