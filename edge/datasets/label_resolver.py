"""Resolving the class names of one dataset, while counting their uses and collecting the unknown ones."""

import shlex
from collections import Counter
from pathlib import Path

from edge.datasets.class_names import IGNORE, SYNONYMS_BY_LABEL, LabelMapping, get_builtin_label, get_mapped_label
from edge.datasets.splits import SPLITS
from edge.system.errors import UserError
from edge.system.text import escape_unprintable, format_count

# Placeholder class names. The user can map the first with `--label unlabelled=healthy`.
UNLABELLED_NAME = "unlabelled"
NO_BOX_NAME = "(no box)"

_MAX_REPORTED_NAMES = 12


class LabelResolver:
    """Resolves class names by `label_mapping`, and then by the built-in synonyms.

    Attributes:
        unknown_names: The first location of each class name that could not be resolved.
        photo_counts: The number of photos for each pair of a class name and its label.
        box_counts: The number of boxes for each such pair.
    """

    def __init__(self, label_mapping: LabelMapping) -> None:
        self.label_mapping = label_mapping
        self.unknown_names: dict[str, Path] = {}
        self.photo_counts: Counter[tuple[str, str]] = Counter()
        self.box_counts: Counter[tuple[str, str]] = Counter()

    def find_label(self, class_name: str) -> str | None:
        """Return the label of `class_name`, or None if it is unknown or is mapped to a split."""
        label = get_mapped_label(class_name, self.label_mapping) or get_builtin_label(class_name)
        return None if label in SPLITS else label

    def resolve_label(self, class_name: str, location: Path) -> str:
        """Return the label of `class_name`. If it is unknown, record it with `location` and return `IGNORE`.

        The error is deferred so that `check_unknown_names` can report all unknown names at once.
        """
        label = self.find_label(class_name)
        if not label:
            self.unknown_names.setdefault(class_name, location)
            return IGNORE
        return label

    def check_unknown_names(self) -> None:
        """Raise a `UserError` that lists the unknown class names and the options that map them, if there are any."""
        if not self.unknown_names:
            return
        reported_names = list(self.unknown_names)[:_MAX_REPORTED_NAMES]
        lines = [f"{self.unknown_names[name]}: {_describe_unknown_name(name)}." for name in reported_names]
        omitted_count = len(self.unknown_names) - len(reported_names)
        if omitted_count:
            lines.append(f"And {omitted_count} more.")
        options = " ".join(f"--label {shlex.quote(f'{name}=MEANING')}" for name in reported_names)
        lines.append(f"Say what is meant: {options}")
        lines.append(f"MEANING is {', '.join(SYNONYMS_BY_LABEL)}, a class of your own, or ignore.")
        raise UserError("\n".join(map(escape_unprintable, lines)))

    def format_count_table(self) -> list[str]:
        """Return one aligned line for each class name, with its label and counts, sorted by label."""
        name_width = max((len(escape_unprintable(name)) for name, _label in self.photo_counts), default=0)
        label_width = max((len(label) for _name, label in self.photo_counts), default=0)
        lines = []
        for label, name in sorted((label, name) for name, label in self.photo_counts):
            counts = format_count(self.photo_counts[name, label], "photo")
            box_count = self.box_counts[name, label]
            if box_count:
                counts += f", {box_count:,} {'box' if box_count == 1 else 'boxes'}"
            lines.append(f"  {escape_unprintable(name):{name_width}}  -> {label:{label_width}}  {counts}")
        return lines


def _describe_unknown_name(class_name: str) -> str:
    if class_name == UNLABELLED_NAME:
        return "has no label. Add a label file, or move it to a folder such as blast or healthy"
    if class_name.isdigit():
        return f"nothing names class {class_name}. Add a data.yaml or classes.txt"
    return f"the name '{class_name}' is not known"
