from dataclasses import replace

import numpy as np
import pytest
import torch

from edge.system.errors import UserError
from tests.support.frame_records import DISEASES, LABELS, make_record
from train.context.heads import fit_context_classifiers
from train.data.frames import FOLD_COUNT

pytestmark = pytest.mark.slow

CHANNEL_COUNT = 8
RECORD_COUNT = 48  # Each fold has each label equally often, so that a permutation of labels retains the weights.


def make_records(mislabelled_fold=None):
    """Return records in which one channel shows the class. `mislabelled_fold` gets the label of the next class."""
    rng = np.random.default_rng(0)
    records = []
    for index in range(RECORD_COUNT):
        class_index = index % len(LABELS)
        tokens = rng.normal(3, 0.3, (5, CHANNEL_COUNT)).astype(np.float16)
        tokens[:, class_index] += 3
        if index % FOLD_COUNT == mislabelled_fold:
            class_index = (class_index + 1) % len(LABELS)
        records.append(make_record(index, LABELS[class_index], crop_features=tokens[:1], photo_tokens=tokens))
    return records


@pytest.fixture(scope="module")
def classifiers():
    torch.set_num_threads(1)
    return fit_context_classifiers(make_records(), DISEASES, seed=0)


def test_both_heads_classify_their_held_out_fold(classifiers):
    for record in make_records():
        classifier = classifiers[record.fold]
        crop_probabilities, _ = classifier.classify_crops(record.survivors.crop_features)
        photo_probabilities, _ = classifier.classify_photo(record.survivors.photo_tokens)
        assert crop_probabilities.argmax() == LABELS.index(record.disease)
        assert photo_probabilities.argmax() == LABELS.index(record.disease)


def test_only_the_heads_for_a_fold_are_independent_of_its_labels(classifiers):
    altered_classifiers = fit_context_classifiers(make_records(mislabelled_fold=2), DISEASES, seed=0)
    assert len(altered_classifiers) == FOLD_COUNT + 1
    for index, (classifier, altered_classifier) in enumerate(zip(classifiers, altered_classifiers)):
        for name in ("crop_hidden_weights", "crop_weights", "attention_queries", "photo_weights"):
            assert np.array_equal(getattr(classifier, name), getattr(altered_classifier, name)) == (index == 2)


def test_records_without_any_candidate_are_rejected():
    record = make_record(0, "blast")
    record = replace(record, survivors=replace(record.survivors, boxes=np.zeros((0, 4))))
    with pytest.raises(UserError, match="finds no damage in any photo"):
        fit_context_classifiers([record], DISEASES, seed=0)
