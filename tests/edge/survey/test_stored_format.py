"""The files of cached findings and saved surveys, pinned as literal text. Release 0.3.0 wrote them in this format."""

import hashlib
import json
import os
from datetime import UTC, datetime
from importlib.metadata import version
from unittest.mock import Mock

import pytest
from PIL import Image

from edge.domain.detection import Detection, Lesion
from edge.domain.severity import Outline, Severity
from edge.imaging.metadata import PhotoMetadata, Position
from edge.imaging.timestamps import MetadataTimes
from edge.inference.scanner import Scan
from edge.survey import saved_surveys
from edge.survey.findings import CachedLesion, Finding, read_finding, read_lesions, read_thumbnail, write_finding
from edge.survey.scanning import scan_survey_directory

CONTENT = b"photo bytes"
DIGEST = hashlib.sha256(CONTENT).hexdigest()
SURVEY_DIRECTORY = "surveys/7a6c4fac6c5cd720"  # of the survey "Walk"
POSITION = Position(14.1675, 121.255)
TIMES = MetadataTimes(
    taken_at=datetime.fromisoformat("2026-08-01T09:00:00"),
    gps_fix_at=datetime(2026, 8, 1, 1, 0, 5, tzinfo=UTC),
    is_from_raspberry_pi=True,
)
FINDING_JSON = (
    '{"photo": ["ok", null, 320, 240, 0.9, "blast", 1, 1, 4.5, 3.5, "leaf", 9000.0], "position": [14.1675, 121.255],'
    ' "times": ["2026-08-01T09:00:00", "2026-08-01T01:00:05+00:00", null], "by_pi": true,'
    ' "lesions": [[10, 20, 30, 40, 0.9, "blast", 315.0, 41.5], [100, 110, 12, 13, 0.8, "brown_spot"]]}'
)
UNUSABLE_FINDING_JSON = (
    '{"photo": ["unusable", "too dark", 320, 240], "position": null, "times": [null, null, null], "by_pi": false,'
    ' "lesions": []}'
)
ENTRY_JSON = '{"path": "east/a.jpg", "modified": 1785546000.5}'


@pytest.fixture
def scan():
    """The scan that `FINDING_JSON` records."""
    outline = Outline(((10, 20), (40, 20), (25, 60)), area_pixels=315.0, length_pixels=41.5)
    return Scan(
        status="ok",
        size=(320, 240),
        metadata=PhotoMetadata(times=TIMES, position=POSITION),
        detection=Detection(
            score=0.9,
            lesions=(Lesion(10, 20, 30, 40, 0.9),),
            other_lesions=(Lesion(100, 110, 12, 13, 0.8, "brown_spot"),),
            diagnosis="blast",
        ),
        severity=Severity(
            diseased_percent=4.5,
            blast_percent=3.5,
            view="leaf",
            outlines=(outline,),
            other_outlines=(None,),
            leaf_area_pixels=9000.0,
        ),
        levels=[Image.new("RGB", (320, 240))],
    )


def test_a_finding_is_written_in_the_stored_format(tmp_path, scan):
    write_finding(tmp_path, DIGEST, scan)
    assert (tmp_path / f"{DIGEST}.json").read_text() == FINDING_JSON
    assert read_thumbnail(tmp_path, DIGEST) == (tmp_path / f"{DIGEST}.jpg").read_bytes()


def test_every_field_of_a_stored_finding_is_read(tmp_path):
    (tmp_path / f"{DIGEST}.json").write_text(FINDING_JSON)
    assert read_finding(tmp_path, DIGEST) == Finding(
        status="ok",
        width=320,
        height=240,
        score=0.9,
        diagnosis="blast",
        lesion_count=1,
        other_lesion_count=1,
        diseased_percent=4.5,
        blast_percent=3.5,
        view="leaf",
        leaf_area_pixels=9000.0,
        position=POSITION,
        times=TIMES,
    )
    assert read_lesions(tmp_path, DIGEST) == [
        CachedLesion(x=10, y=20, w=30, h=40, score=0.9, disease="blast", area_pixels=315.0, length_pixels=41.5),
        CachedLesion(x=100, y=110, w=12, h=13, score=0.8, disease="brown_spot", area_pixels=None, length_pixels=None),
    ]


def test_an_unusable_photo_is_stored_without_measurements(tmp_path):
    write_finding(tmp_path, DIGEST, Scan(status="unusable", reason="too dark", size=(320, 240)))
    assert (tmp_path / f"{DIGEST}.json").read_text() == UNUSABLE_FINDING_JSON
    assert read_finding(tmp_path, DIGEST) == Finding("unusable", "too dark", width=320, height=240)
    assert read_thumbnail(tmp_path, DIGEST) is None


@pytest.mark.parametrize("text", ["", FINDING_JSON[:20], "[]", '{"photo": []}'])
def test_an_invalid_finding_is_a_cache_miss(tmp_path, text):
    (tmp_path / f"{DIGEST}.json").write_text(text)
    assert read_finding(tmp_path, DIGEST) is None


@pytest.mark.parametrize("file_name", ["a.jpg", os.fsdecode(b"\xff.jpg")], ids=["ascii", "not-utf-8"])
def test_a_stored_index_prevents_a_rescan_and_is_rewritten_unchanged(tmp_path, file_name):
    photo_path = tmp_path / file_name
    photo_path.write_bytes(CONTENT)
    os.utime(photo_path, ns=(0, 1785546000_000000000))
    cache_directory = tmp_path / ".scans"
    cache_directory.mkdir()
    index_json = json.dumps(
        {"maker": f"model-1 {version('blastwatch')}", "digests": {f"1785546000000000000 11 {file_name}": DIGEST}}
    )
    (cache_directory / "index.json").write_text(index_json)
    (cache_directory / f"{DIGEST}.json").write_text(FINDING_JSON)
    scanner = Mock(model=Mock(version="model-1"), scan_files=list)
    report_progress = Mock(return_value=[])

    (photo,) = scan_survey_directory(tmp_path, [photo_path], cache_directory, scanner, UTC, report_progress)
    report_progress.assert_called_once_with([], 0)
    assert photo.finding.diseased_percent == 4.5
    assert (cache_directory / "index.json").read_text() == index_json


def test_a_saved_survey_is_written_in_the_stored_format(station, scan):
    survey = saved_surveys.get_survey_by_name(station, "Walk")
    saved_surveys.add_photo(survey, "east", "a.jpg", 1785546000.5, CONTENT, scan)
    directory = station.data_directory / SURVEY_DIRECTORY
    assert (directory / "name").read_text() == "Walk"
    assert (directory / "photos" / DIGEST).read_text() == ENTRY_JSON
    assert (directory / f"{DIGEST}.json").read_text() == FINDING_JSON


def test_a_stored_survey_is_loaded(station):
    directory = station.data_directory / SURVEY_DIRECTORY
    (directory / "photos").mkdir(parents=True)
    (directory / "name").write_text("Walk")
    (directory / "photos" / DIGEST).write_text(ENTRY_JSON)
    (directory / f"{DIGEST}.json").write_text(UNUSABLE_FINDING_JSON)
    (survey,) = saved_surveys.list_surveys(station)
    result = saved_surveys.load_survey_result(station, survey)
    assert result.name == "Walk"
    assert [field.name for field in result.fields] == ["east"]
    (photo,) = result.photos
    assert str(photo.path) == "east/a.jpg"
    assert photo.taken_at.timestamp() == pytest.approx(1785546000.5, abs=1)
    assert photo.finding.reason == "too dark"
