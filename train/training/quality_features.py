"""Generating the quality check's training frames and caching their features, in batches that survive a restart."""

import functools
import hashlib
import io
import itertools
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator

from edge.imaging import reasons
from edge.imaging.frame_analysis import extract_frame_features
from edge.system.files import write_atomically
from train.data import quality_frames
from train.data.dataset import Example
from train.data.foreign_objects import replace_paper
from train.data.quality_frames import View
from train.models.quality import Backbone

NO_RICE_CLASS = "no_rice"
MOSAIC_SOURCE = "mosaics"
USABLE = ""  # the label of a frame that has no reason to be refused

_PHOTOS_PER_BATCH = 100
_MAX_PHOTOS_PER_SOURCE = 400
_BACKBONE_BATCH_SIZE = 16
# The number of simulated frames. Each source gets the same number, so that a large one does not dominate.
_WIDE_SOURCE_FRAME_COUNT = 1000
_CLOSE_UP_SOURCE_FRAME_COUNT = 500
_NO_RICE_FRAME_COUNT = 900
_MOSAIC_FRAME_COUNT = 300
_HORIZON_FRAME_COUNT = 120
_BACKDROP_FRAME_COUNT = 700
_RECOMBINED_FRAME_COUNT = 1500
_DRAWN_FRAME_COUNT = 1000
_FAULTY_FRACTION = 0.55
_MAX_TILE_SIDE_PIXELS = 700


@dataclass(frozen=True)
class _LabelledFrame:
    view: View
    label: str
    group: str = ""
    is_original: bool = False


@dataclass(frozen=True)
class FeatureTable:
    """The features and labels of N frames. Each attribute has N rows.

    Attributes:
        embeddings: The backbone's output. The next three attributes are those of `FrameFeatures`.
        labels: USABLE, or the reason why the frame is unusable.
        sources: The name of the dataset, or of the generator that made the frame.
        groups: The group of the photo, or "" if the frame is not from one photo.
        is_original: Whether the frame is an unmodified photo.
    """

    embeddings: np.ndarray
    fine_textures: np.ndarray
    coarse_textures: np.ndarray
    frame_statistics: np.ndarray
    labels: np.ndarray
    sources: np.ndarray
    groups: np.ndarray
    is_original: np.ndarray

    def select_rows(self, selection: np.ndarray) -> FeatureTable:
        """Return the rows in `selection`, which is a mask or an array of indices."""
        return FeatureTable(**{name: column[selection] for name, column in vars(self).items()})

    def get_inputs(self) -> list[torch.Tensor]:
        """Return the arguments of `FaultHead.forward`."""
        columns = (self.embeddings, self.fine_textures, self.coarse_textures, self.frame_statistics)
        return [torch.from_numpy(column) for column in columns]


