"""Data echoing. A batch costs more to generate than to train on, so each is used several times, flipped differently."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

_MAX_POOL_SIZE = 60  # batches in one round, so that a batch recurs only after many others


class EchoBuffer[Batch]:
    """A pool of batches that is cycled `echo_count` times, which is one round, and then replaced.

    A step's batch depends only on `seed` and the step's index, so a resumed run sees the same batches.
    """

    def __init__(self, sample_batch: Callable[[Generator], Batch], echo_count: int, step_count: int, seed: int) -> None:
        self._sample_batch = sample_batch
        self._seed = seed
        self._pool_size = min(_MAX_POOL_SIZE, math.ceil(step_count / echo_count))
        self._pool: dict[int, Batch] = {}
        self._round_index = -1
        self.steps_per_round = self._pool_size * echo_count

    def get_batch(self, step: int) -> Batch:
        """Return the batch for `step`, generating it on its first use in the round."""
        round_index = step // self.steps_per_round
        if round_index != self._round_index:
            self._round_index = round_index
            self._pool = {}
        pool_index = step % self._pool_size
        if pool_index not in self._pool:
            rng = np.random.default_rng([self._seed, round_index, pool_index, 1])
            self._pool[pool_index] = self._sample_batch(rng)
        return self._pool[pool_index]


@dataclass(frozen=True)
class DihedralTransform:
    """One of the eight symmetries of a square: optional flips, followed by an optional transposition."""

    flip_x: bool
    flip_y: bool
    transpose: bool

    @classmethod
    def sample_uniformly(cls, rng: Generator) -> DihedralTransform:
        """Return one of the eight transforms, each with equal probability."""
        flip_x, flip_y, transpose = (rng.random(3) < 0.5).tolist()
        return cls(flip_x, flip_y, transpose)

    def transform_maps(self, maps: Tensor) -> Tensor:
        """Transform images or feature `maps` of shape (N, rows, columns, channels)."""
        flipped_axes = []
        if self.flip_x:
            flipped_axes.append(2)
        if self.flip_y:
            flipped_axes.append(1)
        maps = maps.flip(flipped_axes)
        return maps.transpose(1, 2).contiguous() if self.transpose else maps

    def transform_offsets(self, offsets: Tensor) -> Tensor:
        """Transform (x, y) `offsets` of shape (..., 2)."""
        signs = torch.tensor([-1 if self.flip_x else 1, -1 if self.flip_y else 1])
        return self.transform_sizes(offsets * signs)

    def transform_sizes(self, sizes: Tensor) -> Tensor:
        """Transform (width, height) `sizes` of shape (..., 2), which only a transposition changes."""
        return sizes.flip(-1) if self.transpose else sizes
