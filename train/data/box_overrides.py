"""The CSV file of `train fit --boxes`, whose boxes replace a dataset's own in training.

The dataset's own boxes are left in place, so evaluation still uses them.
"""

import string
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from edge.datasets.annotations import Annotation, compute_bounding_box, create_annotation
from edge.domain.detection import DISEASES, UNSURE
from edge.system.errors import UserError
from edge.system.tables import read_table
from train.data.dataset import SHORT_DIGEST_LENGTH, Example

_COORDINATE_COLUMNS = ("left", "right", "top", "bottom")


def apply_box_overrides(examples: Sequence[Example], path: Path, diseases: Sequence[str] = ()) -> list[Example]:
    """Return `examples` with their `override_annotations` set from the file at `path`.

    Raises:
        UserError: The file is invalid (see `read_box_overrides`), or matches none of `examples`.
    """
    annotations_by_digest = read_box_overrides(path, diseases)
    digests = [example.digest[:SHORT_DIGEST_LENGTH] for example in examples]
    if annotations_by_digest.keys().isdisjoint(digests):
        raise UserError(f"{path}: no sha256 in it is that of a training photo.")
    return [
        replace(example, override_annotations=tuple(annotations_by_digest.get(digest, ())))
        for example, digest in zip(examples, digests)
    ]


def read_box_overrides(path: Path, diseases: Sequence[str] = ()) -> dict[str, list[Annotation]]:
    """Return the annotations in the file at `path`, by the short digest of their photo.

    Args:
        path: A table with the columns sha256, label, left, top, right and bottom. Coordinates are fractions.
        diseases: The labels that are allowed besides the built-in diseases and `unsure`.

    Raises:
        UserError: A column is missing, or a row has an invalid digest, label or box.
    """
    allowed_labels = dict.fromkeys([*DISEASES, *diseases, UNSURE])
    annotations_by_digest = defaultdict(list)
    for location, row in read_table(path, ("sha256", "label", *_COORDINATE_COLUMNS)):
        digest = row["sha256"].lower()[:SHORT_DIGEST_LENGTH]
        if len(digest) < SHORT_DIGEST_LENGTH or not set(digest) <= set(string.hexdigits):
            raise UserError(
                f"{location}: sha256 needs the first {SHORT_DIGEST_LENGTH} or more hex digits of the photo's SHA-256."
            )
        label = row["label"].lower()
        if label not in allowed_labels:
            raise UserError(f"{location}: the label must be one of {', '.join(allowed_labels)}.")
        try:
            left, right, top, bottom = (float(row[column].replace(",", ".")) for column in _COORDINATE_COLUMNS)
        except ValueError:
            raise UserError(f"{location}: left, top, right and bottom must be numbers from 0 to 1.") from None
        box = compute_bounding_box([left, right], [top, bottom], location)
        annotations_by_digest[digest].append(create_annotation(label, box))
    return annotations_by_digest
