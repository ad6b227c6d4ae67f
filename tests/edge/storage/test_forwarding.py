from edge.storage.forwarding import SyncProgress, load_progress, save_progress
from edge.storage.key_values import get_value, set_value


def test_sync_progress_is_saved_with_stable_keys(database):
    progress = SyncProgress(
        batch_count=7,
        batch_size=51,
        crop_day="2026-08-01",
        crop_count=4,
        synced_at="2026-08-01T09:00:00+00:00",
        error="timeout",
        schema_revision="0002",
        cameras_digest="abc",
        device_id="def",
        inherited_until="2026-07-01T09:00:00+00:00",
    )
    with database.write() as connection:
        save_progress(connection, progress)
        assert get_value(connection, "sync") == {
            "batches": 7,
            "size": 51,
            "crop_day": "2026-08-01",
            "crops": 4,
            "at": "2026-08-01T09:00:00+00:00",
            "error": "timeout",
            "schema": "0002",
            "cameras": "abc",
            "device": "def",
            "inherited_until": "2026-07-01T09:00:00+00:00",
        }
        assert load_progress(connection) == progress


def test_sync_progress_of_another_release_may_have_missing_or_unknown_keys(database):
    with database.write() as connection:
        set_value(connection, "sync", {"batches": 7, "unknown": True})
        assert load_progress(connection) == SyncProgress(batch_count=7)
