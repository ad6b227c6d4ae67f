from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from edge.demo.scenes import draw_scene
from edge.imaging.pyramid import build_pyramid
from edge.inference import tiling
from edge.inference.proposals import run_on_tiles


@given(st.integers(1, 2500).map(lambda cell_count: cell_count * 8))
def test_equal_tiles_cover_each_pixel_once_with_a_margin_at_each_seam(length):
    spans = tiling.split_into_tiles(length, 8)
    assert spans[0].valid_start == 0
    assert spans[-1].valid_stop == length
    assert len({span.stop - span.start for span in spans}) == 1
    for span in spans:
        assert span.start % 8 == 0
        assert span.stop <= length
        assert span.valid_start < span.valid_stop
    for left, right in pairwise(spans):
        assert left.valid_stop == right.valid_start
        assert left.stop - left.valid_stop >= tiling.TILE_MARGIN_PIXELS
        assert right.valid_start - right.start >= tiling.TILE_MARGIN_PIXELS


@given(st.integers(64, 5000))
def test_sliding_windows_reach_both_edges(length):
    starts = tiling.list_window_starts(length, 128, 96)
    assert starts[0] == 0
    assert starts[-1] + 128 >= length
    assert all(0 < step <= 96 for step in np.diff(starts))


@given(st.integers(-80, 330), st.integers(-80, 230), st.sampled_from([0, 1]))
def test_an_aligned_patch_equals_a_crop_and_is_black_beyond_the_edge(left, top, level_index):
    levels = build_pyramid(Image.fromarray(np.random.default_rng(0).integers(1, 256, (201, 301, 3), np.uint8)))
    box = [left, top, left + 64, top + 64]
    for source_levels in (levels, tiling.convert_levels_to_arrays(levels)):
        (patch,) = tiling.extract_patches(source_levels, np.array([box]) * 2.0**level_index, 64)
        np.testing.assert_array_equal(patch, levels[level_index].crop(box))


def test_tiling_does_not_change_the_output_of_the_proposal_network(scanner):
    image = draw_scene(2, 20)
    network = scanner.model.run_proposal_network
    (expected_cells,) = network(np.asarray(image)[None])
    np.testing.assert_allclose(run_on_tiles(image, network, 8), expected_cells, atol=1e-4)
