import json
from dataclasses import replace

import pytest

from tests.support.commands import invoke_command
from train.baselines import study
from train.cli import main
from train.data.dataset import read_examples


@pytest.mark.slow
def test_the_study_runs_every_method_keeps_groups_apart_and_resumes(drawn_dataset, tmp_path, monkeypatch):
    config = replace(study.QUICK_CONFIG, max_patch_count=70, epoch_count=2, curve_step=30)
    monkeypatch.setattr(study, "QUICK_CONFIG", config)

    invoke_command(main, "study", drawn_dataset, "--out", tmp_path, "--quick")

    summary = json.loads((tmp_path / "study.json").read_text())
    assert list(summary) == ["methods", "random_folds", "learning_curves", "patches", "groups", "plan"]
    assert list(summary["methods"]["CNN 2"]) == ["accuracy", "auc", "fold_accuracy"]
    assert list(summary["methods"]["CNN + SVM"]) == ["accuracy", "auc", "fold_accuracy", "C", "gamma"]
    assert list(summary["patches"]) == ["positive", "negative"]
    assert summary["plan"] == {"epochs": 2, "repeats": 1, "curve_step": 30, "most_patches": 70, "seed": 0}
    assert len(summary["methods"]) == 9
    assert len(summary["random_folds"]) == 9
    assert max(metrics["auc"] for metrics in summary["methods"].values()) > 0.7

    html = (tmp_path / "report.html").read_text()
    assert html.count("<table>") == 4
    assert html.count('src="data:') >= 4
    assert html.count("src=") == html.count('src="data:')

    reopened_study = study.Study(read_examples([drawn_dataset]), config, tmp_path)
    for train_indices, test_indices in reopened_study.folds_by_scheme["group"]:
        assert set(reopened_study.groups[train_indices]).isdisjoint(reopened_study.groups[test_indices])

    monkeypatch.delattr(study, "train_patch_cnn")  # a resumed study must not train again
    invoke_command(main, "study", drawn_dataset, "--out", tmp_path, "--quick")
    assert json.loads((tmp_path / "study.json").read_text()) == summary
