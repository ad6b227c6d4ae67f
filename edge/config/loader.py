"""Reading the TOML configuration file."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from edge.config.schema import Config
from edge.system.errors import UserError


def load_config(path: Path | None) -> Config:
    """Return the configuration in the TOML file at `path`, or the defaults if `path` is None.

    Raises:
        UserError: The file is unreadable or invalid. Neither the message nor a chained exception holds a secret.
    """
    if path is None:
        return Config()
    # Deferred, so that a command without a configuration file does not wait for them.
    import tomllib

    from edge.config.validation import normalize_config, validate_section

    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        config = validate_section(Config, table)
        config = replace(config, file_keys=frozenset(_iter_dotted_keys(table)))
        return normalize_config(config, path.absolute().parent)
    except OSError as error:
        message = f"Cannot read the configuration {path}: {error.strerror}."
    except UnicodeDecodeError:
        message = f"{path}: not UTF-8 text. Save it as UTF-8."
    except tomllib.TOMLDecodeError as error:
        message = f'{path}: not valid TOML: {error}. A setting looks like: station = "north-plot"'
    except ValueError as error:
        message = f"{path}: {error}"
    raise UserError(message)  # outside the handlers, because a decoding exception holds the whole file


def _iter_dotted_keys(table: dict[str, Any], prefix: str = "") -> Iterator[str]:
    """Yield the case-folded key, such as "watch.folder", of each value in the nested `table`."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _iter_dotted_keys(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}".casefold()
