import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.svm import SVC

from edge.adaptation.svm import fit_svm_head, search_hyperparameters
from edge.demo.scenes import draw_scene
from edge.inference.model_metadata import ModelMetadata
from edge.inference.registry import SHIPPED_MODEL_PATH
from edge.inference.scores import compute_blast_scores, compute_damage_scores, compute_disease_probabilities
from edge.inference.svm_head import SvmHead, apply_head_scores, compute_non_blast_probabilities, rebuild_probabilities
from tests.support.commands import scan_to_json
from tests.support.photos import SMALL_PHOTO_SIZE, encode_image


@pytest.mark.parametrize("seed", range(3))
def test_the_stored_head_agrees_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    features = (rng.normal(size=(300, 4)) * rng.uniform(0.1, 9, 4)).astype(np.float32)
    labels = (np.abs(features[:, 0]) > np.median(np.abs(features[:, 0]))).astype(int)
    cost, gamma = search_hyperparameters(features[:200], labels[:200], groups=np.arange(200) // 5)
    head = SvmHead.from_text(fit_svm_head(features[:200], labels[:200], cost, gamma).to_text())

    scaled_features = (features - head.feature_mean) / head.feature_scale
    reference = SVC(C=cost, gamma=gamma).fit(scaled_features[:200], labels[:200])
    expected_margins = reference.decision_function(scaled_features[200:])
    np.testing.assert_allclose(head.compute_margins(features[200:]), expected_margins, atol=0.02)
    assert ((expected_margins > 0) == labels[200:]).mean() > 0.7


def test_the_configuration_selects_the_svm_head_of_the_shipped_model(write_config, watch_directory):
    (watch_directory / "1.jpg").write_bytes(encode_image(draw_scene(3, 4, SMALL_PHOTO_SIZE)))
    (softmax_result,) = scan_to_json(watch_directory, "--model", SHIPPED_MODEL_PATH)
    write_config('[model]\nhead = "svm"')
    (svm_result,) = scan_to_json(watch_directory)
    assert len(softmax_result["lesions"]) == 4
    assert len(svm_result["lesions"]) == 4
    assert svm_result["score"] != softmax_result["score"]


@given(st.lists(st.floats(0.001, 1), min_size=4, max_size=4), st.floats(0.01, 0.99))
def test_overriding_the_blast_score_keeps_the_other_classes_in_proportion(weights, blast_score):
    metadata = ModelMetadata("any", 0.8, 64, 8, blast_probability_threshold=0.6)
    non_blast_probabilities = compute_non_blast_probabilities(np.array([weights]) / sum(weights))
    probabilities = rebuild_probabilities(
        non_blast_probabilities, np.array([blast_score]), metadata.threshold, metadata.blast_probability_threshold
    )
    scores = compute_blast_scores(
        compute_damage_scores(probabilities), compute_disease_probabilities(probabilities), metadata
    )
    np.testing.assert_allclose(scores, blast_score, atol=1e-3)
    np.testing.assert_allclose(compute_non_blast_probabilities(probabilities), non_blast_probabilities, atol=1e-6)


def test_in_format_3_the_score_of_the_head_becomes_the_probability_of_blast():
    metadata = ModelMetadata("test", 0.9, patch_side=64, stride=8, diseases=("blast", "other"))
    network_probabilities = np.array([[0.1, 0.3, 0.6]])
    probabilities, _ = apply_head_scores(network_probabilities, np.array([0.3]), np.array([0.93]), None, metadata)
    np.testing.assert_allclose(probabilities, [[0.01, 0.93, 0.06]])
