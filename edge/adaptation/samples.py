"""Samples for adaptation: each reviewed lesion and labelled photo, with what the base model sees in its photo."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image

from edge.adaptation.labels import MAX_LABEL_COUNT, PhotoLabel
from edge.config.station import Station
from edge.datasets.annotations import LabelledPhoto
from edge.datasets.class_names import HEALTHY
from edge.datasets.splits import TEST
from edge.domain.detection import NO_DAMAGE, OTHER, Detection
from edge.imaging.decoding import UnreadablePhotoError, compute_content_digest, read_photo_bytes
from edge.imaging.pyramid import build_pyramid
from edge.imaging.rendering import get_crop_extent
from edge.inference.boxes import SAME_LESION_OVERLAP, compute_intersection_area, get_sizes
from edge.inference.candidates import NO_ZONES, classify_boxes, find_candidates
from edge.inference.frame_quality import load_shipped_network
from edge.inference.pipeline import detect_lesions, score_candidates
from edge.inference.postprocessing import ScoredCandidates, merge_candidates
from edge.inference.runtime import Model
from edge.inference.scanner import Scanner
from edge.inference.tiling import convert_levels_to_arrays
from edge.storage.database import Database
from edge.storage.evidence import read_crop
from edge.storage.files import find_original_path
from edge.storage.reviews import ReviewItem
from edge.system.errors import UserError
from edge.system.text import format_count

# Takes items, their count and a description, and yields the items while it displays progress.
type ProgressCallback = Callable[[Iterable, int, str], Iterator]

# An evidence crop of a small lesion shows less than the backbone's crop, so it is mirrored outward by this much.
_CROP_PADDING_PIXELS = 12


@dataclass(frozen=True)
class PhotoAnalysis:
    """What the models see in one photo.

    Attributes:
        size: The photo's width and height.
        candidates: The base model's survivors, exactly as in a scan.
        previous_detection: The result of the model in use, if that is not built on the base model.
    """

    size: tuple[int, int]
    candidates: ScoredCandidates
    previous_detection: Detection | None = None


@dataclass(frozen=True)
class Sample:
    """A labelled photo or a reviewed lesion.

    Attributes:
        label: A disease, or `NO_DAMAGE`.
        photo_id: The digest of the photo's content.
        group: Cross-validation never divides a group between folds.
        analysis: The analysis of the whole photo.
        target_boxes: The boxes that the label refers to, shape (N, 4), in pixels. With none, it is the whole photo.
        is_review: Whether the label says nothing about the rest of the photo.
        marked_candidates: The reviewed box as a candidate, if no survivor shows it. It is fitted but not evaluated.
    """

    label: str
    photo_id: str
    group: str
    analysis: PhotoAnalysis
    target_boxes: np.ndarray
    is_review: bool = False
    marked_candidates: ScoredCandidates | None = None


def is_on_target(boxes: np.ndarray, target_boxes: np.ndarray) -> np.ndarray:
    """Return a mask of the (N, 4) `boxes` that show one of `target_boxes`. With no targets, all are true."""
    if not len(target_boxes):
        return np.ones(len(boxes), bool)
    smaller_areas = np.minimum(get_sizes(boxes).prod(-1)[:, None], get_sizes(target_boxes).prod(-1))
    intersections = compute_intersection_area(boxes[:, None], target_boxes)
    return np.asarray((intersections > SAME_LESION_OVERLAP * smaller_areas).any(1))


class SampleLoader:
    """Scans the photos of labels.

    Attributes:
        skip_reasons: The path of each labelled photo that could not be used, with the reason.
        rebuilt_photo_count: The number of reviewed photos that were rebuilt from their evidence crops.
    """

    def __init__(
        self, scanner: Scanner, report_progress: ProgressCallback, previous_model: Model | None = None
    ) -> None:
        """Scan with the base model of `scanner`, and also with `previous_model` if there is one."""
        self._scanner = scanner
        self._report_progress = report_progress
        self._previous_model = previous_model
        self.skip_reasons: list[str] = []
        self.rebuilt_photo_count = 0

    def load_review_samples(self, database: Database, station: Station, items: Sequence[ReviewItem]) -> list[Sample]:
        """Return a sample for each of `items` whose photo or evidence crop is still on `station`."""
        photo_groups = group_items_by_photo(items)
        samples = []
        for photo_items in self._report_progress(photo_groups, len(photo_groups), "Reading reviews"):
            photo = self._load_reviewed_photo(database, station, photo_items)
            if not photo.items:
                continue
            analysis = self._analyze_photo(photo.levels)
            samples += [self._build_review_sample(item, photo.levels, analysis) for item in photo.items]
        return samples

    def load_photo_samples(self, labels: Sequence[PhotoLabel], cache: Mapping[str, PhotoAnalysis]) -> list[Sample]:
        """Return a sample for each of `labels` whose analysis is in `cache`, or whose file is unchanged and usable."""
        samples = []
        for label in self._report_progress(labels, len(labels), "Scanning"):
            analysis = cache.get(label.digest) or self._analyze_file(label)
            if analysis:
                target_boxes = np.reshape(label.boxes, (-1, 4)) * (*analysis.size, *analysis.size)
                samples.append(Sample(label.disease, label.digest, label.group or label.digest, analysis, target_boxes))
        return samples

    def _analyze_file(self, label: PhotoLabel) -> PhotoAnalysis | None:
        try:
            content = read_photo_bytes(Path(label.path))
        except UnreadablePhotoError as error:
            self.skip_reasons.append(f"{label.path}: {error}")
            return None
        if compute_content_digest(content) != label.digest:
            self.skip_reasons.append(f"{label.path}: it has changed since it was labelled")
            return None
        scan = self._scanner.prepare_photo(content)
        if scan.status != "ok":
            self.skip_reasons.append(f"{label.path}: {scan.reason}")
            return None
        analysis = self._analyze_photo(scan.levels)
        detection = merge_candidates(analysis.candidates, self._scanner.model.metadata)
        reason = load_shipped_network().assess_frame(scan.levels).get_unusable_reason(detection)
        if reason:
            self.skip_reasons.append(f"{label.path}: {reason}")
            return None
        return analysis

    def _analyze_photo(self, levels: list[Image.Image]) -> PhotoAnalysis:
        model = self._scanner.model
        map_function = self._scanner.map_function
        array_levels = convert_levels_to_arrays(levels)
        candidates = find_candidates(array_levels, model, NO_ZONES, map_function, self._scanner.stopwatch)
        scored_candidates = score_candidates(array_levels, model, candidates, map_function)
        if self._previous_model is None:
            return PhotoAnalysis(levels[0].size, scored_candidates)
        previous_detection = detect_lesions(levels, self._previous_model, NO_ZONES, map_function)
        return PhotoAnalysis(levels[0].size, scored_candidates, previous_detection)

    def _load_reviewed_photo(self, database: Database, station: Station, items: list[ReviewItem]) -> _ReviewedPhoto:
        """Load the one photo of `items`. If its file is gone, rebuild it from their evidence crops."""
        photo = items[0].photo
        with database.read() as connection:
            path = find_original_path(connection, photo.id)
            jpegs = [read_crop(connection, station, photo.id, item.lesion.number) for item in items]
        scan = self._scanner.prepare_photo(path) if path else None
        if scan and scan.status == "ok":
            return _ReviewedPhoto(scan.levels, items)
        crops = [(item, Image.open(BytesIO(jpeg)).convert("RGB")) for item, jpeg in zip(items, jpegs) if jpeg]
        if not crops or not photo.width or not photo.height:
            return _ReviewedPhoto([], [])
        self.rebuilt_photo_count += 1
        image = _rebuild_photo((photo.width, photo.height), crops)
        return _ReviewedPhoto(build_pyramid(image), [item for item, _crop in crops])

    def _build_review_sample(self, item: ReviewItem, levels: list[Image.Image], analysis: PhotoAnalysis) -> Sample:
        target_boxes = np.array([item.lesion.to_lesion().box], float)
        marked_candidates = None
        if not is_on_target(analysis.candidates.boxes, target_boxes).any():
            model = self._scanner.model
            candidates = classify_boxes(levels, model, target_boxes)
            marked_candidates = score_candidates(levels, model, candidates, survivor_threshold=0)
        return Sample(
            label=item.track.verdict or OTHER,
            photo_id=item.photo.id,
            group=str(item.photo.day),
            analysis=analysis,
            target_boxes=target_boxes,
            is_review=True,
            marked_candidates=marked_candidates,
        )


@dataclass(frozen=True)
class _ReviewedPhoto:
    """A photo's pyramid, and the reviews whose lesions it shows."""

    levels: list[Image.Image]
    items: list[ReviewItem]


