"""Adapting a station's model end to end: collect today's labels, fit the base model to them, and install the result."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from edge.adaptation import labels
from edge.adaptation.learning import learn_from_samples, remove_adaptation, require_replay
from edge.adaptation.metrics import Metrics, compute_metrics, evaluate_model
from edge.adaptation.photo_cache import read_photo_cache, write_photo_cache
from edge.adaptation.samples import ProgressCallback, Sample, SampleLoader, build_photo_labels
from edge.adaptation.status import AdaptationOutcome, OutcomeKind, mark_running, save_outcome
from edge.config.station import Station
from edge.datasets.annotations import LabelledPhoto
from edge.inference import registry
from edge.inference.model_metadata import SVM_HEAD_KEY
from edge.inference.runtime import Model
from edge.inference.scanner import Scanner
from edge.inference.svm_head import has_labelled_photo_rows
from edge.storage.connections import open_station_database
from edge.system.errors import UserError
from edge.system.text import format_count


@dataclass(frozen=True)
class PhotoUpdate:
    """A change to a station's labelled photos.

    Attributes:
        directory: The directory that was given with `--from`, if any.
        photos: Its photos. They replace those that it had when it was last given.
        forgets_stored: Whether all photos that were given earlier are withdrawn.
    """

    directory: Path | None = None
    photos: Sequence[LabelledPhoto] = ()
    forgets_stored: bool = False


@dataclass(frozen=True)
class _StationSamples:
    """A station's samples, the digest of their labels, and what the user must know about the labelled photos."""

    samples: list[Sample]
    labels_digest: str
    has_lost_photos: bool
    notes: list[str]


def adapt_model(station: Station, update: PhotoUpdate, report_progress: ProgressCallback) -> AdaptationOutcome:
    """Make the model of `station` the one that its base model and its labels, after `update`, determine.

    That is the base model itself if the labels do not improve it. A model of format 1 or 2 is replaced by the shipped
    model once there are enough labels.

    Raises:
        UserError: The model has no replay, two copies of a photo have different labels, there are too many labelled
            photos, or the new model fails verification.
    """
    with registry.lock_models(station), mark_running(station):
        return _replace_model(station, update, report_progress, is_upgrade=False)


def upgrade_model(station: Station, update: PhotoUpdate, report_progress: ProgressCallback) -> AdaptationOutcome:
    """Install the shipped model, adapted to the labels of `station` after `update` if they improve it.

    Exactly one model is installed, so one rollback undoes the upgrade.

    Raises:
        UserError: The shipped model is not newer than the active one, or as for `adapt_model`.
    """
    with registry.lock_models(station):
        if not registry.is_shipped_model_newer(station):
            raise UserError("The shipped model is no newer than the one in use, so there is nothing to move to.")
        with mark_running(station):
            return _replace_model(station, update, report_progress, is_upgrade=True)


def _replace_model(
    station: Station, update: PhotoUpdate, report_progress: ProgressCallback, is_upgrade: bool
) -> AdaptationOutcome:
    active_model = registry.load_model(station)
    changes_base = is_upgrade or active_model.metadata.is_legacy
    if changes_base:
        base_model = registry.load_model(station, registry.SHIPPED_MODEL_PATH)
    else:
        base_model = remove_adaptation(active_model)
    try:
        require_replay(base_model)
    except UserError:
        save_outcome(station, AdaptationOutcome("not_adaptable"))
        raise

    previous_model = active_model if changes_base else None
    collected = _collect_samples(station, update, base_model, previous_model, report_progress)
    samples = collected.samples
    result = learn_from_samples(base_model, samples, collected.labels_digest)
    notes = [*result.notes, *collected.notes]
    has_lost_photos = collected.has_lost_photos
    if result.model:
        new_model = result.model
    elif changes_base and not is_upgrade and not result.is_ready:
        new_model = active_model
    else:
        new_model = base_model

    kind: OutcomeKind
    is_changed = new_model.content != active_model.content
    if not is_changed and result.model:
        kind = "up_to_date"
    elif not is_changed:
        kind = "no_better" if result.is_ready else "too_few"
    elif changes_base:
        kind = "upgraded"
        if not is_upgrade:
            notes.append(f"{active_model.version} is of an earlier format, so learning started from the shipped model.")
        has_lost_photos |= _was_adapted_to_photos(active_model) and not update.photos
    else:
        kind = "installed" if result.model else "unlearnt"

    outcome = AdaptationOutcome(
        kind,
        label_count=len(samples),
        notes=tuple(notes),
        is_adapted=result.model is not None,
        has_lost_photos=has_lost_photos,
    )
    if is_changed:
        changes = evaluate_model(new_model, samples).list_changes(_evaluate_active_model(active_model, samples))
        registry.verify_model(new_model, "The new model")
        path = registry.activate_model(station, new_model)
        outcome = replace(outcome, changes=changes, installed_file_name=path.name, version=new_model.version)
    elif registry.get_model_origin(station) == "learnt":
        outcome = replace(outcome, retained_file_name=registry.get_active_model_path(station).name)
    save_outcome(station, outcome)
    return outcome


