import json

import pytest

from edge.system.errors import UserError
from tests.support.datasets import create_dataset

PHOTO_FILES = {"one/blast/a.jpg": None, "two/blast/b.jpg": None}


def make_coco_json(file_name):
    images = [{"id": 1, "file_name": file_name}]
    categories = [{"id": 1, "name": "blast"}]
    return json.dumps({"images": images, "categories": categories, "annotations": []})


@pytest.mark.parametrize(
    "files",
    [
        {"rice.yaml": "names: [blast]\ntrain: one\ntest: Two"},
        {"data.yaml": "names: [blast]\ntrain: ../one/blast\nval: ../one/blast\ntest: [../two/blast]"},
        {
            "data.yaml": "names: [blast]\npath: C:\\sets\\rice\ntrain: one\ntest: held.txt",
            "held.txt": "./two/blast/b.jpg",
        },
        {"train.txt": "data/one/blast/a.jpg", "Test.txt": "\r\n/content/x/two/blast/b.jpg 0\r\n"},
        {"obj.data": "train = data/1.txt\ntest = data/2.txt", "1.txt": "a.jpg", "2.txt": "b.jpg"},
        {"ImageSets/Main/train.txt": "a", "ImageSets/Main/trainval.txt": "a", "ImageSets/Main/test.txt": "b"},
        {"ImageSets/Main/blast_train.txt": "a  1", "ImageSets/Main/blast_test.txt": "b -1"},
        {
            "annotations/instances_train2017.json": make_coco_json("a.jpg"),
            "annotations/image_info_test-dev.json": make_coco_json("b.jpg"),
        },
        {"photos.csv": "path,group,split\none/blast/a.jpg,1,Training\ntwo/blast/b.jpg,2,test_set"},
        {"splits.csv": "File name;Subset\na.jpg;train\nb.jpg;Hold-out"},
        {"train.csv": "image,label\na.jpg,blast", "test.csv": "image,label\nb.jpg,blast"},
    ],
)
def test_every_way_to_state_a_split_is_honoured(tmp_path, files):
    assert [photo.split for photo in create_dataset(tmp_path, PHOTO_FILES | files).photos] == ["train", "test"]


@pytest.mark.parametrize("name", ["test_set", "Test Images", "obj_test_data", "test2017", "testing", "rice_test"])
def test_a_test_directory_takes_precedence_over_the_manifest(tmp_path, name):
    files = {f"{name}/blast/a.jpg": None, "photos.csv": f"path,group,split\n{name}/blast/a.jpg,1,train"}
    assert create_dataset(tmp_path, files).photos[0].split == "test"


def test_an_unknown_split_is_rejected_until_it_is_mapped(tmp_path):
    files = PHOTO_FILES | {"photos.csv": "path,group,split\none/blast/a.jpg,1,kiểm tra"}
    with pytest.raises(UserError, match="line 2: the split 'kiểm tra' is not known"):
        create_dataset(tmp_path, files)
    photos = create_dataset(tmp_path, {}, {"kiểm tra": "test", "two": "val"}).photos
    assert [photo.split for photo in photos] == ["test", "val"]


def test_a_subdirectory_of_a_dataset_keeps_the_labels_and_splits_stated_above_it(tmp_path):
    files = {"images/held/a.jpg": None, "images/rest/a.jpg": None, "labels/held/a.txt": "1 .5 .5 .1 .1"}
    files |= {"labels/rest/a.txt": "0 .5 .5 .1 .1", "rice.yaml": "names: [blast, hispa]\ntest: images/held"}
    (photo,) = create_dataset(tmp_path, files, subdirectory="images/held").photos
    assert photo.class_name == "hispa"
    assert photo.split == "test"


def test_roboflow_copies_share_a_group_across_splits_only_if_their_images_match(tmp_path):
    copies = [("train", "1", 1), ("train", "1", 2), ("test", "1", 3), ("train", "2", 4), ("test", "2", 4)]
    files = {f"{split}/blast/{name}_jpg.rf.{index:032}.jpg": seed for index, (split, name, seed) in enumerate(copies)}
    groups = {int(photo.path.stem[-1]): photo.group for photo in create_dataset(tmp_path, files).photos}
    assert groups[0] == groups[1]
    assert groups[3] == groups[4]
    assert len(set(groups.values())) == 3


def test_a_missing_test_split_is_rejected_only_if_some_photos_have_no_split(tmp_path):
    with pytest.raises(UserError, match="its test split, held, is not there"):
        create_dataset(tmp_path, PHOTO_FILES | {"data.yaml": "names: [blast]\ntrain: one\ntest: held"})
    files = {"data.yaml": "names: [blast]\ntrain: [one, two]\ntest: ../test/two"}
    assert [photo.split for photo in create_dataset(tmp_path, files).photos] == ["train", "train"]
