"""What the networks see in each training frame, cached on disk, and the labels that follow from it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

import numpy as np

from edge.imaging.decoding import MAX_PIXELS, load_photo
from edge.imaging.pyramid import build_pyramid
from edge.inference.boxes import clip_boxes, get_centers, get_lengths, get_sizes, is_center_in_zone, make_boxes
from edge.inference.candidates import NO_ZONES, find_candidates
from edge.inference.context import select_survivors
from edge.inference.pipeline import Survivors, embed_thumbnail, examine_survivors
from edge.inference.runtime import Model
from edge.inference.scores import compute_damage_scores
from edge.inference.tiling import convert_levels_to_arrays
from edge.system.clock import Stopwatch
from edge.system.files import write_atomically
from train.data.frames import NO_RICE, NOT_BLAST, Frame, FrameKind, FrameSpec
from train.data.photos import BACKGROUND_CLASS, BLAST_CLASS, IGNORED_CLASS, get_class_index

# Lower than any model's survivor threshold, so that the heads see more examples of background.
MIN_DAMAGE_SCORE = 0.2

_REAL_FRAME_KINDS = (FrameKind.ORIGINAL, FrameKind.AUGMENTED, FrameKind.FOREIGN_OBJECT)
# In a diseased photo without boxes, this many candidates from this damage score are taken to show its disease.
_ASSUMED_LESION_COUNT = 3
_MIN_ASSUMED_LESION_SCORE = 0.85
_NEAR_BOX_FACTOR = 1.6  # A candidate within a box enlarged by this factor may show that box's lesion.
_MAX_MATCH_LENGTH_RATIO = 3


@dataclass(frozen=True)
class FrameRecord:
    """One training frame after the networks have run on it.

    Attributes:
        spec: What the frame was made from.
        fold: Its cross-validation fold.
        disease: As in `Frame`.
        lesion_boxes: The known lesions, shape (M, 4), in pixels.
        survivors: The N candidates that reached MIN_DAMAGE_SCORE.
        allowed_classes: For each survivor, the classes that agree with the labels, bool (N, classes).
    """

    spec: FrameSpec
    fold: int
    disease: str
    lesion_boxes: np.ndarray
    survivors: Survivors
    allowed_classes: np.ndarray

    @property
    def is_real(self) -> bool:
        """Whether the frame shows one real photo."""
        return self.spec.kind in _REAL_FRAME_KINDS

    @property
    def source(self) -> str:
        """The dataset of a real frame, or the kind of a composed one."""
        return self.spec.example.source if self.is_real else self.spec.kind


def write_record(path: Path, frame: Frame, spec: FrameSpec, model: Model) -> None:
    """Run `model` and the backbone on the `frame` that was made from `spec`, and store the result at `path`."""
    image = load_photo(frame.content, MAX_PIXELS, defer=model.metadata.uses_half_size).image
    levels = convert_levels_to_arrays(build_pyramid(image))
    candidates = find_candidates(levels, model, NO_ZONES, map, Stopwatch())
    boxes = clip_boxes(candidates.boxes, image.size)
    is_eligible = compute_damage_scores(candidates.probabilities) >= MIN_DAMAGE_SCORE
    indices = select_survivors(boxes, candidates.probabilities, is_eligible)
    survivors = examine_survivors(levels, model, boxes[indices], candidates.probabilities[indices])
    photo_tokens = survivors.photo_tokens
    if photo_tokens is None and spec.kind == FrameKind.ORIGINAL and frame.disease:
        photo_tokens = embed_thumbnail(levels)
    buffer = BytesIO()
    np.savez(
        buffer,
        size=image.size,
        boxes=survivors.boxes,
        patch_probabilities=survivors.patch_probabilities,
        crop_features=survivors.crop_features.astype(np.float16),
        photo_tokens=np.zeros(0) if photo_tokens is None else photo_tokens.astype(np.float16),
        disease=frame.disease,
        lesion_boxes=frame.boxes * np.tile(image.size, 2),
        lesion_classes=frame.box_labels,
        is_fully_annotated=frame.is_fully_annotated,
    )
    write_atomically(path, buffer.getvalue())


def read_record(path: Path, spec: FrameSpec, fold: int, diseases: Sequence[str]) -> FrameRecord:
    """Return the record that `write_record` stored at `path`, labelled with the classes `diseases`."""
    with np.load(path) as archive:
        arrays = dict(archive)
    width, height = arrays["size"].tolist()
    survivors = Survivors(
        size=(width, height),
        boxes=arrays["boxes"],
        patch_probabilities=arrays["patch_probabilities"],
        crop_features=arrays["crop_features"],
        photo_tokens=arrays["photo_tokens"] if arrays["photo_tokens"].size else None,
    )
    disease = str(arrays["disease"])
    lesion_boxes = arrays["lesion_boxes"]

    background_label = "" if arrays["is_fully_annotated"] else disease
    allowed_classes = np.tile(get_allowed_classes(background_label, diseases), (len(survivors.boxes), 1))
    allowed_classes[:, BACKGROUND_CLASS] = True
    if len(lesion_boxes):
        _apply_boxes(allowed_classes, survivors.boxes, lesion_boxes, arrays["lesion_classes"])
    elif background_label not in ("", NOT_BLAST, NO_RICE):
        damage_scores = compute_damage_scores(survivors.patch_probabilities)
        indices = np.argsort(-damage_scores)[:_ASSUMED_LESION_COUNT]
        allowed_classes[indices[damage_scores[indices] > _MIN_ASSUMED_LESION_SCORE], BACKGROUND_CLASS] = False
    return FrameRecord(spec, fold, disease, lesion_boxes, survivors, allowed_classes)


def get_allowed_classes(disease: str, diseases: Sequence[str]) -> np.ndarray:
    """Return which classes agree with a photo's label `disease`, bool (1 + diseases,)."""
    classes = np.arange(1 + len(diseases))
    if disease == NOT_BLAST:
        return np.asarray(classes != BLAST_CLASS)
    if disease == NO_RICE:
        return np.asarray(classes == BACKGROUND_CLASS)
    class_index = get_class_index(disease, diseases)
    return np.asarray(classes != BACKGROUND_CLASS if class_index == IGNORED_CLASS else classes == class_index)


