"""An index of a dataset's files, which matches label files and listed paths to photos."""

import functools
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from PIL import Image

from edge.datasets.class_names import get_builtin_label, split_words
from edge.datasets.splits import find_split_in_name, is_generic_directory, is_photo_directory, parse_split_name
from edge.imaging.path_patterns import is_ignored_directory, is_photo_name
from edge.system.errors import UserError

_MAX_FILE_COUNT = 500_000
_LABEL_DIRECTORY = re.compile(r"labels?|annotations?|imagesets", re.IGNORECASE)

# Labelling tools export masks, and previews with the boxes drawn on, beside the photos. These are "derived images".
_DERIVED_DIRECTORY_WORDS = {
    *("mask", "masks", "gt", "overlay", "overlays", "thumbnails", "thumbs", "previews"),
    *("viz", "vis", "visualization", "visualizations", "visualisation", "visualized"),
}
_DERIVED_SUFFIX_WORDS = {
    *_DERIVED_DIRECTORY_WORDS,
    *("label", "labels", "labelled", "labeled", "annotated", "seg", "bbox", "boxes", "pred"),
}
_MASK_DIRECTORY = re.compile(r"segmentation(class|object).*|.+annot|ground.?truth", re.IGNORECASE)
_MAX_MASK_COLOR_COUNT = 32


class _MatchScore(NamedTuple):
    """How well a photo matches a reference to it. Scores compare field by field, and higher is better."""

    shared_directory_count: int
    has_same_split: bool
    common_path_length: int
    has_exact_name: bool