def group_items_by_photo(items: Sequence[ReviewItem]) -> list[list[ReviewItem]]:
    """Return the `items` of each photo, in the order of each photo's first item."""
    items_by_photo_id = defaultdict(list)
    for item in items:
        items_by_photo_id[item.photo.id].append(item)
    return [sorted(photo_items, key=lambda item: item.lesion.number) for photo_items in items_by_photo_id.values()]


def _rebuild_photo(size: tuple[int, int], crops: Sequence[tuple[ReviewItem, Image.Image]]) -> Image.Image:
    """Return an image of `size` that has each of the evidence `crops` in its position, on a plain background."""
    _first_item, first_crop = crops[0]
    image = Image.new("RGB", size, first_crop.resize((1, 1), Image.Resampling.BOX).getpixel((0, 0)))
    padding = _CROP_PADDING_PIXELS
    for item, crop in crops:
        left, top, side = get_crop_extent(item.lesion.to_lesion())
        pixels = np.asarray(crop.resize((side, side), Image.Resampling.BICUBIC))
        padded_pixels = np.pad(pixels, ((padding, padding), (padding, padding), (0, 0)), "reflect")
        image.paste(Image.fromarray(padded_pixels), (left - padding, top - padding))
    return image


def build_photo_labels(photos: Sequence[LabelledPhoto]) -> tuple[list[PhotoLabel], list[str]]:
    """Return a label for each distinct readable one of `photos`, and the path and reason for each unreadable one.

    Raises:
        UserError: Two copies of one photo have different labels.
    """
    labels_by_digest: dict[str, PhotoLabel] = {}
    skip_reasons = []
    for photo in photos:
        try:
            digest = compute_content_digest(read_photo_bytes(photo.path))
        except UnreadablePhotoError as error:
            skip_reasons.append(f"{photo.path}: {error}")
            continue
        boxes = [annotation.box for annotation in photo.annotations if annotation.disease == photo.disease]
        disease_boxes = tuple(boxes) if photo.disease else ()
        label = PhotoLabel(digest, str(photo.path.absolute()), photo.disease or NO_DAMAGE, photo.group, disease_boxes)
        first_copy = labels_by_digest.setdefault(digest, label)
        if first_copy.disease != label.disease:
            raise UserError(
                f"{photo.path} is {_format_label(label)}, but a copy of it is {_format_label(first_copy)}. Remove one."
            )
    return list(labels_by_digest.values()), skip_reasons


def _format_label(label: PhotoLabel) -> str:
    return HEALTHY if label.disease == NO_DAMAGE else label.disease


def exclude_test_split(photos: Sequence[LabelledPhoto]) -> list[LabelledPhoto]:
    """Return `photos` without the test split, and without any photo that shares a group or its bytes with that split.

    Raises:
        UserError: No photo is outside the test split's groups, or too many are.
    """
    test_photos = [photo for photo in photos if photo.split == TEST]
    test_groups = {photo.group for photo in test_photos if photo.group}
    training_photos = [photo for photo in photos if photo.split != TEST and photo.group not in test_groups]
    if not training_photos:
        raise UserError("Every photo is in a split named test, which is never fitted to. Give another split.")
    if len(training_photos) > MAX_LABEL_COUNT:
        photo_count = format_count(len(training_photos), "photo")
        raise UserError(f"{photo_count} are over the limit of {MAX_LABEL_COUNT:,}. Give a part of them.")
    if not test_photos:
        return training_photos
    test_digests = {_hash_file(photo.path) for photo in test_photos}
    return [photo for photo in training_photos if _hash_file(photo.path) not in test_digests]


def _hash_file(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()
