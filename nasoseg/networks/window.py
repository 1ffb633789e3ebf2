"""What the guide sees: a window round a hint, stretched so that the hint's box is always the same square.

Training and outlining both come through here, and neither needs torch for it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nasoseg.grid import Array

WINDOW_PX, BOX_PX = 48, 30
MOST_SLICES = 16
CHANNELS = 16

# From -1 to 1 across the box.
_ACROSS = ((np.arange(WINDOW_PX) + 0.5 - WINDOW_PX / 2) / (BOX_PX / 2)).astype(np.float32)
_RADIUS_SQUARED = _ACROSS[:, None] ** 2 + _ACROSS**2
_BEYOND_BOX = np.maximum(abs(_ACROSS[:, None]), abs(_ACROSS)) > 1
_MIDDLE = slice(WINDOW_PX // 2 - 7, WINDOW_PX // 2 + 7)
_BINS = 12
_BIN_BLUR = np.exp(-(np.subtract.outer(range(_BINS), range(_BINS)) ** 2) / 0.8).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Surroundings:
    """Slices round a hint. `voxels` is (slice, sequence, row, column), with air at 0; a slice not scanned is uniform.

    The hint reaches from `low` to `high`, which are (slice, row, column) with the first voxel between 0 and 1.
    `drawn` is (slice, row, column): on a slice that the user drew, from -1 outside to 1 inside, and 0 on the others.
    """

    voxels: Array
    spacing_mm: Array
    low: Array
    high: Array
    drawn: Array | None = None

    def to_window(self, planes: Array) -> Array:
        rows, columns = (self._weights(axis) for axis in (1, 2))
        return rows @ planes @ columns.T

    def from_window(self, planes: Array) -> Array:
        """The way back. Past the window's edge the planes fade to 0."""
        rows, columns = (
            _tent((np.arange(size) - self._centres(axis)[0]) / self._step(axis), WINDOW_PX, 1)
            for axis, size in enumerate(self.voxels.shape[2:], 1)
        )
        return rows @ planes @ columns.T

    def _step(self, axis: int) -> float:
        return float(self.high[axis] - self.low[axis]) / BOX_PX

    def _centres(self, axis: int) -> Array:
        return (self.low[axis] + self.high[axis]) / 2 - 0.5 + _ACROSS * self._step(axis) * BOX_PX / 2

    def _weights(self, axis: int) -> Array:
        size = self.voxels.shape[axis + 1]
        weights = _tent(self._centres(axis).clip(0, size - 1), size, max(self._step(axis), 1))
        return weights / weights.sum(1, keepdims=True)


def _tent(positions: Array, size: int, width: float) -> Array:
    return np.maximum(1 - abs(positions[:, None] - np.arange(size)) / width, 0).astype(np.float32)


def guide_input(around: Surroundings) -> Array:
    """(slice, channel, row, column): two views of each sequence, then what is known of the tumour, then the scale."""
    planes, count = around.to_window(around.voxels), len(around.voxels)
    half = (around.high[0] - around.low[0]) / 2
    height = ((np.arange(count) + 0.5 - around.low[0] - half) / half).astype(np.float32)
    is_hinted = abs(height) < 1
    given = np.zeros((count, CHANNELS, WINDOW_PX, WINDOW_PX), np.float32)

    inside = np.exp(-3 * (_RADIUS_SQUARED + height[:, None, None] ** 2)) * is_hinted[:, None, None]
    outside = (_BEYOND_BOX | ~is_hinted[:, None, None]).astype(np.float32)
    if around.drawn is not None:
        drawn = around.to_window(around.drawn)
        inside, outside = 0.05 * inside + drawn.clip(0), 0.2 * outside + (-drawn).clip(0)
        given[:, 7], given[:, 8] = _between_drawn(drawn, np.flatnonzero(around.drawn.any((1, 2))))

    bins = np.zeros(inside.shape, np.intp)
    for sequence in range(3):
        bins *= _BINS
        if not (is_scanned := np.ptp(planes[:, sequence], (1, 2)) > 1e-4).any():
            continue
        values = planes[is_scanned, sequence]
        sample = values.ravel()[:: 2 * len(values) + 1]
        values /= max(np.partition(sample, -6)[-6], 0.05 * values.max())
        core = values[is_hinted[is_scanned]] if is_hinted[is_scanned].any() else values
        # The tumour's own level is near the middle's, and small steps from it matter most.
        near = np.tanh(4 * (values - np.median(core[:, _MIDDLE, _MIDDLE])))
        given[is_scanned, sequence], given[is_scanned, 3 + sequence] = 2 * values.clip(0, 1.3) - 1, near
        bins[is_scanned] += ((near + 1) * (_BINS / 2 - 0.01)).astype(np.intp)
    given[:, 6] = (0.5 * np.log(_share_by_bin(bins, inside) / _share_by_bin(bins, outside))).take(bins)

    given[:, 9], given[:, 10], given[:, 11] = abs(_ACROSS) - 1, abs(_ACROSS[:, None]) - 1, _ACROSS[:, None]
    # A slice's own distance from the hint's end counts for more than its height: the last one is 0.5, the next -0.5.
    from_end = (half * (1 - abs(height))).clip(-1, 2)
    rows_mm, columns_mm = (around.high - around.low)[1:] * around.spacing_mm[1:]
    for channel, value in enumerate((height.clip(-1, 1) ** 2, from_end - 0.5), 12):
        given[:, channel] = value[:, None, None]
    given[:, 14] = np.log(rows_mm / columns_mm).clip(-1.5, 1.5)
    given[:, 15] = np.log(6 * around.spacing_mm[0] / np.sqrt(rows_mm * columns_mm)).clip(-2, 2) if count > 1 else 0
    return given


def _share_by_bin(bins: Array, weights: Array) -> Array:
    """A smooth joint histogram of the three sequences."""
    counts = np.bincount(bins.ravel(), weights.ravel(), _BINS**3).astype(np.float32).reshape(_BINS, _BINS, _BINS)
    counts = _BIN_BLUR @ (_BIN_BLUR @ counts @ _BIN_BLUR).reshape(_BINS, -1)
    return counts.ravel() / max(counts.max(), 1e-6) + 0.02


def _between_drawn(drawn: Array, indices: Array) -> tuple[Array, Array]:
    """For each slice, the blend of the drawn ones on either side, and how near the nearest is."""
    slices = np.arange(len(drawn))
    shares = np.stack([np.interp(slices, indices, one) for one in np.eye(len(indices))], 1).astype(np.float32)
    nearness = 1 / (1 + abs(slices[:, None] - indices).min(1))
    return np.tensordot(shares, drawn[indices], 1), 2 * nearness[:, None, None]


def slice_links(counts: Sequence[int]) -> Array:
    """For windows of so many slices, laid end to end: matrices that take the slice below, the one above, the mean."""
    window = np.repeat(np.arange(len(counts)), counts)
    same, total = window[:, None] == window, len(window)
    links = [np.eye(total, k=-1) * same, np.eye(total, k=1) * same, same / same.sum(1, keepdims=True)]
    return np.array(links, np.float32)
