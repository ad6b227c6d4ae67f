"""Files, disks and waits for the tests of the daemon."""

import os
import subprocess
from contextlib import contextmanager

from edge.demo.scenes import save_photo
from edge.system import clock
from tests.support.commands import get_json_report, wait_until
from tests.support.requirements import skip_unless_ci


def save_image(path, image, exif_time=None, modified_at=None, **options):
    """Save `image` with `exif_time` as its capture time, if given, and with `modified_at` (default: now) as its mtime.

    `options` are for Pillow, and apply only without `exif_time`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    if exif_time:
        save_photo(image, path, exif_time)
    else:
        image.save(path, **({"quality": 93} | options))
    modified_seconds = (modified_at or clock.now()).timestamp()
    os.utime(path, (modified_seconds, modified_seconds))
    return path


def make_photo_counts(ok=0, unusable=0, failed=0):
    """Return the "photos" entry that a JSON report has for these counts."""
    return {"ok": ok, "unusable": unusable, "failed": failed}


def wait_for_photos(count):
    """Wait until the report shows exactly `count` photos, all of them usable."""
    wait_until(lambda: get_json_report()["photos"] == make_photo_counts(ok=count))


def list_notice_kinds():
    """Return the kind of each notice in the report."""
    return [notice["kind"] for notice in get_json_report()["notices"]]


def count_messages(webhook_server, text):
    """Count the messages that `webhook_server` has received that contain `text`."""
    return sum(text in message["message"] for message in webhook_server.messages)


@contextmanager
def mount_tmpfs(directory, size=None):
    """Mount an empty file system of `size`, such as "40m", on `directory`. Skip the test if that is not permitted."""
    directory.mkdir(exist_ok=True)
    options = ["-o", f"size={size}"] if size else []
    result = subprocess.run(["mount", "-t", "tmpfs", *options, "tmpfs", directory], capture_output=True)
    if result.returncode:
        skip_unless_ci("the right to mount a tmpfs")
    try:
        yield directory
    finally:
        subprocess.run(["umount", "--lazy", directory], check=True)
