from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.system.errors import UserError
from tests.support.photos import write_photo
from train.data.dataset import Example, exclude_test_groups, interleave_by_key, read_examples, split_by_group


@pytest.fixture
def dataset_directory(tmp_path):
    """Photos a, b and c in the training split, and d in the test split. They are never decoded."""
    contents = {"train/blast/a": "1", "train/blast/b": "2", "train/healthy/c": "3", "Test/blast/d": "4"}
    for name, content in contents.items():
        path = tmp_path / "set" / f"{name}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
    return tmp_path / "set"


def list_stems(examples):
    return sorted(example.path.stem for example in examples)


@pytest.mark.parametrize(
    "manifest",
    [
        "path,group\nset/train/blast/a.jpg,leaf\nset/train/blast/b.jpg,leaf\n",
        '\ufeffMy photos\r\n\r\n"Group"; PATH \r\nleaf;set\\train\\blast\\a.jpg\r\n;\r\n leaf ;./set/train/blast/b.jpg',
    ],
)
def test_groups_come_from_a_manifest_in_the_parent_directory(dataset_directory, manifest):
    (dataset_directory.parent / "photos.csv").write_text(manifest, encoding="utf-8")
    examples = read_examples([dataset_directory])
    assert list_stems(example for example in examples if example.group == "leaf") == ["a", "b"]


def test_a_manifest_with_an_empty_group_is_rejected_with_its_line_number(dataset_directory):
    (dataset_directory / "photos.csv").write_text("path,group\ntrain/blast/a.jpg,x\ntrain/blast/b.jpg,\n")
    with pytest.raises(UserError, match="line 3"):
        read_examples([dataset_directory])


def test_the_test_split_is_excluded_from_training(dataset_directory):
    assert list_stems(exclude_test_groups(read_examples([dataset_directory]))) == ["a", "b", "c"]


def test_a_copy_of_a_test_photo_is_excluded_from_training(dataset_directory):
    (dataset_directory / "train/blast/b.jpg").write_text("4")
    assert list_stems(exclude_test_groups(read_examples([dataset_directory]))) == ["a", "c"]


@pytest.mark.parametrize("subdirectory", ["Test", "Test/blast"])
def test_training_on_the_test_split_alone_is_rejected(dataset_directory, subdirectory):
    with pytest.raises(UserError, match="never fitted"):
        exclude_test_groups(read_examples([dataset_directory / subdirectory]))


@given(st.lists(st.tuples(st.sampled_from(["blast", "healthy"]), st.integers(0, 12)), min_size=1), st.integers(0, 9))
def test_a_split_keeps_groups_whole_and_trains_on_every_kind(kinds_and_groups, seed):
    examples = [
        Example(Path(str(index)), kind, group=str(group)) for index, (kind, group) in enumerate(kinds_and_groups)
    ]
    training, validation = split_by_group(examples, 0.2, seed)
    assert len(training) + len(validation) == len(examples)
    assert {example.group for example in training}.isdisjoint(example.group for example in validation)
    assert {example.kind for example in training} == {example.kind for example in examples}


@pytest.mark.slow
def test_the_test_splits_of_the_reference_datasets_are_excluded(shared_data_directory):
    directories = [shared_data_directory / name for name in ("lesions", "canopy", "other-site")]
    examples = exclude_test_groups(read_examples(directories))
    assert {(example.source, example.split) for example in examples} == {
        ("lesions", "train"),
        ("canopy", "train"),
        ("other-site", "train"),
        ("other-site", "adapt"),
    }


def test_a_datasets_own_validation_split_is_used_unless_the_fraction_is_zero():
    splits = ["val"] + ["train"] * 19
    examples = [Example(Path(str(index)), "blast", split=split, group=str(index)) for index, split in enumerate(splits)]
    assert split_by_group(examples, 0.2, seed=0) == (examples[1:], examples[:1])
    assert split_by_group(examples, 0, seed=0) == (examples, [])


def test_a_misspelt_class_name_in_the_label_mapping_is_rejected(tmp_path):
    write_photo(tmp_path / "blast/1.jpg")
    with pytest.raises(UserError, match="Did you mean 'blast'"):
        read_examples([tmp_path], {"blsat": ""})


def test_interleaving_takes_one_item_of_each_key_in_turn():
    items = ["a1", "a2", "a3", "b1", "c1", "b2"]
    assert interleave_by_key(items, lambda item: item[0]) == ["a1", "b1", "c1", "a2", "b2", "a3"]
