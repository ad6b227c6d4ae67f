from dataclasses import replace

import numpy as np

from edge.domain.detection import Detection
from edge.imaging import rendering
from edge.imaging.pyramid import build_pyramid
from edge.inference.segmentation.measurement import measure_damage
from tests.support.leaves import draw_close_up

LABEL_BACKGROUND_COLOR = (0, 0, 0)


def test_an_overlay_draws_outlines_and_distinguishes_other_damage():
    image, _, detection = draw_close_up()
    blast = detection.lesions[0]
    other = replace(detection.lesions[1], disease="brown_spot")
    severity = measure_damage(build_pyramid(image), Detection(1, (blast,), other_lesions=(other,)))
    pixels = np.asarray(rendering.draw_overlay(image, (blast, other), severity=severity))

    def count_pixels_near(lesion, color, rows_above=0):
        left, top, right, bottom = lesion.box
        region = pixels[top - 6 - rows_above : bottom + 6, left - 6 : right + 6]
        return (region == color).all(-1).sum()

    assert count_pixels_near(blast, rendering.BLAST_COLOR) > 0
    assert count_pixels_near(other, rendering.OTHER_DAMAGE_COLOR) > 0
    assert count_pixels_near(other, rendering.BLAST_COLOR) == 0
    assert count_pixels_near(blast, rendering.LESION_OUTLINE_COLOR) > 150
    assert (pixels == rendering.LEAF_OUTLINE_COLOR).all(-1).sum() > 1000
    assert count_pixels_near(other, LABEL_BACKGROUND_COLOR, rows_above=16) > 0
    assert count_pixels_near(blast, LABEL_BACKGROUND_COLOR, rows_above=16) == 0
