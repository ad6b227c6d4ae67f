"""Measure the alert latency and the false alarms of each sensitivity, from pixels to messages.

    python -m tests.bench.seasons DATA [--photos-a-day N] [--cameras N] [--tiles COLUMNS ROWS] [--clear]

DATA contains the reference photos. A camera's view is tiled from healthy canopy and young rice in mud, and real lesions
are blended onto its blades. Each tile moves independently, the lighting varies, and new growth replaces the leaves.
"""

import argparse
from contextlib import closing
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from edge.alerting.intake import extract_lesions, record_photo
from edge.domain.alert_policy import POLICIES
from edge.inference.boxes import is_center_in_any_zone
from edge.inference.registry import load_model
from edge.inference.scanner import Scanner
from edge.storage import schema
from edge.storage.connections import open_station_database
from edge.system import clock
from tests.bench.harness import create_temporary_station, report_metric
from tests.support.history import make_photo_record
from tests.support.photos import encode_image
from tests.support.stations import override_config, read_rows
from train.data.dataset import read_examples
from train.data.paste import LesionCutout, cut_lesion, paste_lesion
from train.data.photos import BLAST_CLASS, TrainingPhoto, load_photos

TILE_SIZE = (480, 640)  # width and height in pixels
TILE_MARGIN_PIXELS = 70  # no lesion is centered this close to a tile's border
REGROWTH_DAYS = 8
OCCLUSION_PROBABILITY = 0.25
MAX_PHOTOS_PER_DATASET = 100
DAY_COUNTS_BY_SCENARIO = {"healthy": 21, "one lesion": 3, "two lesions": 3, "epidemic": 10}
SCENARIOS = tuple(DAY_COUNTS_BY_SCENARIO)


@dataclass(frozen=True)
class _SourceImages:
    canopy_photos: list[TrainingPhoto]
    young_rice_photos: list[TrainingPhoto]
    cutouts: list[LesionCutout]


@dataclass(frozen=True)
class _SimulatedLesion:
    tile_index: int
    cutout: LesionCutout
    blade_point: np.ndarray  # x, y and the blade's angle
    onset_day: int
    appearance_seed: int


@dataclass(frozen=True)
class _Message:
    kind: str
    elapsed_days: float


def _get_lesion_count(scenario, day):
    if scenario == "epidemic":
        return int(2 ** (day / 3))
    return {"healthy": 0, "one lesion": 1, "two lesions": 2}[scenario]


def _load_dataset_photos(directory, split, kind):
    examples = [example for example in read_examples([directory]) if example.split == split and example.kind == kind]
    return load_photos(examples[:MAX_PHOTOS_PER_DATASET], ["blast"], box_scale=1.0)


def _is_detected(scanner, photo, box):
    scan = scanner.analyze_photo(scanner.prepare_photo(Image.fromarray(photo.levels[0])))
    detected_boxes = np.array([lesion.box for lesion in scan.detection.lesions]).reshape(-1, 4)
    return is_center_in_any_zone(detected_boxes, box[None]).any()


def _load_source_images(data_directory, split, scanner=None):
    """Load the tiles and lesions of `split`. With `scanner`, use only lesions that it detects in their close-ups."""
    cutouts = []
    for photo in _load_dataset_photos(data_directory / "lesions", split, "blast"):
        for box in photo.boxes[photo.box_labels == BLAST_CLASS]:
            if scanner and not _is_detected(scanner, photo, box):
                continue
            box_width = np.ptp(box[::2])
            if box_width >= photo.size.max() / 3:
                continue
            cutout = cut_lesion(photo, box, BLAST_CLASS)
            if cutout:
                cutouts.append(cutout)
    canopy_photos = [
        photo
        for photo in _load_dataset_photos(data_directory / "canopy", split, "healthy")
        if tuple(photo.size) == TILE_SIZE and len(photo.blade_points)
    ]
    young_rice_photos = _load_dataset_photos(data_directory / "young-paddy", split, "healthy")
    return _SourceImages(canopy_photos, young_rice_photos, cutouts)


