import html
import re
from datetime import timedelta

from edge.storage.evidence import get_crop_path
from edge.storage.photos import add_photo
from edge.storage.schema import photos
from edge.system import clock
from tests.support.history import SyntheticLesion, make_lesions, make_photo_record, make_recent_frames, store_frames
from tests.support.stations import read_rows


def fetch_page_chain(client, url, relation, section_marker=""):
    """Return the HTML of `url` and of each page reached by the first `relation` link after `section_marker`."""
    pages = []
    while url:
        page = client.get(url).text
        pages.append(page)
        link = re.search(rf'href="([^"]+)" rel="{relation}"', page[page.index(section_marker) :])
        url = html.unescape(link[1]) if link else None
    return pages


def test_every_photo_of_every_day_is_reachable(client, database, station):
    old_frames = make_recent_frames(0, 0, interval_hours=24 * 30, age=timedelta(days=9))
    store_frames(database, station, make_recent_frames(*[0] * 40, interval_hours=1) + old_frames)
    rows = sorted(read_rows(database, photos), key=lambda row: row.taken_at, reverse=True)
    days = sorted({row.day for row in rows}, reverse=True)
    reached_ids = []
    for day, previous_day in zip(days, [*days[1:], None]):
        pages = fetch_page_chain(client, f"/camera?name=east&day={day}", "prev", 'id="photos"')
        reached_ids += re.findall(r'id="photo-(\w+)"', "".join(pages))
        if previous_day:
            assert f'day={previous_day}" rel="prev"' in pages[0]
    assert reached_ids == [row.id for row in rows]


def test_previous_and_next_links_include_photos_with_equal_timestamps(client, database, station):
    start_time = clock.now()
    cameras_and_hours = [("east", 0), ("east", 1), ("east", 1), ("west", 1), ("east", 2)]
    with database.write() as connection:
        for index, (camera_id, hours) in enumerate(cameras_and_hours):
            photo = make_photo_record(station, camera_id, start_time + timedelta(hours=hours), id=f"{index:024}")
            add_photo(connection, photo, [])
    assert len(fetch_page_chain(client, f"/photos/{0:024}", "next")) == 4
    assert len(fetch_page_chain(client, f"/photos/{4:024}", "prev")) == 4


def test_other_disease_is_named_and_has_no_not_blast_button(client, database, station):
    store_frames(database, station, make_recent_frames([SyntheticLesion(1, disease="brown_spot")]))
    page = client.get(f"/photos/{read_rows(database, photos)[0].id}").text
    assert "The model says: Brown spot" in page
    assert "Not blast" not in page


def test_deleted_crop_is_recreated_and_deleted_photo_is_explained(
    client, database, station, watch_directory, add_image_files
):
    store_frames(database, station, make_recent_frames(make_lesions(1)))
    add_image_files()
    photo_id = read_rows(database, photos)[0].id
    get_crop_path(station, photo_id, 0).unlink()
    assert client.get(f"/photos/{photo_id}/crops/0.jpg").mimetype == "image/jpeg"
    (watch_directory / f"{photo_id}.jpg").unlink()
    page = client.get(f"/photos/{photo_id}").text
    assert "has been deleted" in page
    assert "plain.jpg" not in page
    assert "thumb.jpg" not in client.get("/").text


def test_truncated_photo_is_not_described_as_deleted(client, database, station):
    frames = make_recent_frames(0)
    store_frames(database, station, frames, status="failed", reason="damaged or cut off", width=None, height=None)
    page = client.get(f"/photos/{read_rows(database, photos)[0].id}").text
    assert "damaged or cut off" in page
    assert "deleted" not in page
    assert "thumb.jpg" not in client.get("/camera?name=east").text
    assert "thumb.jpg" not in client.get("/").text
