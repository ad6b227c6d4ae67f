import json
import re

import numpy as np
import pytest
from PIL import ExifTags, Image

from edge.imaging.decoding import read_photo
from edge.system.errors import UserError
from tests.support.datasets import create_dataset

EXPECTED_BOXES = [[20, 10, 60, 40]]  # in a photo of 200×100
VOC_XML = """<annotation>
<size><width>200</width><height>100</height></size>
<object><name>Leaf Blast</name><bndbox><xmin>20</xmin><ymin>10</ymin><xmax>60</xmax><ymax>40</ymax></bndbox></object>
</annotation>"""
CLASS_LIST_FILES = {"data.yaml": "names: [brown_spot, blast]"}


def make_coco_json(**annotation):
    """Return a COCO file for a.jpg whose only annotation starts on line 3."""
    document = {
        "images": [{"id": 7, "file_name": "a.jpg", "width": 200, "height": 100}],
        "categories": [{"id": 3, "name": "blast"}],
        "annotations": [{"image_id": 7, "category_id": 3} | annotation],
    }
    return json.dumps(document).replace('"annotations": [', '"annotations": [\n\n')


def make_labelme_json(**shape):
    return json.dumps({"shapes": [{"label": "blast"} | shape], "imageWidth": 200, "imageHeight": 100})


def load_single_photo(directory, files):
    """Return images/a.jpg as `files` label it."""
    (photo,) = create_dataset(directory, {"images/a.jpg": None} | files).photos
    return photo


