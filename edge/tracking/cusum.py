"""Deciding when a track is established, by a cumulative sum (CUSUM) test.

Each photo that shows the track adds evidence, and every photo subtracts a constant decay. A real lesion therefore
accumulates evidence, whereas a false detection that appears now and then does not.
"""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import pairwise

from edge.domain.alert_policy import AlertPolicy

_ROUNDING_TOLERANCE = 1e-9


def compute_evidence(margin: float | None, policy: AlertPolicy) -> float:
    """Return the evidence, from 0 to 1, of a detection that is `margin` logits above the model's blast threshold.

    A detection at the threshold gives 0.5. A `margin` of None, which means no detection of blast, gives 0.
    """
    if margin is None:
        return 0.0
    evidence = 0.5 + margin / (2 * policy.evidence_saturation_logits)
    return min(max(evidence, 0.0), 1.0)


def find_establishment_time(
    photo_times: Sequence[datetime], margins: Mapping[datetime, float | None], since: datetime, policy: AlertPolicy
) -> datetime | None:
    """Return the time of the first photo at which a track's evidence reaches `policy.min_track_evidence`.

    Args:
        photo_times: The capture times of all the camera's usable photos, in ascending order.
        margins: The track's margin in logits, by the capture time of each photo that shows it.
        since: The earliest time to return. Photos before it still contribute evidence.
        policy: The thresholds of the test.

    Returns:
        The capture time of a photo that shows the track, or None if the evidence never suffices.
    """
    # A photo that closely follows the previous one is not an independent observation, so it has a lower weight.
    weights = [1.0]
    for earlier, later in pairwise(photo_times):
        weights.append(min((later - earlier) / policy.independent_photo_interval, 1.0))

    cumulative_sums = [0.0]  # element i is the sum over the first i photos
    for photo_time, weight in zip(photo_times, weights):
        net_evidence = compute_evidence(margins.get(photo_time), policy) - policy.evidence_decay_per_photo
        cumulative_sums.append(cumulative_sums[-1] + weight * net_evidence)

    for index in range(bisect_left(photo_times, since), len(photo_times)):
        photo_time = photo_times[index]
        if photo_time not in margins:
            continue
        # The statistic is the largest sum over any run of photos that ends here and lies within the evidence window.
        window_start_index = bisect_left(photo_times, photo_time - policy.evidence_window)
        statistic = cumulative_sums[index + 1] - min(cumulative_sums[window_start_index : index + 1])
        if statistic >= policy.min_track_evidence - _ROUNDING_TOLERANCE:
            return photo_time
    return None
