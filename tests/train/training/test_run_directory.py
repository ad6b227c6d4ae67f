"""The stored format of a run directory. A change to its keys needs a new format number."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from edge.datasets.annotations import Annotation
from edge.system.errors import UserError
from train.data.dataset import Example, read_examples
from train.models.detector import ProposalNetwork
from train.models.patch_cnn import PatchCNN
from train.models.teacher import Teacher
from train.training.loop import run_training_loop
from train.training.patch_classifier import Student
from train.training.run_directory import (
    RunSplit,
    TrainingConfig,
    compute_dataset_fingerprint,
    load_finished_run,
    read_split,
    start_run,
)


def test_a_stored_run_is_loaded_and_written_back_with_the_same_keys(drawn_dataset, tmp_path):
    training_example, validation_example = read_examples([drawn_dataset])[:2]
    settings = {
        "data": [str(drawn_dataset)],
        "network": "detector",
        "steps": 120,
        "epochs": 150,
        "seed": 3,
        "validation": 0.2,
        "shrink_boxes": 0.8,
        "pretrained": False,
        "boxes": "/boxes.csv",
        "start_from": "/runs/first",
        "labels": {"blast": "blast"},
    }
    split = {"learnt": [training_example.digest], "validation": [validation_example.digest], "diseases": ["blast"]}
    (tmp_path / "settings.json").write_text(json.dumps(settings | {"photos": "570a82cd84d8e71e", "format": 2}))
    (tmp_path / "split.json").write_text(json.dumps(split))
    np.savez(tmp_path / "samples.npz", patches=np.zeros((1, 64, 64, 3), np.uint8), labels=[1], groups=["leaf"])
    (tmp_path / "float.onnx").touch()

    run = load_finished_run(tmp_path)

    assert run.config.to_settings() == settings
    assert run.training_examples == [training_example]
    assert run.validation_examples == [validation_example]
    assert run.samples.groups.tolist() == ["leaf"]
    assert json.loads(read_split(tmp_path).to_json()) == split


def test_a_run_leaves_out_small_photos_and_labels_that_are_no_class(tmp_path, capsys):
    sizes_by_name = {"blast/large": (64, 64), "blast/small": (200, 63), "field/a": (65, 65), "office/a": (66, 66)}
    for name, size in sizes_by_name.items():
        path = tmp_path / "set" / f"{name}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size, "green").save(path)
    config = TrainingConfig(
        [str(tmp_path / "set")],
        network="detector",
        step_count=1,
        epoch_count=1,
        seed=0,
        validation_fraction=0,
        box_scale=1,
        is_pretrained=False,
        label_mapping={"field": "not_blast", "office": "no_rice"},
    )

    examples = start_run(tmp_path / "run", config)

    messages = capsys.readouterr().err
    assert [example.path.stem for example in examples] == ["large"]
    assert read_split(tmp_path / "run").diseases == ["blast", "other"]
    assert "Left out 1 photo with a side under 64 px." in messages
    assert "Left out 2 photos labelled not_blast or no_rice" in messages


@pytest.mark.parametrize("content", ["{", RunSplit([], [], []).to_json().replace("learnt", "other")])
def test_an_invalid_split_file_is_reported_by_name(tmp_path, content):
    (tmp_path / "split.json").write_text(content)
    with pytest.raises(UserError, match=r"split\.json is invalid"):
        read_split(tmp_path)


def test_the_dataset_fingerprint_is_stable():
    box = Annotation("blast", (0.1, 0.2, 0.3, 0.4), "blast")
    examples = [
        Example(Path("a"), "blast", (box,), "blast", group="leaf", digest="0a", override_annotations=(box, box)),
        Example(Path("b"), "healthy", group="plot", digest="0b"),
    ]
    assert compute_dataset_fingerprint(examples) == "b14d358f6e531d76"


@pytest.mark.parametrize(
    ("create_network", "expected_modules", "expected_digest"),
    [
        (ProposalNetwork, {"body", "head"}, "6733a67677c10870"),
        (lambda: Student(3), {"patch_classifier", "distillation"}, "fe54addacd54dbb7"),
        (
            lambda: Teacher(3),
            {"patch_embedding", "class_token", "position_embeddings", "blocks", "standardise", "classify"},
            "f0dd8f4359e09e23",
        ),
        (lambda: PatchCNN("CNN 2"), {"stages", "head"}, "d3e8a7126b0dfc77"),
    ],
    ids=["proposal_network.pt", "patch_classifier.pt", "teacher.pt", "cnn2.pt"],
)
def test_state_dict_keys_are_stable(create_network, expected_modules, expected_digest):
    keys = list(create_network().state_dict())
    assert {key.split(".")[0] for key in keys} == expected_modules
    assert hashlib.sha256(" ".join(keys).encode()).hexdigest()[:16] == expected_digest


def test_checkpoint_keys_are_stable(tmp_path):
    network = torch.nn.Linear(1, 1)
    run_training_loop(
        network,
        torch.optim.SGD(network.parameters(), 0.1),
        lambda rng, step: network(torch.ones(1)).sum(),
        step_count=1,
        seed=0,
        checkpoint_path=tmp_path / "stage.pt",
    )
    assert list(torch.load(tmp_path / "stage.pt")) == ["network", "optimiser", "step", "memory"]
