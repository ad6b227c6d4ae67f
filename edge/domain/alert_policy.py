"""Every threshold that decides when an alert is raised, extended and ended, for each level of `alerts.sensitivity`.

A track is one lesion followed across photos. It becomes established once it has recurred often enough to be believed.
An established track causes a sighting, which asks the user for a verdict. Many lesions cause an outbreak.
"""

from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum


class OutbreakCause(StrEnum):
    """Why an outbreak was raised. The values are stored in an alert's `details`, under the key "cause"."""

    CONFIRMED = "confirmed"  # the user confirmed a lesion
    ESTABLISHED_TRACKS = "several"  # one photo shows several established tracks
    HIGH_MEAN_COUNT = "count"  # consecutive photos have a high mean lesion count
    BURST = "burst"  # one photo alone has a high lesion count
    OUTLIER = "odd"  # a burst that the next photos do not corroborate
    CLOSE_UPS = "close_ups"  # several photos in a day each show a new lesion at close range
    ESCALATION = "worse"  # the lesion count of an open outbreak has multiplied


@dataclass(frozen=True)
class AlertPolicy:
    """The thresholds of the alert rule. Only the first three depend on the sensitivity."""

    # The accumulated evidence at which a track becomes established. One photo adds at most 1, before the decay.
    min_track_evidence: float
    # Every photo subtracts this from a track's evidence, whether or not it shows the track.
    evidence_decay_per_photo: float
    # This many established tracks in one photo raise an outbreak.
    outbreak_track_count: int

    # Establishing a track.
    evidence_window: timedelta = timedelta(days=3)  # evidence accumulates over this period at most
    # Photos that are closer in time than this share their light and wind, so they count proportionally less.
    independent_photo_interval: timedelta = timedelta(minutes=30)
    # A detection adds no evidence this far below the model's threshold, and full evidence this far above it.
    evidence_saturation_logits: float = 2.5

    # Raising an outbreak. The window is the run of earlier photos that is evaluated together with a photo.
    window_duration: timedelta = timedelta(days=2)
    max_window_frame_count: int = 40
    burst_lesion_count: int = 8  # this many lesions in a single photo are sufficient
    min_mean_lesion_count: float = 3.0  # this many lesions per photo are sufficient over a long run of photos
    # A burst is an outlier if each of the next photos shows less than this fraction of its lesions.
    outlier_fraction: float = 0.25
    # An outbreak's level is the median lesion count of this many photos, starting with the one that raises it.
    level_frame_count: int = 3

    # Raising an outbreak from close-ups. A scout is a camera that is configured as `occasional`.
    # A lesion is at close range if its length is at least this fraction of the photo's longer side.
    close_up_length_fraction: float = 0.04
    scout_close_up_length_fraction: float = 0.02  # lower, because a scout's lesions never recur
    min_close_up_count: int = 3  # within one day
    min_close_up_fraction: float = 0.15  # of that day's photos; it does not apply to a scout

    # Extending, escalating and ending an outbreak.
    sustain_lesion_count: float = 2.0  # this many lesions per photo extend an open outbreak
    escalation_factor: int = 2  # another alert needs this multiple of the previous alert's level
    min_escalation_level: float = 4.0  # lesions per photo; a lower level is raised to this, as its doubling is noise
    outbreak_end_delay: timedelta = timedelta(days=3)  # an outbreak ends after this long without a supporting photo
    urgency_window: timedelta = timedelta(days=2)  # an outbreak that was last seen longer ago is not urgent

    # The rate limit on a camera's sightings.
    max_sightings_per_period: int = 2
    sighting_period: timedelta = timedelta(days=7)

    # Spreading damage that is not classified as blast.
    damage_baseline_duration: timedelta = timedelta(days=10)  # a day is compared with this period before it
    damage_recent_day_count: int = 2  # this many consecutive days with photos must each exceed the baseline
    min_damage_lesion_count: float = 2.0  # the minimum increase, in lesions per photo
    min_damage_z_score: float = 4.0  # the minimum increase, in standard errors
    damage_repeat_interval: timedelta = timedelta(days=14)  # within this, another alert needs an escalation

    # A camera's state.
    # An outbreak or a sighting determines the state for this long if no photo shows that it has ended.
    finding_lifetime: timedelta = timedelta(days=7)
    alert_lookback: timedelta = timedelta(weeks=5)  # how far back to search for alerts that may still be open
    suspect_lesion_count: int = 2  # this many lesions per photo are suspect even before they recur
    scout_suspect_lesion_count: int = 1
    # A camera that has sent only unusable photos for this long, which is longer than a night, is inactive.
    max_unusable_duration: timedelta = timedelta(hours=18)

    def compute_escalation_threshold(self, level: float) -> float:
        """Return the lesions per photo that justify another alert after one that was raised at `level`."""
        return self.escalation_factor * max(level, self.min_escalation_level)


# The keys are the values of the configuration key `alerts.sensitivity`.
POLICIES = {
    "low": AlertPolicy(min_track_evidence=1.5, evidence_decay_per_photo=0.4, outbreak_track_count=4),
    "normal": AlertPolicy(min_track_evidence=0.8, evidence_decay_per_photo=0.38, outbreak_track_count=3),
    "high": AlertPolicy(min_track_evidence=0.9, evidence_decay_per_photo=0.18, outbreak_track_count=2),
}
# For code that has no configuration and reads only thresholds that do not depend on the sensitivity.
DEFAULT_POLICY = POLICIES["normal"]
