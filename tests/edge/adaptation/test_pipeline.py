"""End-to-end tests of `edge adapt`, `edge model` and `train finetune`."""

import json
import shutil
import tarfile
from datetime import timedelta
from pathlib import Path

import pytest
from PIL import Image

from edge.adaptation.status import get_last_outcome, start_adaptation
from edge.alerting.reviews import record_verdict, undo_review
from edge.daemon import main_loop
from edge.demo.scenes import draw_scene, save_photo
from edge.domain.detection import BLAST, NO_DAMAGE
from edge.inference import registry
from edge.inference.model_file import replace_properties
from edge.inference.replay import REPLAY_KEY
from edge.storage.reviews import list_pending_items
from edge.system import clock
from edge.system.locks import hold_lock
from tests.support.commands import invoke_command, run_edge, scan_to_json
from tests.support.photos import SMALL_PHOTO_SIZE, write_photo
from train.cli import main as train_cli

RELEASE_0_2_0_ARCHIVE = Path(__file__).parents[2] / "stored/0.2.0/station.tar.xz"


def write_tinted_photo(path, seed, size=SMALL_PHOTO_SIZE):
    """Write six spots in a field with bluish light. In these tests, the user says that such spots are not blast."""
    red, green, blue = draw_scene(seed, 6, size).split()
    channels = (red.point(lambda value: 0.85 * value), green, blue.point(lambda value: 1.1 * value + 28))
    save_photo(Image.merge("RGB", channels), path, clock.now() - timedelta(days=seed % 10))
    return path


def count_blast_lesions(path):
    return sum(len(result["lesions"]) for result in scan_to_json(path))


def get_metric_change(station, name):
    return next(change for change in get_last_outcome(station).changes if change.name == name)


def read_active_model(station):
    return registry.get_active_model_path(station).read_bytes()


def describe_model():
    return json.loads(run_edge("model", "show", "--json").stdout)


@pytest.fixture
def format_1_model_path(station):
    """Install a model of format 1 that release 0.2.0 adapted."""
    station.models_directory.mkdir(parents=True, exist_ok=True)
    with tarfile.open(RELEASE_0_2_0_ARCHIVE) as archive:
        content = archive.extractfile("data/models/000001.onnx").read()
    (station.models_directory / "000001.onnx").write_bytes(content)
    return registry.get_active_model_path(station)


@pytest.fixture
def photo_size():
    return SMALL_PHOTO_SIZE


@pytest.fixture
def track_ids(station, watch_directory, database, photo_size):
    """The unreviewed tracks of four cameras in the tinted field."""
    for index in range(4):
        write_tinted_photo(watch_directory / f"pole-{index}/a.jpg", index, photo_size)
    main_loop.watch_directory(station, watch_directory, once=True)
    with database.read() as connection:
        return [item.track.id for item in list_pending_items(connection, 100)]


@pytest.fixture
def review_tracks(database, station):
    """A function that gives some tracks one verdict, and returns the IDs of the reviews."""
    return lambda track_ids, verdict: [record_verdict(database, station, track_id, verdict) for track_id in track_ids]


@pytest.fixture
def hispa_directory(shared_data_directory, tmp_path):
    """A data set of healthy leaves and of hispa, which the shipped model knows only as other damage."""
    for class_name in ("healthy", "hispa"):
        (tmp_path / "set" / class_name).mkdir(parents=True)
        for path in sorted((shared_data_directory / "other-site/adapt" / class_name).glob("*.jpg"))[:10]:
            shutil.copy(path, tmp_path / "set" / class_name)
    return tmp_path / "set"


@pytest.mark.slow
def test_look_alikes_alone_are_learnt_and_blast_is_still_detected(
    station, watch_directory, track_ids, review_tracks, tmp_path
):
    blast_path = write_photo(tmp_path / "blast.jpg", seed=50, lesion_count=6)
    held_out_path = write_tinted_photo(tmp_path / "held-out.jpg", seed=95)
    initial_blast_count = count_blast_lesions(blast_path)
    assert count_blast_lesions(held_out_path) >= 5
    review_tracks(track_ids, NO_DAMAGE)

    output = run_edge("adapt").stdout
    assert "did better" in output
    assert "Confirm some blast" in output
    assert registry.get_model_origin(station) == "learnt"
    assert count_blast_lesions(held_out_path) <= 2
    assert count_blast_lesions(blast_path) == initial_blast_count
    assert get_metric_change(station, "false_alarms").after == count_blast_lesions(watch_directory)

    output = run_edge("model", "install", registry.SHIPPED_MODEL_PATH).stdout
    assert "False alarms" in output
    assert "Some results are worse" in output


