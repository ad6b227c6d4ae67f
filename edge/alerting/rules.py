"""The alert rule, as pure functions of one camera's frames in order of capture time.

A frame is the summary of one usable photo. A window is a frame together with the frames that shortly precede it.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from statistics import fmean, median_high, median_low

from edge.domain.alert_policy import AlertPolicy, OutbreakCause
from edge.domain.records import DailyTotals, Frame

_ONE_DAY = timedelta(days=1)
# Added to the baseline rate of damage, in lesions per photo, so that a baseline of zero has a nonzero variance.
_BASELINE_PSEUDOCOUNT = 0.5


@dataclass(frozen=True)
class Outbreak:
    """A period during which a camera's photos show blast."""

    cause: str  # a value of OutbreakCause
    started_at: datetime  # the capture time of the photo that raised it
    last_seen_at: datetime  # the capture time of the latest photo that supports it
    level: float  # lesions per photo when it was raised
    peak_photo_id: str
    peak_lesion_count: int


@dataclass(frozen=True)
class Sighting:
    """An established track to ask the user about, with the photo in which to show it."""

    track_id: int
    taken_at: datetime
    photo_id: str


def find_outbreaks(
    frames: Sequence[Frame],
    start: datetime,
    previous_outbreak: Outbreak | None,
    retained_outbreaks: Sequence[Outbreak],
    policy: AlertPolicy,
    is_scout: bool,
) -> list[Outbreak]:
    """Return the outbreaks that `frames` show from `start` on, in chronological order.

    Args:
        frames: One camera's frames, oldest first. Those before `start` serve only as context.
        start: The capture time from which frames are evaluated.
        previous_outbreak: The last outbreak that began before `start`. If given, it is the first element of the
            result, extended as far as the frames support it.
        retained_outbreaks: Outbreaks that the user has been sent or has reviewed. A single remaining lesion within
            the period of one is sufficient to keep it.
        policy: The thresholds to apply.
        is_scout: Whether the camera is configured as `occasional`.
    """
    outbreaks = [previous_outbreak] if previous_outbreak else []
    for index, frame in enumerate(frames):
        if frame.taken_at < start or frame.effective_lesion_count == 0:
            continue
        is_outbreak_open = bool(outbreaks) and frame.taken_at - outbreaks[-1].last_seen_at <= policy.outbreak_end_delay
        if is_outbreak_open and _is_simple_continuation(outbreaks[-1], frame, policy):
            outbreaks[-1] = _extend_outbreak(outbreaks[-1], frame)
            continue

        window = _get_window(frames, index, policy)
        cause = _find_outbreak_cause(window, policy, is_scout)
        retained_cause = _find_retained_cause(frame, retained_outbreaks)
        level_frames = frames[index : index + policy.level_frame_count]
        level = median_high(level_frame.effective_lesion_count for level_frame in level_frames)

        if is_outbreak_open:
            open_outbreak = outbreaks[-1]
            if cause and _needs_new_alert(open_outbreak, cause, window, policy):
                new_cause = cause if open_outbreak.cause == OutbreakCause.OUTLIER else OutbreakCause.ESCALATION
                new_level = max(level, _compute_recent_level(window))
                outbreaks.append(_create_outbreak(new_cause, [frame], new_level))
            elif cause or retained_cause or _is_outbreak_sustained(window, policy):
                outbreaks[-1] = _extend_outbreak(open_outbreak, frame)
        elif cause == OutbreakCause.BURST and _is_outlier(frame, level_frames[1:], policy):
            outbreaks.append(_create_outbreak(OutbreakCause.OUTLIER, window, frame.lesion_count))
        elif cause:
            outbreaks.append(_create_outbreak(cause, window, level))
        elif retained_cause:
            outbreaks.append(_create_outbreak(retained_cause, window, level))
    return outbreaks


def _is_simple_continuation(outbreak: Outbreak, frame: Frame, policy: AlertPolicy) -> bool:
    """Return whether `frame` alone extends `outbreak` and cannot escalate it. This common case needs no window."""
    if outbreak.cause == OutbreakCause.OUTLIER:
        return False
    is_sufficient = bool(frame.recurring_track_ids) or frame.lesion_count >= policy.burst_lesion_count
    return is_sufficient and frame.effective_lesion_count < policy.compute_escalation_threshold(outbreak.level)


def _get_window(frames: Sequence[Frame], index: int, policy: AlertPolicy) -> list[Frame]:
    """Return the window that ends with `frames[index]`, limited in both frame count and duration."""
    first_index = max(index + 1 - policy.max_window_frame_count, 0)
    window_start = frames[index].taken_at - policy.window_duration
    return [frame for frame in frames[first_index : index + 1] if frame.taken_at >= window_start]


