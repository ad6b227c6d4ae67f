import csv
import io
import subprocess

import pytest
from playwright.sync_api import expect

from edge.survey import saved_surveys
from tests.support.browser import check_layout
from tests.support.commands import start_process
from tests.support.leaves import write_survey_photo

SAME_ORIGIN = {"Origin": "http://localhost"}
GPS_POSITION = (14.1675, 121.255)


@pytest.fixture
def photo_paths(tmp_path):
    """Three photos from one position, with 0, 1 and 3 lesions."""
    return [
        write_survey_photo(tmp_path / f"IMG_{count}.jpg", count, position=GPS_POSITION, seed=count)
        for count in (0, 1, 3)
    ]


def upload_photos(client, paths, **form):
    uploads = [(io.BytesIO(path.read_bytes()), path.name) for path in paths]
    return client.post("/upload", data={"photo": uploads, **form}, headers=SAME_ORIGIN)


def parse_csv(response):
    return list(csv.DictReader(io.StringIO(response.text)))


def test_photos_without_a_survey_name_are_shown_but_not_stored(client, station, photo_paths):
    paths_before = set(station.data_directory.rglob("*"))
    page = upload_photos(client, photo_paths).text
    assert page.count('class="result"') == 3
    assert "3 possible blast lesions" in page
    assert "Grade" in page
    assert set(station.data_directory.rglob("*")) == paths_before


def test_survey_is_extended_by_name_and_reveals_positions_only_in_downloads(client, station, photo_paths):
    responses = [
        upload_photos(client, photo_paths[:2], survey="<i>../Wet season"),
        upload_photos(client, photo_paths[1:], survey="<i>../wet SEASON "),
    ]
    (survey,) = saved_surveys.list_surveys(station)
    survey_url = f"/upload/surveys/{survey.id}"
    responses += [client.get(url) for url in ("/upload", survey_url, f"{survey_url}/sheet")]
    for response in responses:
        assert response.status_code == 200
        assert "<i>" not in response.text
        assert "14.167" not in response.text
        assert 'class="map"' not in response.text

    rows = parse_csv(client.get(f"{survey_url}/files/photos.csv"))
    assert [row["lesions"] for row in rows] == ["0", "1", "3"]
    assert {row["field"] for row in rows} == {"GPS 1"}
    assert {row["latitude"] for row in rows} == {"14.1675"}
    sheet = client.get(f"{survey_url}/files/survey.html")
    assert 'class="map"' in sheet.text
    assert sheet.headers["Content-Disposition"].startswith("attachment")
    assert client.get(f"{survey_url}/files/name").status_code == 404

    client.post(f"{survey_url}/delete", headers=SAME_ORIGIN)
    assert client.get(survey_url).status_code == 404
    assert not list((station.data_directory / "surveys").iterdir())


def test_photos_are_grouped_by_the_entered_field_or_else_by_position(client, station, photo_paths, tmp_path):
    upload_photos(client, photo_paths[:1], survey="walk", field="Camera")
    reused_path = tmp_path / "image.jpg"
    truncated_content = photo_paths[2].read_bytes()[:900]
    for content in (photo_paths[1].read_bytes(), photo_paths[2].read_bytes(), truncated_content):
        reused_path.write_bytes(content)
        upload_photos(client, [reused_path], survey="walk")
    survey = saved_surveys.get_survey_by_name(station, "walk")
    rows = parse_csv(client.get(f"/upload/surveys/{survey.id}/files/photos.csv"))
    expected = [("", "failed"), ("Camera", "ok"), ("GPS 1", "ok"), ("GPS 1", "ok")]
    assert sorted((row["field"], row["status"]) for row in rows) == expected
    assert len({row["path"] for row in rows}) == 4


@pytest.mark.parametrize(
    ("limit_name", "value", "expected_text"),
    [
        ("MAX_PHOTOS_PER_SURVEY", 1, "Start another"),
        ("MAX_SURVEYS", 0, "Delete one"),
        ("MIN_FREE_DISK_BYTES", 10**18, "nearly full"),
    ],
)
def test_photo_beyond_a_limit_is_rejected_with_a_remedy(
    client, photo_paths, monkeypatch, limit_name, value, expected_text
):
    monkeypatch.setattr(saved_surveys, limit_name, value)
    response = upload_photos(client, photo_paths, survey="walk")
    assert response.status_code == 400
    assert expected_text in response.text


@pytest.mark.slow
def test_browser_uploads_a_survey_over_an_unreliable_connection(open_browser, write_config, photo_paths):
    write_config()
    with start_process("serve", "--port", 0, stdout=subprocess.PIPE, text=True) as server:
        page = open_browser(server.stdout.readline().split()[-1])
        page.goto("/upload")
        page.get_by_text("Keep them as a survey").click()
        page.locator("[name=survey]").fill("Wet season")
        page.locator("[name=field]").fill("North")
        page.locator("[name=photo]").set_input_files(photo_paths)
        page.route("**/upload?part", lambda route: route.abort(), times=1)
        page.get_by_role("button", name="Scan").click()
        expect(page.get_by_role("button", name="Try again")).to_be_enabled()
        expect(page.locator("#progress")).to_have_text("2 / 3")
        expect(page.locator("#upload-failures")).to_contain_text("IMG_0.jpg")
        check_layout(page, "upload-many")
        page.get_by_role("button", name="Try again").click()
        expect(page.locator(".result")).to_have_count(3)

        page.get_by_role("link", name="Survey: Wet season").click()
        expect(page.locator("main")).to_contain_text("Leaf blast: 2 / 3 photos")
        check_layout(page, "survey")
        page.get_by_role("link", name="Open the sheet").click()
        expect(page.locator("section h2")).to_have_text("1 North")
        expect(page.locator("table").first).to_have_css("border-collapse", "collapse")
        check_layout(page, "sheet")

        page.goto("/upload")
        page.locator("[name=photo]").set_input_files(photo_paths[1])
        expect(page.locator("#progress")).to_have_text("1 / 1")
        page.get_by_text("Keep them as a survey").click()
        page.locator("[name=survey]").fill("An afterthought")
        page.get_by_role("button", name="Scan").click()
        expect(page.get_by_role("link", name="Survey: An afterthought")).to_be_visible()

        page.evaluate("document.getElementById('photos').dataset.maxBytes = 1")
        page.locator("[name=photo]").set_input_files(photo_paths)
        page.get_by_role("button", name="Scan").click()
        expect(page.locator("#upload-failures li").last).to_have_text("IMG_3.jpg: too large (> 50 MB)")
        expect(page.get_by_role("button", name="Try again")).to_be_hidden()
