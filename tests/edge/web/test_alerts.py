import re
from datetime import timedelta

import pytest

from edge.alerting.reviews import record_verdict
from edge.storage.schema import alerts, inspections, photos, tracks
from edge.web.app import create_app
from edge.web.context import Site
from tests.support.history import SyntheticLesion, make_lesions, make_recent_frames, store_frames
from tests.support.stations import override_config, read_rows


def get_alert_url(database, kind):
    alert_id = next(row.id for row in read_rows(database, alerts) if row.kind == kind and not row.is_void)
    return f"/alerts/{alert_id}"


def collect_evidence(client, url):
    """Return the lesion numbers of the crops by photo id, from every page of an alert's evidence."""
    numbers_by_photo_id = {}
    while url:
        section = client.get(url).text.partition('id="evidence"')[2]
        for photo_id, number in re.findall(r"/photos/(\w+)/crops/(\d+)", section):
            numbers_by_photo_id.setdefault(photo_id, []).append(int(number))
        link = re.search(r'href="([^"]+)" rel="prev"', section)
        url = link[1] if link else None
    return numbers_by_photo_id


def test_outbreak_lists_exactly_its_supporting_photos_and_lesions(client, database, station):
    lesions = [*make_lesions(4), SyntheticLesion(50, disease="brown_spot")]
    old_frames = make_recent_frames(1, age=timedelta(days=9))
    store_frames(database, station, old_frames + make_recent_frames(0, *[lesions] * 8, 0, *[lesions] * 7))
    store_frames(database, station, make_recent_frames(1), "west")
    expected = {row.id: [0, 1, 2, 3] for row in read_rows(database, photos) if row.lesion_count == 4}
    assert len(expected) == 15
    assert collect_evidence(client, get_alert_url(database, "outbreak")) == expected


def test_recurring_subthreshold_lesions_are_evidence_until_rejected(client, database, station):
    store_frames(database, station, make_recent_frames(*[make_lesions(4, margin=-0.2)] * 12, interval_hours=3))
    url = get_alert_url(database, "outbreak")
    assert [0, 1, 2, 3] in collect_evidence(client, url).values()
    assert "action-item blast" in client.get(url).text
    for track in read_rows(database, tracks):
        record_verdict(database, station, track.id, "none")
    page = client.get(url).text
    assert "No photo supports" in page
    assert "withdrawn after review" in page
    assert "action-item blast" not in page


def test_sighting_shows_only_its_own_lesion_in_each_photo(client, database, station):
    frames = make_recent_frames([SyntheticLesion(7), SyntheticLesion(1)], *[[SyntheticLesion(1)]] * 7)
    store_frames(database, station, frames)
    evidence = collect_evidence(client, get_alert_url(database, "sighting"))
    assert sorted(evidence.values()) == [[0]] * 7 + [[1]]


def test_inspection_is_stored_once_marked_on_the_chart_and_undoable(client, post_action, database, station):
    store_frames(database, station, make_recent_frames(9, 9))
    url = get_alert_url(database, "outbreak")
    form = {"found": "brown_spot", "action": "asked", "note": "<i>By the bund</i>\r\nধান"}
    undo_url = post_action(f"{url}/inspections", **form)
    assert post_action(f"{url}/inspections", **form) == undo_url
    assert len(read_rows(database, inspections)) == 1
    for page in (client.get(url).text, client.get("/camera?name=east").text):
        assert "Found: Brown spot. Done: Asked for advice." in page
        assert "&lt;i&gt;By the bund&lt;/i&gt;\nধান" in page
    assert 'class="visit"' in client.get("/").text

    restore_url = post_action(undo_url)
    assert 'class="visit"' not in client.get("/").text
    assert "By the bund" not in client.get(url).text
    post_action(restore_url)
    assert "By the bund" in client.get(url).text


@pytest.mark.parametrize("invalid_field", [{"found": "rust"}, {"action": ""}, {"note": "x" * 1001}])
def test_invalid_inspection_is_rejected(post_action, database, station, invalid_field):
    store_frames(database, station, make_recent_frames(9, 9))
    form = {"found": "blast", "action": "nothing"} | invalid_field
    post_action(get_alert_url(database, "outbreak") + "/inspections", expected_status=400, **form)
    assert read_rows(database, inspections) == []


def test_only_the_configured_advice_can_mention_spraying(client, database, station):
    store_frames(database, station, make_recent_frames(9, 9))
    url = get_alert_url(database, "outbreak")
    assert not re.search("spray|fungicide", client.get(url).text + client.get("/guide").text, re.IGNORECASE)
    app_with_advice = create_app(Site(override_config(station, alerts={"advice": "Call <us> first."}), database))
    assert "Call &lt;us&gt; first." in app_with_advice.test_client().get(url).text


def test_every_drawing_in_the_guide_is_served(client):
    drawing_urls = re.findall(r'src="(/static/drawings/[^"]+)"', client.get("/guide").text)
    assert len(drawing_urls) == 5
    for url in drawing_urls:
        assert b"<svg" in client.get(url).data
