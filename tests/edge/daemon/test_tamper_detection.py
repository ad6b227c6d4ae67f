from datetime import timedelta

from PIL import Image, ImageDraw

from edge.demo.scenes import draw_scene
from edge.imaging.reasons import VIEW_CHANGED
from edge.system import clock
from tests.support.daemon import save_image
from tests.support.photos import SMALL_PHOTO_SIZE


def draw_tilted_view(seed):
    """Draw a sharp frame that shows mainly sky, with plants in its bottom quarter."""
    image = Image.new("RGB", SMALL_PHOTO_SIZE, (150, 190, 240))
    image.paste(draw_scene(seed, 0, (800, 120)), (0, 360))
    ImageDraw.Draw(image).line([(x, x * 7 % 350) for x in range(0, 800, 9)], "white", 3)
    return image


def test_a_displaced_camera_is_unusable_until_its_new_view_has_persisted(scan_once, watch_directory):
    images_by_hour = {4 * index: draw_scene(index, 0, SMALL_PHOTO_SIZE) for index in range(7)}
    images_by_hour[30] = draw_tilted_view(7)
    images_by_hour[5 * 24] = draw_tilted_view(8)
    start = clock.now() - timedelta(days=6)
    for index, (hour, image) in enumerate(images_by_hour.items()):
        taken_at = start + timedelta(hours=hour)
        save_image(watch_directory / f"east/{index}.jpg", image, exif_time=taken_at, modified_at=taken_at)

    assert [row.reason for row in scan_once()] == [None] * 7 + [VIEW_CHANGED, None]