def _collect_samples(
    station: Station,
    update: PhotoUpdate,
    base_model: Model,
    previous_model: Model | None,
    report_progress: ProgressCallback,
) -> _StationSamples:
    """Scan the photos of all labels of `station`, and store its photo labels as they are after `update`."""
    photo_labels = [] if update.forgets_stored else labels.read_photo_labels(station)
    new_labels, skip_reasons = build_photo_labels(update.photos)
    if update.directory:
        photo_labels = labels.merge_photo_labels(photo_labels, new_labels, update.directory)
    if len(photo_labels) > labels.MAX_LABEL_COUNT:
        raise UserError(
            f"With those given earlier, {format_count(len(photo_labels), 'photo')} are over the limit of"
            f" {labels.MAX_LABEL_COUNT:,}. Run `edge adapt --forget-photos` to withdraw the earlier ones."
        )

    loader = SampleLoader(Scanner(base_model, station.config.model.thread_count), report_progress, previous_model)
    with closing(open_station_database(station, create=False)) as database:
        with database.read() as connection:
            review_items = labels.select_review_items(connection)
        review_samples = loader.load_review_samples(database, station, review_items)
    cache = {} if previous_model else read_photo_cache(station, base_model.version)
    photo_samples = loader.load_photo_samples(photo_labels, cache)

    # An unusable new photo is dropped. An earlier one stays listed, because its directory may only be unmounted.
    used_digests = {sample.photo_id for sample in photo_samples}
    new_digests = {label.digest for label in new_labels}
    unusable_new_digests = new_digests - used_digests
    photo_labels = [label for label in photo_labels if label.digest not in unusable_new_digests]
    if photo_labels or update.directory or update.forgets_stored:
        write_photo_cache(station, base_model.version, photo_samples)
        labels.write_photo_labels(station, photo_labels)

    notes = [f"Left out {reason}" for reason in (*skip_reasons, *loader.skip_reasons)]
    if update.forgets_stored:
        notes.append("Withdrew all photos that were given earlier with --from.")
    if loader.rebuilt_photo_count:
        rebuilt_photos = format_count(loader.rebuilt_photo_count, "reviewed photo")
        notes.append(f"Only the crops of {rebuilt_photos} remain. Those teach little about close-ups.")
    earlier_count = len(used_digests - new_digests)
    if earlier_count:
        notes.append(f"Used {format_count(earlier_count, 'photo')} given earlier. --forget-photos withdraws them.")
    return _StationSamples(
        samples=review_samples + photo_samples,
        labels_digest=labels.compute_labels_digest(review_items, photo_labels),
        has_lost_photos=len(photo_samples) < len(photo_labels),
        notes=notes,
    )


def _evaluate_active_model(active_model: Model, samples: Sequence[Sample]) -> Metrics:
    previous_detections = [sample.analysis.previous_detection for sample in samples]
    if any(previous_detections):
        return compute_metrics(samples, [detection for detection in previous_detections if detection])
    return evaluate_model(active_model, samples)


def _was_adapted_to_photos(model: Model) -> bool:
    """Return whether `model` is of format 1 or 2 and learnt from `--from`, whose photos that release did not list."""
    head_text = model.properties.get(SVM_HEAD_KEY)
    return model.metadata.is_legacy and head_text is not None and has_labelled_photo_rows(head_text)