class _SimulatedCamera:
    """A view of `tile_grid` (columns, rows) tiles, whose rows alternate between canopy and young rice."""

    def __init__(self, source_images, seed, tile_grid):
        self._rng = np.random.default_rng(seed)
        self._cutouts = source_images.cutouts
        self._column_count, self._row_count = tile_grid
        self._candidates_by_tile = []
        for row in range(self._row_count):
            candidates = source_images.canopy_photos if row % 2 == 0 else source_images.young_rice_photos
            self._candidates_by_tile += [candidates] * self._column_count
        self._tile_photos = [self._rng.choice(candidates) for candidates in self._candidates_by_tile]
        self._tile_offsets = np.zeros((len(self._tile_photos), 2))
        self._lesions = []

    def generate_frames(self, scenario, photos_per_day):
        """Yield the hours since the start, and the JPEG, of each frame of `scenario`."""
        for day in range(DAY_COUNTS_BY_SCENARIO[scenario]):
            self._replace_healthy_tiles(day)
            self._add_lesions(day, _get_lesion_count(scenario, day))
            self._tile_offsets += self._rng.normal(0, 5, self._tile_offsets.shape)
            wind_pixels = self._rng.choice([3, 8, 20])
            for hour in np.linspace(8, 16, photos_per_day):
                yield 24 * day + hour, encode_image(self._render_frame(day, wind_pixels))

    def _replace_healthy_tiles(self, day):
        infected_indexes = {lesion.tile_index for lesion in self._lesions}
        for tile_index, candidates in enumerate(self._candidates_by_tile):
            if (day + tile_index) % REGROWTH_DAYS == 0 and tile_index not in infected_indexes:
                self._tile_photos[tile_index] = self._rng.choice(candidates)
                self._tile_offsets[tile_index] = 0

    def _add_lesions(self, day, target_count):
        """Add lesions up to `target_count` in the first row, which is canopy and so has blades that are wide enough."""
        max_position = np.subtract(TILE_SIZE, TILE_MARGIN_PIXELS)
        while len(self._lesions) < target_count:
            tile_index = self._rng.integers(self._column_count)
            blade_points = self._tile_photos[tile_index].blade_points
            positions = blade_points[:, :2]
            is_interior = ((positions > TILE_MARGIN_PIXELS) & (positions < max_position)).all(1)
            if is_interior.any():
                cutout = self._rng.choice(self._cutouts)
                blade_point = self._rng.choice(blade_points[is_interior])
                appearance_seed = self._rng.integers(2**31)
                self._lesions.append(_SimulatedLesion(tile_index, cutout, blade_point, day, appearance_seed))

    def _render_frame(self, day, wind_pixels):
        tiles = [cv2.resize(photo.levels[0], TILE_SIZE) for photo in self._tile_photos]
        for lesion in self._lesions:
            if self._rng.random() > OCCLUSION_PROBABILITY:
                paste_lesion(
                    tiles[lesion.tile_index],
                    np.random.default_rng(lesion.appearance_seed),
                    lesion.cutout,
                    center=lesion.blade_point[:2],
                    length=min(24 + 3 * (day - lesion.onset_day), 36),
                    angle=lesion.blade_point[2],
                )
        tiles = [self._apply_wind(tile, offset, wind_pixels) for tile, offset in zip(tiles, self._tile_offsets)]
        row_starts = range(0, len(tiles), self._column_count)
        frame = np.vstack([np.hstack(tiles[start : start + self._column_count]) for start in row_starts])
        return Image.fromarray(self._apply_lighting(frame))

    def _apply_wind(self, tile, offset, wind_pixels):
        center = np.divide(TILE_SIZE, 2).tolist()
        matrix = cv2.getRotationMatrix2D(center, self._rng.normal(0, wind_pixels / 6), 1)
        matrix[:, 2] += offset + self._rng.normal(0, wind_pixels, 2)
        return cv2.warpAffine(tile, matrix, TILE_SIZE, borderMode=cv2.BORDER_REFLECT)

    def _apply_lighting(self, frame):
        gamma = self._rng.uniform(0.85, 1.25)
        exposure = self._rng.uniform(0.75, 1.1)
        channel_gains = self._rng.normal(1, 0.03, 3)
        tone_curves = np.linspace(0, 1, 256)[:, None] ** gamma * exposure * channel_gains
        lookup_table = (255 * tone_curves.clip(0, 1)).astype(np.uint8)
        return cv2.LUT(frame, lookup_table[None])


