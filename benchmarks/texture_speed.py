"""Texture features against a scikit-image sliding window: python -m benchmarks.texture_speed.

Both compute the same 22 statistics at 7 offsets, and their results are compared.
"""

import time
from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nasoseg.case import SEQUENCES
from nasoseg.grid import Array
from nasoseg.inference.preprocess import working_image
from nasoseg.multiview.cooccurrence import grey_levels
from nasoseg.multiview.texture import FAMILY_SIZES, WINDOW_PX, texture_features
from nasoseg.threads import thread_count
from sample_data.generator import make_phantom
from tests.support.texture import SKIMAGE_PROPERTIES, glcm_by_skimage, skimage_properties

BOX, SLOW_PIXELS = (14, 80, 80), 300


def timed(work: Callable[[], Array], pixels: int) -> tuple[Array, float]:
    """The result, and the best of three times in µs a pixel."""
    seconds = []
    for _ in range(3):
        started = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - started)
    return result, min(seconds) / pixels * 1e6


def main() -> None:
    scan = make_phantom(0).scans["T2"]
    planes = working_image({"T2": scan}, scan.grid).voxels[:, SEQUENCES.index("T2")]
    pixels = np.argwhere(np.ones(BOX)) + (np.array(planes.shape) - BOX) // 2
    features, ours_us = timed(lambda: texture_features(planes, pixels), len(pixels))
    print(f"All 192 features of {len(pixels):,} pixels: {ours_us:.2f} µs a pixel, {thread_count()} threads")

    chosen = np.random.default_rng(0).choice(len(pixels), SLOW_PIXELS, replace=False)
    corners = pixels[chosen] - (0, WINDOW_PX // 2, WINDOW_PX // 2)
    levels = grey_levels(planes)
    windows = sliding_window_view(levels, (WINDOW_PX, WINDOW_PX), (1, 2))[*corners.T]
    theirs, all_us = timed(lambda: np.array([glcm_by_skimage(window) for window in windows]), SLOW_PIXELS)
    _, own_us = timed(lambda: np.array([skimage_properties(window) for window in windows]), SLOW_PIXELS)
    ours = features[chosen, -1 - FAMILY_SIZES["glcm"] : -1]
    print(f"scikit-image and NumPy, the 154 GLCM features: {all_us:.0f} µs, {all_us / ours_us:.0f}× ours (target 100×)")
    print(
        f"scikit-image's own {len(SKIMAGE_PROPERTIES)} statistics alone: {own_us:.0f} µs, {own_us / ours_us:.0f}× ours"
    )
    print(f"Greatest difference: {np.max(np.abs(ours - theirs) / np.maximum(np.abs(theirs), 1)):.1e}")


if __name__ == "__main__":
    main()
