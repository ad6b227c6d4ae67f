"""Interpreting paths: which files are photos, and which directory names a camera.

Cameras, file managers and sync tools leave previews and housekeeping files beside photos, and cameras create a
directory for each year, day, hour or thousand photos.
"""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from edge.imaging.dates import MONTH_NAME_PATTERN, MONTH_NUMBER_PATTERN, RECENT_YEAR_PATTERN, is_date_only, remove_date

PHOTO_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".tif", ".tiff", ".webp", ".bmp"),
    *(".avif", ".heic", ".heif", ".hif"),
)
# Images in these formats are scanned, so that they fail with a reason.
_UNSUPPORTED_SUFFIXES = (".gif", ".jxl", ".jp2", ".j2k", ".ppm", ".pgm", ".psd", ".tga")
_RAW_SUFFIXES = (".dng", ".raw", ".cr2", ".cr3", ".nef", ".nrw", ".arw", ".orf", ".raf", ".rw2", ".pef", ".srw", ".gpr")
_IMAGE_SUFFIXES = PHOTO_SUFFIXES + _UNSUPPORTED_SUFFIXES + _RAW_SUFFIXES
_IGNORED_FILE_PREFIXES = (".", "~")
_IGNORED_DIRECTORY_NAMES = (
    "@eaDir",
    "@__thumb",
    "#recycle",
    "@Recycle",
    "__MACOSX",
    "$RECYCLE.BIN",
    "System Volume Information",
    "lost+found",
)
_PREVIEW_PATTERN = r"[._]t[hn]\.|^tn_|(?<![a-z])(thm|thumbs?|thumbnails?|thmbnl|previews?|miniatures?)(?![a-z])"
_COMPOSITE_PATTERN = r"(keogram|startrail)s?(?![a-z])"  # Images that all-sky software composes from a day's frames.
_MAX_PREVIEW_SIDE_PIXELS = 512  # A larger preview is recognized later, by its fingerprint.

_DAY_NUMBER_PATTERN = r"(?:0[1-9]|[12]\d|3[01])"
# Directories that cameras create, whose names `is_date_only` does not accept because they are ambiguous elsewhere.
_ROTATION_DIRECTORY_PATTERNS = (
    RECENT_YEAR_PATTERN,  # 2027
    rf"{RECENT_YEAR_PATTERN}{MONTH_NUMBER_PATTERN}(?:{_DAY_NUMBER_PATTERN}[012]\d)?",  # 202701, 2027010409
    rf"[23]\d(?P<year_separator>[-_.]?){MONTH_NUMBER_PATTERN}(?P=year_separator){_DAY_NUMBER_PATTERN}",  # 270104
    r"\d\d(?P<day_separator>[-_.])\d\d(?P=day_separator)[23]\d",  # 04-01-27
    # 101MEDIA, 100_0104: a memory card's numbered directories
    r"[1-9]\d\d(?:media|canon|nikon|apple|andro|gopro|msdcf|olymp|_pana|_fuji|recnx|ek113|_btcf|stlth|_\d{4})",
)
# Names that stand for a month, a day or an hour only if they are below a date's directory.
_SUBPERIOD_PATTERN = (
    rf"\d\d?[月日]?|\d\d[-_. ]?\d\d(?:[-_. ]?\d\d)?|(?:\d\d?[-_. ]*)?{MONTH_NAME_PATTERN}|\d\dh|day|night"
)
_RESET_CLOCK_DATE_PATTERN = r"(19[78]0|200\d)/\d\d/\d\d(/|$)"  # As in 1970/01/01.


def is_photo_name(name: str) -> bool:
    """Return whether the file name `name` has a supported suffix and is neither hidden nor temporary."""
    return name.lower().endswith(PHOTO_SUFFIXES) and not name.startswith(_IGNORED_FILE_PREFIXES)


def is_photo_candidate(name: str) -> bool:
    """Return whether the file name `name` may be a photo's.

    Unlike `is_photo_name`, this accepts unsupported image formats and missing suffixes, so that the user is told
    about such files.
    """
    if name.startswith(_IGNORED_FILE_PREFIXES):
        return False
    return name.lower().endswith(_IMAGE_SUFFIXES) or is_missing_suffix(name)


