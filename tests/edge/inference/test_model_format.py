"""The keys of the model file. They are literals here, so that renaming a Python field cannot change them."""

import base64
import io
import json
from dataclasses import replace

import numpy as np
import onnx
import pytest

from edge.inference import model_metadata
from edge.inference.context_classifier import ContextClassifier
from edge.inference.correction import ADAPTATION_KEY, FINE_TUNING_KEY, Correction
from edge.inference.fusion import Fusion
from edge.inference.legacy.exemplars import Exemplars
from edge.inference.model_file import embed_metadata
from edge.inference.model_metadata import ModelMetadata
from edge.inference.replay import REPLAY_KEY, Replay
from edge.inference.svm_head import SvmHead

METADATA = ModelMetadata(
    name="test",
    threshold=0.8,
    patch_side=64,
    stride=8,
    has_proposal_network=False,
    context_factor=2.5,
    close_up_side=96,
    uses_half_size=True,
    proposal_threshold=0.2,
    min_candidate_count=12,
    diseases=("blast", "tungro"),
    blast_probability_threshold=0.6,
    damage_threshold=0.85,
    blast_logit_bias=1.5,
    survivor_threshold=0.55,
    unsure_threshold=0.3,
    precision="int8",
    default_head="svm",
    training={"made": "2027-01-01"},
    format_version=3,
)
STORED_METADATA = {
    "name": "test",
    "threshold": 0.8,
    "patch": 64,
    "stride": 8,
    "screened": False,
    "context": 2.5,
    "close_up": 96,
    "half_size": True,
    "screen_threshold": 0.2,
    "fewest_candidates": 12,
    "diseases": ["blast", "tungro"],
    "name_threshold": 0.6,
    "damage_threshold": 0.85,
    "blast_lean": 1.5,
    "survivor_threshold": 0.55,
    "unsure_threshold": 0.3,
    "precision": "int8",
    "head": "svm",
    "training": {"made": "2027-01-01"},
    "format": 3,
}

# Each field has a different number in place of an array, so that a swap of two keys is detected.
HEAD = SvmHead(
    support_vectors=1,
    dual_coefficients=2,
    intercept=3,
    gamma=4,
    feature_mean=5,
    feature_scale=6,
    margin_threshold=7,
    deferral_margin=8,
    max_logit_gain=9,
    correction_vectors=10,
    correction_weights=11,
)
STORED_SVM = {"vectors": 1, "weights": 2, "intercept": 3, "gamma": 4, "mean": 5, "spread": 6}
STORED_HEAD = STORED_SVM | {
    "cut": 7,
    "leeway": 8,
    "reach": 9,
    "naming_vectors": 10,
    "naming_weights": 11,
}
EXEMPLARS = Exemplars(
    feature_mean=1, projection=2, vectors=3, targets=4, penalties=5, weights=6, trained_weights=7, permanent_count=8
)
STORED_EXEMPLARS = {
    "mean": 1,
    "projection": 2,
    "vectors": 3,
    "targets": 4,
    "penalties": 5,
    "weights": 6,
    "trained_weights": 7,
    "lasting": 8,
}
# In format 3, each stored key equals the name of its field.
STORED_KEYS_BY_CLASS = {
    ContextClassifier: [
        "crop_mean",
        "crop_scale",
        "crop_hidden_weights",
        "crop_weights",
        "crop_biases",
        "crop_projection",
        "token_mean",
        "token_scale",
        "attention_queries",
        "photo_weights",
        "photo_biases",
        "photo_projection",
    ],
    Fusion: ["damage_weights", "disease_weights"],
    Replay: ["embeddings", "probabilities", "classes", "frame_indices"],
    Correction: ["vectors", "weights", "gamma", "ignored_blast_drop", "max_blast_gain"],
}


def encode_archive(values):
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **values)
    return base64.b64encode(buffer.getvalue()).decode()


def decode_archive(text):
    return {key: array.item() for key, array in np.load(io.BytesIO(base64.b64decode(text))).items()}


def test_a_model_file_is_written_with_the_stored_keys():
    texts = {model_metadata.SVM_HEAD_KEY: HEAD.to_text(), model_metadata.EXEMPLARS_KEY: "text"}
    model = onnx.load_from_string(embed_metadata(onnx.ModelProto().SerializeToString(), METADATA, texts))
    properties = {entry.key: entry.value for entry in model.metadata_props}
    assert set(properties) == {"blastwatch.card", "blastwatch.svm", "blastwatch.exemplars"}
    assert properties["blastwatch.card"] == json.dumps(STORED_METADATA)
    assert decode_archive(properties["blastwatch.svm"]) == STORED_HEAD
    assert properties["blastwatch.exemplars"] == "text"


