from dataclasses import replace
from datetime import timedelta

import pytest

from edge.system import clock
from edge.tracking.association import associate_observations
from edge.tracking.tracker import create_track
from tests.support.history import SyntheticLesion, make_photo_record

LESION = SyntheticLesion(0)
HOUR = timedelta(hours=1)


def make_track(station, identity, seen_at, photo_count, shift_pixels):
    """Return a track with the texture of `identity`, `shift_pixels` to the right of LESION."""
    photo = make_photo_record(station, "east", seen_at)
    reference, _ = LESION.make_observation(photo.id, 0)
    unshifted, _ = SyntheticLesion(identity).make_observation(photo.id, 0)
    offset = (reference.x - unshifted.x + shift_pixels, reference.y - unshifted.y)
    lesion, observation = SyntheticLesion(identity, offset=offset).make_observation(photo.id, identity)
    return replace(create_track(photo, lesion, observation), photo_count=photo_count)


@pytest.mark.parametrize("time_offset", [-HOUR, HOUR], ids=["in order", "late"])
@pytest.mark.parametrize("photo_count", [1, 2])
def test_nearer_recurring_tracks_do_not_hide_a_lesions_own_track(station, time_offset, photo_count):
    taken_at = clock.now()
    seen_at = taken_at + time_offset
    own_track = make_track(station, LESION.identity, seen_at, photo_count, shift_pixels=150)
    other_tracks = [make_track(station, identity, seen_at, 2, shift_pixels=10 * identity) for identity in range(1, 9)]
    _, observation = LESION.make_observation("new photo", 0)
    assignments = associate_observations([observation], [*other_tracks, own_track], taken_at, is_fixed_camera=True)
    assert assignments == [[own_track]]
