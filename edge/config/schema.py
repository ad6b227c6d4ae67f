"""The schema of the TOML configuration: one frozen dataclass for each section.

Each field declares its configuration key, which is public and may differ from the attribute's name, and any numeric
range. `edge.config.validation` builds its validators from these declarations and the type annotations.
"""

# The `_declare_*` helpers return dataclass fields, not shared default values.
# ruff: noqa: RUF009

import datetime
import socket
from dataclasses import Field, dataclass, field, fields
from pathlib import Path
from typing import Any, Literal
from zoneinfo import ZoneInfo

from edge.i18n.translation import Language
from edge.system import clock

MAX_STATION_NAME_LENGTH = 64
MAX_ADVICE_LENGTH = 300

_DEFAULT_MAXIMUM = 1e9


def _declare_key(key: str, **field_options: Any) -> Any:
    """Return a dataclass field that is read from the configuration key `key`."""
    return field(metadata={"key": key}, **field_options)


def _declare_number(key: str, *, default: float | None, minimum: float, maximum: float = _DEFAULT_MAXIMUM) -> Any:
    """Return a numeric dataclass field that is read from `key` and lies from `minimum` to `maximum` inclusive."""
    return field(default=default, metadata={"key": key, "range": (minimum, maximum)})


def get_fields_by_key(section_type: Any) -> dict[str, Field[Any]]:
    """Return the fields of the dataclass `section_type` by configuration key, omitting those that have no key."""
    return {item.metadata["key"]: item for item in fields(section_type) if "key" in item.metadata}


@dataclass(frozen=True)
class WatchConfig:
    """The [watch] section: where photos arrive, and how the daemon notices them."""

    directory: Path | None = _declare_key("folder", default=None)
    settle_seconds: float = _declare_number("settle_seconds", default=2.0, minimum=0, maximum=3600)
    sweep_seconds: float = _declare_number("sweep_seconds", default=30.0, minimum=0.1, maximum=86400)


@dataclass(frozen=True)
class CameraConfig:
    """A [cameras.NAME] section. An ignore zone is [left, top, right, bottom], as fractions of the frame."""

    ignore_zones: list[list[float]] = _declare_key("ignore", default_factory=list)
    is_occasional: bool = _declare_key("occasional", default=False)
    mm_per_pixel: float | None = _declare_number("mm_per_pixel", default=None, minimum=0.001, maximum=100)

    def to_settings(self) -> dict[str, Any]:
        """Return this camera's values by configuration key."""
        return {key: getattr(self, item.name) for key, item in get_fields_by_key(CameraConfig).items()}


@dataclass(frozen=True)
class ModelConfig:
    """The [model] section. A `head` of None selects the model's default, and a `thread_count` of 0 is automatic."""

    head: Literal["softmax", "svm"] | None = _declare_key("head", default=None)
    thread_count: int = _declare_number("threads", default=0, minimum=0, maximum=256)


@dataclass(frozen=True)
class AlertsConfig:
    """The [alerts] section. `urls` and `command` may hold secrets, so they are omitted from the repr."""

    urls: list[str] = _declare_key("urls", default_factory=list, repr=False)
    command: list[str] = _declare_key("command", default_factory=list, repr=False)
    sensitivity: Literal["low", "normal", "high"] = _declare_key("sensitivity", default="normal")
    advice: str = _declare_key("advice", default="")
    alive_days: float = _declare_number("alive_days", default=7.0, minimum=0)
    timeout_seconds: float = _declare_number("timeout_seconds", default=60.0, minimum=1, maximum=3600)


@dataclass(frozen=True)
class StorageConfig:
    """The [storage] section: the size limit, and the rules for deleting scanned photos, which 0 disables."""

    max_mb: float = _declare_number("max_mb", default=2000.0, minimum=1)
    delete_photos_after_days: float = _declare_number("delete_photos_after_days", default=0.0, minimum=0, maximum=36500)
    delete_photos_below_free_mb: float = _declare_number("delete_photos_below_free_mb", default=0.0, minimum=0)


@dataclass(frozen=True)
class ServeConfig:
    """The [serve] section: where the web page listens, and the additional host names that it answers to."""

    host: str = _declare_key("host", default="127.0.0.1")
    port: int = _declare_number("port", default=8080, minimum=0, maximum=65535)
    host_names: list[str] = _declare_key("names", default_factory=list)


@dataclass(frozen=True)
class SyncConfig:
    """The [sync] section: forwarding to a fleet's database. `url` may hold a password, so the repr omits it."""

    url: str = _declare_key("url", default="", repr=False)
    interval_minutes: float = _declare_number("every_minutes", default=15.0, minimum=0.01, maximum=1440)
    max_crops_per_day: int = _declare_number("crops_a_day", default=30, minimum=0)


@dataclass(frozen=True)
class Config:
    """The whole configuration.

    Attributes:
        timezone_name: An IANA name, or "" for the system's time zone.
        file_keys: The dotted, case-folded keys that the configuration file sets. It is not itself a key.
        base_config: The configuration without the web page's changes, or None if there are none. It is not a key.
    """

    station_name: str = _declare_key("station", default_factory=socket.gethostname)
    timezone_name: str = _declare_key("timezone", default="")
    language: Language = _declare_key("language", default="en")
    watch: WatchConfig = _declare_key("watch", default_factory=WatchConfig)
    cameras: dict[str, CameraConfig] = _declare_key("cameras", default_factory=dict)
    model: ModelConfig = _declare_key("model", default_factory=ModelConfig)
    alerts: AlertsConfig = _declare_key("alerts", default_factory=AlertsConfig)
    storage: StorageConfig = _declare_key("storage", default_factory=StorageConfig)
    serve: ServeConfig = _declare_key("serve", default_factory=ServeConfig)
    sync: SyncConfig = _declare_key("sync", default_factory=SyncConfig)
    file_keys: frozenset[str] = field(default=frozenset(), repr=False)
    base_config: Config | None = field(default=None, repr=False)

    @property
    def tzinfo(self) -> datetime.tzinfo:
        """The station's time zone."""
        return ZoneInfo(self.timezone_name) if self.timezone_name else clock.get_system_timezone()

    def get_camera(self, name: str) -> CameraConfig:
        """Return the settings of the camera `name`, matched without regard to case, or else the defaults."""
        for configured_name, camera in self.cameras.items():
            if configured_name.casefold() == name.casefold():
                return camera
        return CameraConfig()
