"""The learnt quality check, which tells whether a frame shows rice, which fault it has, and its plant cover.

The network is independent of the detector's model, so every model gets the same verdicts. `train quality` builds it.
"""

import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from edge.domain.detection import Detection
from edge.imaging import reasons
from edge.imaging.frame_analysis import FrameFeatures, extract_frame_features
from edge.imaging.occlusion import is_canopy_hidden
from edge.imaging.quality import has_infrared_cast
from edge.inference.runtime import create_session

SHIPPED_NETWORK_PATH = Path(__file__).parents[1] / "quality.onnx"
# In the order of the network's fault margins.
FAULT_REASONS = (reasons.BLURRED, reasons.WRONG_COLORS, reasons.COVERED, reasons.SMEARED, reasons.NO_COLOR)
# Where one of these faults leaves almost no plant cover, it is a likelier cause than a camera that points elsewhere.
_FAULTS_THAT_HIDE_RICE = (reasons.WRONG_COLORS, reasons.COVERED)
_MAX_HIDDEN_PLANT_COVER = 0.01
_MAX_OCCLUDED_PLANT_COVER = 0.5  # Above this cover, the check for an occlusion is skipped to save time.
INPUT_NAMES = ("thumbnail", "pixel_samples", "fine_texture", "coarse_texture", "frame_statistics")
# A margin is a logit minus its threshold, which the network holds. It is positive where the frame fails.
OUTPUT_NAMES = ("no_rice_margin", "confident_no_rice_margin", "fault_margins", "plant_cover")


@dataclass(frozen=True)
class FrameAssessment:
    """The quality network's result for one frame.

    Attributes:
        reason: Why the absence of lesions would mean nothing, or None if the frame is usable.
        is_decisive: Whether `reason` holds even if lesions are detected, so that detection can be skipped.
        plant_cover: The fraction of the frame that shows plants.
    """

    reason: str | None
    is_decisive: bool
    plant_cover: float

    def get_unusable_reason(self, detection: Detection) -> str | None:
        """Return why the frame is unusable, given its `detection`. A lesion that shows despite a fault counts."""
        if self.is_decisive:
            return self.reason
        if not detection.has_rice:
            return self.reason or reasons.NO_RICE
        return None if detection.lesions else self.reason


class QualityNetwork:
    """Runs a file from `train quality`. Several threads can use one instance."""

    def __init__(self, path: Path) -> None:
        self._session = create_session(path)

    def assess_frame(self, levels: list[Image.Image]) -> FrameAssessment:
        """Assess the photo whose pyramid is `levels`. Level 0 of a large photo is not read."""
        outputs = self._session.run(OUTPUT_NAMES, get_network_inputs(extract_frame_features(levels)))
        no_rice_margin, confident_no_rice_margin, fault_margins, plant_cover = (output[0] for output in outputs)
        reason = FAULT_REASONS[fault_margins.argmax()] if fault_margins.max() > 0 else None
        is_confident_no_rice = bool(confident_no_rice_margin > 0)
        is_rice_hidden = reason in _FAULTS_THAT_HIDE_RICE and plant_cover < _MAX_HIDDEN_PLANT_COVER
        if is_confident_no_rice or (no_rice_margin > 0 and not is_rice_hidden):
            reason = reasons.NO_RICE
        if reason is None and plant_cover < _MAX_OCCLUDED_PLANT_COVER and is_canopy_hidden(levels):
            reason = reasons.COVERED
        # Without an infrared filter every leaf has a lesion's color, so no detection can be trusted.
        is_infrared = reason == reasons.WRONG_COLORS and has_infrared_cast(levels)
        return FrameAssessment(reason, is_confident_no_rice or is_infrared, float(plant_cover))


@functools.cache
def load_shipped_network() -> QualityNetwork:
    """Return the quality network that is installed with `edge`. It is loaded once in a process."""
    return QualityNetwork(SHIPPED_NETWORK_PATH)


def get_network_inputs(features: FrameFeatures) -> dict[str, np.ndarray]:
    """Return `features` as a batch of one frame, by the network's input names."""
    arrays = (
        features.thumbnail,
        features.pixel_samples,
        features.fine_texture,
        features.coarse_texture,
        features.frame_statistics,
    )
    return {name: array[None] for name, array in zip(INPUT_NAMES, arrays, strict=True)}
