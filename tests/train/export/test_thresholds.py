from dataclasses import replace

import numpy as np
import pytest

from edge.domain.detection import Detection
from edge.inference.model_metadata import ModelMetadata
from edge.inference.postprocessing import ScoredCandidates
from edge.inference.registry import SHIPPED_MODEL_PATH
from edge.inference.runtime import Model
from edge.inference.scores import to_logit
from edge.system.errors import UserError
from train.data.dataset import read_examples
from train.evaluation.metrics import FRAME_PIXEL_COUNT, PhotoOutcome
from train.export import thresholds
from train.export.thresholds import ThresholdOverrides, choose_thresholds, transfer_thresholds


class ShiftedModel(Model):
    """A model whose damage scores are one logit higher than those of its file."""

    def classify_patches(self, patches):
        predictions = super().classify_patches(patches)
        odds = predictions.probabilities * [1 / np.e, *[1] * len(self.metadata.diseases)]
        return replace(predictions, probabilities=odds / odds.sum(1, keepdims=True))


def load_fast_networks(model_class=Model):
    """Return the shipped model as export sees it, without its context classifier."""
    model = model_class(SHIPPED_MODEL_PATH)
    model.context_classifier = None
    return model


def build_scored_photo(disease, blast_probability):
    """Return a 12 MP photo that is labelled `disease`, with one candidate."""
    outcome = PhotoOutcome("set", disease, np.zeros((0, 4)), FRAME_PIXEL_COUNT, Detection())
    probabilities = np.array([[1 - blast_probability, blast_probability]])
    return thresholds._ScoredPhoto(outcome, ScoredCandidates(np.array([[0, 0, 9, 9]]), probabilities, np.zeros((1, 0))))


@pytest.mark.parametrize(
    ("other_disease_probability", "expected_threshold", "expects_warning"),
    [(0.2, 0.61, False), (0.805, 0.81, False), (0.965, 0.61, True), (0.999, 0.61, True)],
    ids=["false lesions decide", "other diseases decide", "blast would be lost", "no threshold is high enough"],
)
def test_the_lesion_threshold_also_limits_other_diseases_where_it_can(
    other_disease_probability, expected_threshold, expects_warning, capsys
):
    metadata = ModelMetadata("model", threshold=0.5, patch_side=64, stride=8)
    healthy_photos = [build_scored_photo("", 0.605)]
    diseased_photos = [build_scored_photo("blast", 0.95), build_scored_photo("brown_spot", other_disease_probability)]

    assert thresholds._choose_lesion_threshold(metadata, healthy_photos, diseased_photos) == expected_threshold
    assert ("No threshold finds blast" in capsys.readouterr().err) == expects_warning


def test_choosing_fails_when_no_threshold_meets_the_false_lesion_limit(drawn_dataset):
    blast_examples = [example for example in read_examples([drawn_dataset]) if example.kind == "blast"]
    mislabelled_examples = [replace(example, kind="healthy", disease="") for example in blast_examples[:2]]
    with pytest.raises(UserError, match="No threshold gives at most"):
        choose_thresholds(load_fast_networks(), mislabelled_examples, ThresholdOverrides())


def test_a_transferred_threshold_rises_with_the_models_scores(drawn_dataset):
    parent_model = load_fast_networks()
    examples = read_examples([drawn_dataset])[:6]
    overrides = transfer_thresholds(load_fast_networks(ShiftedModel), parent_model, examples, ThresholdOverrides())
    logit_shift = to_logit(overrides.damage_threshold) - to_logit(parent_model.metadata.damage_threshold)
    assert logit_shift == pytest.approx(1, abs=0.2)
