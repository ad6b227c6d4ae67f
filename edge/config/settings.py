"""Settings changed on the web page, which are stored in the data directory and override the configuration file.

Where the page and the file both set a key, the later change wins: each override records the file's value at the
time, and expires when the file gives the key another value. The page's alert URLs are added to the file's.

`edge.config.validation` is imported only when there is something to validate, to keep commands quick to start.
"""

import json
import os
import re
import threading
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, TypedDict

from edge.config.loader import load_config
from edge.config.schema import AlertsConfig, CameraConfig, Config, get_fields_by_key
from edge.config.station import Station
from edge.system.errors import UserError
from edge.system.files import write_atomically, write_secret
from edge.system.stored_json import InvalidDataError, decode_json

type SettingSource = Literal["default", "file", "page"]

SETTINGS_FILE_NAME = "settings.json"
DESTINATIONS_FILE_NAME = "destinations.json"

# Serializes the read-modify-write cycles of the web server's threads on files in the data directory.
write_lock = threading.Lock()

# No key here may run a program, name a directory, delete a photo or open the page to more people.
_OVERRIDABLE_KEY = re.compile(
    r"station|timezone|language|alerts\.(sensitivity|advice)|cameras\..+\.(ignore|occasional|mm_per_pixel)", re.DOTALL
)


class _Override(TypedDict):
    """An entry of settings.json, which is stored under a dotted, case-folded key."""

    value: Any
    instead_of: Any  # the configuration file's value when the override was made, or None if it had none


@dataclass(frozen=True)
class _KeyTarget:
    """The attribute of a configuration section that a dotted key refers to."""

    section: Config | AlertsConfig | CameraConfig
    local_key: str  # the last part of the dotted key
    camera_name: str = ""

    @property
    def attribute_name(self) -> str:
        return get_fields_by_key(type(self.section))[self.local_key].name


def load_station(data_directory: Path, config_path: Path | None, requires_destinations: bool = True) -> Station:
    """Return the station with the configuration at `config_path` and the page's settings in `data_directory`.

    If `requires_destinations` is false, an unreadable destinations.json is skipped. Not every user may read that
    file, and viewing results does not need it.

    Raises:
        UserError: One of the files is unreadable or invalid.
    """
    station = Station(load_config(config_path), data_directory, config_path)
    return _apply_page_settings(station, requires_destinations)


def reload_station(station: Station) -> Station:
    """Read the files of `station` again, and return the result, which is the same object if nothing has changed.

    Raises:
        UserError: One of the files is unreadable or invalid.
    """
    base_config = load_config(station.config_path) if station.config_path else get_base_config(station)
    reloaded_station = _apply_page_settings(replace(station, config=base_config))
    return station if reloaded_station == station else reloaded_station


def get_base_config(station: Station) -> Config:
    """Return the configuration of `station` without the page's changes."""
    return station.config.base_config or station.config


def get_setting_source(station: Station, key: str) -> SettingSource:
    """Return where the effective value of the dotted `key` comes from.

    Raises:
        UserError: settings.json is unreadable or invalid.
    """
    if key.casefold() in _read_active_overrides(station):
        return "page"
    return "file" if key.casefold() in station.config.file_keys else "default"


def update_settings(station: Station, values: Mapping[str, Any]) -> Station:
    """Store all of `values`, or none if one is invalid, and return the reloaded `station`.

    Args:
        station: The station to change.
        values: New values by dotted configuration key. None reverts a key to the file's value or the default.

    Raises:
        UserError: A value is invalid, a key may be set only in the configuration file, or a stored file is invalid.
        OSError: settings.json cannot be written.
    """
    from edge.config.validation import InvalidConfigError

    with write_lock:
        station = reload_station(station)
        base_config = get_base_config(station)
        overrides = _read_active_overrides(station)
        for key, value in values.items():
            folded_key = key.casefold()
            overrides.pop(folded_key, None)
            if value is not None:
                overrides[folded_key] = _Override(value=value, instead_of=_get_file_value(base_config, folded_key))
        try:
            _apply_overrides(base_config, overrides)
        except InvalidConfigError as error:
            raise UserError(str(error)) from None
        content = json.dumps(overrides, indent=1, ensure_ascii=False)
        write_atomically(station.data_directory / SETTINGS_FILE_NAME, content.encode())
    return reload_station(station)


def read_destination_urls(station: Station) -> list[str]:
    """Return the alert URLs that were added on the page of `station`.

    Raises:
        UserError: destinations.json is unreadable or invalid.
    """
    path = station.data_directory / DESTINATIONS_FILE_NAME
    urls = _read_document(path, default=[])
    if urls != []:
        from edge.config.validation import is_valid_destinations_document

        if not is_valid_destinations_document(urls):
            raise _make_corrupt_file_error(path)
    return urls


