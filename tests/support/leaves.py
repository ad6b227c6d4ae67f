"""Synthetic close-ups of one leaf with a known diseased area, and survey photos with a date and a position."""

import math
from typing import NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image

from edge.demo.scenes import draw_scene
from edge.domain.detection import Detection, Lesion

LEAF_COLOR = (96, 150, 48)
RIM_COLOR = (115, 62, 34)
CENTER_COLOR = (205, 196, 175)
PAPER_COLOR = (228, 226, 232)
BLADE_HALF_WIDTH = 0.09  # A fraction of the image's side.
SURVEY_LESION_POSITIONS = (0, -0.22, 0.22, 0.42)


class CloseUp(NamedTuple):
    """A synthetic photo and its ground truth."""

    image: Image.Image
    diseased_percent: float
    detection: Detection


def draw_close_up(
    lesion_positions=(-0.2, 0.15), background="paper", degrees=20, side=640, lesion_length=0.16, leaf_color=LEAF_COLOR
):
    """Draw one blade at an angle of `degrees` on the `background` "paper" or "canopy".

    `lesion_positions` (from the center, along the blade) and `lesion_length` are fractions of the image's `side`.
    """
    ys, xs = np.mgrid[:side, :side] / side - 0.5
    cosine = math.cos(math.radians(degrees))
    sine = math.sin(math.radians(degrees))
    along = xs * cosine + ys * sine
    across = ys * cosine - xs * sine

    pixels = np.full((side, side, 3), PAPER_COLOR, np.uint8)
    if background == "canopy":
        canopy = draw_scene(1, 0, (640, 640)).resize((side, side))
        pixels = cv2.GaussianBlur(np.array(canopy), (0, 0), side / 200)
    leaf_mask = abs(across) < BLADE_HALF_WIDTH
    vein_brightness = 1 + 0.04 * np.sin(across[leaf_mask] * 400)
    pixels[leaf_mask] = vein_brightness[:, None] * leaf_color

    dead_mask = np.zeros((side, side), bool)
    lesions = []
    for position in lesion_positions:
        distance = abs((along - position) / (lesion_length / 2)) ** 1.5 + abs(across / (lesion_length / 5)) ** 1.5
        lesion_mask = distance < 1
        pixels[lesion_mask & ~dead_mask & leaf_mask] = RIM_COLOR
        pixels[(distance < 0.5) & leaf_mask] = CENTER_COLOR
        dead_mask |= lesion_mask & leaf_mask
        x, y, width, height = cv2.boundingRect(lesion_mask.astype(np.uint8))
        lesions.append(Lesion(x, y, width, height, 0.99))

    image = Image.fromarray(cv2.GaussianBlur(pixels, (0, 0), side / 800))
    detection = Detection(0.99, tuple(lesions), diagnosis="blast" if lesions else "none")
    return CloseUp(image, 100 * dead_mask.sum() / leaf_mask.sum(), detection)


def write_survey_photo(path, lesion_count=0, day="2026-08-01", position=None, seed=0):
    """Write a close-up on paper that was taken on `day` at `position` (latitude, longitude). Each `seed` differs."""
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"{day.replace('-', ':')} 09:30:00"
    if position:
        latitude, longitude = position
        gps_tags = exif.get_ifd(ExifTags.IFD.GPSInfo)
        gps_tags[ExifTags.GPS.GPSLatitudeRef] = "S" if latitude < 0 else "N"
        gps_tags[ExifTags.GPS.GPSLatitude] = (abs(latitude), 0.0, 0.0)
        gps_tags[ExifTags.GPS.GPSLongitudeRef] = "W" if longitude < 0 else "E"
        gps_tags[ExifTags.GPS.GPSLongitude] = (abs(longitude), 0.0, 0.0)
    path.parent.mkdir(parents=True, exist_ok=True)
    close_up = draw_close_up(SURVEY_LESION_POSITIONS[:lesion_count], degrees=15 + seed, side=320)
    close_up.image.save(path, quality=93, exif=exif)
    return path