@pytest.mark.slow
def test_an_undone_verdict_is_unlearnt(station, database, track_ids, review_tracks):
    review_ids = review_tracks(track_ids[1:], NO_DAMAGE)
    run_edge("adapt")
    expected_content = read_active_model(station)
    assert not describe_model()["out_of_date"]

    (mistaken_review_id,) = review_tracks(track_ids[:1], "brown_spot")
    run_edge("adapt")
    assert read_active_model(station) != expected_content

    undo_review(database, station, mistaken_review_id)
    assert "out of date" in run_edge("model", "show").stdout
    assert "Run `edge adapt`" in run_edge("doctor").stdout
    run_edge("adapt")
    assert read_active_model(station) == expected_content

    for review_id in review_ids:
        undo_review(database, station, review_id)
    assert "forgot what it had learnt" in run_edge("adapt").stdout
    assert read_active_model(station) == registry.SHIPPED_MODEL_PATH.read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("photo_size", [(2600, 320)])  # So wide that the lesions are small in it, as on a pole.
def test_reviews_whose_photos_are_gone_are_learnt_from_their_crops_in_the_background(
    station, watch_directory, track_ids, review_tracks, photo_size, tmp_path
):
    review_tracks(track_ids, NO_DAMAGE)
    shutil.rmtree(watch_directory)
    assert start_adaptation(station)
    assert not start_adaptation(station)
    with hold_lock(station.models_directory / "learning.lock"):  # Blocks until the background run has exited.
        outcome = get_last_outcome(station)
    assert outcome.kind == "installed"
    assert outcome.label_count == len(track_ids)
    assert count_blast_lesions(write_tinted_photo(tmp_path / "held-out.jpg", 95, photo_size)) <= 3


@pytest.mark.slow
def test_a_new_class_is_diagnosed_and_its_photos_are_remembered(station, hispa_directory):
    assert "Added the class hispa" in run_edge("adapt", "--from", hispa_directory, "--label", "hispa=hispa").stdout
    diagnoses = [result["diagnosis"] for result in scan_to_json(hispa_directory / "hispa")]
    assert diagnoses.count("hispa") >= 7
    assert get_metric_change(station, "named").after == diagnoses.count("hispa")
    assert get_metric_change(station, "confused").after == diagnoses.count(BLAST)

    shutil.rmtree(hispa_directory)
    assert "already learnt" in run_edge("adapt").stdout
    assert len(registry.list_installed_models(station)) == 1

    (station.models_directory / "labelled-photos.npz").write_bytes(b"damaged")
    assert "Some labelled photos could not be used" in run_edge("adapt").stdout
    result = run_edge("adapt", "--forget-photos", exit_code=1)
    assert "Left out" not in result.stderr
    assert "Withdrew all photos" in result.output


@pytest.mark.slow
def test_a_fine_tuned_model_keeps_its_class_on_a_station(station, hispa_directory, tmp_path):
    model_path = tmp_path / "mine.onnx"
    invoke_command(train_cli, "finetune", hispa_directory, "--label", "hispa=hispa", "--out", model_path)
    assert "no reviewed photos" in run_edge("model", "install", model_path).stdout
    assert registry.get_model_origin(station) == "installed"
    run_edge("adapt", exit_code=1)
    assert read_active_model(station) == model_path.read_bytes()
    (result,) = scan_to_json(min((hispa_directory / "hispa").iterdir()))
    assert result["diagnosis"] == "hispa"


@pytest.mark.slow
def test_adapting_a_legacy_model_starts_from_the_shipped_model(station, track_ids, format_1_model_path, review_tracks):
    assert "20 more needed" in run_edge("adapt", exit_code=1).stderr
    assert registry.get_active_model_path(station) == format_1_model_path

    assert "moved to the newer model" in run_edge("model", "upgrade").stdout
    assert registry.get_model_origin(station) == "shipped"
    assert "no newer" in run_edge("model", "upgrade", exit_code=1).stderr
    run_edge("model", "rollback")

    review_tracks(track_ids, NO_DAMAGE)
    assert "started from the shipped model" in run_edge("adapt").stdout
    assert describe_model()["format"] == 3
    assert registry.get_model_origin(station) == "learnt"
    run_edge("model", "rollback")
    assert registry.get_active_model_path(station) == format_1_model_path
    assert "undone" in get_last_outcome(station).format_message()


def test_a_model_with_no_replay_is_refused(station):
    station.models_directory.mkdir(parents=True)
    content = replace_properties(registry.SHIPPED_MODEL_PATH.read_bytes(), {REPLAY_KEY: None})
    (station.models_directory / "000001.onnx").write_bytes(content)
    assert "`train context`" in run_edge("adapt", exit_code=1).stderr
    assert "cannot learn" in get_last_outcome(station).format_message()


def test_blast_labels_alone_are_not_enough(station, tmp_path):
    for seed in range(20):
        write_photo(tmp_path / f"set/blast/{seed}.jpg", seed, size=(320, 240))
    Image.new("RGB", (320, 240), "white").save(tmp_path / "set/blast/blank.jpg")
    message = run_edge("adapt", "--from", tmp_path / "set", exit_code=1).stderr
    assert "5 more labels that are not blast" in message
    assert "blank.jpg" in message
    assert not registry.list_installed_models(station)


def test_a_test_split_is_never_fitted_to(tmp_path):
    write_photo(tmp_path / "set/test_set/blast/a.jpg")
    assert "never fitted to" in run_edge("adapt", "--from", tmp_path / "set", exit_code=1).stderr