@dataclass(frozen=True)
class FeatureCache:
    """Computes features with `backbone` and stores them in `directory`, which is stale if the generators change."""

    directory: Path
    backbone: Backbone
    seed: int
    log: Callable[[str], object]

    def build_table(self, examples: Sequence[Example], wide_sources: Collection[str]) -> FeatureTable:
        """Return the features of frames that are made from `examples`, and of drawings.

        Raises:
            UserError: A photo cannot be decoded.
        """
        tables = [self._load_batch("drawings", [], _generate_drawings)]
        wide_examples = []
        close_up_examples = []
        for source, source_examples in sample_examples_by_source(examples, _MAX_PHOTOS_PER_SOURCE, self.seed).items():
            is_wide = source in wide_sources
            frame_count = _WIDE_SOURCE_FRAME_COUNT if is_wide else _CLOSE_UP_SOURCE_FRAME_COUNT
            if all(example.disease == NO_RICE_CLASS for example in source_examples):
                frame_count = _NO_RICE_FRAME_COUNT
            elif is_wide:
                wide_examples += source_examples[:_PHOTOS_PER_BATCH]
            else:
                close_up_examples += source_examples[:_PHOTOS_PER_BATCH]
            for batch in itertools.batched(source_examples, _PHOTOS_PER_BATCH, strict=False):
                frames_per_photo = frame_count / len(source_examples)
                generate = functools.partial(_generate_photo_frames, batch, is_wide, frames_per_photo)
                tables.append(self._load_batch(source, batch, generate, settings=f"{is_wide} {frames_per_photo}"))
        generate = functools.partial(_generate_backdrops, close_up_examples)
        tables.append(self._load_batch("backdrops", close_up_examples, generate))
        if wide_examples:
            generate = functools.partial(_generate_mosaics, wide_examples)
            tables.append(self._load_batch(MOSAIC_SOURCE, wide_examples, generate))
            generate = functools.partial(_generate_horizons, wide_examples)
            tables.append(self._load_batch("horizons", wide_examples, generate))
        table = _concatenate_tables(tables)
        return _concatenate_tables([table, _recombine_mosaics(table, wide_sources, np.random.default_rng(self.seed))])

    def _load_batch(
        self,
        source: str,
        examples: Sequence[Example],
        generate_frames: Callable[[Generator], Iterator[_LabelledFrame]],
        settings: str = "",
    ) -> FeatureTable:
        """Read one batch from the cache, after computing it if it is missing."""
        key = " ".join([str(self.seed), settings, *(example.digest for example in examples)])
        path = self.directory / f"{source}-{hashlib.sha256(key.encode()).hexdigest()[:12]}.npz"
        if not path.exists():
            table = self._compute_table(source, generate_frames(np.random.default_rng(zlib.crc32(key.encode()))))
            content = io.BytesIO()
            np.savez(content, **vars(table))
            self.directory.mkdir(parents=True, exist_ok=True)
            write_atomically(path, content.getvalue())
            self.log(f"Cached {len(table.labels)} frames of {source}.")
        with np.load(path) as columns:
            return FeatureTable(**columns)

    def _compute_table(self, source: str, frames: Iterator[_LabelledFrame]) -> FeatureTable:
        columns = defaultdict(list)
        thumbnails = []
        for frame in frames:
            features = extract_frame_features(frame.view.build_levels())
            thumbnails.append(features.thumbnail)
            columns["fine_textures"].append(features.fine_texture)
            columns["coarse_textures"].append(features.coarse_texture)
            columns["frame_statistics"].append(features.frame_statistics)
            columns["labels"].append(frame.label)
            columns["sources"].append(source)
            columns["groups"].append(frame.group)
            columns["is_original"].append(frame.is_original)
        batches = torch.from_numpy(np.stack(thumbnails)).split(_BACKBONE_BATCH_SIZE)
        embeddings = torch.cat([self.backbone(batch)[0] for batch in batches])
        return FeatureTable(embeddings.numpy(), **{name: np.array(values) for name, values in columns.items()})


def sample_examples_by_source(examples: Sequence[Example], max_count: int, seed: int) -> dict[str, list[Example]]:
    """Return up to `max_count` of the `examples` of each source, in an order that depends only on `seed`."""
    examples_by_source = defaultdict(list)
    for example in sorted(examples, key=lambda example: zlib.crc32(f"{seed} {example.digest}".encode())):
        examples_by_source[example.source].append(example)
    return {source: examples_by_source[source][:max_count] for source in sorted(examples_by_source)}


def _concatenate_tables(tables: Sequence[FeatureTable]) -> FeatureTable:
    names = [field.name for field in fields(FeatureTable)]
    return FeatureTable(*(np.concatenate([getattr(table, name) for table in tables]) for name in names))


def _recombine_mosaics(table: FeatureTable, wide_sources: Collection[str], rng: Generator) -> FeatureTable:
    """Return usable mosaics of `table` with the fine texture and the label of sharp or blurred tile-sized frames.

    A blur that hides a small lesion hardly changes a large frame's other features, and large frames are slow to make.
    """
    longer_sides = 2 ** table.frame_statistics[:, -1]
    is_tile = np.isin(table.sources, list(wide_sources)) & (longer_sides <= _MAX_TILE_SIDE_PIXELS)
    tile_rows = np.flatnonzero(is_tile & ~table.is_original & np.isin(table.labels, [USABLE, reasons.BLURRED]))
    mosaic_rows = np.flatnonzero((table.sources == MOSAIC_SOURCE) & (table.labels == USABLE))
    count = _RECOMBINED_FRAME_COUNT if len(tile_rows) and len(mosaic_rows) else 0
    tiles = table.select_rows(rng.choice(tile_rows, count))
    mosaics = table.select_rows(rng.choice(mosaic_rows, count))
    return replace(
        mosaics, fine_textures=tiles.fine_textures, labels=tiles.labels, sources=np.full(count, "recombined")
    )


def _simulate_labelled_frame(view: View, rng: Generator) -> _LabelledFrame:
    fault = quality_frames.sample_fault(view, rng) if rng.random() < _FAULTY_FRACTION else None
    return _LabelledFrame(quality_frames.simulate_frame(view, rng, fault), fault or USABLE)


