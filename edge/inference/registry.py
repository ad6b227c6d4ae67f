"""A station's model files: installing, verifying and rolling back, and finding the active one.

Installed models are numbered files in the station's models directory. The one with the highest number is active. If
there is none, the shipped model is active. Slow imports are inside functions, so that commands start quickly.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from edge.config.station import Station
from edge.inference.model_metadata import ModelMetadata
from edge.system.errors import UserError
from edge.system.files import move_durably, write_atomically
from edge.system.locks import acquire_lock, open_lock
from edge.system.stored_json import InvalidDataError, validate_data

if TYPE_CHECKING:
    from edge.inference.runtime import Model

SHIPPED_MODEL_PATH = Path(__file__).parents[1] / "default.onnx"
MAX_MODEL_BYTES = 200_000_000
ADAPTED_TO_KEY = "adapted_to"  # In `ModelMetadata.training`: the number of labels to which the model was adapted.

_TRIAL_PHOTO_PATH = Path(__file__).with_name("trial.jpg")  # A synthetic photo with six lesions.
_LOCK_TIMEOUT_SECONDS = 3.0  # Long enough for another installation to finish, but not for an adaptation.
_NUMBER_DIGITS = 6
_NUMBER_GLOB = "[0-9]" * _NUMBER_DIGITS
_MAX_SCORE = 1 + 1e-5  # Allows for rounding errors.


def list_installed_models(station: Station) -> list[Path]:
    """Return the paths of the models installed on `station`, oldest first, without those that were rolled back."""
    return sorted(station.models_directory.glob(f"{_NUMBER_GLOB}.onnx"))


def get_active_model_path(station: Station) -> Path:
    """Return the path of the model that `station` uses."""
    installed_paths = list_installed_models(station)
    return installed_paths[-1] if installed_paths else SHIPPED_MODEL_PATH


def load_model(station: Station, path: Path | None = None) -> Model:
    """Load the model at `path`, by default the active one, with the head that the configuration of `station` selects.

    Raises:
        UserError: The file is unreadable or is not a usable model.
    """
    from edge.inference.runtime import Model

    return Model(path or get_active_model_path(station), station.config.model.head)


def get_model_origin(station: Station) -> Literal["shipped", "learnt", "installed"]:
    """Return whether the active model of `station` is the shipped one, an adapted one, or another installed one."""
    if not list_installed_models(station):
        return "shipped"
    from edge.inference.model_file import read_model_metadata

    metadata = read_model_metadata(get_active_model_path(station))
    if metadata and ADAPTED_TO_KEY in metadata.training:
        return "learnt"
    return "shipped" if metadata == read_model_metadata(SHIPPED_MODEL_PATH) else "installed"


def read_adapted_training(station: Station) -> dict[str, Any] | None:
    """Return `ModelMetadata.training` of the active model of `station`, or None if that model is not adapted."""
    if not list_installed_models(station):
        return None
    from edge.inference.model_file import read_model_metadata

    metadata = read_model_metadata(get_active_model_path(station))
    return metadata.training if metadata and ADAPTED_TO_KEY in metadata.training else None


def is_shipped_model_newer(station: Station) -> bool:
    """Return whether the shipped model has a later format or training date than the active model of `station`.

    Adaptation changes neither, so an adapted model is as old as its network.
    """
    if not list_installed_models(station):
        return False
    from edge.inference.model_file import read_model_metadata

    active_metadata = read_model_metadata(get_active_model_path(station))
    shipped_metadata = read_model_metadata(SHIPPED_MODEL_PATH)
    if active_metadata is None or shipped_metadata is None:
        return False
    return _get_release_key(shipped_metadata) > _get_release_key(active_metadata)


@contextmanager
def lock_models(station: Station) -> Iterator[None]:
    """Hold the lock for changing the model of `station`, so that no change is based on a model that was replaced.

    Raises:
        UserError: Another command holds the lock for longer than the timeout.
    """
    station.models_directory.mkdir(parents=True, exist_ok=True)
    with open_lock(station.models_directory) as descriptor:
        if not acquire_lock(descriptor, timeout_seconds=_LOCK_TIMEOUT_SECONDS):
            raise UserError("Another command is adapting or installing a model. Try again when it has finished.")
        yield


def install_model(station: Station, path: Path) -> Model:
    """Verify the model at `path`, make it the active model of `station`, and return it.

    Raises:
        UserError: The file is too large or fails verification, the lock is held, or the copy cannot be written.
    """
    if path.is_file() and path.stat().st_size > MAX_MODEL_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_MODEL_BYTES // 10**6} MB for a model.")
    model = load_model(station, path)
    try:
        validate_data(model.metadata.to_dict(), ModelMetadata)
    except InvalidDataError as error:
        raise UserError(f"{path} is not a usable model: its metadata is invalid ({error}).") from None
    verify_model(model, path)
    with lock_models(station):
        activate_model(station, model)
    return model


def activate_model(station: Station, model: Model) -> Path:
    """Store `model` as the active model of `station`, and return its path. The caller must hold `lock_models`.

    Raises:
        UserError: The file cannot be written.
    """
    installed_paths = list_installed_models(station)
    if installed_paths and installed_paths[-1].read_bytes() == model.content:
        return installed_paths[-1]  # With a second copy, the next rollback would change nothing.

    directory = station.models_directory
    for temporary_path in directory.glob(".*.onnx.*"):  # Left by an installation that a power cut interrupted.
        temporary_path.unlink(missing_ok=True)
    # The numbers of models that were rolled back are not reused.
    numbers = [int(path.name[:_NUMBER_DIGITS]) for path in directory.glob(f"{_NUMBER_GLOB}.*")]
    next_number = max(numbers, default=0) + 1
    new_path = directory / f"{next_number:0{_NUMBER_DIGITS}}.onnx"
    try:
        write_atomically(new_path, model.content)
    except OSError as error:
        raise UserError(f"Cannot write to {directory}: {error.strerror}. The model in use is unchanged.") from None
    return new_path


def roll_back_model(station: Station) -> Path:
    """Reactivate the previous model of `station`, and return the path to which the deactivated one was renamed.

    Raises:
        UserError: No model is installed, or the lock is held.
    """
    with lock_models(station):
        installed_paths = list_installed_models(station)
        if not installed_paths:
            raise UserError("The shipped model is in use, so there is nothing to roll back.")
        archived_path = installed_paths[-1].with_suffix(".undone.onnx")
        move_durably(installed_paths[-1], archived_path)
    return archived_path


def verify_model(model: Model, display_name: Path | str) -> None:
    """Check `model` on a trial photo that has lesions. Error messages call it `display_name`.

    Raises:
        UserError: The model fails to run, gives values that are out of range or all equal, or finds no lesion.
    """
    import numpy as np

    from edge.imaging.decoding import read_photo
    from edge.imaging.pyramid import build_pyramid
    from edge.inference.candidates import NO_ZONES, find_candidates
    from edge.inference.pipeline import detect_lesions
    from edge.system.clock import Stopwatch

    levels = build_pyramid(read_photo(_TRIAL_PHOTO_PATH).image)
    try:
        candidates = find_candidates(levels, model, NO_ZONES, map, Stopwatch())
        has_valid_scores = ((candidates.scores >= 0) & (candidates.scores <= _MAX_SCORE)).all()
        if not has_valid_scores or not np.isfinite(candidates.boxes).all():
            raise UserError(f"{display_name} gives boxes or scores that are out of range on a trial photo.")
        if len(np.unique(candidates.scores)) < 2:
            raise UserError(f"{display_name} cannot tell lesions from leaves in a trial photo.")
        detection = detect_lesions(levels, model)
    except UserError:
        raise
    except Exception as error:  # A graph from another source can raise any error.
        raise UserError(f"{display_name} fails on a trial photo: {error}") from None
    if not detection.lesions:
        raise UserError(
            f"{display_name} finds none of the six plain lesions in a trial photo, so it would never raise an alert."
            f" Its best score is {detection.score:.2f}, and its threshold {model.metadata.threshold:g}."
        )


def _get_release_key(metadata: ModelMetadata) -> tuple[int, str]:
    """Return a key that orders models by their format, and then by their ISO training date."""
    return metadata.format_version, str(metadata.training.get("made", ""))
