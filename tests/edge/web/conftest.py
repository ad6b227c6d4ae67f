import os
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright
from werkzeug.serving import make_server

from edge.demo.scenes import draw_scene
from edge.storage import evidence, files, heartbeat
from edge.storage.schema import lesions, photos
from edge.web.app import create_app
from edge.web.context import Site
from tests.support.browser import HOTSPOT_ADDRESS, VIEWPORT, serve_in_thread
from tests.support.photos import encode_image
from tests.support.stations import read_rows


@pytest.fixture
def open_browser(find_program):
    """Return a function that opens a phone-sized page. Any script error or CSP violation fails the test."""
    errors = []

    def record_csp_violation(message):
        if "Content Security Policy" in message.text:
            errors.append(message.text)

    with sync_playwright() as playwright:

        def open_page(base_url, host_mapping=None, **options):
            rules = ["MAP * ~NOTFOUND", "EXCLUDE 127.0.0.1", f"EXCLUDE {HOTSPOT_ADDRESS}"]
            if host_mapping:
                rules.insert(0, f"MAP {host_mapping}")
            arguments = [f"--host-resolver-rules={', '.join(rules)}"]
            browser = playwright.chromium.launch(executable_path=find_program("chromium"), args=arguments)
            page = browser.new_page(base_url=base_url, viewport=VIEWPORT, has_touch=True, is_mobile=True, **options)
            page.on("pageerror", errors.append)
            page.on("console", record_csp_violation)
            page.on("dialog", lambda dialog: dialog.accept())
            expect.set_options(timeout=30_000)
            return page

        yield open_page
    assert errors == []


@pytest.fixture
def start_server(database):
    """Return a function that serves a station's page on loopback and returns the port."""
    with ExitStack() as stack:

        def serve_station(station):
            server = make_server("127.0.0.1", 0, create_app(Site(station, database)), threaded=True)
            return stack.enter_context(serve_in_thread(server))

        yield serve_station


@pytest.fixture
def app(station, database):
    """The application of a station whose scanner is running."""
    with database.write() as connection:
        heartbeat.record_run(connection)
    return create_app(Site(station, database))


@pytest.fixture
def client(app):
    return app.test_client()


@pytest.fixture
def post_action(client):
    """Return a function that submits a form as the page's script does, and returns the undo URL."""

    def post_form(url, sender=client, expected_status=200, **form):
        response = sender.post(url, data=form, headers={"Origin": "http://localhost", "Accept": "application/json"})
        assert response.status_code == expected_status, response.text
        return response.json.get("undo")

    return post_form


@pytest.fixture(scope="session")
def sample_jpegs():
    """A full-size photo and an evidence crop."""
    scene = draw_scene(1, 6, (1152, 648))
    return encode_image(scene.resize((4608, 2592)), quality=60), encode_image(scene.crop((0, 0, 160, 160)))


@pytest.fixture
def add_image_files(database, station, watch_directory, sample_jpegs):
    """Return a function that gives each stored photo a file and each lesion a crop, as the daemon would."""
    photo_jpeg, crop_jpeg = sample_jpegs

    def write_files():
        for lesion in read_rows(database, lesions):
            evidence.write_crops(station, lesion.photo_id, [crop_jpeg], first_number=lesion.number)
        photo_rows = read_rows(database, photos)
        with database.write() as connection:
            for photo in photo_rows:
                path = watch_directory / f"{photo.id}.jpg"
                path.write_bytes(photo_jpeg)
                files.record_file(connection, os.fsencode(path), files.get_file_version(path.stat()), photo.id)

    return write_files
