import re
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.datasets.class_names import SYNONYMS_BY_LABEL, get_builtin_label
from edge.datasets.loader import load_dataset
from edge.system.errors import UserError
from tests.support.datasets import create_dataset

YOLO_LINE = "0 .5 .5 .1 .1"
SYNONYM_PAIRS = [(name.strip(), label) for label, names in SYNONYMS_BY_LABEL.items() for name in names.split(",")]


@given(
    st.sampled_from(SYNONYM_PAIRS), st.sampled_from(["", " ", "_", "-", "___"]), st.sampled_from(["", "Rice ", "2_"])
)
def test_a_builtin_name_is_recognized_in_any_spelling(synonym_pair, separator, prefix):
    name, label = synonym_pair
    assert get_builtin_label(unicodedata.normalize("NFD", prefix + name.upper().replace(" ", separator))) == label


@pytest.mark.parametrize(
    ("directory", "disease"),
    [
        ("train/Blast", "blast"),
        ("healthy/train", ""),
        ("blast-free", ""),
        ("BrownSpot", "brown_spot"),
        ("neck blast", "other"),
        ("đạo ôn", "blast"),
        ("blast/2026-12-30", "blast"),
        ("blast/2026/12/30", "blast"),
        ("north field/blast/images", "blast"),
        ("not_blast/sheath blight", "sheath_blight"),
    ],
)
def test_a_directory_name_labels_its_photos(tmp_path, directory, disease):
    assert [photo.disease for photo in create_dataset(tmp_path, {f"{directory}/a.jpg": None}).photos] == [disease]


@pytest.mark.parametrize(
    "name",
    [
        "false_positives",
        "not_healthy",
        "unhealthy",
        "lesion",
        "blast?",
        "blast-",
        "blast_0",
        "blast resistant",
        "blight",
        "1",
    ],
)
@pytest.mark.parametrize("path_template", ["{}/a.jpg", "blast/{}/a.jpg"])
def test_any_other_name_is_rejected_until_it_is_mapped(tmp_path, name, path_template):
    with pytest.raises(UserError, match=f"--label '?{re.escape(name)}=MEANING"):
        create_dataset(tmp_path, {path_template.format(name): None})
    assert load_dataset(tmp_path, {name: "brown_spot"}).photos[0].disease == "brown_spot"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"false_positives/blast/a.jpg": None}, "'false_positives' is not known"),
        ({"brown_spot/positive/a.jpg": None}, "is blast, inside brown_spot"),
        ({"train/blast/a.jpg": None, "test/b.jpg": None}, "b.jpg: has no label"),
        ({"images/a.jpg": None}, "a.jpg: has no label"),
        (
            dict.fromkeys(["blast/a.jpg", "x/b.jpg", "x/c.jpg"]) | {"x/b.txt": "", "a.names": "blast"},
            "'x' is not known",
        ),
        ({"healthy/a.jpg": None, "healthy/a.txt": YOLO_LINE, "classes.txt": "blast"}, "marks blast in a.jpg"),
        ({"healthy/a.jpg": None, "labels.csv": "image,label\na.jpg,blast"}, "is healthy by"),
        ({"blast/a.jpg": None, "blast/a.txt": f"{YOLO_LINE}\n1 .2 .2 .1 .1"}, "nothing names class 0"),
    ],
)
def test_ambiguous_labels_are_rejected_even_in_a_dataset_named_after_blast(tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        create_dataset(tmp_path / "rice-blast", files)


def test_a_photo_with_no_box_is_healthy_unless_its_directory_names_a_disease(tmp_path):
    files = {f"{directory}/{name}.jpg": None for directory in ("images", "brown_spot/2026-12-30") for name in "ab"}
    files |= {"images/a.txt": YOLO_LINE, "brown_spot/2026-12-30/a.txt": YOLO_LINE, "classes.txt": "brown_spot"}
    photos = create_dataset(tmp_path / "blast", files).photos
    assert [photo.disease for photo in photos] == ["brown_spot", "brown_spot", "brown_spot", ""]


def test_a_table_labels_photos(tmp_path):
    files = {"a.jpg": None, "b.jpg": None, "train.csv": "\ufeffMine\nImage ID;Label\na;Leaf blast\n\nB.JPG;normal"}
    photos = create_dataset(tmp_path, files).photos
    assert [(photo.kind, photo.split) for photo in photos] == [("blast", "train"), ("healthy", "train")]


def test_the_summary_gives_each_name_its_label_and_count(tmp_path):
    files = dict.fromkeys(["Leaf Blast/a.jpg", "Leaf Blast/b.jpg", "hispa/c.jpg", "Blurred/x/d.jpg"])
    dataset = create_dataset(tmp_path, files | {"Leaf Blast/a.txt": YOLO_LINE}, {"hispa": "hispa", "blurred": "ignore"})
    assert [" ".join(line.split()) for line in dataset.summary.splitlines()[1:]] == [
        "Leaf Blast -> blast 2 photos, 1 box",
        "hispa -> hispa 1 photo",
        "Blurred -> ignore 1 photo",
    ]
    assert [(photo.kind, photo.disease) for photo in dataset.photos] == [("blast", "blast")] * 2 + [("other", "hispa")]


@pytest.mark.slow
@pytest.mark.parametrize("dataset_name", ["lesions", "canopy", "other-site", "young-paddy", "on-paper", "clutter"])
def test_every_reference_dataset_loads_without_a_label_mapping(shared_data_directory, dataset_name):
    diseases_by_class_name = {name: name for name in ("blast", "brown_spot", "bacterial_blight", "sheath_blight")}
    diseases_by_class_name["healthy"] = ""
    for photo in load_dataset(shared_data_directory / dataset_name).photos:
        assert photo.disease == diseases_by_class_name.get(photo.class_name, "other")