def compute_frame_weights(records: Sequence[FrameRecord]) -> np.ndarray:
    """Return a weight for each of `records`, which is lower for a common label and for a much photographed leaf."""
    label_counts = Counter((record.source, record.disease) for record in records)
    group_counts = Counter((record.spec.example.group, record.disease) for record in records if record.is_real)
    weights = []
    for record in records:
        group_size = group_counts[record.spec.example.group, record.disease] if record.is_real else 10
        weights.append(label_counts[record.source, record.disease] ** -0.4 * group_size**-0.2)
    return np.array(weights)


def _apply_boxes(
    allowed_classes: np.ndarray, boxes: np.ndarray, lesion_boxes: np.ndarray, lesion_classes: np.ndarray
) -> None:
    """Change `allowed_classes` for the candidate `boxes` that lie on or near one of `lesion_boxes`."""
    enlarged_boxes = make_boxes(get_centers(lesion_boxes), get_sizes(lesion_boxes) * _NEAR_BOX_FACTOR)
    is_near = is_center_in_zone(boxes, enlarged_boxes)  # (candidates, lesions)
    has_similar_size = get_lengths(boxes)[:, None] < _MAX_MATCH_LENGTH_RATIO * get_lengths(lesion_boxes)
    is_match = is_center_in_zone(boxes, lesion_boxes) & has_similar_size
    for index in np.flatnonzero(is_near.any(1)):
        has_match = is_match[index].any()
        lesion_class = lesion_classes[(is_match if has_match else is_near)[index].argmax()]
        if lesion_class == IGNORED_CLASS:
            allowed_classes[index] = True
            continue
        if has_match:
            allowed_classes[index] = False
        allowed_classes[index, lesion_class] = True
