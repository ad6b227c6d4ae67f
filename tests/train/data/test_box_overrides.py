from pathlib import Path

import pytest

from edge.datasets.annotations import Annotation
from edge.system.errors import UserError
from edge.system.tables import read_table
from train.data.box_overrides import apply_box_overrides, read_box_overrides
from train.data.dataset import read_examples
from train.data.photos import BLAST_CLASS, IGNORED_CLASS, load_photos
from train.data.reference import MANIFEST_PATH
from train.training.run_directory import compute_dataset_fingerprint

HEADER = "sha256,label,left,top,right,bottom\n"
DIGEST = "0123456789abcdef"
MODEL_LABELLED_PATH = Path(__file__).parents[3] / "train/model-labelled.csv"


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER}{DIGEST},blast,0.1,0.2,0.3,0.4\n",
        f"\ufeffBoxes\r\nLabel;SHA256;Top;Left;Bottom;Right\r\n;;\r\nBlast ;{DIGEST.upper() * 4};0,2;0,1;0,4;0,3",
    ],
)
def test_boxes_are_read_from_any_csv_dialect(tmp_path, text):
    (tmp_path / "boxes.csv").write_text(text, encoding="utf-8")
    assert read_box_overrides(tmp_path / "boxes.csv") == {DIGEST: [Annotation("blast", (0.1, 0.2, 0.3, 0.4), "blast")]}


@pytest.mark.parametrize(
    ("row", "expected_message"),
    [
        ("1.23E+15,blast,0.1,0.2,0.3,0.4", "line 2: sha256"),
        (f"{DIGEST},balst,0.1,0.2,0.3,0.4", "line 2: the label"),
        (f"{DIGEST},blast,0.1,top,0.3,0.4", "line 2: .* must be numbers"),
        (f"{DIGEST},blast,10,20,30,40", "line 2: the box lies outside"),
        (f"{DIGEST},blast,0.1,0.2,0.3", "line 2: needs a value for bottom"),
        (f"{DIGEST},blast,0.1,0.2,0.3,0.4", "no sha256 in it is that of a training photo"),
    ],
)
def test_an_invalid_file_is_rejected_with_its_cause(drawn_dataset, tmp_path, row, expected_message):
    (tmp_path / "boxes.csv").write_text(HEADER + row)
    with pytest.raises(UserError, match=expected_message):
        apply_box_overrides(read_examples([drawn_dataset]), tmp_path / "boxes.csv")


def test_overrides_replace_the_training_boxes_but_not_the_evaluation_boxes(drawn_dataset, tmp_path):
    first, second = [example for example in read_examples([drawn_dataset]) if example.kind == "blast"][:2]
    rows = f"{first.digest},blast,0.25,0.25,0.5,0.5\n{first.digest},unsure,0,0,0.1,0.1"
    (tmp_path / "boxes.csv").write_text(HEADER + rows)

    examples = apply_box_overrides([first, second], tmp_path / "boxes.csv")

    overridden_photo, unchanged_photo = load_photos(examples, ["blast", "other"], box_scale=1.0)
    assert overridden_photo.boxes[0].tolist() == [80, 80, 160, 160]
    assert overridden_photo.box_labels.tolist() == [BLAST_CLASS, IGNORED_CLASS]
    assert unchanged_photo.box_labels.tolist() == [BLAST_CLASS] * len(second.annotations)
    assert examples[0].annotations == first.annotations
    assert compute_dataset_fingerprint(examples) != compute_dataset_fingerprint([first, second])


def test_the_model_labelled_boxes_are_all_on_training_photos():
    manifest = read_table(MANIFEST_PATH, ("set", "split", "label", "sha256"))
    training_rows = [row for _, row in manifest if row["split"] != "test"]
    labelled_digests = set(read_box_overrides(MODEL_LABELLED_PATH))
    assert labelled_digests
    assert labelled_digests <= {row["sha256"] for row in training_rows}
    # The licence of other-site's polygons allows only evaluation, so each of its blast photos needs overrides.
    other_site_rows = [row for row in training_rows if row["set"] == "other-site"]
    assert {row["sha256"] for row in other_site_rows if row["label"] == "blast"} <= labelled_digests
