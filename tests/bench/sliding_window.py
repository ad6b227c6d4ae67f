"""Compare the CPU time on one core of `edge scan` and of the paper's method, which slides CNN 2 over the frame.

CNN 2's weights do not affect its running time, so it is not trained.
"""

import resource
import statistics
import time
from functools import partial

import numpy as np
import torch
from PIL import Image

from edge.demo.scenes import draw_scene
from edge.imaging.pyramid import build_pyramid
from edge.inference.candidates import iter_batches
from edge.inference.runtime import Model
from edge.inference.tiling import extract_patches, generate_sliding_windows
from tests.bench.harness import (
    FRAME_SIZE,
    create_temporary_station,
    measure_median_seconds,
    report_metric,
    run_edge_subprocess,
    set_single_core_affinity,
)
from tests.support.photos import encode_image
from train.baselines.cnn import build_cnn_metadata
from train.baselines.patches import PATCH_SIZE_PIXELS, STRIDE_PIXELS
from train.models.onnx_graph import convert_to_onnx
from train.models.patch_cnn import CNN_2, PatchCNN

FRAME_COUNT = 6
ROUND_COUNT = 3


def _get_child_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _measure_scan_seconds(paths):
    initial_seconds = _get_child_cpu_seconds()
    run_edge_subprocess("scan", "--threads", "1", *paths)
    return _get_child_cpu_seconds() - initial_seconds


def _classify_windows(model, path, uses_pyramid):
    image = Image.open(path).convert("RGB")
    levels = build_pyramid(image) if uses_pyramid else [image]
    for extents in iter_batches(generate_sliding_windows(levels, PATCH_SIZE_PIXELS, STRIDE_PIXELS)):
        model.classify_patches(extract_patches(levels, extents, PATCH_SIZE_PIXELS))


def main():
    """Print the CPU seconds per 12 MP frame of both methods, and their ratio."""
    set_single_core_affinity()
    torch.manual_seed(0)
    with create_temporary_station() as station:
        directory = station.config.watch.directory
        model_path = directory / "cnn2.onnx"
        model_path.write_bytes(convert_to_onnx(PatchCNN(CNN_2), build_cnn_metadata({})))
        model = Model(model_path)
        scene = np.asarray(draw_scene(0, 3, FRAME_SIZE))
        paths = [directory / f"{index}.jpg" for index in range(FRAME_COUNT + 1)]
        for index, path in enumerate(paths):
            shifted_scene = np.roll(scene, 500 * index, axis=1)
            path.write_bytes(encode_image(Image.fromarray(shifted_scene)))

        # Subtracting a scan of one photo excludes the startup time.
        scan_seconds = statistics.median(
            (_measure_scan_seconds(paths) - _measure_scan_seconds(paths[:1])) / FRAME_COUNT for _ in range(ROUND_COUNT)
        )
        report_metric("s for each further 12 MP JPEG, edge scan", scan_seconds)
        for uses_pyramid, name in ((False, "at full size, as in the paper"), (True, "at every scale, as in edge scan")):
            classify_frame = partial(_classify_windows, model, paths[0], uses_pyramid)
            baseline_seconds = measure_median_seconds(classify_frame, ROUND_COUNT, time.process_time)
            report_metric(f"s, CNN 2 in float {name}", baseline_seconds)
            report_metric("  times that of edge scan", baseline_seconds / scan_seconds)


if __name__ == "__main__":
    main()
