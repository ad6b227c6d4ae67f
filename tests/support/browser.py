"""Helpers that drive the page in Chromium at a phone's size. Set SCREENSHOTS to a directory to save screenshots."""

import os
import threading
from contextlib import contextmanager

HOTSPOT_ADDRESS = "10.42.0.1"
VIEWPORT = {"width": 360, "height": 740}


@contextmanager
def serve_in_thread(server):
    """Run the socketserver `server` in a background thread, and yield its port."""
    with server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server.socket.getsockname()[1]
        server.shutdown()


def check_layout(page, name):
    """Assert that `page` does not scroll horizontally, and save the screenshot `name` if SCREENSHOTS is set."""
    page.wait_for_load_state("load")
    assert page.evaluate("document.documentElement.scrollWidth") <= VIEWPORT["width"], name
    directory = os.environ.get("SCREENSHOTS")
    if directory:
        page.screenshot(path=f"{directory}/{name}.png", full_page=True)


def tap_control(page, name, role="button"):
    """Tap the first element with `role` and the accessible `name`. Only a button's name must match exactly."""
    page.get_by_role(role, name=name, exact=role == "button").first.tap()
