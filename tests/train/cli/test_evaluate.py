import json
from statistics import fmean

import pytest

from edge.demo.scenes import draw_scene
from edge.inference.registry import SHIPPED_MODEL_PATH
from tests.support.commands import invoke_command, scan_to_json
from tests.support.yolo import write_drawn_photo
from train.cli import main

pytestmark = pytest.mark.slow


def evaluate_shipped_model(*arguments):
    return json.loads(invoke_command(main, "evaluate", *arguments, "--json", "--model", SHIPPED_MODEL_PATH).stdout)


def test_evaluate_scores_the_test_split_and_plots_recall(drawn_dataset, tmp_path):
    metrics = evaluate_shipped_model(drawn_dataset, "--plot", tmp_path / "recall.png")

    assert metrics["drawn/blast"]["located"] == 4
    assert metrics["drawn/blast"]["located_95"] == [0.51, 1.0]
    assert metrics["drawn/healthy"]["photos"] == 2
    assert metrics["drawn/healthy"]["flagged"] == 0
    assert metrics["drawn/blast"]["photo_ap"] == 1
    assert metrics["drawn/blast"]["confusion"] == {"blast": {"blast": 4}}
    assert (tmp_path / "recall.png").read_bytes().startswith(b"\x89PNG")


def test_evaluate_reports_photos_without_blast_or_rice_as_sets_of_their_own(tmp_path):
    for seed, name in enumerate(["no_blast", "no_rice"]):
        (tmp_path / name).mkdir()
        draw_scene(seed, 0, (320, 320)).save(tmp_path / name / "photo.jpg")
    arguments = (tmp_path, "--label", "no_blast=not_blast", "--label", "no_rice=no_rice")

    metrics = evaluate_shipped_model(*arguments)
    table = invoke_command(main, "evaluate", *arguments, "--model", SHIPPED_MODEL_PATH).stdout

    assert metrics[f"{tmp_path.name}/not_blast"]["false_per_12mp"] == 0
    assert "scanned_95" in metrics[f"{tmp_path.name}/no_rice"]
    assert "label \\ diagnosis" in table


def test_evaluate_measures_the_lesion_count_and_small_and_pasted_lesions(tmp_path):
    for seed, lesion_count in enumerate([0, 3, 0, 3]):
        write_drawn_photo(tmp_path / f"{seed}.jpg", tmp_path / f"{seed}.txt", seed, lesion_count, size=(480, 480))
    (tmp_path / "classes.txt").write_text("blast")

    metrics = evaluate_shipped_model(tmp_path, "--stress")

    blast_metrics = metrics[f"{tmp_path.name}/blast"]
    blast_results = scan_to_json(tmp_path / "1.jpg", tmp_path / "3.jpg")
    assert blast_metrics["noticed"] == 2
    assert blast_metrics["named"] == 2
    assert blast_metrics["misnamed"] == 0
    assert blast_metrics["count_error"] == fmean(abs(len(result["lesions"]) - 3) for result in blast_results)
    assert metrics[f"small 32/{tmp_path.name}"]["located"] == 2
    assert metrics[f"pasted 5/{tmp_path.name}"]["located"] == 2
    assert metrics["overcast/healthy"]["false_per_12mp"] == 0
