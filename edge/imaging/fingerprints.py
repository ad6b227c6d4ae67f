"""Perceptual fingerprints, which identify an image after its metadata, format or size has changed."""

import hashlib
import zlib
from dataclasses import dataclass

import numpy as np
from PIL import Image

from edge.imaging.frame_analysis import LEAF_HUES, compute_hue_fraction
from edge.imaging.pyramid import find_thumbnail_level, get_finest_level

_THUMBNAIL_SIDE = 12
_NOISE_GRID_SIDE = 10
# The binary layout of a stored fingerprint.
FINGERPRINT_DTYPE = np.dtype(
    [
        ("pixel_digest", "<u8"),
        ("encoding_digest", "<u4"),  # Of the size and compression, which a camera keeps from frame to frame.
        ("leaf_percent", "u1"),  # The percentage of pixels that have a leaf's hue.
        ("thumbnail", "u1", _THUMBNAIL_SIDE**2),  # Grayscale.
        # Single gray pixels of the finest searched level. Sensor noise makes them differ between any two exposures.
        ("noise_samples", "u1", _NOISE_GRID_SIDE**2),
    ]
)

# Limits on the difference between two thumbnails of the same image, in gray levels per pixel.
_PREFILTER_ROW = slice(4 * _THUMBNAIL_SIDE, 5 * _THUMBNAIL_SIDE)
_MAX_PREFILTER_MEAN_DIFFERENCE = 3
_MAX_MEAN_DIFFERENCE = 0.8
_MAX_PIXEL_DIFFERENCE = 4
_MAX_DIFFERENCE_TO_CONTRAST_RATIO = 0.1
# The agreement from which two frames count as the same exposure.
_MIN_EQUAL_NOISE_FRACTION = 0.85
_MIN_EQUAL_NOISE_COUNT = _NOISE_GRID_SIDE**2 / 3
_MIN_EQUAL_THUMBNAIL_FRACTION = 0.5


@dataclass(frozen=True)
class FingerprintMatch:
    """How two images match. If neither attribute is true, one may be a re-encoded or resized copy of the other."""

    is_identical: bool  # The pixels are the same.
    is_frozen: bool  # The pixels are the same except in a small region, such as a timestamp overlay.


def compute_fingerprint(levels: list[Image.Image], encoding: str) -> bytes:
    """Return the fingerprint of the pyramid `levels`, whose file has the `PhotoMetadata.encoding` `encoding`."""
    photo_size = levels[0].size
    thumbnail_index = find_thumbnail_level(levels)
    thumbnail_level = levels[thumbnail_index]
    finest_level = levels[get_finest_level(photo_size)]
    noise_samples = finest_level.resize((_NOISE_GRID_SIDE, _NOISE_GRID_SIDE), Image.Resampling.NEAREST).convert("L")
    pixel_digest = hashlib.sha256(thumbnail_level.tobytes() + noise_samples.tobytes() + repr(photo_size).encode())
    # Halving rounds odd sizes up, so the photo covers slightly less than the whole level.
    photo_box = (0, 0, photo_size[0] / 2**thumbnail_index, photo_size[1] / 2**thumbnail_index)
    thumbnail_size = (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE)
    thumbnail = thumbnail_level.convert("L").resize(thumbnail_size, Image.Resampling.BILINEAR, photo_box)
    leaf_fraction = compute_hue_fraction(levels[thumbnail_index + 1], LEAF_HUES)

    record = np.zeros((), FINGERPRINT_DTYPE)
    record["pixel_digest"] = int.from_bytes(pixel_digest.digest()[:8])
    record["encoding_digest"] = zlib.crc32(f"{photo_size} {encoding}".encode())
    record["leaf_percent"] = round(100 * leaf_fraction)
    record["thumbnail"] = np.asarray(thumbnail).ravel()
    record["noise_samples"] = np.asarray(noise_samples).ravel()
    return record.tobytes()


def get_leaf_percent(fingerprint: bytes) -> int:
    """Return the percentage of the pixels that have a leaf's hue, as recorded in `fingerprint`."""
    return int(np.frombuffer(fingerprint, FINGERPRINT_DTYPE)["leaf_percent"][0])


def find_similar_fingerprints(
    fingerprint: bytes, others: bytes | memoryview, limit: int | None = None
) -> dict[int, FingerprintMatch]:
    """Find the fingerprints in `others` that may be of the same image as `fingerprint`.

    A similar frame that has the same encoding but different noise does not match: it is another exposure of a still
    scene.

    Args:
        fingerprint: The fingerprint of the new photo.
        others: Concatenated fingerprints.
        limit: If given, return only the first match and the last `limit` matches of each kind: identical, frozen
            and re-encoded.

    Returns:
        The matches by their index in `others`, in ascending order.
    """
    query = np.frombuffer(fingerprint, FINGERPRINT_DTYPE)[0]
    records = np.frombuffer(others, FINGERPRINT_DTYPE)
    query_thumbnail = query["thumbnail"].astype(np.int16)

    # Comparing one row of the thumbnails rejects most records cheaply.
    row_differences = np.abs(records["thumbnail"][:, _PREFILTER_ROW] - query_thumbnail[_PREFILTER_ROW]).sum(1)
    candidate_indices = np.flatnonzero(row_differences < _MAX_PREFILTER_MEAN_DIFFERENCE * _THUMBNAIL_SIDE)
    candidates = records[candidate_indices]

    differences = np.abs(candidates["thumbnail"] - query_thumbnail)
    max_mean_difference = min(_MAX_MEAN_DIFFERENCE, _MAX_DIFFERENCE_TO_CONTRAST_RATIO * query_thumbnail.std())
    is_similar = (differences.mean(1) < max_mean_difference) & (differences.max(1) <= _MAX_PIXEL_DIFFERENCE)
    is_mostly_equal = (differences == 0).mean(1) > _MIN_EQUAL_THUMBNAIL_FRACTION
    has_same_encoding = candidates["encoding_digest"] == query["encoding_digest"]
    has_same_noise = _compare_noise_samples(candidates["noise_samples"], query["noise_samples"])

    is_identical = candidates["pixel_digest"] == query["pixel_digest"]
    is_frozen = has_same_encoding & has_same_noise & is_mostly_equal
    is_reencoded = is_similar & ~has_same_encoding

    selected_rows: set[int] = set()
    for is_match in (is_identical, is_frozen, is_reencoded):
        rows = np.flatnonzero(is_match).tolist()
        selected_rows.update(rows[:1] + rows[-limit:] if limit else rows)
    return {
        int(candidate_indices[row]): FingerprintMatch(bool(is_identical[row]), bool(is_frozen[row]))
        for row in sorted(selected_rows)
    }


def _compare_noise_samples(candidate_samples: np.ndarray, query_samples: np.ndarray) -> np.ndarray:
    """Return whether each row of `candidate_samples` comes from the same exposure as `query_samples`."""
    # The most common value is ignored, because a plain backdrop is the same in every exposure.
    is_informative = query_samples != np.bincount(query_samples).argmax()
    equal_counts = (candidate_samples == query_samples)[:, is_informative].sum(1)
    return equal_counts >= max(_MIN_EQUAL_NOISE_FRACTION * is_informative.sum(), _MIN_EQUAL_NOISE_COUNT)
