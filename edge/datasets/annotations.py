"""Records for labelled photos and their boxes, independent of the label file format."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from edge.datasets.class_names import HEALTHY
from edge.domain.detection import BLAST
from edge.system.errors import UserError

type Kind = Literal["blast", "healthy", "other"]
type NormalizedBox = tuple[float, float, float, float]  # left, top, right, bottom, as fractions of the upright photo

_MAX_PATCH_SIDE_PIXELS = 160
_MAX_OVERHANG_FRACTION = 0.05  # labelling tools let a box extend slightly beyond the photo


class InvalidBoxError(UserError):
    """A box in a label file is unusable. `reason` is the message without its `location` prefix."""

    def __init__(self, location: str, reason: str) -> None:
        super().__init__(f"{location}: {reason}")
        self.reason = reason


@dataclass(frozen=True)
class RawBox:
    """A box as a label file states it, before its class name is resolved to a label."""

    class_name: str
    box: NormalizedBox
    is_crowd: bool = False  # COCO's `iscrowd`: a region of many lesions


@dataclass(frozen=True)
class LabelRecord:
    """What one label file states about one photo."""

    label_path: Path
    photo_path: Path
    boxes: tuple[RawBox, ...] | None = None  # None if the file has no box data; empty if it states that there is no box
    class_names: tuple[str, ...] = ()  # photo-level tags
    split: str = ""
    group: str = ""
    source: str = ""


@dataclass(frozen=True)
class Annotation:
    """A box with its resolved label."""

    kind: Kind
    box: NormalizedBox
    disease: str = ""  # blast, brown_spot, bacterial_blight, sheath_blight, other or a custom class; empty if healthy


@dataclass(frozen=True)
class LabelledPhoto:
    """A photo of a dataset, with its photo-level label and its boxes."""

    path: Path
    kind: Kind
    annotations: tuple[Annotation, ...] = ()
    disease: str = ""  # photo-level, with the same values as `Annotation.disease`
    class_name: str = field(default="", kw_only=True)  # the dataset's own spelling of the label
    crowd_regions: tuple[Annotation, ...] = field(default=(), kw_only=True)  # boxes that each cover many lesions
    source: str = ""  # the dataset's name
    split: str = ""
    group: str = ""  # one leaf, scene or plot; a group is never divided between splits

    def is_patch(self, size: tuple[int, int]) -> bool:
        """Return whether this photo, of `size` pixels, is a small image without boxes that is labelled as a whole."""
        return not self.annotations and not self.crowd_regions and max(size) <= _MAX_PATCH_SIDE_PIXELS

    def get_boxes(self, kind: Kind, width: float, height: float) -> np.ndarray:
        """Return the boxes of `kind`, scaled to `width` by `height`, as (N, 4) rows of left, top, right, bottom."""
        boxes = [annotation.box for annotation in self.annotations if annotation.kind == kind]
        return np.array(boxes).reshape(-1, 4) * (width, height, width, height)


def get_kind(label: str) -> Kind:
    """Return the coarse class of `label`. Every disease except blast is "other"."""
    if label == BLAST:
        return "blast"
    return "healthy" if label == HEALTHY else "other"


def get_disease(label: str) -> str:
    """Return `label`, or an empty string if it is `HEALTHY`."""
    return "" if label == HEALTHY else label


def create_annotation(label: str, box: NormalizedBox) -> Annotation:
    """Return an annotation of `box` whose kind and disease follow from `label`."""
    return Annotation(get_kind(label), box, get_disease(label))


def compute_bounding_box(xs: Sequence[float], ys: Sequence[float], location: str) -> NormalizedBox:
    """Return the bounding box of some points, clipped to the photo.

    Args:
        xs: The points' x coordinates, as fractions of the photo's width.
        ys: Their y coordinates, as fractions of its height.
        location: The file and line, for error messages.

    Raises:
        InvalidBoxError: A point is not finite or is well outside the photo, or the box has no area.
    """
    for coordinate in [*xs, *ys]:
        if not (math.isfinite(coordinate) and -_MAX_OVERHANG_FRACTION <= coordinate <= 1 + _MAX_OVERHANG_FRACTION):
            raise InvalidBoxError(location, "the box lies outside the photo. Check its units and the photo's size.")
    left = max(min(xs), 0)
    top = max(min(ys), 0)
    right = min(max(xs), 1)
    bottom = min(max(ys), 1)
    if right <= left or bottom <= top:
        raise InvalidBoxError(location, "the box has no width or height. Correct or remove it.")
    return left, top, right, bottom
