"""Associating the lesions of a new photo with known tracks, by position, size and appearance.

Distances are measured in gating radii. One gating radius is how far the wind and the plant's growth can plausibly have
moved a lesion since its track was seen.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np

from edge.domain.detection import BLAST
from edge.domain.records import Track
from edge.imaging.appearance import APPEARANCE_DTYPE, LesionObservation

# The wind's part of the gating radius is the larger of these two. Fractions are of the photo's longer side.
_MIN_GATING_RADIUS_FRACTION = 0.045
_GATING_RADIUS_LESION_LENGTHS = 2.5
_DRIFT_FRACTION_PER_DAY = 0.004  # the growth's part

_MAX_DISTANCE_RADII = 4.0
_MAX_LOG_LENGTH_RATIO = 0.8
# The similarity that a match needs, interpolated by distance. It rises because a larger area holds more candidates.
_DISTANCE_KNOTS_RADII = (0.0, 1.0, 2.0, _MAX_DISTANCE_RADII)
_MIN_SIMILARITY_KNOTS = (0.62, 0.72, 0.85, 0.91)
# Stricter limits for a track that the user has rejected, so that a real lesion near it never inherits that verdict.
_MIN_REJECTED_SIMILARITY = 0.84
_MAX_REJECTED_DISTANCE_RADII = 1.0
# A stricter limit for close-ups. A scout centers every lesion in the photo, so their positions carry no information.
_CLOSE_UP_LENGTH_FRACTION = 0.1
_MIN_CLOSE_UP_SIMILARITY = 0.84

# Comparing appearances is the costly step, so each lesion is compared with a shortlist of the nearest tracks.
_SHORTLIST_LENGTH = 3
# Tracks that have been seen once rank lower, so that many spurious detections cannot displace a recurring track.
_SINGLE_PHOTO_PENALTY_RADII = 1.0
# Other tracks can displace a lesion's own track from the shortlist, and which of them exist depends on the order in
# which the photos arrived. Tracks within this distance are therefore compared too, but need a conclusive match.
_MAX_UNLISTED_DISTANCE_RADII = 1.0
_CONCLUSIVE_SIMILARITY = 0.92
_MAX_EARLY_EXIT_DISTANCE_RADII = 0.5  # a conclusive match within this distance ends the search

# The terms that are added to the similarity to rank competing matches.
_SCORE_PENALTY_PER_RADIUS = 0.1
_RECURRING_SCORE_BONUS = 0.1


@dataclass(frozen=True)
class _Neighbor:
    """A track whose appearance is to be compared with an observation."""

    track: Track
    appearance: np.void  # a record of APPEARANCE_DTYPE
    distance_radii: float
    min_similarity: float  # infinite if it must not match


@dataclass(frozen=True)
class _Candidate:
    """A possible match between an observation and a track."""

    observation_index: int
    track: Track
    score: float


def is_track_rejected(track: Track) -> bool:
    """Return whether the user has given `track` a verdict other than blast."""
    return track.verdict not in (None, BLAST)


def associate_observations(
    observations: Sequence[LesionObservation], tracks: Sequence[Track], taken_at: datetime, is_fixed_camera: bool
) -> list[list[Track]]:
    """Assign `tracks` to the `observations` of one photo, greedily by score. Each track is assigned at most once.

    Args:
        observations: The photo's lesions.
        tracks: The camera's tracks that were seen near `taken_at`.
        taken_at: The photo's capture time.
        is_fixed_camera: False if the photos mostly show different leaves. Only conclusive matches are then accepted.

    Returns:
        A list for each observation. It is empty for a new lesion and holds one track for a known lesion. It holds two
        tracks if the photo arrived late and shows that they are the same lesion, before and after `taken_at`.
    """
    candidates = _find_candidates(observations, tracks, taken_at, is_fixed_camera)
    assignments: list[list[Track]] = [[] for _ in observations]
    assigned_track_ids = set()
    for candidate in sorted(candidates, key=lambda candidate: -candidate.score):
        if candidate.track.id in assigned_track_ids:
            continue
        assigned_tracks = assignments[candidate.observation_index]
        is_bridge = len(assigned_tracks) == 1 and _can_bridge_tracks(assigned_tracks[0], candidate.track, taken_at)
        if not assigned_tracks or is_bridge:
            assigned_tracks.append(candidate.track)
            assigned_track_ids.add(candidate.track.id)
    return assignments


def _can_bridge_tracks(first: Track, second: Track, taken_at: datetime) -> bool:
    """Return whether `taken_at` lies in the time gap between two tracks, of which at most one has a verdict."""
    if first.verdict and second.verdict:
        return False
    earlier, later = sorted((first, second), key=lambda track: track.first_seen_at)
    return earlier.last_seen_at < taken_at < later.first_seen_at


def _find_candidates(
    observations: Sequence[LesionObservation], tracks: Sequence[Track], taken_at: datetime, is_fixed_camera: bool
) -> list[_Candidate]:
    """Return every pair of an observation and a track that is similar enough to be a match, with its score."""
    if not tracks:
        return []
    encoded_appearances, time_gaps = zip(*(_get_nearest_appearance(track, taken_at) for track in tracks))
    appearances = np.frombuffer(b"".join(encoded_appearances), APPEARANCE_DTYPE)
    drift_fractions = _DRIFT_FRACTION_PER_DAY * np.array([gap / timedelta(days=1) for gap in time_gaps])
    is_late_photo = taken_at < max(track.last_seen_at for track in tracks)

    candidates = []
    for observation_index, observation in enumerate(observations):
        for neighbor in _iter_neighbors(observation, tracks, appearances, drift_fractions, is_fixed_camera):
            similarity = observation.compute_similarity(neighbor.appearance)
            if similarity < neighbor.min_similarity:
                continue
            score = similarity - _SCORE_PENALTY_PER_RADIUS * neighbor.distance_radii
            if neighbor.track.photo_count > 1:
                score += _RECURRING_SCORE_BONUS
            candidates.append(_Candidate(observation_index, neighbor.track, score))
            is_certain = (
                similarity >= _CONCLUSIVE_SIMILARITY and neighbor.distance_radii < _MAX_EARLY_EXIT_DISTANCE_RADII
            )
            # The search goes on for a late photo, which may also match a second track on the other side of it in time.
            if is_certain and not is_late_photo:
                break
    return candidates


def _get_nearest_appearance(track: Track, timestamp: datetime) -> tuple[bytes, timedelta]:
    """Return the first or the last appearance of `track`, whichever is nearer to `timestamp`, and the time gap."""
    gap_to_first = abs(timestamp - track.first_seen_at)
    gap_to_last = abs(timestamp - track.last_seen_at)
    if gap_to_first < gap_to_last:
        return track.first_appearance, gap_to_first
    return track.last_appearance, gap_to_last


def _iter_neighbors(
    observation: LesionObservation,
    tracks: Sequence[Track],
    appearances: np.ndarray,
    drift_fractions: np.ndarray,
    is_fixed_camera: bool,
) -> Iterator[_Neighbor]:
    """Yield the `tracks` to compare with `observation`: first the shortlist, then any others that are very near.

    `appearances` and `drift_fractions` have one element for each track.
    """
    # Centers are fractions of the photo's width and height. Offsets are converted to fractions of its longer side.
    axis_scales = np.divide(observation.photo_size, max(observation.photo_size))
    offsets = (appearances["center"] - observation.center) * axis_scales  # (tracks, 2)
    wind_radius = max(_MIN_GATING_RADIUS_FRACTION, _GATING_RADIUS_LESION_LENGTHS * observation.length)
    distances = np.hypot(*offsets.T) / (wind_radius + drift_fractions)  # (tracks,), in gating radii
    log_length_ratios = np.abs(np.log(appearances["length"] / observation.length))
    is_plausible = (distances < _MAX_DISTANCE_RADII) & (log_length_ratios < _MAX_LOG_LENGTH_RATIO)

    def get_ranking_distance(index: int) -> float:
        penalty = _SINGLE_PHOTO_PENALTY_RADII if tracks[index].photo_count == 1 else 0.0
        return distances[index] + penalty

    def build_neighbor(index: int, needs_conclusive_match: bool) -> _Neighbor:
        min_similarity = _compute_min_similarity(observation, tracks[index], distances[index])
        if needs_conclusive_match:
            min_similarity = max(min_similarity, _CONCLUSIVE_SIMILARITY)
        return _Neighbor(tracks[index], appearances[index], distances[index], min_similarity)

    ranked_indexes = sorted(np.flatnonzero(is_plausible).tolist(), key=get_ranking_distance)
    for index in ranked_indexes[:_SHORTLIST_LENGTH]:
        yield build_neighbor(index, needs_conclusive_match=not is_fixed_camera)

    # Where position carries no information, nearly every track is near, and comparing them all invites false matches.
    if not is_fixed_camera or observation.length > _CLOSE_UP_LENGTH_FRACTION:
        return
    for index in ranked_indexes[_SHORTLIST_LENGTH:]:
        if distances[index] <= _MAX_UNLISTED_DISTANCE_RADII:
            yield build_neighbor(index, needs_conclusive_match=True)


def _compute_min_similarity(observation: LesionObservation, track: Track, distance_radii: float) -> float:
    """Return the similarity that `observation` needs to match `track`, which is infinite if it must not match."""
    min_similarity = float(np.interp(distance_radii, _DISTANCE_KNOTS_RADII, _MIN_SIMILARITY_KNOTS))
    if is_track_rejected(track):
        if distance_radii > _MAX_REJECTED_DISTANCE_RADII:
            return np.inf
        min_similarity = max(min_similarity, _MIN_REJECTED_SIMILARITY)
    if observation.length > _CLOSE_UP_LENGTH_FRACTION:
        min_similarity = max(min_similarity, _MIN_CLOSE_UP_SIMILARITY)
    return min_similarity
