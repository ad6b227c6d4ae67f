from collections import Counter
from dataclasses import replace
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from edge.datasets.annotations import Annotation
from edge.demo.scenes import draw_scene_with_boxes
from edge.domain.detection import DISEASES
from train.data import frames
from train.data.dataset import Example
from train.data.frames import FOLD_COUNT, FrameGenerator, FrameKind, FrameSpec, assign_folds

PHOTO_SIZE = (400, 400)
PASTING_KINDS = {FrameKind.PASTED, FrameKind.PASTED_MOSAIC, FrameKind.SHRUNK_MOSAIC}


def write_example(path, image, disease="", boxes=()):
    """Save `image` to `path`, and return it as an example in its own group. `boxes` are in pixels."""
    image.save(path, quality=93)
    annotations = tuple(Annotation("blast", tuple(box / np.tile(image.size, 2)), disease) for box in boxes)
    return Example(path, "blast" if disease else "healthy", annotations, disease, group=path.stem, digest=path.stem)


def decode_frame(frame):
    return np.asarray(Image.open(BytesIO(frame.content)))


@pytest.fixture(autouse=True)
def shrink_mosaics(monkeypatch):
    monkeypatch.setattr(frames, "_TILE_SIZE", (120, 160))


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    """One healthy photo for each fold, followed by one blast photo with boxes for each fold."""
    directory = tmp_path_factory.mktemp("photos")
    examples = []
    for index, disease in enumerate(FOLD_COUNT * [""] + FOLD_COUNT * ["blast"]):
        image, boxes = draw_scene_with_boxes(index, 3 if disease else 0, PHOTO_SIZE)
        examples.append(write_example(directory / f"{index}.jpg", image, disease, boxes))
    return examples


@pytest.fixture(scope="module")
def generator(examples):
    return FrameGenerator(examples, DISEASES, 1.0)


@pytest.fixture
def list_all_specs(monkeypatch):
    """A function that lists the specs for some examples, with one spec of each possible kind for each photo."""
    monkeypatch.setattr(frames, "_sample_specs", lambda kind, example, mean_count: [FrameSpec(kind, example)])
    return lambda examples: FrameGenerator(examples, DISEASES, 1.0).list_specs()


def test_each_label_is_spread_evenly_over_the_folds():
    diseases = 8 * [""] + 4 * ["blast"]
    examples = [Example(Path(), "other", (), disease, group=str(index)) for index, disease in enumerate(diseases)]
    folds = assign_folds(examples)
    for fold in range(FOLD_COUNT):
        assert Counter(example.disease for example in examples if folds[example.group] == fold) == {"": 2, "blast": 1}
    assert assign_folds(examples[::-1]) == folds


@pytest.mark.parametrize("kind", FrameKind)
def test_a_frame_follows_from_its_spec_and_the_photos_of_its_own_fold(examples, generator, tmp_path, kind):
    host = examples[1]
    altered_examples = []
    for example in examples:
        if generator.folds[example.group] != generator.folds[host.group]:
            path = tmp_path / example.path.name
            ImageOps.posterize(example.load_image(), 5).save(path)
            example = replace(example, path=path)
        altered_examples.append(example)

    spec = FrameSpec(kind, host)
    expected_frame = generator.build_frame(spec)
    frame = FrameGenerator(altered_examples, DISEASES, 1.0).build_frame(spec)
    assert frame.content == expected_frame.content
    np.testing.assert_array_equal(frame.boxes, expected_frame.boxes)


@pytest.mark.parametrize("kind", sorted(PASTING_KINDS))
def test_a_composed_frame_has_the_label_of_its_lesions(examples, generator, kind):
    frame = generator.build_frame(FrameSpec(kind, examples[0]))
    assert frame.disease == "blast"
    assert set(frame.box_labels) == {1}
    assert frame.boxes.shape == (len(frame.box_labels), 4)
    assert frame.is_fully_annotated == (kind != FrameKind.SHRUNK_MOSAIC)


def test_a_box_stays_on_its_lesion_in_every_rotation(tmp_path):
    image = Image.new("RGB", (240, 160), (20, 20, 20))
    image.paste((240, 240, 240), (30, 20, 90, 40))
    example = write_example(tmp_path / "marker.jpg", image, "blast", np.array([[30, 20, 90, 40]]))
    generator = FrameGenerator([example], DISEASES, 1.0)
    distinct_boxes = set()
    for repeat_index in range(24):
        frame = generator.build_frame(FrameSpec(FrameKind.AUGMENTED, example, repeat_index))
        brightness = decode_frame(frame).mean(-1)
        left, top, right, bottom = (frame.boxes[0] * np.tile(brightness.shape[::-1], 2)).round().astype(int)
        assert np.percentile(brightness[top:bottom, left:right], 20) > np.median(brightness) + 30
        distinct_boxes.add(tuple(frame.boxes[0].round(3)))
    assert len(distinct_boxes) == 4


def test_foreign_objects_change_the_pixels_but_not_the_labels(examples, generator):
    original = generator.build_frame(FrameSpec(FrameKind.ORIGINAL, examples[-1]))
    for repeat_index in range(12):
        frame = generator.build_frame(FrameSpec(FrameKind.FOREIGN_OBJECT, examples[-1], repeat_index))
        assert np.abs(decode_frame(frame).astype(int) - decode_frame(original)).max() > 80
        np.testing.assert_array_equal(frame.boxes, original.boxes)


@pytest.mark.parametrize(("disease", "expected_count"), [("brown_spot", 1), ("not_blast", 0), ("no_rice", 0)])
def test_a_small_unboxed_photo_gets_a_box_only_if_its_label_is_a_disease(tmp_path, disease, expected_count):
    example = write_example(tmp_path / "patch.jpg", Image.new("RGB", (96, 96), "green"), disease)
    frame = FrameGenerator([example], DISEASES, 1.0).build_frame(FrameSpec(FrameKind.ORIGINAL, example))
    assert len(frame.boxes) == expected_count


def test_specs_have_distinct_seeds_and_cover_every_kind(examples, list_all_specs):
    specs = list_all_specs(examples)
    assert len({spec.seed for spec in specs}) == len(specs)
    assert {spec.kind for spec in specs} == set(FrameKind)


def test_no_lesion_is_pasted_in_a_fold_without_boxes(examples, generator, list_all_specs):
    specs = list_all_specs([*examples[:-1], replace(examples[-1], annotations=())])
    pasting_folds = {generator.folds[spec.example.group] for spec in specs if spec.kind in PASTING_KINDS}
    assert pasting_folds == set(range(FOLD_COUNT)) - {generator.folds[examples[-1].group]}


def test_no_lesion_is_pasted_without_healthy_photos(examples, list_all_specs):
    assert PASTING_KINDS.isdisjoint(spec.kind for spec in list_all_specs(examples[FOLD_COUNT:]))
