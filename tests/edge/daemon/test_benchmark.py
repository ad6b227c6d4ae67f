from tests.support.commands import run_edge
from tests.support.photos import write_photo


def test_bench_times_each_stage_and_stores_nothing(watch_directory, station):
    output = run_edge("bench", write_photo(watch_directory / "1.jpg", lesion_count=2)).stdout

    for stage in ("decode", "screen", "verify", "commit", "total", "peak memory"):
        assert stage in output
    assert not station.data_directory.exists()
