"""Reading labelled photos, and splitting them by group so that no leaf, scene or plot is on both sides."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from edge.datasets.annotations import Annotation, LabelledPhoto
from edge.datasets.class_names import LabelMapping, check_mapping_for_typos
from edge.datasets.loader import load_dataset
from edge.datasets.splits import TEST, VAL
from edge.imaging.decoding import MIN_SIDE_PIXELS, UnreadablePhotoError, read_header, read_photo
from edge.system.errors import UserError
from edge.system.text import format_count

SHORT_DIGEST_LENGTH = 16  # hex digits of a photo's SHA-256, by which the CSV files identify it under any file name
_MAX_VALIDATION_OVERSHOOT = 1.5  # whole groups rarely add up to the target, so a stratum may get this multiple of it

type _Stratum = tuple[str, str]  # source and kind


@dataclass(frozen=True)
class Example(LabelledPhoto):
    """A labelled photo for training or evaluation."""

    digest: str = ""  # SHA-256 of the file, in hex
    override_annotations: tuple[Annotation, ...] = ()  # replace `annotations` in training, but not in evaluation

    @property
    def has_blast_boxes(self) -> bool:
        """Whether the dataset's own annotations include a blast box."""
        return any(annotation.kind == "blast" for annotation in self.annotations)

    def load_image(self) -> Image.Image:
        """Decode the photo as an upright RGB image.

        Raises:
            UserError: The file cannot be decoded.
        """
        try:
            return read_photo(self.path).image
        except UnreadablePhotoError as error:
            raise UserError(f"{self.path}: {error}. Replace or remove it.") from None


def compute_short_digest(path: Path) -> str:
    """Return the first `SHORT_DIGEST_LENGTH` hex digits of the SHA-256 of the file at `path`."""
    return hashlib.sha256(path.read_bytes()).hexdigest()[:SHORT_DIGEST_LENGTH]


def read_examples(
    directories: Iterable[Path],
    label_mapping: LabelMapping | None = None,
    log: Callable[[str], object] | None = None,
) -> list[Example]:
    """Return every photo of the datasets in `directories`.

    A photo without a stated group forms its own, and byte-identical photos always share a group.

    Args:
        directories: The root directory of each dataset.
        label_mapping: The meanings of class names, from `--label`.
        log: Called with a summary of each dataset.

    Raises:
        UserError: A dataset's labels are invalid, or a key of `label_mapping` looks like a misspelt class name.
    """
    examples_by_path = {}
    class_names: set[str] = set()
    for directory in directories:
        dataset = load_dataset(directory, label_mapping)
        class_names |= dataset.names
        if log:
            log(dataset.summary)
        for photo in dataset.photos:
            digest = hashlib.sha256(photo.path.read_bytes()).hexdigest()
            example = Example(**vars(photo), digest=digest)
            examples_by_path[photo.path] = replace(example, group=photo.group or digest)
    check_mapping_for_typos(label_mapping or {}, class_names)
    return _merge_duplicate_groups(list(examples_by_path.values()))


def _merge_duplicate_groups(examples: list[Example]) -> list[Example]:
    """Merge, by union-find, the groups of any `examples` that have the same digest."""
    parents: dict[str, str] = {}

    def find_root(group: str) -> str:
        while group in parents:
            group = parents[group]
        return group

    first_group_by_digest: dict[str, str] = {}
    for example in examples:
        root = find_root(example.group)
        first_root = find_root(first_group_by_digest.setdefault(example.digest, example.group))
        if root != first_root:
            parents[root] = first_root
    return [replace(example, group=find_root(example.group)) for example in examples]


def exclude_test_groups(examples: Sequence[Example]) -> list[Example]:
    """Return one copy of each of `examples` whose group has no photo in the test split.

    Raises:
        UserError: No photo remains.
    """
    test_groups = {example.group for example in examples if example.split == TEST}
    examples_by_digest = {example.digest: example for example in examples if example.group not in test_groups}
    if not examples_by_digest:
        raise UserError("Every photo is in a split named test, which is never fitted to. Give a training split.")
    return list(examples_by_digest.values())


def exclude_small_photos(examples: Sequence[Example], log: Callable[[str], object]) -> list[Example]:
    """Return `examples` without the photos that are too small to decode, and call `log` with their count, if any."""
    remaining_examples = [example for example in examples if not _is_too_small(example.path)]
    excluded_count = len(examples) - len(remaining_examples)
    if excluded_count:
        log(f"Left out {format_count(excluded_count, 'photo')} with a side under {MIN_SIDE_PIXELS} px.")
    return remaining_examples


def _is_too_small(path: Path) -> bool:
    try:
        return min(read_header(path).size) < MIN_SIDE_PIXELS
    except UnreadablePhotoError:
        return False  # `Example.load_image` reports a damaged file by name.


def split_by_group(
    examples: Sequence[Example], validation_fraction: float, seed: int
) -> tuple[list[Example], list[Example]]:
    """Split `examples` into training and validation examples, keeping each group whole.

    About `validation_fraction` of each stratum (a source and a kind) is held out. A stratum that has a validation
    split of its own uses that split instead.
    """
    counts_by_group: dict[str, Counter[_Stratum]] = defaultdict(Counter)
    for example in examples:
        counts_by_group[example.group][example.source, example.kind] += 1
    totals = sum(counts_by_group.values(), Counter())

    validation_groups = {example.group for example in examples if example.split == VAL and validation_fraction}
    if validation_groups == counts_by_group.keys():
        validation_groups = set()  # only a validation split was given, so it is meant for training
    presplit_strata = {stratum for group in validation_groups for stratum in counts_by_group[group]}

    selected_counts: Counter[_Stratum] = Counter()
    for group in np.random.default_rng(seed).permutation(sorted(counts_by_group)):
        counts = counts_by_group[group]
        is_needed = any(selected_counts[stratum] < validation_fraction * totals[stratum] for stratum in counts)
        is_small_enough = all(
            selected_counts[stratum] + count <= _MAX_VALIDATION_OVERSHOOT * validation_fraction * totals[stratum] + 0.5
            for stratum, count in counts.items()
        )
        if is_needed and is_small_enough and presplit_strata.isdisjoint(counts):
            validation_groups.add(group)
            selected_counts += counts

    training = [example for example in examples if example.group not in validation_groups]
    validation = [example for example in examples if example.group in validation_groups]
    return training, validation


def interleave_by_key[Item](items: Sequence[Item], get_key: Callable[[Item], Hashable]) -> list[Item]:
    """Reorder `items` round-robin: the first item of each key, then the second of each, and so on.

    Any prefix of the result is therefore as balanced between the keys as it can be.
    """
    counts_by_key: Counter[Hashable] = Counter()
    ranks = []
    for item in items:
        key = get_key(item)
        ranks.append(counts_by_key[key])
        counts_by_key[key] += 1
    return [items[index] for index in np.argsort(ranks, kind="stable").tolist()]
