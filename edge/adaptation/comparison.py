"""Comparing two models on a station's reviewed photos, for `edge model install`."""

from contextlib import closing

import numpy as np

from edge.adaptation.labels import select_review_items
from edge.adaptation.metrics import Metrics, get_lesion_diagnosis
from edge.adaptation.samples import ProgressCallback, group_items_by_photo
from edge.adaptation.status import MetricChange
from edge.config.station import Station
from edge.domain.detection import OTHER
from edge.inference.runtime import Model
from edge.inference.scanner import Scanner
from edge.storage.connections import open_station_database
from edge.storage.files import find_original_path

_MAX_PHOTO_COUNT = 100  # This keeps an installation on a Raspberry Pi within a few minutes.


def compare_models(
    station: Station, previous_model: Model, new_model: Model, report_progress: ProgressCallback
) -> tuple[MetricChange, ...]:
    """Scan the newest reviewed photos of `station` with both models. With no such photo, the result is empty."""
    with closing(open_station_database(station, create=False)) as database, database.read() as connection:
        photo_groups = group_items_by_photo(select_review_items(connection))
        paths = [find_original_path(connection, items[0].photo.id) for items in photo_groups]
    photos = [(path, items) for path, items in zip(paths, photo_groups) if path][:_MAX_PHOTO_COUNT]

    previous_metrics = Metrics()
    new_metrics = Metrics()
    previous_scanner = Scanner(previous_model, station.config.model.thread_count)
    new_scanner = Scanner(new_model, station.config.model.thread_count)
    for path, items in report_progress(photos, len(photos), "Comparing"):
        scan = new_scanner.prepare_photo(path)
        for scanner, metrics in ((previous_scanner, previous_metrics), (new_scanner, new_metrics)):
            detection = scanner.analyze_photo(scan).detection
            for item in items:
                diagnosis = get_lesion_diagnosis(detection, np.array([item.lesion.to_lesion().box]))
                metrics.add_diagnosis(item.track.verdict or OTHER, diagnosis)
    return new_metrics.list_changes(previous_metrics)