def _generate_photo_frames(
    examples: Sequence[Example], is_wide: bool, frames_per_photo: float, rng: Generator
) -> Iterator[_LabelledFrame]:
    """Yield each of `examples` unmodified, and on average `frames_per_photo` simulated frames of it."""
    for example in examples:
        view = quality_frames.load_view(example, is_wide)
        has_rice = example.disease != NO_RICE_CLASS
        yield _LabelledFrame(view, USABLE if has_rice else reasons.NO_RICE, example.group, is_original=True)
        for _ in range(int(frames_per_photo + rng.random())):
            if has_rice:
                yield replace(_simulate_labelled_frame(view, rng), group=example.group)
            else:
                crop = quality_frames.crop_view(view, rng, min_side_fraction=0.55)
                yield _LabelledFrame(quality_frames.simulate_frame(crop, rng), reasons.NO_RICE, example.group)


def _generate_mosaics(examples: Sequence[Example], rng: Generator) -> Iterator[_LabelledFrame]:
    """Yield mosaics, each of which is tiled from one or two sources of `examples`."""
    views_by_source = defaultdict(list)
    for example in examples:
        view = quality_frames.load_view(example, is_wide=True)
        if not view.is_half_size:  # a large photo would shrink too much in a tile
            views_by_source[example.source].append(view)
    for _ in range(_MOSAIC_FRAME_COUNT if views_by_source else 0):
        first_source, second_source = rng.choice(list(views_by_source), 2)
        views = views_by_source[first_source] + views_by_source[second_source]
        yield _simulate_labelled_frame(quality_frames.build_mosaic(views, rng), rng)


def _generate_backdrops(examples: Sequence[Example], rng: Generator) -> Iterator[_LabelledFrame]:
    """Yield usable frames of leaves on colored backdrops: drawn ones, and those of `examples` that lie on paper."""
    views = [quality_frames.load_view(example, is_wide=False) for example in examples]
    paper_views = [view for view in views if replace_paper(view.pixels, rng) is not None]
    canopy = quality_frames.draw_canopy_views(rng, count_per_size=1)[0]
    for _ in range(_BACKDROP_FRAME_COUNT):
        if paper_views and rng.random() < 0.8:
            view = paper_views[rng.integers(len(paper_views))]
        else:
            view = quality_frames.draw_close_up_view(canopy, rng)
        yield _LabelledFrame(quality_frames.simulate_frame(quality_frames.recolor_paper(view, rng), rng), USABLE)


def _generate_horizons(examples: Sequence[Example], rng: Generator) -> Iterator[_LabelledFrame]:
    """Yield usable frames that show sky above the wide views of `examples`, or above a drawn canopy."""
    views = [quality_frames.load_view(examples[index], is_wide=True) for index in rng.permutation(len(examples))[:50]]
    views += quality_frames.draw_canopy_views(rng, count_per_size=6)
    for _ in range(_HORIZON_FRAME_COUNT):
        view = quality_frames.add_sky(views[rng.integers(len(views))], rng)
        yield _LabelledFrame(quality_frames.simulate_frame(view, rng), USABLE)


def _generate_drawings(rng: Generator) -> Iterator[_LabelledFrame]:
    """Yield frames like those of the demo and the tests, and drawn views that have no rice."""
    canopies = quality_frames.draw_canopy_views(rng, count_per_size=12)
    for _ in range(_DRAWN_FRAME_COUNT):
        canopy = canopies[rng.integers(len(canopies))]
        match rng.choice(["canopy", "crop", "mosaic", "close_up", "no_rice"], p=[0.4, 0.15, 0.07, 0.28, 0.1]):
            case "canopy":
                yield _simulate_labelled_frame(canopy, rng)
            case "crop":
                crop = quality_frames.crop_view(canopy, rng, min_side_fraction=0.06)
                yield _LabelledFrame(quality_frames.simulate_frame(crop, rng), USABLE)
            case "mosaic":
                similar_canopies = [view for view in canopies if view.pixels.shape == canopy.pixels.shape]
                yield _simulate_labelled_frame(quality_frames.build_mosaic(similar_canopies, rng), rng)
            case "close_up":
                close_up = quality_frames.draw_close_up_view(canopy, rng)
                yield _LabelledFrame(close_up, USABLE)
                yield _simulate_labelled_frame(close_up, rng)
            case _:
                view = quality_frames.draw_view_without_rice(rng)
                yield _LabelledFrame(quality_frames.simulate_frame(view, rng), reasons.NO_RICE)
