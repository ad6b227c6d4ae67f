import html
import re
import shutil
from dataclasses import replace

from edge.adaptation.labels import compute_labels_digest
from edge.adaptation.status import AdaptationOutcome, MetricChange, save_outcome
from edge.inference import registry
from edge.inference.model_file import embed_metadata
from edge.storage.schema import photos, tracks
from tests.support.history import make_lesions, make_recent_frames, store_frames
from tests.support.stations import read_rows


def extract_track_ids(page):
    return [int(track_id) for track_id in re.findall(r'id="track-(\d+)"', page)]


def find_link(page, label):
    return html.unescape(re.search(rf'href="([^"]+)">{label}<', page)[1])


def install_model_copies(station, *file_names):
    station.models_directory.mkdir(parents=True)
    for file_name in file_names:
        shutil.copy(registry.SHIPPED_MODEL_PATH, station.models_directory / file_name)


def test_next_page_skips_only_unreviewed_tracks_and_the_count_stays_correct(client, post_action, database, station):
    store_frames(database, station, make_recent_frames(make_lesions(19)))
    first_page = client.get("/review").text
    first_ids = extract_track_ids(first_page)
    for track_id in first_ids[:5]:
        post_action(f"/tracks/{track_id}", verdict="blast")

    canonical_url = html.unescape(re.search(r'data-canonical-url="([^"]+)"', first_page)[1])
    refreshed_page = client.get(canonical_url).text
    assert extract_track_ids(refreshed_page) == first_ids
    assert "14 lesions are waiting" in refreshed_page
    assert 'progress value="5"' in refreshed_page

    second_page = client.get(find_link(refreshed_page, "More")).text
    all_ids = [track.id for track in read_rows(database, tracks)]
    assert sorted(first_ids + extract_track_ids(second_page)) == sorted(all_ids)
    assert "Nothing is waiting" not in second_page
    assert "Nothing is waiting" not in client.get("/review?skip=50").text
    assert find_link(second_page, "Back to those you skipped") == "/review"


def test_each_client_is_offered_undo_only_for_its_own_verdict(app, client, post_action, database, station):
    store_frames(database, station, make_recent_frames(make_lesions(1)))
    (track,) = read_rows(database, tracks)
    verdict_url = f"/tracks/{track.id}"
    own_undo_url = post_action(verdict_url, verdict="blast")
    assert post_action(verdict_url, verdict="blast") == own_undo_url
    other_undo_url = post_action(verdict_url, app.test_client(), verdict="sheath_blight")
    assert other_undo_url != own_undo_url
    assert post_action(verdict_url, app.test_client(), verdict="sheath_blight") is None
    page = client.get(f"/review?card={track.id}").text
    assert own_undo_url in page
    assert other_undo_url not in page
    post_action(own_undo_url)
    assert read_rows(database, tracks)[0].verdict == "sheath_blight"


def test_history_lists_every_review_for_any_client(app, post_action, database, station):
    store_frames(database, station, make_recent_frames(make_lesions(14), 0))
    undo_urls = [post_action(f"/tracks/{track.id}", verdict="none") for track in read_rows(database, tracks)]
    undo_urls.append(post_action(f"/tracks/{read_rows(database, tracks)[0].id}", verdict="blast"))
    empty_photo_id = next(row.id for row in read_rows(database, photos) if not row.lesion_count)
    undo_urls.append(post_action(f"/photos/{empty_photo_id}/clear"))
    first_page = app.test_client().get("/verdicts").text
    second_page = app.test_client().get(re.search(r'href="([^"]+)" rel="prev"', first_page)[1]).text
    history = first_page + second_page
    assert re.findall(r"/reviews/\d+/undo", history) == undo_urls[::-1]
    assert history.count("An earlier verdict: Not blast") == 1
    assert "Marked free of blast" in history


def test_clearing_a_photo_changes_no_other_photo(client, post_action, database, station):
    store_frames(database, station, make_recent_frames(*[make_lesions(7)] * 3))
    for track in read_rows(database, tracks):
        post_action(f"/tracks/{track.id}", verdict="blast")
    photo_id = read_rows(database, photos)[1].id
    undo_url = post_action(f"/photos/{photo_id}/clear")
    assert sorted(row.lesion_count for row in read_rows(database, photos)) == [0, 7, 7]
    page = client.get(f"/photos/{photo_id}").text
    assert page.count("Not counted in this photo") == 7
    assert undo_url in page


def test_form_submitted_without_javascript_redirects_to_its_page(client, database, station):
    store_frames(database, station, make_recent_frames(make_lesions(1)))
    url = f"/tracks/{read_rows(database, tracks)[0].id}"
    headers = {"Referer": "http://localhost/verdicts"}
    assert client.post(url, data={"verdict": "rust"}, headers=headers).status_code == 400
    page = client.post(url, data={"verdict": "blast"}, headers=headers, follow_redirects=True).text
    assert "Saved." in page
    assert "Verdict: Leaf blast" in page


def test_adaptation_outcome_is_shown_and_its_undo_is_idempotent(client, post_action, station):
    install_model_copies(station, "000001.onnx", "000002.onnx")
    changes = (MetricChange("false_alarms", 9, 2, 30),)
    save_outcome(station, AdaptationOutcome("installed", changes=changes, installed_file_name="000002.onnx"))
    page = client.get("/learn").text
    assert "False alarms" in page
    assert "<b>2</b>/30" in page
    assert "/learn/undo" in page
    for _ in range(2):
        post_action("/learn/undo")
    page = client.get("/learn").text
    assert registry.get_active_model_path(station).name == "000001.onnx"
    assert "undone later" in page
    assert "/learn/undo" not in page


def test_rollback_is_still_offered_after_an_adaptation_that_installed_nothing(client, post_action, station):
    install_model_copies(station, "000001.onnx")
    save_outcome(station, AdaptationOutcome("no_better", retained_file_name="000001.onnx"))
    assert "/learn/undo" in client.get("/learn").text
    post_action("/learn/undo")
    assert not registry.list_installed_models(station)
    assert "left as it was" not in client.get("/learn").text


def test_a_new_verdict_makes_an_adapted_model_out_of_date(client, post_action, database, station, scanner):
    training = {"adapted_to": 20, "labels_digest": compute_labels_digest([], []), "made": "2999-01-01"}
    content = embed_metadata(scanner.model.content, replace(scanner.model.metadata, training=training))
    station.models_directory.mkdir(parents=True)
    (station.models_directory / "000001.onnx").write_bytes(content)
    store_frames(database, station, make_recent_frames(make_lesions(1)))
    assert "learnt is out of date" not in client.get("/learn").text

    (track_id,) = extract_track_ids(client.get("/review").text)
    post_action(f"/tracks/{track_id}", verdict="none")
    page = client.get("/learn").text
    assert "learnt is out of date" in page
    assert "disabled" not in page  # Learning must be able to unlearn, even with too few labels.
