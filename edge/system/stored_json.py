"""Reading stored JSON into typed records, validated by pydantic.

A record type is a standard dataclass, a TypedDict or a container of them. A dataclass field whose stored key
differs from its name declares `field(metadata={"alias": "stored_key"})`. Unknown keys are ignored unless the class
sets `__pydantic_config__ = FORBID_EXTRA_KEYS`.

Importing pydantic takes about 0.1 s, so it is deferred until the first record is validated.
"""

import functools
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pydantic import ConfigDict, TypeAdapter

FORBID_EXTRA_KEYS: ConfigDict = {"extra": "forbid"}


class InvalidDataError(ValueError):
    """Stored data is malformed. It may hold secrets, so no value is quoted and no other exception is chained."""


def read_json[T](path: Path, record_type: type[T]) -> T:
    """Return the JSON file at `path` as a `record_type`.

    Raises:
        OSError: The file cannot be read.
        InvalidDataError: The file is not JSON, or does not match `record_type`.
    """
    return parse_json(path.read_bytes(), record_type)


def parse_json[T](content: str | bytes, record_type: type[T]) -> T:
    """Return the JSON document `content` as a `record_type`.

    Raises:
        InvalidDataError: `content` is not JSON, or does not match `record_type`.
    """
    return validate_data(decode_json(content), record_type)


def decode_json(content: str | bytes) -> Any:
    """Return the JSON document `content` as dicts and lists, without validation.

    The standard library parses it because pydantic's parser rejects lone surrogates, which occur in file names.

    Raises:
        InvalidDataError: `content` is not JSON.
    """
    try:
        return json.loads(content)
    except json.JSONDecodeError as error:
        message = f"invalid JSON at line {error.lineno}, column {error.colno}"
    except ValueError:
        message = "invalid JSON"
    raise InvalidDataError(message)  # outside the handler, because the caught exception holds the whole document


def validate_data[T](data: object, record_type: type[T]) -> T:
    """Return `data`, which is decoded JSON, as a `record_type`.

    Raises:
        InvalidDataError: `data` does not match `record_type`.
    """
    from pydantic import ValidationError

    annotation: Any = record_type
    try:
        return _get_type_adapter(annotation).validate_python(data)
    except ValidationError as error:
        first_error = error.errors()[0]
    key = ".".join(map(str, first_error["loc"])) or "the top level"
    raise InvalidDataError(f"invalid data at {key} ({first_error['type']})")


@functools.cache
def _get_type_adapter(record_type: Any) -> TypeAdapter[Any]:
    from pydantic import TypeAdapter

    return TypeAdapter(record_type)
