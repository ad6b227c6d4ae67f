"""Named surveys that are uploaded on the web page and saved on the station.

A survey's directory, `surveys/ID` in the data directory, holds a file `name`, an entry `photos/DIGEST` for each photo,
and the cached findings and thumbnails. The photos themselves are never stored.
"""

import hashlib
import json
import re
import shutil
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from edge.config.station import Station
from edge.i18n.translation import _, format_number
from edge.inference.scanner import Scan
from edge.survey.findings import read_finding, write_finding
from edge.survey.results import Survey, build_survey
from edge.survey.scanning import SurveyPhoto, create_survey_photo
from edge.system.errors import UserError
from edge.system.files import sync_to_disk, write_atomically
from edge.system.stored_json import read_json
from edge.system.text import escape_unprintable

MAX_SURVEYS = 200
MAX_PHOTOS_PER_SURVEY = 5000
MAX_NAME_LENGTH = 80
MIN_FREE_DISK_BYTES = 500_000_000  # reserved for the cameras' photos

_SURVEY_ID_LENGTH = 16  # hexadecimal digits
_SHORT_DIGEST_LENGTH = 8


@dataclass(frozen=True)
class SavedSurvey:
    """A survey's name and its directory, which exists once the survey has a photo."""

    name: str
    directory: Path

    @property
    def id(self) -> str:
        """The survey's identifier in URLs: a hash of its case-folded name."""
        return self.directory.name

    @property
    def entry_paths(self) -> list[Path]:
        """The entry file of each photo, without the hidden temporary files of unfinished writes."""
        return list(self.directory.glob("photos/[!.]*"))


@dataclass(frozen=True)
class _PhotoEntry:
    """The stored JSON of one photo."""

    relative_path: str = field(metadata={"alias": "path"})  # FIELD/FILE_NAME, or only FILE_NAME
    mtime_seconds: float = field(metadata={"alias": "modified"})


def sanitize_name(name: str) -> str:
    """Return `name` as one printable path component of at most `MAX_NAME_LENGTH` characters."""
    single_spaced_name = " ".join(name.replace("/", "-").split())
    return escape_unprintable(single_spaced_name)[:MAX_NAME_LENGTH]


def get_survey_by_name(station: Station, name: str) -> SavedSurvey:
    """Return the survey called `name` in any letter case, or a new one that is not yet on disk."""
    name = sanitize_name(name)
    survey_id = hashlib.sha256(name.casefold().encode()).hexdigest()[:_SURVEY_ID_LENGTH]
    return find_survey(station, survey_id) or SavedSurvey(name, _get_surveys_directory(station) / survey_id)


def find_survey(station: Station, survey_id: str) -> SavedSurvey | None:
    """Return the survey with `survey_id`, which may be untrusted input, or None if there is none."""
    if not re.fullmatch(f"[0-9a-f]{{{_SURVEY_ID_LENGTH}}}", survey_id):
        return None
    name_path = _get_surveys_directory(station) / survey_id / "name"
    if not name_path.exists():
        return None
    return SavedSurvey(name_path.read_text(encoding="utf-8"), name_path.parent)


def list_surveys(station: Station) -> list[SavedSurvey]:
    """Return the saved surveys of `station`, newest first."""
    name_paths = sorted(_get_surveys_directory(station).glob("*/name"), key=lambda path: -path.stat().st_mtime)
    surveys = [find_survey(station, path.parent.name) for path in name_paths]
    return [survey for survey in surveys if survey]


def _get_surveys_directory(station: Station) -> Path:
    return station.data_directory / "surveys"


def check_capacity(station: Station, survey: SavedSurvey) -> None:
    """Raise a translated `UserError` if a limit on surveys, photos or disk space forbids another photo in `survey`."""
    if not survey.directory.exists() and len(list_surveys(station)) >= MAX_SURVEYS:
        raise UserError(
            _("The station keeps at most %(count)s surveys. Delete one first.", count=format_number(MAX_SURVEYS))
        )
    if len(survey.entry_paths) >= MAX_PHOTOS_PER_SURVEY:
        raise UserError(
            _("A survey holds at most %(count)s photos. Start another.", count=format_number(MAX_PHOTOS_PER_SURVEY))
        )
    if shutil.disk_usage(station.data_directory).free < MIN_FREE_DISK_BYTES:
        raise UserError(_("The station's card is nearly full, so the photo was not kept."))


def add_photo(
    survey: SavedSurvey, field_name: str, file_name: str, modified_timestamp: float, content: bytes, scan: Scan
) -> None:
    """Save a photo's `scan` durably in `survey`. Adding the same `content` again replaces its entry.

    Args:
        survey: The survey, which is created if this is its first photo.
        field_name: The field's name as the user typed it, or an empty string.
        file_name: The photo's file name, or an empty string.
        modified_timestamp: The file's modification time, in seconds since the Unix epoch.
        content: The photo's bytes, of which only the digest is saved.
        scan: The result of scanning `content`.
    """
    name_path = survey.directory / "name"
    if not name_path.exists():
        write_atomically(name_path, survey.name.encode())
    digest = hashlib.sha256(content).hexdigest()
    for path in write_finding(survey.directory, digest, scan):
        sync_to_disk(path)
    relative_path = PurePosixPath(sanitize_name(field_name), sanitize_name(file_name) or digest[:_SHORT_DIGEST_LENGTH])
    document = {"path": str(relative_path), "modified": modified_timestamp}
    write_atomically(survey.directory / "photos" / digest, json.dumps(document).encode())


def load_survey_result(station: Station, survey: SavedSurvey) -> Survey:
    """Build the fields and visits of `survey`, in the time zone of `station`. Photos without a finding are skipped.

    Raises:
        InvalidDataError: A photo's entry file is invalid.
    """
    photos = []
    for entry_path in survey.entry_paths:
        entry = read_json(entry_path, _PhotoEntry)
        digest = entry_path.name
        finding = read_finding(survey.directory, digest)
        if finding:
            path = PurePosixPath(entry.relative_path)
            photos.append(
                create_survey_photo(path, digest, finding, entry.mtime_seconds, station.config.tzinfo, Path())
            )
    # Some phones call every photo image.jpg, but the CSV tables are joined by path, so paths must be unique.
    path_counts = Counter(photo.path for photo in photos)
    photos = [_append_digest_to_name(photo) if path_counts[photo.path] > 1 else photo for photo in photos]
    photos.sort(key=lambda photo: photo.path)
    return build_survey(survey.name, photos, survey.directory, method="typed")


def _append_digest_to_name(photo: SurveyPhoto) -> SurveyPhoto:
    path = photo.path
    return replace(photo, path=path.parent / f"{path.stem}-{photo.digest[:_SHORT_DIGEST_LENGTH]}{path.suffix}")


def delete_survey(survey: SavedSurvey) -> None:
    """Delete the directory of `survey`, with all its results."""
    shutil.rmtree(survey.directory)