def is_missing_suffix(name: str) -> bool:
    """Return whether `name` lacks a usable suffix, like the downloads `snapshot`, `snap.cgi?ch=0` and `a.jpg.1`."""
    return "." not in name or bool(re.search(r"\.(jpe?g|cgi)(\?|\.\d{1,6}$)|\.cgi$", name))


def is_ignored_directory(name: str) -> bool:
    """Return whether the directory `name` is hidden, or belongs to an operating system or a file server."""
    return name.startswith(".") or name in _IGNORED_DIRECTORY_NAMES


def iter_photo_paths(directory: Path) -> Iterator[Path]:
    """Return an iterator over the files in or below `directory` that have a photo's name, sorted by name."""
    return (path for path in _walk_files(directory) if is_photo_name(path.name) and not path.is_dir())


def find_photos_to_scan(directory: Path) -> tuple[list[Path], dict[Path, str]]:
    """Return the photos in or below `directory`, and the reason for skipping each other file that resembles one."""
    reason_by_path: dict[Path, str | None] = {}
    for path in _walk_files(directory):
        if path.is_symlink() and path.is_dir():
            reason_by_path[path] = "a link to a folder, which is not followed"
        elif is_photo_candidate(path.name):
            reason_by_path[path] = get_skip_reason(directory, path)

    real_paths = {os.path.realpath(path) for path in reason_by_path if not path.is_symlink()}
    for path in reason_by_path:
        if path.is_symlink() and os.path.realpath(path) in real_paths:
            reason_by_path[path] = "a link to another of these photos"

    photo_paths = [path for path, reason in reason_by_path.items() if not reason]
    skip_reasons = {path: reason for path, reason in reason_by_path.items() if reason}
    return photo_paths, skip_reasons


def get_skip_reason(directory: Path, path: Path) -> str | None:
    """Return why the photo candidate `path` below `directory` is not a separate observation, or None if it is one."""
    parts = [part.lower() for part in path.relative_to(directory).parts]
    name = parts[-1]
    if name.endswith(_RAW_SUFFIXES):
        return "a raw file, which is not read: set the camera to save a JPEG too"
    if is_missing_suffix(name) and not _read_longest_side(path):
        return "not a photo"
    if any(re.match(_COMPOSITE_PATTERN, part) for part in parts):
        return "made from many frames"
    has_preview_name = any(re.search(_PREVIEW_PATTERN, part) for part in parts)
    if has_preview_name and 0 < _read_longest_side(path) <= _MAX_PREVIEW_SIDE_PIXELS:
        return "a small preview"
    return None


def find_camera_name(directory_names: Sequence[str]) -> str | None:
    """Return the first of `directory_names` that is more than a date, with any date removed, or None."""
    is_below_date = bool(re.match(_RESET_CLOCK_DATE_PATTERN, "/".join(directory_names)))
    for name in directory_names:
        if name and not _is_period_directory(name, is_below_date):
            return remove_date(name)
        is_below_date = True
    return None


def _is_period_directory(name: str, is_below_date: bool) -> bool:
    """Return whether a camera created the directory `name` for a period of time or a batch of photos."""
    if re.fullmatch("|".join(_ROTATION_DIRECTORY_PATTERNS), name, re.IGNORECASE):
        return True
    if is_below_date and re.fullmatch(_SUBPERIOD_PATTERN, name, re.IGNORECASE):
        return True
    return is_date_only(name)


def _walk_files(directory: Path) -> Iterator[Path]:
    """Yield the files in or below `directory`, and the symbolic links to directories, which are not followed."""
    for parent, directory_names, file_names in os.walk(directory):
        directory_names[:] = sorted(name for name in directory_names if not is_ignored_directory(name))
        for name in sorted(file_names):
            yield Path(parent, name)
        for name in directory_names:
            subdirectory = Path(parent, name)
            if subdirectory.is_symlink():
                yield subdirectory


def _read_longest_side(path: Path) -> int:
    """Return the longer side in pixels from the image header of `path`, or 0 if the file is not an image."""
    from edge.imaging.decoding import UnreadablePhotoError, read_header  # Imported late: it loads NumPy and Pillow.

    try:
        return max(read_header(path).size)
    except UnreadablePhotoError:
        return 0
