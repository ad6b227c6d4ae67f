"""Drawn photos with YOLO label files."""

from edge.demo.scenes import draw_scene_with_boxes
from edge.inference.boxes import get_centers, get_sizes


def write_drawn_photo(photo_path, label_path, seed, lesion_count, size):
    """Save a drawn canopy to `photo_path`, and the boxes of its lesions, as class 0, to `label_path`."""
    image, boxes = draw_scene_with_boxes(seed, lesion_count, size)
    for path in (photo_path, label_path):
        path.parent.mkdir(parents=True, exist_ok=True)
    image.save(photo_path, quality=93)
    lines = ["0 {} {} {} {}\n".format(*get_centers(box) / size, *get_sizes(box) / size) for box in boxes]
    label_path.write_text("".join(lines))
