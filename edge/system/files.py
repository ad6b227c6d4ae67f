"""File operations: writes that survive a power failure, and reading the text files that users supply."""

import os
import stat
import threading
from pathlib import Path

from edge.system.errors import UserError


def write_atomically(path: Path, content: bytes, mode: int = 0o666) -> None:
    """Replace `path` with `content`, so that a power failure leaves either the old file or the new one.

    Missing parent directories are created. The file gets the permissions `mode`, less the umask.

    Raises:
        OSError: The file cannot be written.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.{threading.get_ident()}")
    try:
        descriptor = os.open(temporary_path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode)
        with os.fdopen(descriptor, "wb") as stream:
            stream.write(content)
        move_durably(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_secret(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically, readable only by its owner.

    The group may read it too if the directory has the setgid bit, which marks it as shared with that group.

    Raises:
        OSError: The file cannot be written.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    is_shared_with_group = path.parent.stat().st_mode & stat.S_ISGID
    write_atomically(path, content, mode=0o640 if is_shared_with_group else 0o600)


def move_durably(source: Path, target: Path) -> None:
    """Rename `source` to `target` once its content is on disk, and wait until the new name is on disk too.

    Raises:
        OSError: The file cannot be synchronized or renamed.
    """
    sync_to_disk(source)
    source.replace(target)
    sync_to_disk(target.parent)


def sync_to_disk(path: Path) -> None:
    """Call fsync on the file or directory at `path`.

    Raises:
        OSError: `path` cannot be opened or synchronized.
    """
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def find_existing_ancestor(path: Path) -> Path:
    """Return `path` if it exists, or else its nearest ancestor that exists."""
    return next(candidate for candidate in [path, *path.absolute().parents] if candidate.exists())


def read_text(path: Path) -> str:
    """Return the content of the UTF-8 file at `path`, without any byte-order mark.

    Raises:
        UserError: The file cannot be read, or is not UTF-8.
    """
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{path}: not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