def _get_last_day_frames(window: Sequence[Frame]) -> list[Frame]:
    """Return the frames of `window` that are less than 24 hours older than its last frame."""
    return [frame for frame in window if window[-1].taken_at - frame.taken_at < _ONE_DAY]


def _find_outbreak_cause(window: Sequence[Frame], policy: AlertPolicy, is_scout: bool) -> OutbreakCause | None:
    """Return why the last frame of `window` shows an outbreak, or None if it does not."""
    latest_frame = window[-1]
    if latest_frame.is_confirmed:
        return OutbreakCause.CONFIRMED
    if len(latest_frame.recurring_track_ids) >= policy.outbreak_track_count:
        return OutbreakCause.ESTABLISHED_TRACKS
    if latest_frame.lesion_count >= policy.min_mean_lesion_count:
        run_length = _find_longest_high_count_run(window, policy)
        if run_length > 1:
            return OutbreakCause.HIGH_MEAN_COUNT
        if run_length == 1:
            return OutbreakCause.BURST
    if latest_frame.is_close_up and _has_enough_close_ups(window, policy, is_scout):
        return OutbreakCause.CLOSE_UPS
    return None


def _find_longest_high_count_run(window: Sequence[Frame], policy: AlertPolicy) -> int:
    """Return the largest n for which the last n frames of `window` have a high mean lesion count, or 0 if none has.

    A mean over fewer frames is noisier, so it must be higher. With the default policy, the mean must reach 8 lesions
    for one frame, 5.9 for two frames, 5 for three frames, and 3 for twelve frames or more.
    """
    longest_run_length = 0
    total_count = 0
    for run_length, frame in enumerate(reversed(window), start=1):
        # Counts are clipped so that one outlier frame cannot dominate the mean.
        total_count += min(frame.lesion_count, policy.burst_lesion_count)
        noise_threshold = round(1 + (policy.burst_lesion_count - 1) / math.sqrt(run_length), 1)
        if total_count / run_length >= max(policy.min_mean_lesion_count, noise_threshold):
            longest_run_length = run_length
    return longest_run_length


def _has_enough_close_ups(window: Sequence[Frame], policy: AlertPolicy, is_scout: bool) -> bool:
    """Return whether the last 24 hours of `window` hold enough close-ups of new lesions to raise an outbreak."""
    day_frames = _get_last_day_frames(window)
    close_up_count = sum(1 for frame in day_frames if frame.is_close_up)
    if close_up_count < policy.min_close_up_count:
        return False
    return is_scout or close_up_count >= policy.min_close_up_fraction * len(day_frames)


def _find_retained_cause(frame: Frame, retained_outbreaks: Sequence[Outbreak]) -> str | None:
    """Return the cause of the first of `retained_outbreaks` whose period includes `frame`, if `frame` has a lesion."""
    if frame.lesion_count == 0:
        return None
    for outbreak in retained_outbreaks:
        if outbreak.started_at <= frame.taken_at <= outbreak.last_seen_at:
            return outbreak.cause
    return None


def _is_outlier(burst_frame: Frame, next_frames: Sequence[Frame], policy: AlertPolicy) -> bool:
    """Return whether there are `next_frames` and all of them show far fewer lesions than `burst_frame`."""
    if not next_frames:
        return False
    highest_next_count = max(frame.effective_lesion_count for frame in next_frames)
    return highest_next_count < policy.outlier_fraction * burst_frame.lesion_count


def _is_outbreak_sustained(window: Sequence[Frame], policy: AlertPolicy) -> bool:
    """Return whether the last frame of `window` extends an open outbreak. An isolated false detection must not."""
    latest_frame = window[-1]
    if latest_frame.recurring_track_ids or latest_frame.is_close_up:
        return True
    # Counts are clipped so that one outlier frame cannot dominate the mean.
    mean_count = fmean(min(frame.lesion_count, policy.burst_lesion_count) for frame in window)
    return min(latest_frame.lesion_count, mean_count) >= policy.sustain_lesion_count


def _compute_recent_level(window: Sequence[Frame]) -> float:
    """Return the median lesion count of the last 24 hours of `window`, or of its last two frames if that is more."""
    recent_frames: Sequence[Frame] = _get_last_day_frames(window)
    if len(recent_frames) < 2:
        recent_frames = window[-2:]
    return median_low(frame.effective_lesion_count for frame in recent_frames)


def _needs_new_alert(open_outbreak: Outbreak, cause: str, window: Sequence[Frame], policy: AlertPolicy) -> bool:
    """Return whether the last frame of `window`, which shows an outbreak for `cause`, supersedes `open_outbreak`."""
    if open_outbreak.cause == OutbreakCause.OUTLIER:
        # The high level of one outlier frame must not suppress the alert for a real outbreak after it.
        return cause != OutbreakCause.BURST
    current_level = min(_compute_recent_level(window), window[-1].effective_lesion_count)
    return current_level >= policy.compute_escalation_threshold(open_outbreak.level)


