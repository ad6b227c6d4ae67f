"""The base model's candidates for each labelled photo, stored so that later adaptations do not need the photos."""

import io
from collections.abc import Sequence
from zipfile import BadZipFile

import numpy as np

from edge.adaptation.samples import PhotoAnalysis, Sample
from edge.config.station import Station
from edge.inference.postprocessing import ScoredCandidates
from edge.system.files import write_atomically

_CACHE_FILE_NAME = "labelled-photos.npz"


def write_photo_cache(station: Station, model_version: str, samples: Sequence[Sample]) -> None:
    """Replace the cache of `station` with the analyses of `samples`, which the base model `model_version` made."""
    arrays = {"version": np.array(model_version), "digests": np.array([sample.photo_id for sample in samples])}
    for sample in samples:
        candidates = sample.analysis.candidates
        arrays[f"{sample.photo_id}.size"] = np.array(sample.analysis.size)
        arrays[f"{sample.photo_id}.boxes"] = candidates.boxes
        arrays[f"{sample.photo_id}.probabilities"] = candidates.probabilities
        arrays[f"{sample.photo_id}.embeddings"] = candidates.embeddings
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    write_atomically(station.models_directory / _CACHE_FILE_NAME, buffer.getvalue())


def read_photo_cache(station: Station, model_version: str) -> dict[str, PhotoAnalysis]:
    """Return the analyses by photo digest. There are none if the cache is missing, damaged or of another model."""
    try:
        with (station.models_directory / _CACHE_FILE_NAME).open("rb") as stream, np.load(stream) as archive:
            if archive["version"].item() != model_version:
                return {}
            return {digest: _read_analysis(archive, digest) for digest in archive["digests"].tolist()}
    except FileNotFoundError, BadZipFile, EOFError, KeyError, ValueError:
        return {}


def _read_analysis(archive: np.lib.npyio.NpzFile, digest: str) -> PhotoAnalysis:
    width, height = archive[f"{digest}.size"].tolist()
    candidates = ScoredCandidates(
        boxes=archive[f"{digest}.boxes"],
        probabilities=archive[f"{digest}.probabilities"],
        embeddings=archive[f"{digest}.embeddings"],
    )
    return PhotoAnalysis((width, height), candidates)
