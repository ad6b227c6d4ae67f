"""The `--label NAME=MEANING` option, shared by every command that reads labelled photos."""

import difflib
import re

import click

from edge.datasets.class_names import (
    HEALTHY,
    IGNORE,
    MIN_TYPO_SIMILARITY,
    SYNONYMS_BY_LABEL,
    get_builtin_label,
    normalize_name,
    split_words,
)
from edge.datasets.splits import parse_split_name
from edge.domain.detection import NO_DAMAGE, OTHER, UNSURE

_LABELS_BY_KEYWORD = {OTHER: OTHER, IGNORE: IGNORE, NO_DAMAGE: HEALTHY}


def parse_label_mapping(context: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    """Convert the NAME=MEANING strings in `pairs` to a label mapping. This is the option's Click callback.

    Raises:
        click.BadParameter: A pair is malformed, a MEANING is invalid, or a NAME has two different meanings.
    """
    label_mapping: dict[str, str] = {}
    for pair in pairs:
        name, _separator, meaning = (part.strip() for part in pair.rpartition("="))
        if not name or not meaning:
            raise click.BadParameter(f"{pair!r} is not NAME=MEANING, such as lesion=blast.")
        label = _parse_meaning(meaning)
        if label_mapping.setdefault(name, label) != label:
            raise click.BadParameter(f"{name!r} is given two meanings.")
    return label_mapping


def _parse_meaning(meaning: str) -> str:
    """Return the built-in label, split or custom class that `meaning` names."""
    label_or_split = _LABELS_BY_KEYWORD.get(normalize_name(meaning)) or parse_split_name(meaning)
    if label_or_split:
        return label_or_split
    builtin_label = get_builtin_label(meaning)
    if builtin_label and builtin_label != OTHER:
        return builtin_label

    # A disease that is built in only as "other", such as tungro, becomes a custom class when it is named here.
    custom_class = re.sub(r"[\s-]+", "_", meaning.lower())
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,31}", custom_class) or custom_class == UNSURE:
        raise click.BadParameter(
            f"{meaning!r} cannot name a class. Use up to 32 of a-z, 0-9 and _, and not {UNSURE!r}."
        )
    # A typo must not become a custom class.
    similar_label = _find_similar_label(custom_class)
    if similar_label and not builtin_label:
        raise click.BadParameter(
            f"{meaning!r} is too similar to {similar_label!r} to be a custom class. Did you mean that?"
        )
    return custom_class


def _find_similar_label(custom_class: str) -> str | None:
    """Return a built-in label that `custom_class` nearly spells or contains as a word."""
    matches = difflib.get_close_matches(custom_class, [*SYNONYMS_BY_LABEL, IGNORE], n=1, cutoff=MIN_TYPO_SIMILARITY)
    if matches:
        return matches[0]
    return next((word for word in split_words(custom_class) if word in SYNONYMS_BY_LABEL), None)


label_option = click.option(
    "--label",
    "label_mapping",
    metavar="NAME=MEANING",
    multiple=True,
    callback=parse_label_mapping,
    help="What a class or folder name means: blast, healthy, another disease, or ignore. May be repeated.",
)
