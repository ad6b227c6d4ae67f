import json
from dataclasses import replace
from pathlib import Path

import pytest

from edge.adaptation.labels import (
    PhotoLabel,
    compute_labels_digest,
    merge_photo_labels,
    read_photo_labels,
    write_photo_labels,
)
from edge.system.errors import UserError

LABEL = PhotoLabel("a1", "/photos/north/blast/1.jpg", "blast", "plot-1", ((0.1, 0.2, 0.3, 0.4),))
OTHER_LABEL = PhotoLabel("b2", "/photos/south/healthy/2.jpg", "none", "", ())


def test_photo_labels_are_stored_with_fixed_keys(station):
    write_photo_labels(station, [LABEL])
    assert json.loads((station.models_directory / "labelled-photos.json").read_text()) == [
        {"digest": "a1", "path": LABEL.path, "disease": "blast", "group": "plot-1", "boxes": [[0.1, 0.2, 0.3, 0.4]]}
    ]
    assert read_photo_labels(station) == [LABEL]


def test_a_damaged_list_of_photo_labels_is_reported(station):
    station.models_directory.mkdir(parents=True)
    (station.models_directory / "labelled-photos.json").write_text("[{")
    with pytest.raises(UserError, match="--forget-photos"):
        read_photo_labels(station)


def test_giving_a_directory_again_withdraws_its_removed_photos_only():
    assert merge_photo_labels([LABEL, OTHER_LABEL], [], Path("/photos/north")) == [OTHER_LABEL]


def test_the_latest_label_of_a_photo_wins():
    new_label = replace(LABEL, path="/new/brown_spot/1.jpg", disease="brown_spot")
    assert merge_photo_labels([LABEL], [new_label], Path("/new")) == [new_label]


def test_the_digest_depends_on_the_labels_and_not_on_their_order():
    digest = compute_labels_digest([], [LABEL, OTHER_LABEL])
    assert compute_labels_digest([], [OTHER_LABEL, LABEL]) == digest
    assert compute_labels_digest([], [replace(LABEL, disease="other"), OTHER_LABEL]) != digest
