from dataclasses import replace
from datetime import UTC, datetime

import pytest

from edge.adaptation.status import (
    AdaptationOutcome,
    Metric,
    MetricChange,
    get_last_outcome,
    mark_running,
    save_outcome,
    start_adaptation,
)

# The format of models/learning.json, as release 0.3.0 wrote it.
OUTCOME_JSON = (
    '{"kind": "installed", "at": "2026-08-01T09:30:00.250000+00:00", "labels": 31,'
    ' "changes": [{"name": "false_alarms", "before": 9, "after": 2, "total": 30}], "file": "000002.onnx",'
    ' "version": "field-1a2b", "kept": "000001.onnx", "notes": ["Left out \\udcff.jpg"], "undone": false}'
)
OUTCOME = AdaptationOutcome(
    kind="installed",
    timestamp=datetime(2026, 8, 1, 9, 30, 0, 250000, tzinfo=UTC),
    label_count=31,
    changes=(MetricChange("false_alarms", before=9, after=2, total=30),),
    installed_file_name="000002.onnx",
    version="field-1a2b",
    retained_file_name="000001.onnx",
    notes=("Left out \udcff.jpg",),
)
STORED_METRIC_NAMES = ["found", "false_alarms", "confused", "named", "noticed", "false_damage"]


@pytest.fixture
def outcome_path(station):
    station.models_directory.mkdir(parents=True, exist_ok=True)
    (station.models_directory / "000001.onnx").touch()
    (station.models_directory / "000002.onnx").touch()
    return station.models_directory / "learning.json"


def test_an_outcome_is_written_in_the_stored_format(station, outcome_path):
    outcome = replace(OUTCOME, is_adapted=True, has_lost_photos=True)
    save_outcome(station, outcome)
    assert outcome_path.read_text() == OUTCOME_JSON.removesuffix("}") + ', "adapted": true, "lost_photos": true}'
    assert get_last_outcome(station) == outcome


def test_every_field_of_a_stored_outcome_is_read(station, outcome_path):
    outcome_path.write_text(OUTCOME_JSON)
    assert get_last_outcome(station) == OUTCOME


@pytest.mark.parametrize("text", ["", OUTCOME_JSON[:40], "[]", OUTCOME_JSON.replace('"installed"', '"unknown"')])
def test_an_invalid_stored_outcome_is_ignored(station, outcome_path, text):
    outcome_path.write_text(text)
    assert get_last_outcome(station) is None


def test_every_metric_has_its_stored_name_and_a_title():
    assert [metric.value for metric in Metric] == STORED_METRIC_NAMES
    outcome = replace(OUTCOME, changes=tuple(MetricChange(name, 1, 2, 3) for name in STORED_METRIC_NAMES))
    assert len(outcome.list_metric_rows()) == len(STORED_METRIC_NAMES)


@pytest.mark.parametrize(
    ("blast_count", "false_alarm_count", "expected_phrase", "expected_trends"),
    [
        (23, 2, "did better", ["No change", "Better"]),
        (20, 2, "got worse", ["Worse", "Better"]),
        (24, 10, "got worse", ["Better", "Worse"]),
        (23, 9, "stayed the same", ["No change", "No change"]),
    ],
)
def test_the_message_follows_the_metrics(blast_count, false_alarm_count, expected_phrase, expected_trends):
    changes = (MetricChange("found", 23, blast_count, 24), MetricChange("false_alarms", 9, false_alarm_count, 30))
    outcome = replace(OUTCOME, changes=changes)
    assert expected_phrase in outcome.format_message()
    assert [row.format_trend() for row in outcome.list_metric_rows()] == expected_trends
    assert ("go back" in outcome.format_next_step()) == ("Worse" in expected_trends)


def test_a_run_that_ends_without_an_outcome_is_reported_as_failed(station):
    with mark_running(station):
        assert get_last_outcome(station).kind == "running"
        assert not start_adaptation(station)
    assert get_last_outcome(station).kind == "failed"
