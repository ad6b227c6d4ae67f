"""Detecting that a fixed camera has been moved or partly covered, from a drop in the leaf coverage of its frames."""

import statistics
from datetime import timedelta

from edge.domain.records import Photo
from edge.imaging.fingerprints import get_leaf_percent
from edge.storage.database import Database
from edge.storage.files import get_earlier_fingerprints

_BASELINE_WINDOW = timedelta(days=3)  # a new view that lasts longer is accepted as intended
_MIN_BASELINE_DURATION = timedelta(hours=20)
_MIN_BASELINE_PHOTO_COUNT = 6
_MIN_BASELINE_LEAF_PERCENT = 25
_MIN_STABLE_FRACTION = 0.7  # the baseline's first decile must exceed this fraction of its median
_LOST_VIEW_FRACTION = 0.4  # of the baseline's median; neither weather nor growth reduces the coverage this far


def has_view_changed(database: Database, photo: Photo) -> bool:
    """Return whether `photo` shows far less leaf than the stable baseline of its camera's recent usable photos."""
    if not photo.fingerprint:
        return False
    leaf_percent = get_leaf_percent(photo.fingerprint)
    if leaf_percent >= 100 * _LOST_VIEW_FRACTION:  # no baseline can be high enough, so skip the query
        return False
    with database.read() as connection:
        fingerprints_by_time = get_earlier_fingerprints(connection, photo, photo.taken_at - _BASELINE_WINDOW)
    if len(fingerprints_by_time) < _MIN_BASELINE_PHOTO_COUNT:
        return False
    if photo.taken_at - min(fingerprints_by_time) < _MIN_BASELINE_DURATION:
        return False
    deciles = statistics.quantiles(map(get_leaf_percent, fingerprints_by_time.values()), n=10, method="inclusive")
    first_decile = deciles[0]
    median = deciles[4]
    is_baseline_reliable = median >= _MIN_BASELINE_LEAF_PERCENT and first_decile > _MIN_STABLE_FRACTION * median
    return is_baseline_reliable and leaf_percent < _LOST_VIEW_FRACTION * median
