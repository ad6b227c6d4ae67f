"""Preventing a crash loop when a photo crashes or hangs the decoder."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from edge.config.station import Station
from edge.imaging import reasons

_MARKER_FILE_NAME = "scanning"
_MARKER_SIZE_BYTES = 4096
_PROBE_TIMEOUT_SECONDS = 240  # below the unit's watchdog timeout, and far above a Raspberry Pi's slowest scan


class Quarantine:
    """Keeps the path of the file being scanned in a marker file in the data directory.

    If the marker is not empty at start-up, the daemon died during that scan. The file is then scanned in a subprocess
    first, where a crash is harmless.
    """

    def __init__(self, station: Station) -> None:
        self._station = station
        self._marker_descriptor = os.open(station.data_directory / _MARKER_FILE_NAME, os.O_RDWR | os.O_CREAT, 0o666)
        self._suspect_path = os.pread(self._marker_descriptor, _MARKER_SIZE_BYTES, 0).rstrip(b"\0")
        self._write_marker(self._suspect_path)  # allocates the marker's disk block now

    @contextmanager
    def track_scan(self, path: Path) -> Iterator[str | None]:
        """Mark `path` as being scanned while the block runs. Yield why it must not be decoded, or None if it may be."""
        encoded_path = os.fsencode(path)
        self._write_marker(encoded_path)
        try:
            failure_reason = None
            if encoded_path == self._suspect_path:
                self._suspect_path = b""
                failure_reason = self._probe_file(path)
            yield failure_reason
        finally:
            self._write_marker(b"")

    def _write_marker(self, encoded_path: bytes) -> None:
        # A fixed-size write in place also succeeds on a full disk.
        os.pwrite(self._marker_descriptor, encoded_path.ljust(_MARKER_SIZE_BYTES, b"\0"), 0)

    def _probe_file(self, path: Path) -> str | None:
        """Run `edge scan` on `path`, and return a failure reason if it times out or is killed by a signal."""
        data_directory = str(self._station.data_directory)
        command = [sys.executable, "-P", "-m", "edge", "scan", "--data-dir", data_directory, "--", str(path)]
        try:
            result = subprocess.run(
                command, capture_output=True, timeout=_PROBE_TIMEOUT_SECONDS, start_new_session=True
            )
        except subprocess.TimeoutExpired:
            return reasons.append_detail(reasons.DECODER_CRASH, f"{_PROBE_TIMEOUT_SECONDS} s")
        if result.returncode < 0:
            return reasons.append_detail(reasons.DECODER_CRASH, f"signal {-result.returncode}")
        return None

    def close(self) -> None:
        """Close the marker file."""
        os.close(self._marker_descriptor)
