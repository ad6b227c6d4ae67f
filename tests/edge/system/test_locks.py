import time

import pytest

from edge.system.locks import acquire_lock, hold_lock, open_lock


@pytest.mark.parametrize("name", [".", "new.lock"], ids=["directory", "file"])
def test_exclusive_lock_excludes_others_until_it_is_released(tmp_path, name):
    with open_lock(tmp_path / name) as descriptor:
        with hold_lock(tmp_path / name):
            assert not acquire_lock(descriptor, shared=True, timeout_seconds=0)
        assert acquire_lock(descriptor, timeout_seconds=0)


def test_shared_lock_admits_only_other_shared_locks(tmp_path):
    with open_lock(tmp_path) as first_descriptor, open_lock(tmp_path) as second_descriptor:
        acquire_lock(first_descriptor, shared=True)
        assert not acquire_lock(second_descriptor, timeout_seconds=0)
        assert acquire_lock(second_descriptor, shared=True, timeout_seconds=0)


def test_acquisition_retries_until_the_timeout(tmp_path):
    with hold_lock(tmp_path), open_lock(tmp_path) as descriptor:
        start_seconds = time.monotonic()
        assert not acquire_lock(descriptor, timeout_seconds=0.2)
        assert time.monotonic() - start_seconds >= 0.2
