"""A station: its configuration and the paths in its data directory."""

import os
from dataclasses import dataclass
from pathlib import Path

from edge.config.schema import Config

# The paths that the installer sets up for the systemd services.
SYSTEM_CONFIG_PATH = Path("/etc/blastwatch/config.toml")
SYSTEM_DATA_DIRECTORY = Path("/var/lib/blastwatch")


@dataclass(frozen=True)
class Station:
    """One installation of Blastwatch.

    Attributes:
        config: The effective configuration, including any changes made on the web page.
        data_directory: The directory that holds the database, evidence crops, models and backups.
        config_path: The file that `config` was read from, if any.
    """

    config: Config
    data_directory: Path
    config_path: Path | None = None

    @property
    def database_path(self) -> Path:
        """The SQLite database."""
        return self.data_directory / "blastwatch.db"

    @property
    def evidence_directory(self) -> Path:
        """The directory of JPEG crops of detected lesions."""
        return self.data_directory / "evidence"

    @property
    def models_directory(self) -> Path:
        """The directory of installed and adapted models."""
        return self.data_directory / "models"

    @property
    def backups_directory(self) -> Path:
        """The directory of database backups."""
        return self.data_directory / "backups"


def get_default_data_directory() -> Path:
    """Return the services' data directory if it exists, or else the user's XDG data directory for Blastwatch."""
    if SYSTEM_DATA_DIRECTORY.is_dir():
        return SYSTEM_DATA_DIRECTORY
    data_home = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share"
    return Path(data_home) / "blastwatch"
