import csv
from collections import Counter

import pytest
from PIL import Image

from tests.support.commands import invoke_command
from train.baselines.patches import label_windows, select_patches
from train.cli import main
from train.data.dataset import read_examples


def test_a_window_is_positive_with_half_a_lesion_and_negative_if_it_touches_none(tmp_path):
    (tmp_path / "images").mkdir()
    Image.new("RGB", (416, 128)).save(tmp_path / "images/a.png")
    (tmp_path / "images/a.txt").write_text(f"0 {130 / 416} 0.5 {20 / 416} 0.2")  # from x = 120 to 140
    (example,) = read_examples([tmp_path], {"0": "blast"})

    labels_by_left_edge = [(patch.extent[0], patch.is_positive) for patch in label_windows(example)]

    assert labels_by_left_edge == [(96, True), (192, False), (288, False)]


@pytest.mark.slow
def test_real_patches_are_balanced_with_negatives_from_every_kind_of_photo(shared_data_directory, tmp_path):
    data_directories = [shared_data_directory / "lesions/images/test", shared_data_directory / "canopy/test/healthy"]
    output_directory = tmp_path / "patches"

    invoke_command(main, "patches", *data_directories, "--out", output_directory)

    with (output_directory / "photos.csv").open() as stream:
        rows = list(csv.DictReader(stream))
    assert list(rows[0]) == ["path", "split", "label", "group", "photo", "photo_label", "x", "y"]
    negative_counts = Counter(row["photo_label"] for row in rows if row["label"] == "negative")
    assert negative_counts.total() * 2 == len(rows)
    assert len(negative_counts) == 3
    assert max(negative_counts.values()) - min(negative_counts.values()) <= 1

    reloaded_patches = select_patches(read_examples([output_directory]), seed=0)
    expected_counts = Counter((row["group"], row["label"] == "positive") for row in rows)
    assert Counter((patch.example.group, patch.is_positive) for patch in reloaded_patches) == expected_counts
