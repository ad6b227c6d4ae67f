"""Formatting text for terminals and logs."""

import os
import unicodedata
from pathlib import PurePath

_CONTROL_CATEGORIES = ("Cc", "Zl", "Zp")  # control characters, line separators and paragraph separators


def escape_unprintable(text: str | PurePath) -> str:
    """Return `text` with backslash escapes in place of control characters and of bytes that are not UTF-8.

    A file name from a camera or a user can otherwise move the cursor or reorder the text on a terminal.
    """
    raw_bytes = os.fspath(text).encode(errors="surrogateescape")
    decoded = raw_bytes.decode(errors="backslashreplace")
    return "".join(ascii(character)[1:-1] if _is_control_character(character) else character for character in decoded)


def _is_control_character(character: str) -> bool:
    is_bidirectional_control = "\u202a" <= character <= "\u202e" or "\u2066" <= character <= "\u2069"
    return is_bidirectional_control or unicodedata.category(character) in _CONTROL_CATEGORIES


def format_count(count: int, noun: str) -> str:
    """Return `count` with the English `noun` in the singular or plural, such as "1,200 photos"."""
    suffix = "" if count == 1 else "s"
    return f"{count:,} {noun}{suffix}"


def truncate_text(text: str, max_length: int) -> str:
    """Return `text`, shortened to `max_length` characters that end in ".." if it is longer."""
    if len(text) <= max_length:
        return text
    return text[: max_length - 2] + ".."