def _scan_frames(station, scanner, season_start, frames):
    """Yield the photo record and the observed lesions of each of `frames`."""
    for elapsed_hours, jpeg in frames:
        scan = scanner.scan(jpeg)
        width, height = scan.size
        taken_at = season_start + timedelta(hours=elapsed_hours)
        photo = make_photo_record(station, "east", taken_at, scan.status, width=width, height=height)
        yield photo, extract_lesions(photo, scan, scanner.model.metadata.threshold)


def _collect_messages(station, scanned_photos, season_start):
    """Record `scanned_photos` in a new database, return the messages that they cause, and delete the database."""
    with closing(open_station_database(station)) as database:
        with database.write() as connection:
            for photo, observed_lesions in scanned_photos:
                record_photo(connection, station, photo, observed_lesions)
        alerts = [alert for alert in read_rows(database, schema.alerts) if not alert.is_void]
    station.database_path.unlink()
    return [_Message(alert.kind, (alert.occurred_at - season_start) / timedelta(days=1)) for alert in alerts]


def _has_early_outbreak(messages):
    return any(message.kind == "outbreak" and message.elapsed_days < 8 for message in messages)


def _format_summary(scenario, messages_by_camera):
    camera_count = len(messages_by_camera)
    if scenario == "healthy":
        kinds = [message.kind for messages in messages_by_camera for message in messages]
        camera_days = DAY_COUNTS_BY_SCENARIO[scenario] * camera_count
        return f"{len(kinds)} messages, {kinds.count('outbreak')} of them outbreaks, in {camera_days} camera-days"
    if scenario == "epidemic":
        early_count = sum(1 for messages in messages_by_camera if _has_early_outbreak(messages))
        max_message_count = max(map(len, messages_by_camera))
        return f"outbreak within 8 days at {early_count} of {camera_count}; at most {max_message_count} messages"
    notified_count = sum(1 for messages in messages_by_camera if messages)
    return f"notified within 3 days at {notified_count} of {camera_count}"


def _parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--photos-a-day", dest="photos_per_day", type=int, default=5)
    parser.add_argument("--cameras", dest="camera_count", type=int, default=10)
    parser.add_argument("--tiles", type=int, nargs=2, default=(4, 2), help="10 4 gives 12 MP")
    parser.add_argument("--clear", action="store_true", help="exclude lesions that are not detected even in close-ups")
    parser.add_argument("--split", default="test")
    parser.add_argument("--only", choices=SCENARIOS, nargs="+", default=SCENARIOS)
    return parser.parse_args()


def main():
    """Simulate each scenario, and summarise its messages at each sensitivity."""
    options = _parse_arguments()
    season_start = clock.now().replace(hour=0, minute=0) - timedelta(days=30)
    with create_temporary_station() as station:
        scanner = Scanner(load_model(station), thread_count=1)
        source_images = _load_source_images(options.data, options.split, scanner if options.clear else None)
        for scenario in options.only:
            results: dict[str, list[list[_Message]]] = {sensitivity: [] for sensitivity in POLICIES}
            for camera_index in range(options.camera_count):
                seed = [SCENARIOS.index(scenario), camera_index]
                camera = _SimulatedCamera(source_images, seed, options.tiles)
                frames = camera.generate_frames(scenario, options.photos_per_day)
                scanned_photos = list(_scan_frames(station, scanner, season_start, frames))
                for sensitivity, messages_by_camera in results.items():
                    configured_station = override_config(station, alerts={"sensitivity": sensitivity})
                    messages_by_camera.append(_collect_messages(configured_station, scanned_photos, season_start))
            for sensitivity, messages_by_camera in results.items():
                report_metric(f"{scenario}, {sensitivity}", _format_summary(scenario, messages_by_camera))


if __name__ == "__main__":
    main()
