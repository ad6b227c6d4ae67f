import pytest

from edge.demo.scenes import draw_scene
from edge.imaging.path_patterns import find_camera_name, find_photos_to_scan
from tests.support.photos import encode_image


def test_previews_raw_files_and_links_are_skipped_and_photos_are_not(tmp_path):
    image = draw_scene(0, 0, (640, 480))
    photo = encode_image(image)
    preview = encode_image(image.resize((80, 60)))
    preview_names = ["thumbnails/1.jpg", "1.jpg.i0001.th.jpg", "photo_1_thumb.jpg", "east/Thumbs/2/1.jpg", "tn_1.jpg"]
    skipped_files = dict.fromkeys(preview_names, preview)
    skipped_files |= {"1.DNG": photo, "keogram/keogram-1.jpg": photo, "README": b"text"}
    photo_names = ["1.jpg", "preview/1.jpg", "snapshot", "snap.cgi?ch=0", "1.jpg.2", "1.AVIF", "1.jxl"]
    photo_files = dict.fromkeys(photo_names, photo) | {"north/1.jpg": preview}
    ignored_files = {"notes.txt": b"", ".1.jpg": photo}
    for name, content in (skipped_files | photo_files | ignored_files).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    (tmp_path / "latest.jpg").symlink_to("1.jpg")
    (tmp_path / "east/linked").symlink_to(tmp_path / "north")

    photo_paths, skip_reasons = find_photos_to_scan(tmp_path)

    assert set(photo_paths) == {tmp_path / name for name in photo_files}
    assert set(skip_reasons) == {tmp_path / name for name in [*skipped_files, "latest.jpg", "east/linked"]}


@pytest.mark.parametrize(
    "relative_path",
    [
        "2027-01-04",
        "20270104",
        "2027/01/04",
        "2027/1/4/09",
        "2027-01/04",
        "202701/04",
        "2027/January/04",
        "Jan 2027",
        "04-01-2027",
        "4 Jan 2027",
        "270104",
        "2027010409",
        "2027-01-04_09",
        "2027-01-04 09.30.00",
        "2027Y01M04D09H",
        "2027年1月/4日",
        "2027-W01",
        "1970/01/01",
        "20270104/night/04_18",
        "101MEDIA",
        "100_0104",
    ],
)
def test_a_directory_for_a_period_is_not_a_camera(relative_path):
    directory_names = relative_path.split("/")
    assert find_camera_name(directory_names) is None
    assert find_camera_name([*directory_names, "east"]) == "east"
    assert find_camera_name(["east", *directory_names]) == "east"


@pytest.mark.parametrize("name", ["cam1-2027-01-04", "20270104_cam1", "cam1 (4 Jan 2027)", "cam1_20270104_093000"])
def test_a_date_is_removed_from_a_camera_name(name):
    assert find_camera_name([name]) == "cam1"


@pytest.mark.parametrize(
    "name", ["01", "7", "1001", "2001", "may", "plot 2027", "101NORTH", "192.168.1.64", "00-18-ae-a8-da-2a", "night"]
)
def test_a_camera_name_may_resemble_part_of_a_date(name):
    assert find_camera_name([name, "2027-01-04"]) == name
