import click
import pytest

from edge.cli.label_options import parse_label_mapping
from tests.support.commands import run_edge
from tests.support.datasets import create_dataset


def test_the_option_accepts_builtin_labels_splits_and_custom_classes():
    pairs = ("a=b=Leaf Blast", "c = none", "d=Tungro", "e=other", "f=Testing", "g=neck blast")
    assert parse_label_mapping(None, None, pairs) == {
        "a=b": "blast",
        "c": "healthy",
        "d": "tungro",
        "e": "other",
        "f": "test",
        "g": "neck_blast",
    }


@pytest.mark.parametrize("pairs", [["a"], ["a="], ["a=blats"], ["a=not_healthy"], ["a=unsure"], ["a=blast", "a=other"]])
def test_the_option_rejects_typos_and_malformed_pairs(pairs):
    with pytest.raises(click.BadParameter):
        parse_label_mapping(None, None, pairs)


def test_a_misspelt_override_is_rejected(tmp_path):
    create_dataset(tmp_path / "set", {"positive/a.jpg": None})
    result = run_edge("adapt", "--from", tmp_path / "set", "--label", "postive=other", exit_code=1)
    assert "Did you mean 'positive'?" in result.output