def update_destinations(station: Station, add: str | None = None, remove: str | None = None) -> Station:
    """Append the alert URL `add`, delete the alert URL `remove`, and return the reloaded `station`.

    Raises:
        UserError: A stored file is unreadable or invalid.
        OSError: destinations.json cannot be written.
    """
    with write_lock:
        urls = [url for url in read_destination_urls(station) if url not in (add, remove)]
        if add:
            urls.append(add)
        write_secret(station.data_directory / DESTINATIONS_FILE_NAME, json.dumps(urls).encode())
    return reload_station(station)


def _apply_page_settings(station: Station, requires_destinations: bool = True) -> Station:
    """Return `station` with the stored overrides and alert URLs applied to its base configuration."""
    overrides = _read_active_overrides(station)
    should_read_urls = requires_destinations or os.access(station.data_directory / DESTINATIONS_FILE_NAME, os.R_OK)
    page_urls = read_destination_urls(station) if should_read_urls else []
    if not overrides and not page_urls:
        return station
    from edge.config.validation import InvalidConfigError

    base_config = get_base_config(station)
    try:
        config = _apply_overrides(base_config, overrides)
    except InvalidConfigError as error:
        settings_path = station.data_directory / SETTINGS_FILE_NAME
        raise UserError(f"{settings_path}: {error} Mend the file, or remove it.") from None
    alerts = replace(config.alerts, urls=[*base_config.alerts.urls, *map(str, page_urls)])
    return replace(station, config=replace(config, alerts=alerts, base_config=base_config))


def _read_active_overrides(station: Station) -> dict[str, _Override]:
    """Return the stored overrides, except those whose key has since been given another value in the file."""
    path = station.data_directory / SETTINGS_FILE_NAME
    overrides = _read_document(path, default={})
    if overrides != {}:
        from edge.config.validation import is_valid_settings_document

        if not is_valid_settings_document(overrides):
            raise _make_corrupt_file_error(path)
    base_config = get_base_config(station)
    return {
        key: override
        for key, override in overrides.items()
        if _get_file_value(base_config, key) in (None, override["instead_of"])
    }


def _read_document(path: Path, default: object) -> Any:
    """Return the decoded JSON file at `path`, or `default` if it does not exist."""
    try:
        return decode_json(path.read_bytes())
    except FileNotFoundError, NotADirectoryError:
        return default
    except OSError as error:
        raise UserError(f"Cannot read the page's settings in {path}: {error.strerror}.") from None
    except InvalidDataError:
        raise _make_corrupt_file_error(path) from None


def _make_corrupt_file_error(path: Path) -> UserError:
    return UserError(f"{path} is damaged. Remove it, and enter the settings on the page again.")


def _resolve_key(config: Config, key: str) -> _KeyTarget:
    """Return the part of `config` that the overridable dotted `key` refers to."""
    section_key, _, local_key = key.rpartition(".")
    if section_key.startswith("cameras."):
        camera_name = section_key.removeprefix("cameras.")
        return _KeyTarget(config.get_camera(camera_name), local_key, camera_name)
    section = config.alerts if section_key == "alerts" else config
    return _KeyTarget(section, local_key)


def _get_file_value(base_config: Config, key: str) -> Any:
    """Return the value that the configuration file gives the overridable dotted `key`, or None if it gives none."""
    if key not in base_config.file_keys or not _OVERRIDABLE_KEY.fullmatch(key):
        return None
    target = _resolve_key(base_config, key)
    return getattr(target.section, target.attribute_name)


def _apply_overrides(config: Config, overrides: Mapping[str, _Override]) -> Config:
    """Return `config` with `overrides` applied, or raise InvalidConfigError if one of them is not allowed."""
    from edge.config.validation import InvalidConfigError, normalize_config, validate_section

    for key, override in overrides.items():
        if not _OVERRIDABLE_KEY.fullmatch(key):
            raise InvalidConfigError(f"{key!r} can be set only in the configuration file.")
        target = _resolve_key(config, key)
        key_prefix = key.removesuffix(target.local_key)
        validated_section = validate_section(type(target.section), {target.local_key: override["value"]}, key_prefix)
        config = _replace_value(config, target, getattr(validated_section, target.attribute_name))
    return normalize_config(config, Path())


def _replace_value(config: Config, target: _KeyTarget, value: Any) -> Config:
    """Return a copy of `config` in which `target` has `value`."""
    section = replace(target.section, **{target.attribute_name: value})
    if isinstance(section, Config):
        return section
    if isinstance(section, AlertsConfig):
        return replace(config, alerts=section)
    other_cameras = {name: camera for name, camera in config.cameras.items() if name.casefold() != target.camera_name}
    return replace(config, cameras=other_cameras | {target.camera_name: section})