def test_the_stored_keys_are_read_into_their_fields():
    assert ModelMetadata.from_json(json.dumps(STORED_METADATA)) == METADATA
    assert SvmHead.from_text(encode_archive(STORED_HEAD)) == HEAD
    assert Exemplars.from_text(encode_archive(STORED_EXEMPLARS)) == EXEMPLARS


def test_the_properties_of_format_3_have_their_stored_names():
    assert model_metadata.CONTEXT_KEY == "blastwatch.context"
    assert model_metadata.FUSION_KEY == "blastwatch.fusion"
    assert REPLAY_KEY == "blastwatch.replay"
    assert FINE_TUNING_KEY == "blastwatch.fine_tuning"
    assert ADAPTATION_KEY == "blastwatch.adaptation"


@pytest.mark.parametrize(("record_class", "keys"), STORED_KEYS_BY_CLASS.items())
def test_a_record_of_format_3_is_read_and_written_with_the_stored_keys(record_class, keys):
    stored_values = {key: np.array([index]) for index, key in enumerate(keys)}
    record = record_class.from_text(encode_archive(stored_values))
    assert vars(record) == stored_values
    assert decode_archive(record.to_text()) == stored_values


@pytest.mark.parametrize(("record_class", "keys"), STORED_KEYS_BY_CLASS.items())
def test_a_record_of_format_3_with_an_unknown_key_is_rejected(record_class, keys):
    with pytest.raises(ValueError, match="unknown array 'future'"):
        record_class.from_text(encode_archive(dict.fromkeys([*keys, "future"], np.zeros(1))))


def test_metadata_of_format_2_is_read_without_the_keys_of_format_3():
    new_keys = ("survivor_threshold", "unsure_threshold")
    values = {key: value for key, value in STORED_METADATA.items() if key not in new_keys}
    metadata = ModelMetadata.from_json(json.dumps(values | {"format": 2}))
    assert replace(metadata, survivor_threshold=0.55, unsure_threshold=0.3) == replace(METADATA, format_version=2)


@pytest.mark.parametrize(("format_version", "is_legacy"), [(1, True), (2, True), (3, False)])
def test_formats_before_3_use_the_legacy_decision_rule(format_version, is_legacy):
    assert ModelMetadata.from_json(json.dumps(STORED_METADATA | {"format": format_version})).is_legacy == is_legacy


def test_metadata_of_format_1_has_only_the_blast_class():
    metadata = ModelMetadata.from_json('{"name": "old", "threshold": 0.7, "patch": 48, "stride": 8, "format": 1}')
    assert metadata.diseases == ("blast",)
    assert metadata.close_up_side == 0
    assert metadata.format_version == 1


@pytest.mark.parametrize(
    "keys",
    [
        ["anchors", "anchor_labels", "anchor_scores", "anchor_weights"],
        ["replay_features", "replay_classes", "replay_scores", "replay_probabilities", "replay_weights"],
    ],
)
def test_the_replay_of_a_legacy_head_is_ignored(keys):
    assert SvmHead.from_text(encode_archive(STORED_HEAD | dict.fromkeys(keys, 12))) == HEAD


def test_a_head_with_an_unknown_key_is_rejected():
    with pytest.raises(ValueError, match="unknown array 'bias'"):
        SvmHead.from_text(encode_archive(STORED_SVM | {"bias": 0}))


@pytest.mark.parametrize(
    ("changes", "expected_message"),
    [
        ({"diseases": ["tungro"]}, "not blast"),
        ({"format": 4, "future": 1}, "format 4 needs a newer Blastwatch"),
        ({"name_threshold": 1}, "name_threshold of 1 is out of range"),
        ({"survivor_threshold": 0}, "survivor_threshold of 0 is out of range"),
        ({"unsure_threshold": 1}, "unsure_threshold of 1 is out of range"),
        ({"patch": 0}, "patch of 0 is out of range"),
        ({"patch_side": 64}, "unknown key 'patch_side'"),
    ],
)
def test_invalid_metadata_is_rejected_with_the_cause(changes, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        ModelMetadata.from_json(json.dumps(STORED_METADATA | changes))


@pytest.mark.parametrize("missing_key", ["patch", "format"])
def test_metadata_without_a_required_key_is_rejected(missing_key):
    values = {key: value for key, value in STORED_METADATA.items() if key != missing_key}
    with pytest.raises(ValueError, match=f"lacks the key '{missing_key}'"):
        ModelMetadata.from_json(json.dumps(values))
