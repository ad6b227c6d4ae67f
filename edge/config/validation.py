"""Validation of the configuration and of the web page's settings files, with messages for the operator.

Every command reads the configuration, so the validators are built with pydantic's engine, `pydantic_core`, directly.
It loads in a quarter of the time of pydantic's model layer. Other modules import this one only when there is a file
to validate.

A value may be a token or a password. Messages therefore quote only numbers and time zone names, and errors are
raised outside `except` blocks, so that pydantic's exception, which holds the input, is not chained to them.
"""

import difflib
import functools
import re
from collections.abc import Sequence
from dataclasses import Field, is_dataclass, replace
from pathlib import Path
from types import NoneType
from typing import Any, Literal, get_args, get_origin
from zoneinfo import ZoneInfo, available_timezones

from pydantic_core import CoreSchema, ErrorDetails, SchemaValidator, ValidationError, core_schema

from edge.config.schema import MAX_ADVICE_LENGTH, MAX_STATION_NAME_LENGTH, Config, get_fields_by_key
from edge.system.text import escape_unprintable

type _Location = Sequence[str | int]  # the keys and list indices that lead to a value

_MIN_CROSS_SECTION_SIMILARITY = 0.75  # difflib's ratio, for suggesting a key of another section
_QUOTABLE_TIMEZONE_NAME = re.compile(r"[\w/+ -]{1,40}")  # excludes URLs


class InvalidConfigError(ValueError):
    """A key or value is invalid. The message names the key and says what is expected."""


def validate_section[T](section_type: type[T], table: dict[str, Any], key_prefix: str = "") -> T:
    """Return `table` as the dataclass `section_type`, after checking its keys, types and numeric ranges.

    Args:
        section_type: `Config` or one of its sections.
        table: Decoded TOML or JSON, by configuration key.
        key_prefix: The section's dotted key with a trailing dot, such as "alerts.", for error messages.

    Raises:
        InvalidConfigError: For the first fault in the order of `table`.
    """
    annotation: Any = section_type
    try:
        return _get_validator(annotation).validate_python(table)
    except ValidationError as error:
        errors = error.errors()
    first_error = min(errors, key=lambda details: _get_document_position(table, details["loc"]))
    raise InvalidConfigError(_describe_error(first_error, section_type, table, key_prefix))


def is_valid_settings_document(document: object) -> bool:
    """Return whether decoded JSON, `document`, has the structure of settings.json."""
    any_value = core_schema.typed_dict_field(core_schema.any_schema())
    override = core_schema.typed_dict_schema({"value": any_value, "instead_of": any_value}, extra_behavior="forbid")
    return SchemaValidator(core_schema.dict_schema(values_schema=override)).isinstance_python(document, strict=True)


def is_valid_destinations_document(document: object) -> bool:
    """Return whether decoded JSON, `document`, has the structure of destinations.json."""
    return SchemaValidator(core_schema.list_schema()).isinstance_python(document, strict=True)


def normalize_config(config: Config, base_directory: Path) -> Config:
    """Apply the checks that go beyond types and ranges to `config`, and return it in canonical form.

    White space is trimmed, the time zone gets its IANA spelling, and a relative watch directory is joined to
    `base_directory`.

    Raises:
        InvalidConfigError: The station name, advice, an ignore zone, an alert URL or the time zone is invalid.
    """
    station_name = config.station_name.strip()
    if not 0 < len(station_name) <= MAX_STATION_NAME_LENGTH or not _is_printable(station_name):
        raise InvalidConfigError(f"station must be a name of 1 to {MAX_STATION_NAME_LENGTH} printable characters.")
    advice = " ".join(config.alerts.advice.split())
    if len(advice) > MAX_ADVICE_LENGTH or not _is_printable(advice):
        raise InvalidConfigError(f"alerts.advice may have up to {MAX_ADVICE_LENGTH} printable characters.")
    _check_ignore_zones(config)
    for position, url in enumerate(config.alerts.urls, start=1):
        if "://" not in url:
            raise InvalidConfigError(f"item {position} of alerts.urls is not a URL such as ntfy://topic.")
    watch = config.watch
    if watch.directory is not None:
        watch = replace(watch, directory=base_directory / watch.directory.expanduser())
    return replace(
        config,
        station_name=station_name,
        timezone_name=_normalize_timezone_name(config.timezone_name.strip()),
        watch=watch,
        alerts=replace(config.alerts, advice=advice),
    )


