"""A station's current labels, which are its reviews and the photos given with `--from`.

This module imports no fitting code, because the web page and `edge doctor` use it.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain, zip_longest
from pathlib import Path

from sqlalchemy import Connection

from edge.adaptation.status import Readiness
from edge.config.station import Station
from edge.domain.detection import BLAST, UNSURE
from edge.inference import registry
from edge.storage.connections import open_station_database
from edge.storage.reviews import ReviewItem, count_verdicts, list_reviewed_items
from edge.system.errors import UserError
from edge.system.files import write_atomically
from edge.system.stored_json import InvalidDataError, read_json

MAX_LABEL_COUNT = 1500  # Of reviews, and again of photos. This keeps fitting within a Raspberry Pi's memory.
LABELS_DIGEST_KEY = "labels_digest"  # In `ModelMetadata.training`: the result of `compute_labels_digest`.

_PHOTO_LABELS_FILE_NAME = "labelled-photos.json"
_DIGEST_LENGTH = 16


@dataclass(frozen=True)
class PhotoLabel:
    """The label of a whole photo. Each alias is the field's key in the stored JSON.

    Attributes:
        digest: The digest of the file's content.
        path: The absolute path at which the file was given.
        disease: A disease, or `NO_DAMAGE`.
        group: The leaf, scene or plot that the photo shows, or an empty string.
        boxes: The boxes of the disease, as fractions of the photo's size.
    """

    digest: str = field(metadata={"alias": "digest"})
    path: str = field(metadata={"alias": "path"})
    disease: str = field(metadata={"alias": "disease"})
    group: str = field(metadata={"alias": "group"})
    boxes: tuple[tuple[float, float, float, float], ...] = field(metadata={"alias": "boxes"})


def read_photo_labels(station: Station) -> list[PhotoLabel]:
    """Return the labels of the photos that `station` was given with `--from`.

    Raises:
        UserError: The stored list is damaged.
    """
    path = station.models_directory / _PHOTO_LABELS_FILE_NAME
    try:
        return read_json(path, list[PhotoLabel])
    except FileNotFoundError:
        return []
    except InvalidDataError:
        raise UserError(f"{path} is damaged. Run `edge adapt --forget-photos`, and give your photos again.") from None


def write_photo_labels(station: Station, labels: Sequence[PhotoLabel]) -> None:
    """Replace the stored photo labels of `station` with `labels`."""
    document = [
        {
            "digest": label.digest,
            "path": label.path,
            "disease": label.disease,
            "group": label.group,
            "boxes": label.boxes,
        }
        for label in labels
    ]
    write_atomically(station.models_directory / _PHOTO_LABELS_FILE_NAME, json.dumps(document).encode())


def merge_photo_labels(
    stored_labels: Sequence[PhotoLabel], new_labels: Sequence[PhotoLabel], directory: Path
) -> list[PhotoLabel]:
    """Return `new_labels`, and the `stored_labels` of other photos that are outside their `directory`.

    So giving a directory again also withdraws the labels of the photos that were removed from it.
    """
    new_digests = {label.digest for label in new_labels}
    root = directory.resolve()
    retained_labels = [
        label
        for label in stored_labels
        if label.digest not in new_digests and not Path(label.path).is_relative_to(root)
    ]
    return [*retained_labels, *new_labels]


def select_review_items(connection: Connection) -> list[ReviewItem]:
    """Return the newest reviews of each verdict in turn, so that a common verdict cannot displace a rare one."""
    items_by_verdict = defaultdict(list)
    for item in list_reviewed_items(connection):
        if item.track.verdict != UNSURE:
            items_by_verdict[item.track.verdict].append(item)
    interleaved_items = chain.from_iterable(zip_longest(*items_by_verdict.values()))
    return [item for item in interleaved_items if item][:MAX_LABEL_COUNT]


def compute_labels_digest(review_items: Sequence[ReviewItem], photo_labels: Sequence[PhotoLabel]) -> str:
    """Return a digest that changes when a label is added, changed or withdrawn. It does not depend on their order."""
    verdicts = sorted((item.track.id, item.track.verdict) for item in review_items)
    photos = sorted((label.digest, label.disease, label.boxes) for label in photo_labels)
    return hashlib.sha256(json.dumps([verdicts, photos]).encode()).hexdigest()[:_DIGEST_LENGTH]


def get_readiness(station: Station, connection: Connection) -> Readiness:
    """Return the readiness of the photo labels of `station` and the verdicts in the database of `connection`."""
    counts = count_verdicts(connection)
    photo_labels = _read_intact_photo_labels(station)
    return Readiness(
        label_count=counts.verdict_count + len(photo_labels),
        non_blast_count=counts.non_blast_count + sum(1 for label in photo_labels if label.disease != BLAST),
        photo_count=counts.photo_count + len(photo_labels),
    )


def is_model_out_of_date(station: Station) -> bool:
    """Return whether the active model of `station` was adapted to other labels than the current ones.

    A model that release 0.3.0 or earlier adapted did not record its labels, so it always counts as out of date.
    """
    training = registry.read_adapted_training(station)
    if training is None:
        return False
    if LABELS_DIGEST_KEY not in training:
        return True
    with closing(open_station_database(station, create=False)) as database, database.read() as connection:
        review_items = select_review_items(connection)
    return training[LABELS_DIGEST_KEY] != compute_labels_digest(review_items, _read_intact_photo_labels(station))


def _read_intact_photo_labels(station: Station) -> list[PhotoLabel]:
    """Return the stored photo labels, or none if they are damaged. `edge adapt` reports the damage."""
    try:
        return read_photo_labels(station)
    except UserError:
        return []
