"""Reading the CSV files and Excel workbooks that users supply, and writing CSV that spreadsheets open safely."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from edge.system.errors import UserError
from edge.system.files import read_text
from edge.system.text import escape_unprintable

type Cell = str | float | None
type _NumberedRows = Iterator[tuple[int, list[str]]]  # (line number, cells)
type _RowSource = Callable[[], _NumberedRows]  # one interpretation of a file; each call restarts at the first row

BYTE_ORDER_MARK = "\ufeff"  # without it, Excel does not decode a file as UTF-8

_SEPARATORS = ",;\t|"
_MAX_HEADER_SEARCH_ROWS = 100
_HEADING_PADDING = " \"'\xa0"
_EXCEL_SUFFIXES = (".xlsx", ".xlsm")
_UNSUPPORTED_WORKBOOK_SUFFIXES = (".xls", ".ods", ".numbers")
_FORMULA_PREFIXES = ("=", "+", "-", "@")
_SIGNED_NUMBER = re.compile(r"[-+]\d+([.,]\d+)?")


@dataclass(frozen=True)
class Table:
    """A table's header and the rows below it.

    Attributes:
        headings: The column names, in their original case.
        rows: Pairs of a location for error messages ("FILE, line N") and one cell for each heading. Iteration
            raises UserError at a malformed row.
    """

    headings: list[str]
    rows: Iterator[tuple[str, list[str]]]


@dataclass(frozen=True)
class _HeaderCandidate:
    source: _RowSource
    line_number: int
    headings: list[str]

    @property
    def rank(self) -> tuple[int, int]:
        """A sort key that prefers more headings, because a title row has fewer cells, and then an earlier line."""
        heading_count = sum(1 for heading in self.headings if heading)
        return heading_count, -self.line_number


def read_table(path: Path, required_columns: Sequence[str]) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield the location ("FILE, line N") and the cells, by lowercase heading, of each row in the table at `path`.

    Raises:
        UserError: The file is unreadable or malformed, no header has all `required_columns`, or a row has no value
            in one of them.
    """

    def has_required_columns(headings: list[str]) -> bool:
        return set(required_columns) <= {heading.lower() for heading in headings}

    table = find_table(path, has_required_columns)
    if table is None:
        raise UserError(f"{path}: needs a header with these columns: {', '.join(required_columns)}.")
    columns = [heading.lower() for heading in table.headings]
    for location, cells in table.rows:
        row = dict(zip(columns, cells))
        empty_columns = [column for column in required_columns if not row[column]]
        if empty_columns:
            raise UserError(f"{location}: needs a value for {' and '.join(empty_columns)}.")
        yield location, row


def find_table(path: Path, is_header: Callable[[list[str]], bool]) -> Table | None:
    """Return the table in the file at `path` whose header satisfies `is_header`, or None if there is none.

    The search covers the first rows of every sheet of a workbook, or of a text file with every supported separator.

    Raises:
        UserError: The file is unreadable or malformed.
    """
    is_workbook = path.suffix.lower() in _EXCEL_SUFFIXES
    sources = _open_workbook(path) if is_workbook else _open_delimited_text(path)
    candidates = []
    for source in sources:
        for line_number, cells in islice(source(), _MAX_HEADER_SEARCH_ROWS):
            headings = [" ".join(cell.strip(_HEADING_PADDING).split()) for cell in cells]
            if is_header(headings):
                candidates.append(_HeaderCandidate(source, line_number, headings))
    if not candidates:
        return None
    header = max(candidates, key=lambda candidate: candidate.rank)  # in a tie, the earlier source wins
    return Table(header.headings, _iter_body_rows(path, header))


def parse_header_line(line: str) -> tuple[str, list[str]]:
    """Return the most frequent separator in `line` and the lowercase column names that it separates."""
    separator = max(_SEPARATORS, key=line.count)
    return separator, [name.strip(_HEADING_PADDING).lower() for name in line.split(separator)]


def _iter_body_rows(path: Path, header: _HeaderCandidate) -> Iterator[tuple[str, list[str]]]:
    """Yield the rows below `header`, padded to its width. Empty rows and repeats of the header are skipped."""
    column_count = len(header.headings)
    for line_number, raw_cells in header.source():
        cells = [cell.replace("\xa0", " ").strip() for cell in raw_cells]
        if line_number <= header.line_number or not any(cells) or cells == header.headings:
            continue
        location = f"{path}, line {line_number}"
        if any(cells[column_count:]):
            raise UserError(
                f"{location}: has more cells than the header. Put quotes round a cell that holds a separator."
            )
        padded_cells = cells + [""] * column_count
        yield location, padded_cells[:column_count]


def _open_delimited_text(path: Path) -> list[_RowSource]:
    """Return one row source for each separator, beginning with those that occur in the file."""
    if path.suffix.lower() in _UNSUPPORTED_WORKBOOK_SUFFIXES:
        raise UserError(f"{path}: this kind of workbook is not read. Save it as .xlsx, or as CSV in UTF-8.")
    text = read_text(path)
    separators = sorted(_SEPARATORS, key=lambda separator: separator not in text)
    return [partial(_iter_delimited_rows, path, text, separator) for separator in separators]


def _iter_delimited_rows(path: Path, text: str, separator: str) -> _NumberedRows:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            yield reader.line_num, cells
    except csv.Error as error:
        raise UserError(f"{path}, line {reader.line_num}: {error}. Is a quote left open?") from None


def _open_workbook(path: Path) -> list[_RowSource]:
    """Return one row source for each sheet."""
    from zipfile import BadZipFile

    import openpyxl

    try:
        workbook = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    except BadZipFile, KeyError, ValueError, SyntaxError:
        raise UserError(f"{path}: damaged, or not an Excel workbook. Save it again as .xlsx or CSV.") from None
    return [partial(_iter_sheet_rows, sheet) for sheet in workbook.worksheets]


def _iter_sheet_rows(sheet: Any) -> _NumberedRows:
    for line_number, values in enumerate(sheet.values, start=1):
        # Excel stores a date as a datetime at midnight.
        yield line_number, ["" if value is None else str(value).removesuffix(" 00:00:00") for value in values]


def write_csv(
    stream: TextIO,
    columns: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    byte_order_mark: bool = True,
    line_terminator: str = "\n",
) -> None:
    """Write a CSV table that both Excel and R can open, one row at a time.

    Args:
        stream: The output.
        columns: The headings, which are escaped here.
        rows: The cells. None becomes an empty cell. Pass users' text through `escape_cell` or `escape_formula` first.
        byte_order_mark: Whether to begin with `BYTE_ORDER_MARK`.
        line_terminator: The end of each row.
    """
    if byte_order_mark:
        stream.write(BYTE_ORDER_MARK)
    writer = csv.writer(stream, lineterminator=line_terminator)
    writer.writerow(map(escape_cell, columns))
    writer.writerows(rows)


def escape_cell(text: str) -> str:
    """Return a user's `text` with formulas and unprintable characters escaped. A number such as -5 is unchanged."""
    if _SIGNED_NUMBER.fullmatch(text):
        return text
    return escape_formula(escape_unprintable(text))


def escape_formula(text: str) -> str:
    """Return `text`, prefixed with an apostrophe if a spreadsheet would evaluate it as a formula."""
    if text.lstrip().startswith(_FORMULA_PREFIXES):
        return f"'{text}"
    return text