def _is_printable(text: str) -> bool:
    try:
        return escape_unprintable(text) == text
    except UnicodeEncodeError:  # a lone surrogate
        return False


def _check_ignore_zones(config: Config) -> None:
    for camera_name, camera in config.cameras.items():
        for zone in camera.ignore_zones:
            if not _is_valid_zone(zone):
                raise InvalidConfigError(
                    f"cameras.{escape_unprintable(camera_name)}.ignore holds {zone}. "
                    "A zone is [left, top, right, bottom], each from 0 to 1, such as [0, 0.9, 1, 1]."
                )


def _is_valid_zone(zone: list[float]) -> bool:
    match zone:
        case [left, top, right, bottom]:
            return 0 <= left < right <= 1 and 0 <= top < bottom <= 1
    return False


def _normalize_timezone_name(name: str) -> str:
    """Return the IANA spelling of `name`, which may differ from it in case and have spaces for underscores."""
    if not name:
        return name
    try:
        return ZoneInfo(name).key
    except LookupError, ValueError, OSError:
        iana_names = {iana_name.lower(): iana_name for iana_name in available_timezones()}
    search_key = name.lower().replace(" ", "_")
    if search_key in iana_names:
        return iana_names[search_key]
    city_matches = [key for key in sorted(iana_names) if key.endswith(f"/{search_key}")]
    matches = city_matches or difflib.get_close_matches(search_key, iana_names, 1)
    hint = f"Did you mean {iana_names[matches[0]]}?" if matches else "Use a name such as Asia/Manila."
    subject = f"timezone {name!r}" if _QUOTABLE_TIMEZONE_NAME.fullmatch(name) else "timezone"
    raise InvalidConfigError(f"{subject} is unknown. {hint}")


# Building validators from the dataclasses


@functools.cache
def _get_validator(section_type: Any) -> SchemaValidator:
    return SchemaValidator(_build_section_schema(section_type))


def _build_section_schema(section_type: Any) -> CoreSchema:
    """Return a schema that turns a table into the dataclass `section_type`, and rejects unknown keys."""
    field_schemas = {
        item.name: core_schema.typed_dict_field(_build_field_schema(item), required=False, validation_alias=key)
        for key, item in get_fields_by_key(section_type).items()
    }
    table_schema = core_schema.typed_dict_schema(field_schemas, extra_behavior="forbid", strict=True)
    return core_schema.no_info_after_validator_function(lambda values: section_type(**values), table_schema)


def _build_field_schema(item: Field[Any]) -> CoreSchema:
    """Return a schema that checks the type of the field `item` and then its range, if it has one."""
    type_schema = _build_type_schema(item.type)
    if "range" not in item.metadata:
        return type_schema
    minimum, maximum = item.metadata["range"]
    is_integer = item.type is int
    if is_integer:
        bounds_schema: CoreSchema = core_schema.int_schema(ge=int(minimum), le=int(maximum))
    else:
        bounds_schema = core_schema.float_schema(ge=minimum, le=maximum)
    range_schema = _with_expectation(bounds_schema, f"from {minimum:g} to {maximum:g}", "out_of_range")
    return core_schema.chain_schema([type_schema, range_schema])


def _build_type_schema(annotation: Any) -> CoreSchema:
    """Return a strict schema for `annotation`, which converts no text to a number and no number to a boolean."""
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if NoneType in arguments:  # None stands for an absent key, and is not a value that a file may give
        return _build_type_schema(arguments[0])
    if is_dataclass(annotation):
        return _build_section_schema(annotation)
    if origin is dict:
        return core_schema.dict_schema(values_schema=_build_type_schema(arguments[1]), strict=True)
    if origin is list:
        list_schema = _with_expectation(core_schema.list_schema(strict=True), "a list in square brackets")
        return core_schema.chain_schema([list_schema, core_schema.list_schema(_build_type_schema(arguments[0]))])
    if origin is Literal:
        lowercase_text = core_schema.str_schema(strict=True, to_lower=True)
        choice_schema = core_schema.chain_schema([lowercase_text, core_schema.literal_schema(list(arguments))])
        return _with_expectation(choice_schema, f"one of: {', '.join(arguments)}")
    if annotation is Path:
        text_schema = _with_expectation(core_schema.str_schema(strict=True, min_length=1), "a path in quotes")
        return core_schema.no_info_after_validator_function(Path, text_schema)
    scalar_schemas = {
        str: _with_expectation(core_schema.str_schema(strict=True), "text in quotes"),
        bool: _with_expectation(core_schema.bool_schema(strict=True), "true or false"),
        int: _with_expectation(core_schema.int_schema(strict=True), "a whole number"),
        float: _with_expectation(core_schema.float_schema(strict=True), "a number"),
    }
    return scalar_schemas[annotation]


