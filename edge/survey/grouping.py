"""Assigning each survey photo to a field: by its directory, by its GPS position, or by a table of plots."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from enum import Enum
from pathlib import PurePosixPath
from typing import Literal

import numpy as np

from edge.imaging.dates import MONTH_NAME_PATTERN, find_date, is_date_only
from edge.imaging.metadata import Position
from edge.survey.geodesy import cluster_positions, to_cartesian
from edge.survey.plots import Plot, normalize_plot_name
from edge.survey.scanning import SurveyPhoto

type GroupingMethod = Literal["folder", "gps", "plots", "typed"]  # "typed": field names entered on the upload page

DEFAULT_GAP_METERS = 30.0  # between two fields; a phone's GPS fix is accurate to about 5-10 m

# Directory names that a camera creates, or that denote a visit. They are not field names.
_NON_FIELD_DIRECTORY = (
    r"dcim|camera|photos|pictures|images|(?-i:\d{3}[A-Z_]{5}|\d{3}[A-Z]{3}\d\d)"  # 100CANON, 100ABC01
    r"|(week|day|visit|round)[-_ ]?\d+"
    r"|\d+[-_ ]?da[ist]"  # days after inoculation, sowing or transplanting
    rf"|\d\d?[-_ ]?{MONTH_NAME_PATTERN}"
)
# A date that spans several directories, such as 2026/08/01 or 2026-08/01.
_NESTED_DATE = r"(?<![^/])20\d\d[-_/]?(0?[1-9]|1[0-2])/(0?[1-9]|[12]\d|3[01])(?![^/])"


class UnassignedReason(Enum):
    """Why a photo belongs to no field. The values appear in the `note` column of photos.csv."""

    NO_DIRECTORY = "in no field's folder"
    NO_POSITION = "no position"
    OUTSIDE_PLOTS = "outside every plot"
    EQUIDISTANT_PLOTS = "as near to one plot as to another"
    UNKNOWN_DIRECTORY = "its folder is not in the table of plots"
    NO_DATE = "no date of its own: put it in a folder named by its date"


type Assignment = str | UnassignedReason  # a field's name, or why there is none


def extract_field_directories(directory: PurePosixPath) -> list[str]:
    """Return the components of `directory` that can name a field, outermost first, with any date removed."""
    names = []
    for component in re.sub(_NESTED_DATE, "", directory.as_posix()).split("/"):
        name = _remove_date(component)
        if name in ("", ".") or is_date_only(name) or re.fullmatch(_NON_FIELD_DIRECTORY, name, re.IGNORECASE):
            continue
        names.append(name)
    return names


def _remove_date(name: str) -> str:
    date_match = find_date(name)
    if not date_match:
        return name
    start, end = date_match.span
    prefix = name[:start].rstrip(" _-,(")
    suffix = name[end:].lstrip(" _-,)")
    return f"{prefix} {suffix}".strip()


def _list_field_directories(photos: Sequence[SurveyPhoto]) -> list[list[str]]:
    """Return `extract_field_directories` for each of `photos`, parsing each distinct directory once."""
    directories = {photo.path.parent for photo in photos}
    names_by_directory = {directory: extract_field_directories(directory) for directory in directories}
    return [names_by_directory[photo.path.parent] for photo in photos]


def unify_spellings(names: Sequence[str]) -> list[str]:
    """Replace each of `names` with the first one that differs from it only in spelling.

    `Plot_02` and `plot 2` are one field, and so are the composed and decomposed forms of an accented name.
    """
    first_name_by_key: dict[str, str] = {}
    spellings = {name: first_name_by_key.setdefault(_normalize_field_name(name), name) for name in dict.fromkeys(names)}
    return [spellings[name] for name in names]


def _normalize_field_name(name: str) -> str:
    name = unicodedata.normalize("NFKC", name).casefold()
    name = re.sub(r"(?<=\w)[ _-]+(?=\w)|(?<=[^\W\d_])(?=\d)", " ", name)  # one space between words and before numbers
    return re.sub(r"(?<![\d.,])0+(?=\d)", "", name)  # no leading zeros, except in decimals


def choose_grouping_method(photos: Sequence[SurveyPhoto]) -> GroupingMethod:
    """Return "gps" if none of `photos` is in a field's directory and some have a position, and otherwise "folder"."""
    if not any(_list_field_directories(photos)) and any(photo.finding.position for photo in photos):
        return "gps"
    return "folder"


def assign_by_directory(photos: Sequence[SurveyPhoto], survey_name: str) -> list[Assignment]:
    """Assign each of `photos` to the field that its directories name. With none, all form the field `survey_name`."""
    field_names = unify_spellings(["/".join(names) for names in _list_field_directories(photos)])
    fallback = UnassignedReason.NO_DIRECTORY if any(field_names) else survey_name
    return [field_name or fallback for field_name in field_names]


