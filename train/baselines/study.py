"""Cross-validating every method of the paper on the same folds. Results are cached on disk, so a study can resume."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from io import BytesIO
from itertools import product
from pathlib import Path

import numpy as np
from sklearn.model_selection import StratifiedKFold

from edge.adaptation.svm import Fold, fit_svm_head, search_hyperparameters, split_folds_by_group
from edge.system.errors import UserError
from edge.system.files import write_atomically
from train.baselines.cnn import BLAST_THRESHOLD, build_cnn_metadata, predict_patches, train_patch_cnn
from train.baselines.features import compute_haar_features, compute_lbp_histograms
from train.baselines.patches import MAX_PATCH_COUNT, get_patch_labels, load_patch_pixels, select_patches
from train.data.dataset import Example
from train.models.onnx_graph import convert_to_onnx
from train.models.patch_cnn import CNN_1, CNN_2, PatchCNN
from train.training.loop import console
from train.training.run_directory import compute_dataset_fingerprint, record_settings

# The names of the methods are keys of study.json, and parts of the cache's file names.
CNN_METHODS = (CNN_1, CNN_2)
CNN_SVM_METHOD = "CNN + SVM"  # an SVM on the features of CNN 2
HAAR_METHODS = {f"Haar-WT + SVM, level {level}": partial(compute_haar_features, level=level) for level in (3, 4, 5)}
LBPH_METHODS = {f"LBPH + SVM, {size}x{size}": partial(compute_lbp_histograms, grid_size=size) for size in (1, 2, 4)}
_FEATURE_EXTRACTORS = HAAR_METHODS | LBPH_METHODS
_ALL_METHODS = (*CNN_METHODS, CNN_SVM_METHOD, *LBPH_METHODS, *HAAR_METHODS)

GROUP_SCHEME = "group"  # folds that keep each leaf, scene or plot whole
RANDOM_SCHEME = "random"  # folds over individual patches, as in the paper
_FOLD_COUNT = 5
_CURVE_FOLD_COUNT = 10  # a learning curve holds out one of this many folds
_SVM_COSTS = (0.5, 2.0, 8.0, 32.0, 128.0)

type _Arrays = dict[str, np.ndarray]  # the content of one cache file
# By architecture and then by training set size: each repeat's training accuracy and held-out accuracy.
type LearningCurves = dict[str, dict[int, list[list[float]]]]


@dataclass(frozen=True)
class StudyConfig:
    """The scale of a study."""

    epoch_count: int
    repeat_count: int  # of each learning curve
    curve_step: int  # patches between the points of a learning curve
    max_patch_count: int
    seed: int = 0

    def to_dict(self) -> dict[str, int]:
        """Return the fields under their keys in settings.json and study.json."""
        return {
            "epochs": self.epoch_count,
            "repeats": self.repeat_count,
            "curve_step": self.curve_step,
            "most_patches": self.max_patch_count,
            "seed": self.seed,
        }


PAPER_CONFIG = StudyConfig(epoch_count=150, repeat_count=10, curve_step=500, max_patch_count=MAX_PATCH_COUNT)
QUICK_CONFIG = StudyConfig(epoch_count=8, repeat_count=1, curve_step=100, max_patch_count=300)


@dataclass(frozen=True)
class FoldResult:
    """One method's predictions for the held-out patches of one fold."""

    margins: np.ndarray  # positive for blast
    cost: float | None = None  # the hyperparameters that the search chose, if the method is an SVM
    gamma: float | None = None
    features: np.ndarray = field(default_factory=lambda: np.zeros(0))  # only for the SVM on CNN features


