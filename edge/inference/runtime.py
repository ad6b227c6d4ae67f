"""Loading a model file and running its networks. This is the only module that uses ONNX Runtime."""

import functools
import hashlib
import threading
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime

from edge.inference.context_classifier import ContextClassifier
from edge.inference.correction import ADAPTATION_KEY, FINE_TUNING_KEY, Correction
from edge.inference.fusion import Fusion
from edge.inference.legacy.exemplars import Exemplars
from edge.inference.model_metadata import (
    CONTEXT_KEY,
    EXEMPLARS_KEY,
    FUSION_KEY,
    METADATA_KEY,
    SVM_HEAD_KEY,
    ModelMetadata,
)
from edge.inference.scores import (
    BLAST_COLUMN,
    compute_blast_scores,
    compute_damage_scores,
    compute_disease_probabilities,
)
from edge.inference.svm_head import SvmHead, apply_head_scores
from edge.system.errors import UserError

# The names of the graph's inputs and outputs. All remaining outputs belong to the patch classifier.
_TILES_INPUT = "tiles"
_PATCHES_INPUT = "patches"
_CLOSE_UPS_INPUT = "close_ups"
_PROPOSAL_OUTPUT = "cells"
_EMBEDDING_OUTPUT = "appearances"

# The frozen backbone, which every model of format 3 with a context classifier shares. Stored models depend on what
# these files compute, so another backbone needs other file names.
EARLY_BACKBONE_FILE_NAME = "dinov2-small-early.onnx"
LATE_BACKBONE_FILE_NAME = "dinov2-small-late.onnx"
_BACKBONE_DIRECTORY = Path(__file__).parents[1]
_backbone_lock = threading.Lock()

_LOG_FATAL_ERRORS_ONLY = 4


@dataclass(frozen=True)
class PatchPredictions:
    """The patch classifier's output for N patches.

    Attributes:
        probabilities: Shape (N, 1 + diseases). The columns are the background, blast, and the other diseases.
        scores: The blast scores, shape (N,).
        box_offsets: Shape (N, 4): the (x, y) of the lesion's center relative to the patch's center, and the logarithms
            of its width and height. The unit is half of the patch's side.
        features: Shape (N, features).
        is_vetoed: Whether the SVM head ruled out blast, shape (N,).
    """

    probabilities: np.ndarray
    scores: np.ndarray
    box_offsets: np.ndarray
    features: np.ndarray
    is_vetoed: np.ndarray


