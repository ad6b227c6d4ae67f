"""End-to-end tasks in Chromium."""

import pytest
from playwright.sync_api import expect

from edge.config import settings
from edge.i18n.translation import LANGUAGE_NAMES
from edge.storage.schema import alerts, inspections, photos, reviews
from edge.web import passwords
from tests.support.browser import check_layout, tap_control
from tests.support.history import make_lesions, make_recent_frames, store_frames
from tests.support.stations import read_rows

pytestmark = pytest.mark.slow


@pytest.fixture
def page(app, open_browser, start_server, station):
    return open_browser(f"http://127.0.0.1:{start_server(station)}")


def get_browser_time(page):
    return page.evaluate("Date.now()") / 1000


def wait_for_submissions(page):
    page.evaluate("submissionQueue")


def tap_twice(page, button):
    """Tap `button`, and tap the same position again just after the page has updated."""
    button.scroll_into_view_if_needed()
    box = button.bounding_box()
    x = box["x"] + box["width"] / 2
    y = box["y"] + box["height"] / 2
    page.clock.set_fixed_time(get_browser_time(page))
    page.touchscreen.tap(x, y)
    expect(page.locator("#toast")).to_be_visible()
    expect(page.locator("[aria-busy]")).to_have_count(0)
    page.touchscreen.tap(x, y)
    wait_for_submissions(page)
    page.clock.set_system_time(get_browser_time(page) + 2)


def test_user_acknowledges_an_alert_reviews_a_sighting_and_records_an_inspection(
    page, database, station, add_image_files
):
    store_frames(database, station, make_recent_frames(9, 9), "east")
    store_frames(database, station, make_recent_frames(9, 9), "south")
    store_frames(database, station, make_recent_frames(*[make_lesions(1)] * 5), "west")
    add_image_files()
    page.goto("/", wait_until="networkidle")
    check_layout(page, "home")
    transferred_bytes = page.evaluate("performance.getEntries().reduce((sum, e) => sum + (e.transferSize ?? 0), 0)")
    assert transferred_bytes < 300_000
    tap_twice(page, page.get_by_role("button", name="Acknowledge", exact=True).first)
    assert len([row for row in read_rows(database, alerts) if row.acknowledged_at]) == 1
    expect(page.locator(".banner")).to_have_text("Go and inspect: east, south")

    tap_control(page, "Blast")
    expect(page.locator(".banner")).to_have_text("Go and inspect: east, south, west")
    tap_control(page.locator("#toast"), "Undo")
    expect(page.locator(".banner")).to_have_text("Go and inspect: east, south")

    tap_control(page, "See the evidence", "link")
    page.get_by_text("Record what you found").tap()
    page.get_by_label("Leaf blast").check()
    page.get_by_label("Asked for advice").check()
    page.get_by_label("Note").fill("Worst by the bund")
    store_frames(database, station, make_recent_frames(12), "south")
    page.evaluate("refreshPage()")
    expect(page.locator(".evidence")).to_have_count(3)
    check_layout(page, "alert")
    tap_control(page, "Save")
    expect(page.locator(".visit")).to_contain_text("Worst by the bund")
    assert len(read_rows(database, inspections)) == 1
    tap_control(page, "Field", "link")
    page.locator(".chart:has(.visit) a").last.tap()
    expect(page.locator(".card.visit")).to_contain_text("Worst by the bund")
    check_layout(page, "camera")


def test_open_page_polls_for_updates_and_is_not_green_while_offline(page, database, station):
    def get_banner_color():
        return page.locator(".banner").evaluate("banner => getComputedStyle(banner).backgroundColor")

    store_frames(database, station, make_recent_frames(make_lesions(1), 0))
    page.clock.install()
    page.goto("/")
    green = get_banner_color()
    page.context.set_offline(True)
    expect(page.get_by_role("alert")).to_contain_text("No link to the station")
    assert get_banner_color() != green
    page.context.set_offline(False)
    expect(page.get_by_role("alert")).to_be_hidden()
    assert get_banner_color() == green
    store_frames(database, station, make_recent_frames(9, 9), "west")
    page.clock.fast_forward(16_000)
    expect(page.locator(".banner")).to_have_text("Go and inspect: west")

    page.goto("/review")
    expect(page.locator(".crop").first).to_contain_class("missing")
    page.context.set_offline(True)
    tap_control(page, "Not blast")
    expect(page.locator("#toast")).to_contain_text("The station does not answer")
    assert read_rows(database, reviews) == []


def test_verdict_survives_back_navigation_and_can_be_changed(page, database, station, add_image_files):
    store_frames(database, station, make_recent_frames(make_lesions(19)))
    add_image_files()
    page.goto("/review")
    first_lesion = page.locator(".lesion").first
    tap_twice(page, first_lesion.get_by_role("button", name="Not blast"))
    expect(page.locator("#pending-count")).to_have_text("18 lesions are waiting.")
    check_layout(page, "review")
    first_lesion.get_by_role("link").tap()
    expect(page.locator(".selected .lesion")).to_have_attribute("data-verdict", "none")
    page.go_back()
    expect(first_lesion).to_have_attribute("data-verdict", "none")
    tap_control(page, "Your verdicts", "link")
    page.get_by_text("Something else").tap()
    tap_control(page, "Brown spot")
    expect(first_lesion).to_have_attribute("data-verdict", "brown_spot")
    check_layout(page, "verdicts")
    expect(page.locator("[aria-busy]")).to_have_count(0)
    page.clock.fast_forward(1000)  # past the debounce window
    tap_control(first_lesion, "Undo")
    expect(first_lesion).to_have_attribute("data-verdict", "none")


