import io

import pytest

from edge.system.tables import escape_cell, write_csv


@pytest.mark.parametrize(
    ("text", "expected_cell"),
    [("=1+1", "'=1+1"), (" @name", "' @name"), ("-5", "-5"), ("-5+1", "'-5+1"), ("a\x1bb", "a\\x1bb")],
)
def test_formulas_and_control_characters_are_escaped(text, expected_cell):
    assert escape_cell(text) == expected_cell


def test_csv_has_a_byte_order_mark_escaped_headings_and_empty_missing_values():
    stream = io.StringIO()
    write_csv(stream, ["name", "=count"], [["east", None]])
    assert stream.getvalue() == "\ufeffname,'=count\neast,\n"


def test_csv_can_omit_the_byte_order_mark_and_end_rows_with_crlf():
    stream = io.StringIO()
    write_csv(stream, ["name"], [["east"]], byte_order_mark=False, line_terminator="\r\n")
    assert stream.getvalue() == "name\r\neast\r\n"
