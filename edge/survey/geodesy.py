"""Distances, medians and clusters of GPS positions, on a spherical Earth."""

import math
from collections.abc import Sequence

import numpy as np

from edge.imaging.metadata import Position

_EARTH_RADIUS_METERS = 6_371_000


def to_cartesian(positions: Sequence[Position]) -> np.ndarray:
    """Return `positions` as (N, 3) Earth-centered coordinates in meters.

    Euclidean distance between nearby points is then correct at any latitude, and across the antimeridian.
    """
    degrees = [(position.latitude, position.longitude) for position in positions]
    latitudes, longitudes = np.radians(degrees).reshape(-1, 2).T
    x = np.cos(latitudes) * np.cos(longitudes)
    y = np.cos(latitudes) * np.sin(longitudes)
    z = np.sin(latitudes)
    return _EARTH_RADIUS_METERS * np.stack([x, y, z], axis=1)


def compute_median_position(positions: Sequence[Position]) -> Position | None:
    """Return the coordinate-wise median of `positions`, which is robust to a stray GPS fix; None if there are none."""
    if not positions:
        return None
    x, y, z = np.median(to_cartesian(positions), axis=0).tolist()
    return Position(math.degrees(math.atan2(z, math.hypot(x, y))), math.degrees(math.atan2(y, x)))


def compute_offset_meters(origin: Position, position: Position) -> tuple[float, float]:
    """Return how far east and north of `origin` the nearby `position` is, by an equirectangular projection."""
    longitude_difference = (position.longitude - origin.longitude + 180) % 360 - 180  # from -180 to 180
    east_radians = math.radians(longitude_difference) * math.cos(math.radians(origin.latitude))
    north_radians = math.radians(position.latitude - origin.latitude)
    return _EARTH_RADIUS_METERS * east_radians, _EARTH_RADIUS_METERS * north_radians


def cluster_positions(positions: Sequence[Position], gap_meters: float) -> list[int]:
    """Return a cluster number for each of `positions`, counting from 1 in order of first appearance.

    This is single-linkage clustering: two positions within `gap_meters` of each other are in the same cluster.
    """
    points = to_cartesian(positions)
    cluster_numbers = np.zeros(len(points), int)
    unvisited_indices = np.arange(len(points))
    cluster_number = 0
    while len(unvisited_indices):
        cluster_number += 1
        frontier = [unvisited_indices[0]]
        unvisited_indices = unvisited_indices[1:]
        while frontier:
            index = frontier.pop()
            cluster_numbers[index] = cluster_number
            is_neighbor = ((points[unvisited_indices] - points[index]) ** 2).sum(axis=1) <= gap_meters**2
            frontier.extend(unvisited_indices[is_neighbor])
            unvisited_indices = unvisited_indices[~is_neighbor]
    return list(cluster_numbers.tolist())
