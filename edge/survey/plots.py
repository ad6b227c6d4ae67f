"""Reading the user's table of plots: a name for each, an optional position, and any custom columns."""

import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from edge.imaging.metadata import Position
from edge.system.errors import UserError
from edge.system.tables import find_table

_DEFAULT_RADIUS_METERS = 50.0
_MAX_PLOT_COUNT = 20_000
_MAX_FILE_BYTES = 20_000_000

# The headings of each standard column, in lower case and without unit or punctuation. Earlier patterns are preferred.
_HEADING_PATTERNS_BY_COLUMN = {
    "name": (r"plot(id|name|no|nr|num|number|code)?", r"field(id|name|no|nr|num|number|code)?", "name|id|site|folder"),
    "folder": ("folder(name)?",),
    "latitude": ("(gps|decimal)?lat(itude)?(deg|dd|n)?",),
    "longitude": ("(gps|decimal)?(lon|long|lng|longitude)(deg|dd|e)?",),
    "position": ("gps|position|coordinates|latlong?|latlng",),
    "radius": ("radius(m|metres|meters)?",),
}
_MISSING_VALUES = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "–", "—")
_NUMBER = r"\d+(?:[.,]\d+)?(?:E[-+]\d\d?)?"  # with a decimal point or a decimal comma
_FOOTER_NAME = r"((grand )?totals?|sum|mean|average):?|`+"  # the name cell of a row below the plots


@dataclass(frozen=True)
class Plot:
    """One row of the table."""

    name: str
    directory_name: str = ""  # the directory of its photos, if that differs from `name`
    position: Position | None = None
    radius_meters: float = _DEFAULT_RADIUS_METERS
    custom_values: tuple[str, ...] = ()  # one for each of `PlotTable.custom_headings`


@dataclass(frozen=True)
class PlotTable:
    """The plots of a trial, and the headings of the user's custom columns, such as variety or treatment."""

    custom_headings: tuple[str, ...] = ()
    plots: tuple[Plot, ...] = ()


def normalize_plot_name(name: str) -> str:
    """Return a comparison key for `name`. A directory `Plot_07` and a table cell `7` have the same key."""
    tokens = re.findall(r"\d+|[^\s\d_.,#()-]+", unicodedata.normalize("NFKC", name).casefold())
    tokens = [(token.lstrip("0") or "0") if token.isdigit() else token for token in tokens]
    if len(tokens) > 1 and tokens[0] in ("plot", "field"):
        tokens = tokens[1:]
    return " ".join(tokens) or name


def read_plot_table(path: Path) -> PlotTable:
    """Read the CSV file or Excel workbook `path`.

    Raises:
        UserError: The table is too large, has no name column or no plots, has an invalid cell, or has two different
            plots with the same name or directory.
    """
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise UserError(f"{path}: over the limit of {_MAX_FILE_BYTES // 10**6} MB for a table of plots.")
    table = find_table(path, lambda headings: "name" in _find_standard_columns(headings))
    if not table:
        raise UserError(f"{path}: needs a header with a column named plot or field.")
    indices_by_column = _find_standard_columns(table.headings)
    if ("latitude" in indices_by_column) != ("longitude" in indices_by_column):
        raise UserError(f"{path}: needs both a latitude and a longitude column, or neither.")
    custom_indices = [
        index for index, heading in enumerate(table.headings) if heading and index not in indices_by_column.values()
    ]

    plots_by_name: dict[str, Plot] = {}
    plots_by_directory: dict[str, Plot] = {}
    for location, cells in table.rows:
        row = {column: cells[index] for column, index in indices_by_column.items()}
        is_units_row = not plots_by_name and not row["name"] and not re.search(r"\d", "".join(cells))
        if is_units_row or re.fullmatch(_FOOTER_NAME, row["name"], re.IGNORECASE):
            continue
        plot = _parse_plot(row, tuple(cells[index] for index in custom_indices), location)
        # A row that repeats an earlier one exactly is harmless.
        earlier_plot = plots_by_name.setdefault(normalize_plot_name(plot.name), plot)
        if earlier_plot != plot:
            alias = f", here as {plot.name}" if plot.name != earlier_plot.name else ""
            raise UserError(
                f"{location}: the plot {earlier_plot.name} is listed twice{alias}. Give each plot a name of its own."
            )
        earlier_plot = plots_by_directory.setdefault(normalize_plot_name(plot.directory_name or plot.name), plot)
        if earlier_plot != plot:
            raise UserError(
                f"{location}: {plot.name} has the same folder as {earlier_plot.name}. Give each plot its own."
            )
        if len(plots_by_name) > _MAX_PLOT_COUNT:
            raise UserError(f"{path}: over the limit of {_MAX_PLOT_COUNT:,} plots.")
    if not plots_by_name:
        raise UserError(f"{path}: has no plots under its header.")
    return PlotTable(tuple(table.headings[index] for index in custom_indices), tuple(plots_by_name.values()))