class FileIndex:
    """The files of one dataset.

    Given only a part of a dataset, such as `images/test`, it also indexes the label files and lists that cover it.

    Attributes:
        requested_directory: The directory that the user gave.
        root: The dataset's top directory, which is `requested_directory` or one of its ancestors.
        photo_paths: The photos, including those outside `requested_directory`.
        other_paths: All other files of the dataset.
        ancestor_paths: Files in the directories above, which may list classes or splits.
    """

    def __init__(self, requested_directory: Path) -> None:
        """Index the absolute path `requested_directory`. Raise `UserError` if it has too many files."""
        self.requested_directory = requested_directory
        sibling_directories = _find_photo_and_label_directories(requested_directory)
        self.root = sibling_directories[0].parent if sibling_directories else requested_directory
        paths = list(_walk_files(sibling_directories or [requested_directory]))
        self.photo_paths = [path for path in paths if is_photo_name(path.name)]
        self.other_paths = [path for path in paths if not is_photo_name(path.name)]
        self.ancestor_paths: list[Path] = []
        for ancestor in _iter_dataset_ancestors(requested_directory):
            self.ancestor_paths += [path for path in list_visible_entries(ancestor) if path.is_file()]

    def list_requested_photos(self) -> list[Path]:
        """Return the photos under `requested_directory`."""
        return [path for path in self.photo_paths if path.is_relative_to(self.requested_directory)]

    def get_photos_by_name(self, name: str) -> list[Path]:
        """Return the photos whose file name or stem is `name`, ignoring letter case."""
        return self._photos_by_name.get(fold_name(name), [])

    def get_directory_names(self, path: Path) -> tuple[str, ...]:
        """Return the names of the directories between `root` and `path`, outermost first."""
        return path.parts[len(self.root.parts) : -1]

    def get_directory_split(self, path: Path) -> str:
        """Return the split that the deepest directory above `path` names, or an empty string.

        `root` and its parent may be splits too, and so may its grandparent if `root` has a generic name.
        """
        outer_count = 3 if is_generic_directory(self.root.name) else 2
        outer_splits = [parse_split_name(name) for name in self.root.parts[-outer_count:]]
        inner_splits = [find_split_in_name(name) for name in self.get_directory_names(path)]
        return next((split for split in reversed(outer_splits + inner_splits) if split), "")

    def find_photo_for_label_file(self, label_path: Path, stated_name: str = "") -> Path:
        """Return the photo with the stem of `label_path` or, if there is none, the photo called `stated_name`.

        Args:
            label_path: A label file for a single photo.
            stated_name: The photo's name or path according to the file's content, if the format has one.

        Raises:
            UserError: No photo matches, several match equally, or the stem and `stated_name` match different photos.
        """
        stated_name = PureWindowsPath(stated_name).name
        candidates = self._photos_by_layout_key.get(self._get_layout_key(label_path))
        if not candidates:
            same_name_paths = self.get_photos_by_name(label_path.stem) or self.get_photos_by_name(stated_name)
            candidates = [path for path in same_name_paths if not self._has_conflicting_directories(path, label_path)]
        if not candidates:
            raise UserError(
                f"{label_path}: no photo of this name is in the data set. Add the photo, or remove the file."
            )
        reference_parts = (*self.get_directory_names(label_path), label_path.stem)
        photo_path = require_single_photo(
            self._select_best_matches(candidates, label_path, reference_parts), label_path
        )

        has_other_stem = fold_name(Path(stated_name).stem) != fold_name(photo_path.stem)
        if has_other_stem and any(path.parent == photo_path.parent for path in self.get_photos_by_name(stated_name)):
            raise UserError(
                f"{label_path}: is named after {photo_path.name}, but states that it labels {stated_name}."
                " Correct one of the names."
            )
        return photo_path

    def find_listed_photos(self, list_path: Path, listed_path: str) -> list[Path]:
        """Return the photos that best match `listed_path`, an entry of the file `list_path`.

        The entry may have been written on another machine, so its leading directories need not exist. The result is
        empty if nothing matches, and has several photos if they match equally well.
        """
        parts = PureWindowsPath(listed_path.strip()).parts
        same_name_paths = self.get_photos_by_name(parts[-1]) if parts else []
        if not same_name_paths:
            return []
        exact_path = Path(os.path.normpath(list_path.parent.joinpath(*parts)))
        if exact_path in same_name_paths:
            return [exact_path]
        if exact_path.is_file() and is_photo_name(exact_path.name):
            return []  # the photo is in a part of the dataset that was not requested
        candidates = [path for path in same_name_paths if not self._has_conflicting_directories(path, Path(*parts))]
        return self._select_best_matches(candidates, list_path, parts)

    def remove_derived_images(self) -> set[Path]:
        """Remove masks and annotated previews from `photo_paths`, and return them. Call this before any matching."""
        derived_paths = {path for path in self.photo_paths if self._is_derived_image(path)}
        self.photo_paths = [path for path in self.photo_paths if path not in derived_paths]
        vars(self).pop("_photos_by_name", None)  # invalidates the cached property
        return derived_paths

    @functools.cached_property
    def _photos_by_name(self) -> dict[str, list[Path]]:
        photos_by_name = defaultdict(list)
        for path in self.photo_paths:
            photos_by_name[fold_name(path.name)].append(path)
            photos_by_name[fold_name(path.stem)].append(path)
        return dict(photos_by_name)

    @functools.cached_property
    def _photos_by_layout_key(self) -> dict[tuple[str, ...], list[Path]]:
        """A fast path for the usual layouts, in which one file name may recur in thousands of directories."""
        photos_by_key = defaultdict(list)
        for path in self.photo_paths:
            photos_by_key[self._get_layout_key(path)].append(path)
        return dict(photos_by_key)

    def _get_layout_key(self, path: Path) -> tuple[str, ...]:
        """Return a key that `images/train/a.jpg` and `labels/train/a.txt` share."""
        directory_names = [
            name
            for name in self.get_directory_names(path)
            if not (is_photo_directory(name) or _LABEL_DIRECTORY.fullmatch(name))
        ]
        return *directory_names, fold_name(path.stem)

    def _has_conflicting_directories(self, photo_path: Path, reference_path: Path) -> bool:
        """Return whether the paths are in different splits or classes, between which file names often repeat."""
        photo_directories = self.get_directory_names(photo_path)
        if reference_path.is_relative_to(self.root):
            reference_directories = self.get_directory_names(reference_path)
        else:
            reference_directories = reference_path.parts[-3:-1]
        parsers: list[Callable[[str], str | None]] = [parse_split_name, get_builtin_label]
        for parse_name in parsers:
            photo_values = set(filter(None, map(parse_name, photo_directories)))
            reference_values = set(filter(None, map(parse_name, reference_directories)))
            if photo_values and reference_values and photo_values.isdisjoint(reference_values):
                return True
        return False

    def _select_best_matches(
        self, candidates: list[Path], label_path: Path, reference_parts: Sequence[str]
    ) -> list[Path]:
        """Return the `candidates` that best match the path `reference_parts`, to which `label_path` refers."""
        if len(candidates) < 2:
            return candidates
        split = find_split_in_name(label_path.stem) or self.get_directory_split(label_path)
        reference_directories = {fold_name(name) for name in reference_parts[:-1]}

        def score_match(photo_path: Path) -> _MatchScore:
            photo_directories = {fold_name(name) for name in self.get_directory_names(photo_path)}
            return _MatchScore(
                shared_directory_count=len(reference_directories & photo_directories),
                has_same_split=self.get_directory_split(photo_path) == split,
                common_path_length=len(os.path.commonpath([photo_path, label_path])),
                has_exact_name=reference_parts[-1] in (photo_path.name, photo_path.stem),
            )

        scores = [score_match(path) for path in candidates]
        best_score = max(scores)
        return [path for path, score in zip(candidates, scores) if score == best_score]

    def _is_derived_image(self, path: Path) -> bool:
        """Return whether `path` is a mask or preview, by its directory, its name or its number of colors."""
        for name in self.get_directory_names(path):
            if _DERIVED_DIRECTORY_WORDS.intersection(split_words(name)) or _MASK_DIRECTORY.fullmatch(name):
                return True

        # A photo's stem with a suffix, such as `a_mask.png` beside `a.jpg`.
        stem = path.stem
        for separator in re.finditer("[-_. ]+", stem):
            has_derived_suffix = _DERIVED_SUFFIX_WORDS.intersection(split_words(stem[separator.end() :]))
            if has_derived_suffix and self.get_photos_by_name(stem[: separator.start()]):
                return True

        same_stem_paths = (other_path for other_path in self.get_photos_by_name(stem) if other_path != path)
        if self._is_in_label_directory(path):
            return any(not self._is_in_label_directory(other_path) for other_path in same_stem_paths)
        return (
            path.suffix.lower() == ".png"
            and any(other_path.suffix != path.suffix for other_path in same_stem_paths)
            and _has_mask_colors(path)
        )

    def _is_in_label_directory(self, path: Path) -> bool:
        return any(_LABEL_DIRECTORY.fullmatch(name) for name in self.get_directory_names(path))


