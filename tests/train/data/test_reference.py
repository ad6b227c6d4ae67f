from collections import defaultdict

import pytest

from edge.system.tables import read_table
from tests.support.commands import invoke_command
from train.cli import main
from train.data import reference
from train.data.dataset import compute_short_digest, read_examples


def test_no_group_or_photo_of_the_manifest_is_in_two_splits():
    splits_by_key = defaultdict(set)
    for _, row in read_table(reference.MANIFEST_PATH, ("group", "sha256", "split")):
        splits_by_key[row["group"]].add(row["split"])
        splits_by_key[row["sha256"]].add(row["split"])
    assert len(splits_by_key) > 4000
    assert [key for key, splits in splits_by_key.items() if len(splits) > 1] == []


@pytest.mark.slow
def test_the_manifest_matches_the_reference_photos(shared_data_directory):
    assert "1036 same" in invoke_command(main, "reference", shared_data_directory).stdout


def test_downloads_are_copied_by_digest_and_then_verified(tmp_path, monkeypatch):
    download_directory = tmp_path / "download"
    download_directory.mkdir()
    rows = ["path,set,split,label,group,sha256"]
    for name in "abc":
        path = download_directory / f"IMG_{name}.jpg"
        path.write_text(name)
        rows.append(f"mine/test/blast/{name}.jpg,mine,test,blast,leaf,{compute_short_digest(path)}")
    (tmp_path / "manifest.csv").write_text("\n".join(rows))
    monkeypatch.setattr(reference, "MANIFEST_PATH", tmp_path / "manifest.csv")
    data_directory = tmp_path / "data"

    assert "Copied 3 photos" in invoke_command(main, "reference", data_directory, "--from", download_directory).stdout
    examples = read_examples([data_directory / "mine"])
    assert [example.split for example in examples] == ["test"] * 3
    assert [example.group for example in examples] == ["leaf"] * 3

    (data_directory / "mine/test/blast/a.jpg").write_text("changed")
    (data_directory / "mine/test/blast/b.jpg").unlink()
    output = invoke_command(main, "reference", data_directory, exit_code=1).stdout
    assert " ".join(output.split()) == "mine 1 same 1 different 1 missing"
