"""Camera faults for tests and benchmarks, simulated independently of those that train the quality check."""

import cv2
import numpy as np


def shake_pixels(pixels, length_pixels, degrees):
    """Blur `pixels` along a line of the odd length `length_pixels`, at an angle of `degrees`."""
    center = length_pixels // 2
    kernel = np.zeros((length_pixels, length_pixels), np.float32)
    kernel[center] = 1
    kernel = cv2.warpAffine(kernel, cv2.getRotationMatrix2D((center, center), degrees, 1), kernel.shape)
    return cv2.filter2D(pixels, -1, kernel / kernel.sum())