def assign_by_position(photos: Sequence[SurveyPhoto], gap_meters: float) -> list[Assignment]:
    """Assign `photos` to fields called "GPS 1", "GPS 2" and so on, which are more than `gap_meters` apart.

    Fields are numbered in the order of their first visit, so that adding a later visit renames none.
    """
    positions_by_index = {}
    for index, photo in sorted(enumerate(photos), key=lambda pair: pair[1].taken_at):
        if photo.finding.position:
            positions_by_index[index] = photo.finding.position
    cluster_numbers = cluster_positions(list(positions_by_index.values()), gap_meters)
    assignments: list[Assignment] = [UnassignedReason.NO_POSITION] * len(photos)
    for index, cluster_number in zip(positions_by_index, cluster_numbers):
        assignments[index] = f"GPS {cluster_number}"
    return assignments


def assign_by_typed_name(photos: Sequence[SurveyPhoto], survey_name: str, gap_meters: float) -> list[Assignment]:
    """Assign uploaded `photos` by the field name typed with them, which is their directory, or else by position.

    If no photo has a name or a position, all form the field `survey_name`.
    """
    # A typed name is used even if it looks like a date or a camera's directory.
    typed_names = [
        "/".join(names) or photo.path.parent.name for photo, names in zip(photos, _list_field_directories(photos))
    ]
    field_names = unify_spellings(typed_names)
    if not any(field_names) and not any(photo.finding.position for photo in photos):
        return [survey_name] * len(photos)
    unnamed_photos = [photo for photo, field_name in zip(photos, field_names) if not field_name]
    position_assignments = iter(assign_by_position(unnamed_photos, gap_meters))
    return [field_name or next(position_assignments) for field_name in field_names]


def assign_by_plots(photos: Sequence[SurveyPhoto], plots: Sequence[Plot]) -> list[Assignment]:
    """Assign each of `photos` to the plot that its directory names, or else to the nearest of `plots` in range."""
    plot_names_by_key = {normalize_plot_name(plot.directory_name or plot.name): plot.name for plot in plots}
    photo_directories = _list_field_directories(photos)
    plot_names = [
        _find_plot_by_directory(photo, names, plot_names_by_key) for photo, names in zip(photos, photo_directories)
    ]
    plot_parents = {tuple(names[:-1]) for names, plot_name in zip(photo_directories, plot_names) if plot_name}
    locator = _PlotLocator(plots)

    assignments: list[Assignment] = []
    for photo, names, plot_name in zip(photos, photo_directories, plot_names):
        if plot_name:
            assignments.append(plot_name)
        elif names and tuple(names[:-1]) in plot_parents and tuple(names) not in plot_parents:
            # A sibling of the plots' directories is an unlisted plot. Its position would assign it to a neighbor.
            assignments.append(UnassignedReason.UNKNOWN_DIRECTORY)
        else:
            assignments.append(locator.find_nearest_plot(photo.finding.position))
    return assignments


def _find_plot_by_directory(
    photo: SurveyPhoto, field_directories: list[str], plot_names_by_key: Mapping[str, str]
) -> str | None:
    """Match the joined `field_directories`, then each one, then each unmodified directory, from the deepest up."""
    # An unmodified name that is all digits may be part of a date.
    raw_names = [name for name in reversed(photo.path.parent.parts) if not name.isdigit()]
    for name in ["/".join(field_directories), *reversed(field_directories), *raw_names]:
        key = normalize_plot_name(name)
        if key in plot_names_by_key:
            return plot_names_by_key[key]
    return None


class _PlotLocator:
    """Finds the nearest plot to a position, among the plots that have one."""

    def __init__(self, plots: Sequence[Plot]) -> None:
        self._plots = [plot for plot in plots if plot.position]
        self._centers = to_cartesian([plot.position for plot in plots if plot.position])
        self._radii_meters = np.array([plot.radius_meters for plot in self._plots])

    def find_nearest_plot(self, position: Position | None) -> Assignment:
        """Return the name of the single nearest plot whose radius includes `position`, or why there is none."""
        if not position:
            return UnassignedReason.NO_POSITION
        distances = np.linalg.norm(self._centers - to_cartesian([position]), axis=1)
        indices_in_range = np.flatnonzero(distances <= self._radii_meters)
        if not len(indices_in_range):
            return UnassignedReason.OUTSIDE_PLOTS
        distances_in_range = distances[indices_in_range]
        nearest_indices = indices_in_range[distances_in_range == distances_in_range.min()]
        if len(nearest_indices) > 1:
            return UnassignedReason.EQUIDISTANT_PLOTS
        return self._plots[nearest_indices[0]].name
