import re
from datetime import timedelta

from edge.alerting.reviews import record_verdict
from edge.daemon import main_loop
from edge.domain.records import DailyTotals, Inspection
from edge.reports.chart import Chart
from edge.storage.alerts import add_inspection
from edge.storage.evidence import write_crops
from edge.storage.schema import lesions, tracks
from edge.system import clock
from tests.support.commands import run_edge
from tests.support.history import make_lesions, make_recent_frames, store_frames
from tests.support.photos import write_photo
from tests.support.stations import read_rows


def render_html():
    return run_edge("report", "--since", "all", "--format", "html").stdout


def render_body():
    """Return the HTML report from after its stylesheet, which mentions every class name."""
    return render_html().partition("</style>")[2]


def test_the_report_is_self_contained_and_escapes_names(station, watch_directory):
    write_photo(watch_directory / "<script>" / "1.jpg", lesion_count=3)
    main_loop.watch_directory(station, watch_directory, once=True)

    html = render_html()

    assert html.count("src=") == 4
    assert html.count('src="data:image/jpeg') == 4
    assert "<svg" in html
    assert "<script>" not in html
    assert "&lt;script&gt;" in html


def test_confirmed_lesions_and_inspections_are_distinguished_from_detections(database, station):
    store_frames(database, station, make_recent_frames(make_lesions(5), make_lesions(5)))
    for row in read_rows(database, lesions):
        write_crops(station, row.photo_id, [b"\xff\xd9"], first_number=row.number)
    for track in read_rows(database, tracks)[:2]:
        record_verdict(database, station, track.id, "blast")
    with database.write() as connection:
        add_inspection(connection, Inspection("a", "east", None, clock.now(), "blast", "treated", "<b>All over"))

    body = render_body()

    assert "2 lesions confirmed as blast" in body
    assert body.count(">Confirmed<") == 2 + 2 * 2  # in their own row, and under each of the two photos
    assert body.count(">Not checked<") == 2 * 3
    assert "Found: Leaf blast. Done: Treated the field." in body
    assert "&lt;b&gt;All over" in body
    assert 'class="visit"' in body


def test_a_withdrawn_alert_is_struck_through_and_every_date_has_a_year(database, station):
    store_frames(database, station, make_recent_frames(make_lesions(9), make_lesions(9), age=timedelta(days=400)))
    assert 'class="alert outbreak"' in render_body()
    for track in read_rows(database, tracks):
        record_verdict(database, station, track.id, "none")

    body = render_body()

    assert 'class="alert outbreak"' not in body
    assert "<s>" in body
    assert "withdrawn after review" in body
    text = re.sub("<.*?>", "|", body)
    year_of_each_date = re.findall(r"\b\d\d? [A-Z][a-z]{2,3}\b( \d{4})?", text)
    assert len(year_of_each_date) > 4
    assert all(year_of_each_date)


def test_the_chart_links_its_days_and_escapes_their_urls():
    last_day = clock.now().date()
    days = [
        DailyTotals(last_day - timedelta(days=3), ok_count=2, lesion_count=0, other_lesion_count=0),
        DailyTotals(last_day, ok_count=2, lesion_count=24, other_lesion_count=2),
    ]

    html = Chart(days, last_day - timedelta(days=13), last_day).render_html(lambda day: f'/?a="&day={day}')

    assert html.count('href="/?a=&#34;&amp;day=') == 2
    assert ">13</text>" in html
    assert "Other damage" in html