def _with_expectation(schema: CoreSchema, expectation: str, error_type: str = "wrong_type") -> CoreSchema:
    """Return `schema` with its error message replaced by `expectation`, which completes "KEY must be ..."."""
    return core_schema.custom_error_schema(schema, error_type, custom_error_message=expectation)


# Turning pydantic's errors into messages


def _get_document_position(table: dict[str, Any], location: _Location) -> list[int]:
    """Return the index of each step of `location` in its parent, by which errors sort in the order of the file."""
    position = []
    parent: Any = table
    for step in location:
        position.append(step if isinstance(step, int) else list(parent).index(step))
        parent = parent[step]
    return position


def _describe_error(error: ErrorDetails, section_type: Any, table: dict[str, Any], key_prefix: str) -> str:
    location = error["loc"]
    key_parts = [step for step in location if isinstance(step, str)]
    key = escape_unprintable(key_prefix + ".".join(key_parts))
    match error["type"]:
        case "extra_forbidden":
            *section_parts, unknown_key = key_parts
            section_prefix = key_prefix + "".join(f"{part}." for part in section_parts)
            valid_keys = _list_section_keys(section_type, section_parts)
            return f"unknown key {key}. {_suggest_key(unknown_key, escape_unprintable(section_prefix), valid_keys)}"
        case "dict_type":
            return f"{key} must be a section, begun with the line [{key}]."
        case "out_of_range":
            # The error's own copy of the number has been converted to float.
            number = functools.reduce(lambda parent, part: parent[part], key_parts, table)
            return f"{key} must be {error['msg']}, not {number}."
    list_depth = len(location) - len(key_parts)
    return f"{'each item of ' * list_depth}{key} must be {error['msg']}."


def _list_section_keys(root_type: Any, section_parts: Sequence[str]) -> list[str]:
    """Return the valid keys of the section that the keys `section_parts` lead to from the dataclass `root_type`."""
    annotation = root_type
    for part in section_parts:
        is_camera_name = get_origin(annotation) is dict
        annotation = get_args(annotation)[1] if is_camera_name else get_fields_by_key(annotation)[part].type
    return list(get_fields_by_key(annotation))


def _suggest_key(unknown_key: str, section_prefix: str, valid_keys: list[str]) -> str:
    """Return a hint for `unknown_key`: a similar key of its section, a key of another section, or all `valid_keys`."""
    key_descriptions = _describe_keys()
    section_matches = difflib.get_close_matches(unknown_key.lower(), valid_keys, 1)
    global_matches = difflib.get_close_matches(unknown_key.lower(), key_descriptions, 1, _MIN_CROSS_SECTION_SIMILARITY)
    if section_matches:
        # A key that is valid elsewhere is probably misplaced, unless it is one letter off, like `url` for `urls`.
        is_valid_elsewhere = unknown_key in key_descriptions
        is_one_letter_off = abs(len(section_matches[0]) - len(unknown_key)) == 1
        if not is_valid_elsewhere or is_one_letter_off:
            return f"Did you mean {section_prefix}{section_matches[0]}?"
    if global_matches:
        return f"Did you mean {key_descriptions[global_matches[0]]}?"
    return f"The keys here are: {', '.join(valid_keys)}."


def _describe_keys() -> dict[str, str]:
    """Return a phrase for each key that says where it belongs in the file, such as "folder under [watch]"."""
    top_level_fields = get_fields_by_key(Config)
    descriptions = {key: f"{key}, above the first section" for key in top_level_fields}
    for section_key, item in top_level_fields.items():
        if is_dataclass(item.type):
            descriptions |= {key: f"{key} under [{section_key}]" for key in get_fields_by_key(item.type)}
    return descriptions