@pytest.mark.parametrize(
    "files",
    [
        CLASS_LIST_FILES | {"labels/a.txt": "1 0.2 0.25 0.2 0.3\n"},
        CLASS_LIST_FILES | {"labels/a.txt": "\ufeff\r\n1.0\t0.2  0.25 0.2 0.3 \r\n\r\n0 .5 .5 .1 .1"},
        {"labels/classes.txt": "healthy\nRice_Blast\n", "labels/a.txt": "1 0.1 0.1 0.3 0.2 0.2 0.4"},
        {"data.yaml": "names:\n  4: LeafBlast", "images/a.txt": "4,0.2,0.25,0.2,0.3"},
        CLASS_LIST_FILES
        | {"labels/classes.txt": "Brown Spot\nLeaf blast\nhispa", "labels/a.txt": "1 0.2 0.25 0.2 0.3"},
        {"Annotations/a.xml": VOC_XML},
        {"images/a.xml": re.sub("<size>.*</size>", "", VOC_XML)},
        {"annotations/train.json": make_coco_json(bbox=[20, 10, 40, 30])},
        {"images/_annotations.coco.json": make_coco_json(segmentation=[[20, 10, 60, 20, 40, 40]]), "notes.json": "[1]"},
        {"rice.yaml": "names: [brown spot, blast]", "labels/a.txt": "1 0.2 0.25 0.2 0.3"},
        {"images/_darknet.labels": "hispa\nblast", "images/a.txt": "1 0.2 0.25 0.2 0.3"},
        {"pose.yaml": "names: [blast]\nkpt_shape: [2, 2]", "labels/a.txt": "0 0.2 0.25 0.2 0.3 .9 .9 .8 .8"},
        {"xml/A.XML": VOC_XML},
        {"Annotations/renamed.xml": VOC_XML.replace("<size>", "<filename>C:\\photos\\a.jpg</filename><size>")},
        {"images/a.xml": re.sub(r">(\d+)<", lambda match: f">{3 * int(match[1])}<", VOC_XML)},  # resized
        {"images/a.json": make_labelme_json(shape_type="rectangle", points=[[60, 40], [20, 10]])},
        {"json/a.jpg.json": make_labelme_json(shape_type="polygon", points=[[20, 10], [60, 20], [40, 40]])},
        CLASS_LIST_FILES | {"labels/a.txt": "1 0.2 0.25 0.2 0.3", "Annotations/a.xml": VOC_XML},
        {
            "instances.json": make_coco_json(bbox=[20, 10, 40, 30]),
            "stuff.json": make_coco_json().split('"annotations"')[0] + '"annotations": []}',
        },
    ],
)
def test_every_format_gives_the_same_box(tmp_path, files):
    photo = load_single_photo(tmp_path, files)
    assert photo.kind == "blast"
    np.testing.assert_allclose(photo.get_boxes("blast", 200, 100), EXPECTED_BOXES)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (CLASS_LIST_FILES | {"labels/a.txt": "\n1 0.2 0.25 0.2"}, "a.txt, line 2: expected a class and"),
        (CLASS_LIST_FILES | {"labels/a.txt": "blast 0.2 0.25 0.2 0.3"}, "a.txt, line 1: expected only numbers"),
        (CLASS_LIST_FILES | {"labels/a.txt": "1 40 25 40 30"}, "a.txt, line 1: the box lies outside"),
        (CLASS_LIST_FILES | {"labels/a.txt": "1 nan 0.2 0.2 0.2"}, "a.txt, line 1: the box lies outside"),
        (CLASS_LIST_FILES | {"labels/a.txt": "1 0,2 0,25 0,2 0,3"}, "a.txt, line 1: write decimals with a point"),
        (CLASS_LIST_FILES | {"labels/a.txt": "5 0.2 0.25 0.2 0.3"}, "a.txt, line 1: class 5 is not one of"),
        ({"data.yaml": "a: 1\nnames: b: c", "labels/a.txt": ""}, "data.yaml, line 2"),
        ({"images/a.xml": VOC_XML.replace("<xmax>60", "<xmax>sixty")}, "a.xml, line 3"),
        ({"images/a.xml": VOC_XML.replace("</size>", "")}, "a.xml, line 4"),
        ({"c.json": make_coco_json(bbox=[20, 10, 0, 30])}, "c.json, line 3, annotation 1: the box has no width"),
        ({"c.json": make_coco_json(image_id=8)}, "c.json, line 3, annotation 1"),
        ({"c.json": make_coco_json()[:-1]}, "c.json, line 3: not valid JSON"),
        ({}, "a.jpg: has no label"),
        ({"labels/a.txt": "0 0.2 0.25 0.2 0.3"}, "a.txt: nothing names class 0"),
        (CLASS_LIST_FILES | {"classes.txt": "blast", "labels/a.txt": ""}, "list different classes"),
        (CLASS_LIST_FILES | {"labels/classes.txt": "blast\nbrown spot", "labels/a.txt": ""}, "list different classes"),
        (CLASS_LIST_FILES | {"labels/a.txt": "", "labels/b.txt": "1 0.2 0.25 0.2 0.3"}, "b.txt: no photo of this name"),
        (
            CLASS_LIST_FILES | {"labels/a.txt": "0 0.2 0.25 0.2 0.3", "images/a.xml": VOC_XML},
            "give a.jpg different boxes",
        ),
        ({"images/a.xml": VOC_XML.replace(">100<", ">150<")}, "a.xml: gives a.jpg as 200×150 px, but it is 200×100"),
        ({"c.json": make_coco_json(bbox=[20, 10, 40, 30]).replace("200", "100")}, "c.json: gives a.jpg as 100×100"),
        ({"c.json": make_coco_json(bbox=[0.1, 0.1, 0.2, 0.3])}, "where COCO has pixels"),
        ({"images/b.jpg": None, "images/a.xml": VOC_XML}, "b.jpg: has no label"),
        (
            {"images/b.jpg": None, "images/a.xml": VOC_XML.replace("<size>", "<filename>b.jpg</filename><size>")},
            "labels b.jpg",
        ),
        (
            {"images/a.json": make_labelme_json(shape_type="point", points=[[20, 10]])},
            "a.json, shape 1: a point does not",
        ),
        ({"images/a.json": make_labelme_json(points=[20, 10])}, "a.json, shape 1: needs a label, and points"),
        ({"images/a.json": make_labelme_json(points=[[1, 1], [9, 9]])[:-9]}, "a.json, line 1: not valid JSON"),
        ({"annotations.xml": '<annotations><image name="a.jpg"/></annotations>'}, "CVAT's XML is not read. In CVAT"),
        ({"p.json": '[{"data": {"image": "/upload/1/9f-a.jpg"}, "annotations": []}]'}, "Label Studio's JSON is not"),
        ({"p.json": '[{"image": "a.jpg", "annotations": [{"label": "blast"}]}]'}, "p.json: seems to hold labels"),
        ({"metadata.jsonl": '{"file_name": "a.jpg", "label": 1}'}, "metadata.jsonl: seems to hold labels"),
        ({"_annotations.txt": "a.jpg 20,10,60,40,0"}, "_annotations.txt: seems to hold labels"),
        ({"boxes.csv": "filename,class,xmin,ymin,xmax,ymax\na.jpg,blast,1,1,9,9"}, "boxes.csv: boxes, or a column"),
        ({"_classes.csv": "filename, blast, healthy\na.jpg, 1, 0"}, "_classes.csv: boxes, or a column"),
        ({"labels.xlsx": ""}, "labels.xlsx: labels are not read"),
        ({"masks/a.png": None}, "a.png: masks are not read"),
    ],
)
def test_an_invalid_label_is_reported_with_its_file_and_line(tmp_path, files, message):
    with pytest.raises(UserError, match=re.escape(message)):
        load_single_photo(tmp_path, files)


