"""Measure the CPU time of tracking and alerting per photo, early and late in a season of 100 photos a day."""

import statistics
import time
from contextlib import closing
from dataclasses import replace
from datetime import timedelta

from edge.alerting.intake import record_photo
from edge.storage.connections import open_station_database
from edge.system import clock
from tests.bench.harness import create_temporary_station, report_metric
from tests.support.history import make_lesions, make_photo_record

DAY_COUNT = 30
PHOTOS_PER_DAY = 100
MAX_SLOWDOWN = 1.5
TOLERANCE_MS = 1


def _make_subthreshold_lesions(photo_index):
    persistent_lesions = make_lesions(4, margin=-2)
    transient_lesions = make_lesions(4, first_identity=9 + 4 * photo_index, margin=-2)
    return persistent_lesions + transient_lesions


def _make_outbreak_lesions(_photo_index):
    return make_lesions(20)


def _measure_recording_ms(station, get_lesions, photo_indexes):
    """Return the CPU milliseconds to record each of `photo_indexes`, whose lesions are `get_lesions(index)`."""
    season_start = clock.now() - timedelta(days=DAY_COUNT + 1)
    durations_ms = []
    with closing(open_station_database(station)) as database, database.write() as connection:
        for photo_index in photo_indexes:
            day, index_in_day = divmod(photo_index, PHOTOS_PER_DAY)
            photo = make_photo_record(station, "east", season_start + timedelta(days=day, minutes=5 * index_in_day))
            lesions = get_lesions(photo_index)
            observed_lesions = [lesion.make_observation(photo.id, index) for index, lesion in enumerate(lesions)]
            started_at = time.process_time()
            record_photo(connection, station, photo, observed_lesions)
            durations_ms.append(1000 * (time.process_time() - started_at))
    return durations_ms


def _benchmark_season(base_station, name, get_lesions, photo_indexes, has_limit=True):
    """Compare the sixth and the last day of recording `photo_indexes` in a new database."""
    station = replace(base_station, data_directory=base_station.data_directory / name)
    durations_ms = _measure_recording_ms(station, get_lesions, photo_indexes)
    early_ms = statistics.mean(durations_ms[5 * PHOTOS_PER_DAY : 6 * PHOTOS_PER_DAY])
    late_ms = statistics.mean(durations_ms[-PHOTOS_PER_DAY:])
    is_within_limit = not has_limit or late_ms < MAX_SLOWDOWN * early_ms + TOLERANCE_MS
    report_metric(f"{name}, ms: sixth day and last", (round(early_ms, 1), round(late_ms, 1)), is_within_limit)


def main():
    """Measure three seasons in chronological order, and part of one in reverse order."""
    photo_indexes = range(DAY_COUNT * PHOTOS_PER_DAY)
    reversed_indexes = range(10 * PHOTOS_PER_DAY)[::-1]
    with create_temporary_station() as station:
        _benchmark_season(station, "no detections", lambda _photo_index: [], photo_indexes)
        _benchmark_season(
            station,
            "four persistent and four transient subthreshold detections",
            _make_subthreshold_lesions,
            photo_indexes,
        )
        _benchmark_season(station, "an outbreak of 20 lesions", _make_outbreak_lesions, photo_indexes)
        _benchmark_season(
            station,
            "the outbreak's first ten days, newest first",
            _make_outbreak_lesions,
            reversed_indexes,
            has_limit=False,
        )


if __name__ == "__main__":
    main()
