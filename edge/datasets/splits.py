"""Recognizing the names of dataset splits, and other directory names that are not class names.

Functions here return an empty string for "no split".
"""

import functools
import re

from edge.datasets.class_names import normalize_name, split_words

TRAIN = "train"
VAL = "val"
TEST = "test"
ADAPT = "adapt"
# In order of precedence, for a photo that is assigned to several. TEST is first so that no test photo is trained on.
SPLITS = (TEST, ADAPT, TRAIN, VAL)

_SPELLINGS_BY_SPLIT = {
    TRAIN: "train|training|trn|trainval",
    VAL: "val|valid|validate|validation|dev",
    TEST: "test|tests|testing|tst|testdev|holdout|heldout|eval|evaluation",
    ADAPT: "adapt",
}
_PHOTO_WORDS = "images?|imgs?|jpegimages|photos?|pictures?"
_CONTAINER_WORDS = f"{_PHOTO_WORDS}|obj|data|dataset|set|split|subset|files"
_PHOTO_DIRECTORY = re.compile(_PHOTO_WORDS, re.IGNORECASE)
_GENERIC_DIRECTORY = re.compile(
    rf"({_CONTAINER_WORDS}|default|all|raw|originals?|jpe?g|png|dcim|\d\d\d[a-z]{{5}}|(batch|part|day|fold)\d+)+"
)
_NUMERIC_DATE = re.compile(r"(19|20)\d\d([01]\d([0-3]\d)?)?|[0-3]\d[0-3]\d(19|20)\d\d")


@functools.cache
def parse_split_name(name: str) -> str:
    """Return the split that the whole of `name` denotes, as "Test Images" and "val2017" do."""
    compact_name = re.sub(r"[\W_]", "", normalize_name(name))
    for split, spellings in _SPELLINGS_BY_SPLIT.items():
        if re.fullmatch(rf"({_CONTAINER_WORDS})*({spellings})({_CONTAINER_WORDS}|\d)*", compact_name):
            return split
    return ""


@functools.cache
def find_split_in_name(name: str) -> str:
    """Return the split that `name` or one of its words denotes, as in "instances_test2017", if it is unambiguous."""
    split = parse_split_name(name)
    if split:
        return split
    words = split_words(name.replace("test-dev", "test"))
    splits = {parse_split_name(word) for word in words} - {""}
    return splits.pop() if len(splits) == 1 else ""


def is_photo_directory(name: str) -> bool:
    """Return whether `name` is a conventional name for a directory of photos, such as "images"."""
    return bool(_PHOTO_DIRECTORY.fullmatch(name))


def is_numeric_date(name: str) -> bool:
    """Return whether `name` is a year, a month or a day in digits, such as "2026" or "2026-12-30"."""
    return bool(_NUMERIC_DATE.fullmatch(normalize_name(name)))


@functools.cache
def is_generic_directory(name: str) -> bool:
    """Return whether a directory called `name` only organizes photos (by split, batch or date) and is not a class."""
    return bool(parse_split_name(name) or _GENERIC_DIRECTORY.fullmatch(normalize_name(name)) or is_numeric_date(name))