def test_a_crowd_region_labels_its_photo_but_is_not_an_annotation(tmp_path):
    photo = load_single_photo(tmp_path, {"c.json": make_coco_json(bbox=[20, 10, 40, 30], iscrowd=1)})
    assert photo.kind == "blast"
    assert photo.annotations == ()
    assert len(photo.crowd_regions) == 1


def test_labelme_circles_and_flags_are_read(tmp_path):
    photo = load_single_photo(
        tmp_path, {"images/a.json": make_labelme_json(shape_type="circle", points=[[50, 50], [56, 58]])}
    )
    np.testing.assert_allclose(photo.get_boxes("blast", 200, 100), [[40, 40, 60, 60]])
    flags_json = json.dumps({"shapes": [], "flags": {"blast": False, "brown spot": True}})
    assert load_single_photo(tmp_path, {"images/a.json": flags_json}).disease == "brown_spot"


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_follow_the_exif_orientation(tmp_path, orientation):
    image = Image.new("RGB", (200, 100))
    image.paste("white", EXPECTED_BOXES[0])
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    image.save(tmp_path / "a.png", exif=exif)
    (photo,) = create_dataset(tmp_path, {"a.xml": VOC_XML}).photos
    upright = read_photo(tmp_path / "a.png").image
    np.testing.assert_allclose(photo.get_boxes("blast", *upright.size), [upright.getbbox()])


def test_masks_and_previews_are_excluded_and_counted(tmp_path):
    derived_paths = ["SegmentationClassPNG/a.png", "AnnotationsVisualization/a.jpg", "images/a_mask.png", "x/a.png"]
    dataset = create_dataset(
        tmp_path, {"images/a.jpg": None, "Annotations/a.xml": VOC_XML} | dict.fromkeys(derived_paths)
    )
    assert [photo.path for photo in dataset.photos] == [tmp_path / "images/a.jpg"]
    assert "Left out 4 pictures" in dataset.summary


def test_a_label_file_never_matches_a_photo_of_the_same_name_in_another_split(tmp_path):
    files = CLASS_LIST_FILES | {
        "images/train/a.jpg": None,
        "images/test/a.jpg": None,
        "labels/test/a.txt": "0 .5 .5 .1 .1",
    }
    photos = create_dataset(tmp_path, files | {"labels/train/a.txt": "1 .5 .5 .1 .1"}).photos
    assert [(photo.split, photo.disease) for photo in photos] == [("test", "brown_spot"), ("train", "blast")]
    (tmp_path / "images/train/a.jpg").unlink()
    with pytest.raises(UserError, match=r"train/a\.txt: no photo"):
        create_dataset(tmp_path, {})