def require_single_photo(photo_paths: list[Path], location: Path | str) -> Path:
    """Return the only item of the non-empty `photo_paths`, or raise a `UserError` that starts with `location`."""
    if len(photo_paths) > 1:
        raise UserError(
            f"{location}: matches both {photo_paths[0]} and {photo_paths[1]}. Rename or remove one of them."
        )
    return photo_paths[0]


def fold_name(name: str) -> str:
    """Return a comparison key for `name`. Windows and macOS ignore letter case, and macOS decomposes accents."""
    return unicodedata.normalize("NFC", name).casefold()


def list_visible_entries(directory: Path) -> list[Path]:
    """Return the sorted files and subdirectories of `directory`, except hidden ones."""
    return sorted(directory.glob("[!.]*"))


def list_nearest_directories(directory: Path) -> list[Path]:
    """Return `directory`, its parent and its grandparent, which is as far up as a dataset's layout is searched."""
    return [directory, *directory.parents][:3]


def _find_photo_and_label_directories(directory: Path) -> list[Path]:
    """Return the `images` directory at or above `directory` and the label directories beside it, if both exist."""
    photo_directory = next(
        (path for path in list_nearest_directories(directory) if is_photo_directory(path.name)), None
    )
    if not photo_directory:
        return []
    siblings = list_visible_entries(photo_directory.parent)
    label_directories = [path for path in siblings if _LABEL_DIRECTORY.fullmatch(path.name) and path.is_dir()]
    return [photo_directory, *label_directories] if label_directories else []


def _iter_dataset_ancestors(directory: Path) -> Iterator[Path]:
    """Yield the parents of `directory` for as long as their child is only a part of a dataset, as `test/blast` is."""
    for child in list_nearest_directories(directory):
        if not (
            is_generic_directory(child.name) or get_builtin_label(child.name) or is_photo_directory(child.parent.name)
        ):
            return
        yield child.parent


def _walk_files(directories: list[Path]) -> Iterator[Path]:
    """Yield the files under `directories`. Symbolic links are followed, since datasets are often built from them."""
    file_count = 0
    for directory in directories:
        for parent_name, child_names, file_names in os.walk(directory, onerror=_raise_error, followlinks=True):
            parent = Path(parent_name)
            child_names[:] = sorted(
                name for name in child_names if not is_ignored_directory(name) and not _is_symlink_loop(parent / name)
            )
            file_count += len(file_names)
            if file_count > _MAX_FILE_COUNT:
                raise UserError(
                    f"{directory} holds over {_MAX_FILE_COUNT:,} files, which is the limit. Give a part of it."
                )
            yield from (parent / name for name in sorted(file_names) if not name.startswith((".", "~")))


def _is_symlink_loop(directory: Path) -> bool:
    if not directory.is_symlink():
        return False
    return any(parent.resolve().is_relative_to(directory.resolve()) for parent in directory.parents)


def _raise_error(error: OSError) -> None:
    raise error


def _has_mask_colors(path: Path) -> bool:
    """Return whether the PNG file `path` holds integer class IDs or only a few colors."""
    try:
        with Image.open(path, formats=["PNG"]) as image:
            return image.mode.startswith("I") or image.getcolors(_MAX_MASK_COLOR_COUNT) is not None
    except OSError, Image.DecompressionBombError:
        return False  # it stays a photo, and the error is reported when it is decoded