class Model:
    """A loaded model file, whose one graph contains the proposal network and the patch classifier.

    Each call runs on its caller's thread, so no thread spins while idle, and several threads may call at once.

    Attributes:
        content: The bytes of the file.
        properties: The file's ONNX metadata properties.
        metadata: The model's settings.
        head: The SVM head, or None if the softmax head is in use.
        context_classifier: The heads on the backbone, if the model has them.
        fusion: The weights that combine the classifiers' predictions.
        fine_tunings: The corrections that `train finetune` added, in the order in which they apply.
        adaptations: The correction that `edge adapt` added, if any, which applies after those.
        exemplars: The head of a format 2 model's disease classifier, if there is one. A station's own exemplars are
            included only while the SVM head is in use.
        version: The model's name and the start of its hash, followed by `+svm` if that head is in use.
    """

    def __init__(self, path: Path, head: str | None = None, content: bytes | None = None) -> None:
        """Load the model at `path`. `head` is `softmax` or `svm`, or None for the model's default.

        If `content` is given, it is loaded instead, and `path` only names it in error messages.

        Raises:
            UserError: The file is unreadable, is not a usable model, or lacks the requested head.
        """
        try:
            self.content = content or path.read_bytes()
        except OSError as error:
            raise UserError(f"Cannot read the model {path}: {error.strerror}.") from None
        try:
            self.session = create_session(self.content)
            self.properties: dict[str, str] = self.session.get_modelmeta().custom_metadata_map
            self.metadata = ModelMetadata.from_json(self.properties[METADATA_KEY])
            self.head = self.load_svm_head() if (head or self.metadata.default_head) == "svm" else None
            context_text = self.properties.get(CONTEXT_KEY)
            self.context_classifier = ContextClassifier.from_text(context_text) if context_text else None
            fusion_text = self.properties.get(FUSION_KEY)
            self.fusion = Fusion.from_text(fusion_text) if fusion_text else None
            self.fine_tunings = self._load_corrections(FINE_TUNING_KEY)
            self.adaptations = self._load_corrections(ADAPTATION_KEY)
            exemplars = self.load_exemplars()
            self.exemplars = exemplars.restore_trained() if exemplars and not self.head else exemplars
        except KeyError:
            raise UserError(f"{path} has no Blastwatch card. Make models with `train export`.") from None
        except Exception as error:  # ONNX Runtime's errors share no narrower base class.
            _, _, cause = str(error).rpartition(" : ")  # Drops ONNX Runtime's prefix of error codes.
            raise UserError(f"{path} is not a usable model: {cause.strip()}") from None

        digest = hashlib.sha256(self.content).hexdigest()
        head_suffix = "+svm" if self.head else ""
        self.version = f"{self.metadata.name}-{digest[:8]}{head_suffix}"
        self._empty_inputs = self._build_empty_inputs()
        self._patch_output_names = [
            output.name
            for output in self.session.get_outputs()
            if output.name not in (_PROPOSAL_OUTPUT, _EMBEDDING_OUTPUT)
        ]

    def load_variant(self, content: bytes) -> Model:
        """Load `content`, a modified copy of this model's file, with the same head. It raises as the constructor."""
        return Model(Path(self.version), "svm" if self.head else "softmax", content)

    def load_svm_head(self) -> SvmHead:
        """Return the SVM head that the file stores, whether or not it is in use.

        Raises:
            ValueError: The file has no SVM head.
        """
        if SVM_HEAD_KEY not in self.properties:
            raise ValueError('it holds no SVM head. Export it with one, or set model.head = "softmax".')
        return SvmHead.from_text(self.properties[SVM_HEAD_KEY])

    def load_exemplars(self) -> Exemplars | None:
        """Return all exemplars that the file stores, including a station's own, or None if it has none."""
        if EXEMPLARS_KEY not in self.properties:
            return None
        return Exemplars.from_text(self.properties[EXEMPLARS_KEY])

    def run_proposal_network(self, tiles: np.ndarray) -> np.ndarray:
        """Return the output cells, shape (N, rows, columns, channels), for uint8 `tiles` (N, height, width, 3)."""
        return self.session.run([_PROPOSAL_OUTPUT], self._empty_inputs | {_TILES_INPUT: tiles})[0]

    def embed_close_ups(self, close_ups: np.ndarray) -> np.ndarray:
        """Return the disease classifier's features, shape (N, features), for uint8 `close_ups` (N, side, side, 3)."""
        return self.session.run([_EMBEDDING_OUTPUT], self._empty_inputs | {_CLOSE_UPS_INPUT: close_ups})[0]

    def classify_patches(self, patches: np.ndarray) -> PatchPredictions:
        """Run the patch classifier, and the SVM head if it is in use, on uint8 `patches` (N, side, side, 3)."""
        inputs = self._empty_inputs | {_PATCHES_INPUT: patches}
        probabilities, box_offsets, features = self.session.run(self._patch_output_names, inputs)
        if probabilities.ndim == 1:  # A model of format 1 gives only the probability of blast.
            probabilities = np.stack([1 - probabilities, probabilities], 1)
        softmax_scores = self.compute_scores(probabilities)
        if self.head is None:
            is_vetoed = np.zeros(len(softmax_scores), bool)
            return PatchPredictions(probabilities, softmax_scores, box_offsets, features, is_vetoed)

        damage_scores = compute_damage_scores(probabilities)
        scores = self.head.compute_scores(features, softmax_scores, damage_scores, self.metadata.threshold)
        corrections = self.head.compute_corrections(features)
        probabilities, is_vetoed = apply_head_scores(probabilities, softmax_scores, scores, corrections, self.metadata)
        return PatchPredictions(probabilities, scores, box_offsets, features, is_vetoed)

    def compute_scores(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the blast score of each row of `probabilities`, by this model's thresholds."""
        if not self.metadata.is_legacy:
            return probabilities[:, BLAST_COLUMN]
        damage_scores = compute_damage_scores(probabilities)
        return compute_blast_scores(damage_scores, compute_disease_probabilities(probabilities), self.metadata)

    def _load_corrections(self, key: str) -> list[Correction]:
        return [Correction.from_text(text) for text in self.properties.get(key, "").split()]

    def _build_empty_inputs(self) -> dict[str, np.ndarray]:
        """Return an empty batch for each input. The graph requires all inputs, even when only one network is needed."""
        side_by_input = {graph_input.name: self.metadata.patch_side for graph_input in self.session.get_inputs()}
        if self.metadata.close_up_side:
            side_by_input[_CLOSE_UPS_INPUT] = self.metadata.close_up_side
        return {name: np.zeros((0, side, side, 3), np.uint8) for name, side in side_by_input.items()}


def run_early_backbone(pixels: np.ndarray) -> np.ndarray:
    """Return the tokens (N, 1 + cells, 384) after the backbone's early blocks, for uint8 `pixels` (N, side, side, 3).

    The first token is the class token. Each of the others stands for 14 x 14 pixels, row by row.

    Raises:
        UserError: The backbone's file is unreadable or damaged.
    """
    return _run_backbone(EARLY_BACKBONE_FILE_NAME, pixels)


def run_late_backbone(tokens: np.ndarray) -> np.ndarray:
    """Return the `tokens` from `run_early_backbone` after the remaining blocks. It raises the same error."""
    return _run_backbone(LATE_BACKBONE_FILE_NAME, tokens)


def _run_backbone(file_name: str, network_input: np.ndarray) -> np.ndarray:
    with _backbone_lock:
        session = _load_backbone(file_name)
    return session.run(None, {"input": network_input})[0]


@functools.cache
def _load_backbone(file_name: str) -> onnxruntime.InferenceSession:
    """Load a file on first use, so that healthy frames need neither its time nor its memory."""
    path = _BACKBONE_DIRECTORY / file_name
    try:
        return create_session(path, is_float_arithmetic=True)
    except Exception:  # ONNX Runtime's errors share no narrower base class.
        raise UserError(f"{path} is missing or damaged. Install Blastwatch again.") from None


def create_session(content: bytes | Path, is_float_arithmetic: bool = False) -> onnxruntime.InferenceSession:
    """Return a single-threaded session for the ONNX file `content`, given as its bytes or its path.

    With `is_float_arithmetic`, int8 weights are converted to float once. Otherwise ONNX Runtime would also quantize
    the input of each matrix product that has such weights, which is slower and less exact.
    """
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.enable_mem_pattern = False  # It would retain a memory plan for every new tile shape.
    options.log_severity_level = _LOG_FATAL_ERRORS_ONLY
    if is_float_arithmetic:
        options.add_session_config_entry("session.disable_quant_qdq", "1")
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
