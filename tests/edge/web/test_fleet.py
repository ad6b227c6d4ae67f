import html
import re
from contextlib import closing

import pytest

from edge.storage.connections import open_fleet_database
from edge.sync.client import sync_station
from edge.web.app import create_app
from edge.web.context import Site
from tests.support.history import make_lesions, make_recent_frames, store_frames
from tests.support.stations import override_config


def fetch_linked_pages(client):
    """Return the HTML, by URL, of every page that is reachable from the home page. Each must have status 200."""
    pages_by_url = {}
    pending_urls = {"/"}
    while pending_urls:
        url = pending_urls.pop()
        response = client.get(url)
        assert response.status_code == 200, url
        pages_by_url[url] = response.text
        links = re.findall(r'<a [^>]*href="([^"#]+?)(?:\?lesion=\d+)?"', response.text)
        pending_urls |= {html.unescape(link) for link in links} - pages_by_url.keys()
    return pages_by_url


@pytest.mark.slow
def test_fleet_page_has_no_broken_link_and_no_form_that_writes(app, station, database, postgres, add_image_files):
    server_url = postgres.get_url(postgres.create_database())
    store_frames(database, station, make_recent_frames(9, 9), "east")
    store_frames(database, station, make_recent_frames(*[make_lesions(1)] * 4), "west")
    add_image_files()
    sync_station(override_config(station, sync={"url": server_url}), database)
    with closing(open_fleet_database(server_url)) as fleet_database:
        client = create_app(Site(station, fleet_database, is_fleet=True)).test_client()
        pages_by_url = fetch_linked_pages(client)
        crop_url = re.search(r'src="([^"]+/crops/[^"]+)"', pages_by_url["/"])[1]
        assert client.get(crop_url).mimetype == "image/jpeg"
        for path in ("/review", "/verdicts", "/learn"):
            assert client.get(path).status_code == 403
    assert "Go and inspect: north/east" in pages_by_url["/"]
    assert "Is this blast?" in pages_by_url["/"]
    assert len([url for url in pages_by_url if url.startswith("/photos/")]) == 6
    assert not any('method="post" action' in page for page in pages_by_url.values())
