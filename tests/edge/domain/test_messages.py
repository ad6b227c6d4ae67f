from datetime import UTC, timedelta

from hypothesis import given, settings
from hypothesis import strategies as st

from edge.domain.alert_policy import OutbreakCause
from edge.domain.messages import MESSAGE_TITLE, format_full_text, format_short_text
from edge.domain.records import Alert
from edge.domain.states import StationInfo
from edge.i18n.translation import LANGUAGE_NAMES, use_locale
from edge.system import clock

NAMES = st.text(st.characters(exclude_categories=["C"]), min_size=1, max_size=64)
KINDS_WITH_DETAILS = [
    *(("outbreak", {"cause": cause, "lesions": 1234}) for cause in ("confirmed", "several", "worse")),
    *(("damage", {"disease": disease}) for disease in ("unsure", "brown_spot")),
    *((kind, {"since": "2027-01-02T03:04:05+00:00"}) for kind in ("ended", "withdrawn")),
    *((kind, {}) for kind in ("sighting", "silent", "unusable", "failures", "model", "settings", "test")),
    ("alive", {"photos": 63, "days": 7}),
]


@settings(max_examples=300)
@given(
    station_name=NAMES,
    camera_id=NAMES,
    kind_with_details=st.sampled_from(KINDS_WITH_DETAILS),
    age_days=st.sampled_from([0, 400]),
    language=st.sampled_from(list(LANGUAGE_NAMES)),
)
def test_the_short_text_fits_one_sms_and_the_full_text_has_complete_names(
    station_name, camera_id, kind_with_details, age_days, language
):
    kind, details = kind_with_details
    timestamp = clock.now() - timedelta(days=age_days)
    alert = Alert("id", kind, camera_id, timestamp, timestamp, details)
    station_info = StationInfo(station_name, UTC, is_scanning=True)
    with use_locale(language):
        short_text = format_short_text(alert, station_info)
        full_text = format_full_text(alert, station_info)
    sms_text = f"{MESSAGE_TITLE}\r\n{short_text}"
    assert len(sms_text) <= (160 if sms_text.isascii() else 70)
    assert f"{station_name}/{camera_id}" in full_text


def test_a_stored_alert_is_formatted_in_the_current_language():
    alert = Alert("id", "outbreak", "east", clock.now(), clock.now(), {"cause": "count", "lesions": 9})
    with use_locale("vi"):
        assert "đạo ôn" in format_full_text(alert, StationInfo("north", UTC, is_scanning=True))


def test_outbreak_causes_keep_their_stored_values():
    assert {cause.name: cause.value for cause in OutbreakCause} == {
        "CONFIRMED": "confirmed",
        "ESTABLISHED_TRACKS": "several",
        "HIGH_MEAN_COUNT": "count",
        "BURST": "burst",
        "OUTLIER": "odd",
        "CLOSE_UPS": "close_ups",
        "ESCALATION": "worse",
    }
