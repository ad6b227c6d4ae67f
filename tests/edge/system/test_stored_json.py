from dataclasses import dataclass, field

import pytest

from edge.system.stored_json import FORBID_EXTRA_KEYS, InvalidDataError, parse_json


@dataclass(frozen=True)
class Record:
    __pydantic_config__ = FORBID_EXTRA_KEYS

    name: str
    photo_count: int = field(default=0, metadata={"alias": "photos"})


def test_stored_key_maps_to_its_field():
    assert parse_json('{"name": "east", "photos": 3}', Record) == Record("east", 3)


def test_file_name_that_is_not_utf8_is_preserved():
    assert parse_json('{"name": "\\udcff.jpg"}', Record).name == "\udcff.jpg"


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ('{"name": "SECRET"', "invalid JSON at line 1"),
        (b'{"name": "SECRET\xff"}', "invalid JSON"),
        ('{"name": "east", "photos": "SECRET"}', "invalid data at photos"),
        ('{"name": "east", "token": "SECRET"}', "invalid data at token"),
        ('"SECRET"', "invalid data at the top level"),
    ],
)
def test_error_names_the_key_and_holds_no_value(content, expected_message):
    with pytest.raises(InvalidDataError, match=expected_message) as error_info:
        parse_json(content, Record)
    assert "SECRET" not in str(error_info.value)
    assert error_info.value.__context__ is None