class Study:
    """The patches and folds of one study, and the methods that are evaluated on them.

    Args:
        examples: The photos to cut patches from.
        config: The scale of the study.
        output_directory: Receives the settings and the cached results.

    Raises:
        UserError: There are too few groups for five folds, or `output_directory` holds a different study.
    """

    def __init__(self, examples: Sequence[Example], config: StudyConfig, output_directory: Path) -> None:
        self.config = config
        self.output_directory = output_directory
        self._cache_directory = output_directory / "work"
        self.first_fold_model_path = self._cache_directory / "cnn2.onnx"  # the report scans a photo with it
        self._features_by_method: dict[str, np.ndarray] = {}

        console.print(f"Cutting patches from {len(examples)} pictures.")
        all_patches = select_patches(examples, config.seed)
        indices = np.random.default_rng(config.seed).permutation(len(all_patches))[: config.max_patch_count]
        self.patches = [all_patches[index] for index in np.sort(indices)]
        self.pixels = load_patch_pixels(self.patches)
        self.labels = get_patch_labels(self.patches)
        self.groups = np.array([patch.example.group for patch in self.patches])

        group_folds = split_folds_by_group(self.labels, self.groups, _FOLD_COUNT, config.seed)
        if len(group_folds) < _FOLD_COUNT:
            raise UserError(
                f"{_FOLD_COUNT} folds need at least {_FOLD_COUNT} groups with blast and {_FOLD_COUNT} without."
                " Give more photos."
            )
        splitter = StratifiedKFold(_FOLD_COUNT, shuffle=True, random_state=config.seed)
        random_folds = list(splitter.split(self.labels, self.labels))
        self.folds_by_scheme: dict[str, list[Fold]] = {GROUP_SCHEME: group_folds, RANDOM_SCHEME: random_folds}
        record_settings(output_directory, {**config.to_dict(), "photos": compute_dataset_fingerprint(examples)})

    def get_features(self, method: str) -> np.ndarray:
        """Return every patch's hand-crafted features for `method`, computing them on first use."""
        if method not in self._features_by_method:
            extract_features = _FEATURE_EXTRACTORS[method]
            self._features_by_method[method] = np.stack([extract_features(patch) for patch in self.pixels])
        return self._features_by_method[method]

    def run_cross_validation(self, scheme: str) -> dict[str, list[FoldResult]]:
        """Return, for each method, its result on each fold of `scheme`."""
        results: dict[str, list[FoldResult]] = {method: [] for method in _ALL_METHODS}
        for fold_index in range(_FOLD_COUNT):
            console.print(f"{scheme} folds: {fold_index + 1} of {_FOLD_COUNT}")
            fold_name = f"{scheme} fold {fold_index + 1}"
            for architecture in CNN_METHODS:
                task = partial(self._evaluate_cnn, architecture, scheme, fold_index)
                arrays = self._load_or_compute(f"{fold_name}, {architecture}", task)
                results[architecture].append(FoldResult(arrays["scores"] - BLAST_THRESHOLD))
                if architecture == CNN_2:
                    results[CNN_SVM_METHOD].append(replace(_parse_svm_result(arrays), features=arrays["features"]))
            for method in _FEATURE_EXTRACTORS:
                task = partial(self._evaluate_hand_crafted, method, scheme, fold_index)
                results[method].append(_parse_svm_result(self._load_or_compute(f"{fold_name}, {method}", task)))
        return results

    def compute_learning_curves(self) -> LearningCurves:
        """Train each CNN on growing subsets of the patches, holding out a tenth of them by group."""
        config = self.config
        folds = [
            split_folds_by_group(self.labels, self.groups, _CURVE_FOLD_COUNT, config.seed + repeat)[0]
            for repeat in range(config.repeat_count)
        ]
        max_size = min(len(train_indices) for train_indices, _ in folds)
        sizes = [*range(config.curve_step, max_size - config.curve_step // 4, config.curve_step), max_size]
        curves: LearningCurves = {architecture: {size: [] for size in sizes} for architecture in CNN_METHODS}
        for repeat, (train_indices, test_indices) in enumerate(folds):
            console.print(f"learning curves: repeat {repeat + 1} of {config.repeat_count}")
            shuffled_indices = np.random.default_rng([config.seed, repeat]).permutation(train_indices)
            for architecture, size in product(CNN_METHODS, sizes):
                task = partial(self._evaluate_curve_point, architecture, shuffled_indices[:size], test_indices, repeat)
                arrays = self._load_or_compute(f"curve {repeat + 1}, {architecture}, {size}", task)
                curves[architecture][size].append(arrays["accuracy"].tolist())
        return curves

    def _load_or_compute(self, cache_name: str, task: Callable[[Path], _Arrays]) -> _Arrays:
        """Return the arrays cached as `cache_name`. If there are none, first run `task` with a checkpoint path."""
        path = self._cache_directory / f"{cache_name}.npz"
        if not path.exists():
            self._cache_directory.mkdir(exist_ok=True)
            checkpoint_path = path.with_suffix(".pt")
            buffer = BytesIO()
            np.savez(buffer, **task(checkpoint_path))
            write_atomically(path, buffer.getvalue())
            checkpoint_path.unlink(missing_ok=True)
        with np.load(path) as arrays:
            return dict(arrays)

    def _evaluate_cnn(self, architecture: str, scheme: str, fold_index: int, checkpoint_path: Path) -> _Arrays:
        """Train a CNN on one fold. For CNN 2, also fit an SVM to its features."""
        train_indices, test_indices = self.folds_by_scheme[scheme][fold_index]
        network = self._train_cnn(architecture, train_indices, self.config.seed, checkpoint_path)
        scores, features = predict_patches(network, self.pixels)
        arrays = {"scores": scores[test_indices]}
        if architecture == CNN_2:
            if scheme == GROUP_SCHEME and fold_index == 0:
                write_atomically(self.first_fold_model_path, convert_to_onnx(network.cpu(), build_cnn_metadata({})))
            arrays["features"] = features[test_indices].astype(np.float16)
            arrays |= self._evaluate_svm(features, scheme, fold_index)
        return arrays

    def _evaluate_hand_crafted(self, method: str, scheme: str, fold_index: int, _checkpoint_path: Path) -> _Arrays:
        return self._evaluate_svm(self.get_features(method), scheme, fold_index)

    def _evaluate_svm(self, features: np.ndarray, scheme: str, fold_index: int) -> _Arrays:
        """Search for an SVM's hyperparameters within one fold's training patches, and score its held-out ones."""
        train_indices, test_indices = self.folds_by_scheme[scheme][fold_index]
        train_features = features[train_indices]
        train_labels = self.labels[train_indices]
        # Under the random scheme, every patch is a group of its own.
        train_groups = self.groups[train_indices] if scheme == GROUP_SCHEME else train_indices
        cost, gamma = search_hyperparameters(train_features, train_labels, train_groups, _SVM_COSTS)
        margins = fit_svm_head(train_features, train_labels, cost, gamma).compute_margins(features[test_indices])
        return {"margins": margins, "C": np.array(cost), "gamma": np.array(gamma)}

    def _evaluate_curve_point(
        self, architecture: str, train_indices: np.ndarray, test_indices: np.ndarray, repeat: int, checkpoint_path: Path
    ) -> _Arrays:
        network = self._train_cnn(architecture, train_indices, self.config.seed + repeat, checkpoint_path)
        accuracies = []
        for indices in (train_indices, test_indices):
            scores, _ = predict_patches(network, self.pixels[indices])
            is_correct = (scores > BLAST_THRESHOLD) == self.labels[indices]
            accuracies.append(is_correct.mean())
        return {"accuracy": np.array(accuracies)}

    def _train_cnn(self, architecture: str, indices: np.ndarray, seed: int, checkpoint_path: Path) -> PatchCNN:
        return train_patch_cnn(
            architecture, self.pixels[indices], self.labels[indices], self.config.epoch_count, seed, checkpoint_path
        )


def _parse_svm_result(arrays: _Arrays) -> FoldResult:
    return FoldResult(arrays["margins"], float(arrays["C"]), float(arrays["gamma"]))
