"""Training records for the context classifier that need no photo and no network."""

from pathlib import Path

import numpy as np

from edge.inference.pipeline import Survivors
from train.context.records import FrameRecord, get_allowed_classes
from train.data.dataset import Example
from train.data.frames import FOLD_COUNT, FrameKind, FrameSpec

DISEASES = ("blast", "brown_spot")
LABELS = ("", *DISEASES)  # The label of each class.


def make_record(index, disease, size=(256, 256), crop_features=None, photo_tokens=None):
    """Return the record of the unaltered photo number `index`, whose one candidate shows `disease`."""
    example = Example(Path(f"{index}.jpg"), "other", disease=disease, group=str(index), digest=str(index))
    survivors = Survivors(size, np.array([[10, 10, 70, 70]]), np.array([[0.1, 0.5, 0.4]]), crop_features, photo_tokens)
    return FrameRecord(
        spec=FrameSpec(FrameKind.ORIGINAL, example),
        fold=index % FOLD_COUNT,
        disease=disease,
        lesion_boxes=np.zeros((0, 4)),
        survivors=survivors,
        allowed_classes=get_allowed_classes(disease, DISEASES)[None],
    )