def _find_standard_columns(headings: list[str]) -> dict[str, int]:
    """Return the index in `headings` of each standard column that is present."""
    normalized_headings = [
        re.sub(r"[(\[].*|[\W_]", "", unicodedata.normalize("NFKC", heading).lower()) for heading in headings
    ]
    indices_by_column: dict[str, int] = {}
    for column, patterns in _HEADING_PATTERNS_BY_COLUMN.items():
        for pattern in patterns:
            for index, heading in enumerate(normalized_headings):
                if re.fullmatch(pattern, heading):
                    indices_by_column.setdefault(column, index)
    return indices_by_column


def _parse_plot(row: dict[str, str], custom_values: tuple[str, ...], location: str) -> Plot:
    if not row["name"]:
        raise UserError(f"{location}: needs the plot's name.")
    values = {
        column: unicodedata.normalize("NFKC", cell)
        for column, cell in row.items()
        if cell.lower() not in _MISSING_VALUES
    }
    radius_meters = _parse_radius(values["radius"]) if "radius" in values else _DEFAULT_RADIUS_METERS
    if not radius_meters:
        raise UserError(f"{location}: the radius {row['radius']} is not a plain number of metres, such as 25.")
    directory_name = values.get("folder", "").replace("\\", "/").strip("/")
    return Plot(row["name"], directory_name, _parse_position(values, location), radius_meters, custom_values)


def _parse_radius(text: str) -> float | None:
    """Return the meters in `text`, or None if it is not a number or is ambiguous, as 1.500 is."""
    match = re.fullmatch(rf"({_NUMBER}) ?m?", text)
    if not match or re.search(r"[.,]\d{3}$", match[1]):
        return None
    return _parse_number(match[1])


def _parse_number(text: str) -> float:
    return float(text.replace(",", "."))


def _parse_position(values: dict[str, str], location: str) -> Position | None:
    """Return the position in a row's latitude and longitude, or in its combined column. (0, 0) means none."""
    cells = [values[column] for column in ("latitude", "longitude") if column in values]
    if not cells and "position" in values:
        # A bare comma or space separates the pair only if nothing clearer does, since an angle may contain either.
        has_clear_separator = re.search(r";|,\s|[NS] ", values["position"])
        separator = r"\s*;\s*|,\s+|(?<=[NS]) " if has_clear_separator else r"[,\s]"
        cells = re.split(separator, values["position"])
    if not cells:
        return None
    if len(cells) != 2:
        raise UserError(f"{location}: needs both a latitude and a longitude, or neither.")
    latitude = _parse_angle(cells[0], "NS", location)
    longitude = _parse_angle(cells[1], "EW", location)
    if abs(latitude) > 90 or abs(longitude) > 180:
        raise UserError(
            f"{location}: {cells[0]}, {cells[1]} is not a latitude and longitude in degrees. Are they swapped?"
        )
    return Position(latitude, longitude) if latitude or longitude else None


def _parse_angle(cell: str, hemispheres: str, location: str) -> float:
    """Return the degrees in `cell`, such as 14.1675, -14,1675 or 14°10'03"N.

    `hemispheres` holds the letters of the positive and the negative direction: "NS" or "EW".
    """
    positive_letter = hemispheres[0]
    negative_letter = hemispheres[1]
    unit = r"""[\s°O:'’′"”]*"""
    pattern = (
        rf"'?(?P<prefix>[{hemispheres}]?)\s*(?P<sign>[-−+]?)\s*"
        rf"(?P<degrees>{_NUMBER}){unit}"
        rf"(?:(?<![\d.,])(?P<minutes>{_NUMBER}){unit})?"
        rf"(?:(?<![\d.,])(?P<seconds>{_NUMBER}){unit})?"
        rf"(?P<suffix>[{hemispheres}]?)\s*"
    )
    match = re.fullmatch(pattern, cell.upper())
    components = [_parse_number(text) for text in match.group("degrees", "minutes", "seconds") if text] if match else []
    # Minutes and seconds are under 60, and only the last component may have a fraction.
    if not match or any(value >= 60 for value in components[1:]) or any(value % 1 for value in components[:-1]):
        raise UserError(
            f"{location}: {cell} is not an angle. Write degrees as 14.1675, or as 14°10'03\"{positive_letter}."
        )
    degrees = sum(value / 60**index for index, value in enumerate(components))
    is_negative = match["sign"] in ("-", "−") or negative_letter in (match["prefix"], match["suffix"])
    return -degrees if is_negative else degrees