def test_navigation_waits_for_queued_verdicts(page, database, station):
    store_frames(database, station, make_recent_frames(make_lesions(15)))
    page.goto("/review")
    page.evaluate("document.querySelectorAll('[value=none], a.primary').forEach((element) => element.click())")
    expect(page.locator(".lesion")).to_have_count(3)
    assert len(read_rows(database, reviews)) == 12


def test_viewer_zooms_selects_lesions_hides_boxes_and_marks_a_lesion(page, database, station, add_image_files):
    def get_view_box():
        return [float(value) for value in page.locator("#view").get_attribute("viewBox").split()]

    lesions = make_lesions(56)
    store_frames(database, station, make_recent_frames(lesions))
    add_image_files()
    page.goto(f"/photos/{read_rows(database, photos)[0].id}")
    expect(page.locator(".lesion")).to_have_count(56)
    check_layout(page, "photo")
    devtools = page.context.new_cdp_session(page)
    y = page.locator("#view").bounding_box()["y"] + 100
    for event_type, spread in (("touchStart", 20), ("touchMove", 40), ("touchMove", 80)):
        touch_points = [{"x": 180 - spread, "y": y, "id": 0}, {"x": 180 + spread, "y": y, "id": 2}]
        devtools.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": touch_points})
    devtools.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    assert get_view_box()[2] == pytest.approx(4608 / 4, rel=0.05)
    expect(page.locator("#mark")).to_be_hidden()

    page.locator("#lesion-55 .crop").tap()
    left, top, width, height = get_view_box()
    last_lesion, _observation = lesions[-1].make_observation("", 0)
    assert width < 1500
    assert left < last_lesion.x < left + width
    assert top < last_lesion.y < top + height
    expect(page.locator("#view")).to_be_in_viewport(ratio=1)
    tap_control(page.locator(".selected"), "Not blast")
    expect(page.locator("#result")).to_have_text("55 lesions")
    expect(page.locator("#boxes .blast")).to_have_count(55)
    assert get_view_box() == [left, top, width, height]

    page.get_by_label("Boxes").uncheck()
    expect(page.locator("#boxes rect").first).to_be_hidden()
    page.locator("#view").tap(position={"x": 40, "y": 40})
    tap_twice(page, page.get_by_role("button", name="Mark as blast"))
    expect(page.locator("#result")).to_have_text("56 lesions")
    assert len(read_rows(database, reviews)) == 2


def test_no_page_overflows_in_any_language_at_double_font_size(page, database, station):
    frames = make_recent_frames(*[make_lesions(1)] * 3, make_lesions(9))
    store_frames(database, station, frames, "EastPaddyBesideTheIrrigationCanal")
    page.context.new_cdp_session(page).send("Page.setFontSizes", {"fontSizes": {"standard": 32}})
    photo = read_rows(database, photos)[-1]
    alert_id = next(row.id for row in read_rows(database, alerts) if row.kind == "outbreak")
    for language in LANGUAGE_NAMES:
        settings.update_settings(station, {"language": language})
        for path in ("", "review", f"alerts/{alert_id}", f"photos/{photo.id}", f"camera?name={photo.camera}"):
            page.goto(f"/{path}")
            assert page.evaluate("document.documentElement.lang") == language
            assert page.evaluate("getComputedStyle(document.body).fontSize") == "34px"
            check_layout(page, f"large-{language}-{path[:5]}")


def test_click_at_the_same_position_after_scrolling_is_not_debounced(page, database, station):
    store_frames(database, station, make_recent_frames(make_lesions(6)))
    page.goto("/review")
    page.clock.set_fixed_time(get_browser_time(page))
    buttons = page.get_by_role("button", name="Not blast")
    first_box = buttons.nth(0).bounding_box()
    scroll_distance = buttons.nth(1).bounding_box()["y"] - first_box["y"]
    page.mouse.click(first_box["x"] + 20, first_box["y"] + 20)
    wait_for_submissions(page)
    page.mouse.wheel(0, scroll_distance)
    page.wait_for_function("distance => scrollY >= distance - 2", arg=scroll_distance)
    page.mouse.click(first_box["x"] + 20, first_box["y"] + 20)
    wait_for_submissions(page)
    assert len(read_rows(database, reviews)) == 2


def test_verdict_given_while_signed_out_is_sent_after_signing_in(page, database, station):
    store_frames(database, station, make_recent_frames(make_lesions(1)))
    page.goto("/review")
    passwords.set_password(station, "paddy-field")
    tap_control(page, "Not blast")
    page.get_by_label("Password").fill("paddy-field")
    assert read_rows(database, reviews) == []
    tap_control(page, "Sign in")
    expect(page.locator("#toast")).to_contain_text("Saved.")
    assert len(read_rows(database, reviews)) == 1


def test_setting_submitted_while_offline_keeps_its_input(page, station):
    passwords.set_password(station, "paddy-field")
    page.goto("/settings/name")
    page.get_by_label("Password").fill("paddy-field")
    tap_control(page, "Sign in")
    page.locator("[name=value]").fill("Lower field")
    page.wait_for_load_state()
    page.context.set_offline(True)
    tap_control(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("The station does not answer")
    page.context.set_offline(False)
    tap_control(page, "Save")
    expect(page.get_by_role("status")).to_have_text("Saved.")
    assert settings.reload_station(station).config.station_name == "Lower field"