def _create_outbreak(cause: str, window: Sequence[Frame], level: float) -> Outbreak:
    """Return an outbreak that starts at the last frame of `window`.

    Its peak is the frame with the most lesions in the last 24 hours, and the newest wins a tie. The peak of a confirmed
    outbreak is the frame with the confirmed lesion.
    """
    latest_frame = window[-1]
    if cause == OutbreakCause.CONFIRMED:
        peak_frame = latest_frame
    else:
        peak_frame = max(reversed(_get_last_day_frames(window)), key=lambda frame: frame.lesion_count)
    return Outbreak(
        cause=cause,
        started_at=latest_frame.taken_at,
        last_seen_at=latest_frame.taken_at,
        level=float(level),
        peak_photo_id=peak_frame.photo_id,
        peak_lesion_count=peak_frame.lesion_count,
    )


def _extend_outbreak(outbreak: Outbreak, frame: Frame) -> Outbreak:
    """Return `outbreak` extended to include `frame`, which becomes its peak if it has more lesions."""
    is_new_peak = frame.lesion_count > outbreak.peak_lesion_count
    return Outbreak(
        cause=outbreak.cause,
        started_at=outbreak.started_at,
        last_seen_at=max(outbreak.last_seen_at, frame.taken_at),
        level=outbreak.level,
        peak_photo_id=frame.photo_id if is_new_peak else outbreak.peak_photo_id,
        peak_lesion_count=frame.lesion_count if is_new_peak else outbreak.peak_lesion_count,
    )


def find_sightings(
    frames: Sequence[Frame],
    start: datetime,
    existing_sighting_times: Mapping[int, datetime],
    outbreaks: Sequence[Outbreak],
    policy: AlertPolicy,
) -> list[Sighting]:
    """Return a sighting for each established track that has none yet, at the first frame that the rate limit allows.

    Args:
        frames: One camera's frames, oldest first.
        start: The capture time from which frames are evaluated.
        existing_sighting_times: The time of each existing sighting, by track id.
        outbreaks: The camera's outbreaks. There are no sightings while one is open.
        policy: The thresholds to apply.
    """
    sighting_times = dict(existing_sighting_times)
    sightings = []
    for frame in frames:
        if frame.taken_at < start or _is_during_outbreak(frame.taken_at, outbreaks, policy):
            continue
        for track_id in frame.recurring_track_ids:
            # A photo yields at most one sighting, because the messages for two would be identical.
            if track_id in sighting_times or frame.taken_at in sighting_times.values():
                continue
            if _is_within_rate_limit(frame.taken_at, list(sighting_times.values()), policy):
                sighting_times[track_id] = frame.taken_at
                sightings.append(Sighting(track_id, frame.taken_at, frame.photo_id))
    return sightings


def _is_during_outbreak(timestamp: datetime, outbreaks: Sequence[Outbreak], policy: AlertPolicy) -> bool:
    return any(
        outbreak.started_at <= timestamp <= outbreak.last_seen_at + policy.outbreak_end_delay for outbreak in outbreaks
    )


def _is_within_rate_limit(timestamp: datetime, sighting_times: Sequence[datetime], policy: AlertPolicy) -> bool:
    """Return whether a sighting at `timestamp` can join `sighting_times` without overfilling any sighting period."""
    times = sorted([*sighting_times, timestamp])
    # Each pair spans one sighting more than a period may hold.
    for first, last in zip(times, times[policy.max_sightings_per_period :]):
        if first <= timestamp <= last and last - first < policy.sighting_period:
            return False
    return True


def is_damage_spreading(daily_totals: Sequence[DailyTotals], policy: AlertPolicy) -> bool:
    """Return whether non-blast damage on each of the last days of `daily_totals` is well above the days before.

    The lesions per photo must at least double, and their increase must reach both `policy.min_damage_lesion_count` and
    `policy.min_damage_z_score` Poisson standard errors. `daily_totals` is ordered oldest first.
    """
    recent_days = daily_totals[-policy.damage_recent_day_count :]
    baseline_days = daily_totals[: -policy.damage_recent_day_count]
    if not baseline_days:
        return False
    baseline_lesion_count = sum(day.other_lesion_count for day in baseline_days)
    baseline_rate = baseline_lesion_count / sum(day.ok_count for day in baseline_days)
    recent_photo_count = sum(day.ok_count for day in recent_days)
    standard_error = math.sqrt((baseline_rate + _BASELINE_PSEUDOCOUNT) / recent_photo_count)
    min_increase = max(policy.min_damage_lesion_count, baseline_rate, policy.min_damage_z_score * standard_error)
    return all(day.other_lesion_count / day.ok_count - baseline_rate >= min_increase for day in recent_days)
