"""Running a whole study, and writing its results as study.json and as one self-contained HTML page."""

from dataclasses import dataclass

import numpy as np
from jinja2 import Environment, PackageLoader
from PIL import Image

from edge.imaging.pyramid import build_pyramid
from edge.imaging.rendering import encode_jpeg, render_preview
from edge.inference.pipeline import detect_lesions
from edge.inference.runtime import Model
from edge.reports.templating import encode_data_url
from train.baselines.cnn import BLAST_THRESHOLD
from train.baselines.plots import plot_learning_curves, plot_roc_curves, plot_tsne_maps
from train.baselines.results import StudySummary, collect_held_out_margins, compute_method_metrics
from train.baselines.study import (
    CNN_METHODS,
    CNN_SVM_METHOD,
    GROUP_SCHEME,
    HAAR_METHODS,
    LBPH_METHODS,
    RANDOM_SCHEME,
    FoldResult,
    Study,
)
from train.models.patch_cnn import CNN_2
from train.training.loop import console

SUMMARY_FILE_NAME = "study.json"
REPORT_FILE_NAME = "report.html"
_MAX_GALLERY_SIZE = 16
_MAX_SCAN_CANDIDATE_COUNT = 20  # photos that are decoded to find the widest
_MOSAIC_SHAPE = (3, 6)  # rows and columns of patches
_PREVIEW_SIDE_PIXELS = 900
_SCHEME_TITLES = {GROUP_SCHEME: "Folds by group", RANDOM_SCHEME: "Random folds over patches, as in the paper"}

type _ResultsByScheme = dict[str, dict[str, list[FoldResult]]]  # and then by method


@dataclass(frozen=True)
class _MisclassifiedPatch:
    image_url: str
    score: float
    photo_name: str


@dataclass(frozen=True)
class _ErrorGallery:
    error_count: int
    patches: list[_MisclassifiedPatch]  # the most confident errors


@dataclass(frozen=True)
class _ExampleScan:
    image_url: str
    lesion_count: int
    is_mosaic: bool


def run_study(study: Study) -> StudySummary:
    """Run every experiment of `study`, write the summary and the report to its directory, and return the summary."""
    results = {scheme: study.run_cross_validation(scheme) for scheme in study.folds_by_scheme}
    metrics = {}
    for scheme, folds in study.folds_by_scheme.items():
        metrics[scheme] = {
            method: compute_method_metrics(study.labels, folds, fold_results)
            for method, fold_results in results[scheme].items()
        }
    positive_count = int(study.labels.sum())
    summary = StudySummary(
        group_fold_metrics=metrics[GROUP_SCHEME],
        random_fold_metrics=metrics[RANDOM_SCHEME],
        learning_curves=study.compute_learning_curves(),
        positive_count=positive_count,
        negative_count=len(study.labels) - positive_count,
        group_count=len(set(study.groups)),
        config=study.config,
    )
    (study.output_directory / SUMMARY_FILE_NAME).write_text(summary.to_json(), encoding="utf-8")

    console.print("Drawing the report.")
    html = _render_report(study, summary, results)
    (study.output_directory / REPORT_FILE_NAME).write_text(html, encoding="utf-8", errors="backslashreplace")
    return summary


def _render_report(study: Study, summary: StudySummary, results: _ResultsByScheme) -> str:
    best_lbph = max(LBPH_METHODS, key=lambda method: summary.group_fold_metrics[method].accuracy)
    best_haar = max(HAAR_METHODS, key=lambda method: summary.group_fold_metrics[method].accuracy)
    compared_methods = [CNN_2, CNN_SVM_METHOD, best_lbph, best_haar]
    margins_by_title = {}
    for scheme, folds in study.folds_by_scheme.items():
        margins_by_title[_SCHEME_TITLES[scheme]] = {
            method: collect_held_out_margins(folds, results[scheme][method]) for method in compared_methods
        }

    # The t-SNE maps and the example scan use the patches that the first fold's network has not seen.
    _, test_indices = study.folds_by_scheme[GROUP_SCHEME][0]
    features_by_title = {CNN_2: results[GROUP_SCHEME][CNN_SVM_METHOD][0].features.astype(np.float32)}
    for method in (best_lbph, best_haar):
        features_by_title[method.replace(" + SVM", "")] = study.get_features(method)[test_indices]

    template = Environment(loader=PackageLoader("train.baselines"), autoescape=True).get_template("study.html")
    return template.render(
        summary=summary,
        methods_by_table={
            "The two CNNs": CNN_METHODS,
            "Haar-WT by level": HAAR_METHODS,
            "LBPH by division": LBPH_METHODS,
            "The four methods": compared_methods,
        },
        roc_url=plot_roc_curves(study.labels, margins_by_title),
        tsne_url=plot_tsne_maps(study.labels[test_indices], features_by_title, study.config.seed),
        learning_curves_url=plot_learning_curves(summary.learning_curves),
        galleries=_build_error_galleries(study, margins_by_title[_SCHEME_TITLES[GROUP_SCHEME]][CNN_2]),
        example_scan=_scan_example_image(study, test_indices),
    )


def _build_error_galleries(study: Study, margins: np.ndarray) -> dict[str, _ErrorGallery]:
    """Return, by title, the most confident false positives and false negatives of the CNN that gave `margins`."""
    indices_by_confidence = np.argsort(-np.abs(margins))
    is_error = (margins > 0) != study.labels
    galleries = {}
    for title, true_label in (("False positives", 0), ("False negatives", 1)):
        indices = [index for index in indices_by_confidence if is_error[index] and study.labels[index] == true_label]
        patches = [
            _MisclassifiedPatch(
                image_url=encode_data_url(encode_jpeg(Image.fromarray(study.pixels[index]))),
                score=margins[index] + BLAST_THRESHOLD,
                photo_name=study.patches[index].example.path.name,
            )
            for index in indices[:_MAX_GALLERY_SIZE]
        ]
        galleries[title] = _ErrorGallery(len(indices), patches)
    return galleries


def _scan_example_image(study: Study, test_indices: np.ndarray) -> _ExampleScan:
    """Scan a held-out blast photo with the first fold's CNN 2, or a mosaic of held-out patches if there is no photo."""
    test_patches = [study.patches[index] for index in test_indices]
    examples = list(dict.fromkeys(patch.example for patch in test_patches if patch.is_positive and patch.extent))
    if examples:
        images = (example.load_image() for example in examples[:_MAX_SCAN_CANDIDATE_COUNT])
        image = max(images, key=lambda candidate: candidate.width)
    else:
        index_grid = np.resize(np.random.default_rng(study.config.seed).permutation(test_indices), _MOSAIC_SHAPE)
        image = Image.fromarray(np.vstack([np.hstack(list(study.pixels[row])) for row in index_grid]))
    lesions = detect_lesions(build_pyramid(image), Model(study.first_fold_model_path)).lesions
    preview = render_preview(image, lesions, _PREVIEW_SIDE_PIXELS, image.width)
    return _ExampleScan(encode_data_url(preview), len(lesions), is_mosaic=not examples)
